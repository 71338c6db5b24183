//! The rules file, through `weirgate check`.

use testkit::assert_contains;

use crate::command::*;

fn check(file: &[u8], arguments: &[&str]) -> Finished {
    finish(
        weirgate("check rules.toml")
            .args(arguments)
            .current_dir(folder(&[("rules.toml", file)]).path()),
    )
}

fn example() -> String {
    std::fs::read_to_string(repository().join("deploy/weirgate.toml")).unwrap()
}

#[test]
fn the_example_is_valid_and_shows_what_a_request_matches() {
    let explain = |arguments: &[&str]| check(example().as_bytes(), arguments).out;
    assert_contains!(
        explain(&[]),
        "is valid: 6 rules",
        "5/1m and 20/1h sliding-window per ip, counting 401 and 5xx"
    );
    assert_contains!(
        explain(&["--request", "POST /login"]),
        "matches 3 rules",
        "login",
        "192.0.2.1",
        "everyone"
    );
    assert_contains!(explain(&["--request", "/healthz"]), "is exempt, by the rule health");
    let pro = explain(&["--request", "GET /api/x", "-H", "X-API-Key: demo"]);
    assert!(pro.contains("(tier pro)") && !pro.contains("demo"), "{pro}");
    assert_eq!(check(example().as_bytes(), &["--request", "login"]).code, 2);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let (text, expected) = (example(), check(example().as_bytes(), &[]).out);
    let windows = format!("\u{feff}\r\n{}", text.replace('\n', " \r\n"));
    let utf_16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shouted = text
        .replace("limit =", "Limit =")
        .replace("trusted_proxies", "Trusted-Proxies")
        .replace("\"POST\"", "\"post\"");
    for saved in [windows.as_bytes(), &utf_16, shouted.as_bytes()] {
        assert_eq!(check(saved, &[]).out, expected);
    }
    assert_contains!(check(b"# caf\xe9", &[]).err, "not UTF-8");
}

#[test]
fn an_error_points_at_its_line_and_suggests_the_fix() {
    for (line, advice) in [
        ("algoritm = 'fixed-window'", "did you mean algorithm?"),
        ("upstream = 'http://localhost'", "move it above the first [[rule]]"),
        ("LIMIT = '1/1s'", "set twice"),
        ("clients = ['10.0.0.0/8', '10.0.0/8']", "such as 10.0.0.0/8"),
        ("count_on = '401'", "no effect without an upstream"),
        ("count_on = '4x1'", "such as 5xx"),
        ("burst = 5", "set algorithm to token-bucket"),
        ("cost = 6", "can never pass"),
        ("path = 'login'", "starts with /"),
        ("path = '/users/:id'", "/users/*"),
        ("path = []", "is empty"),
        ("headers = {}", "is empty"),
        ("query = { key = hunter2 }", "not valid TOML"),
        ("methods = 'GET, POST'", "write a list"),
        ("host = 'https://example.com'", "without scheme"),
        ("key = 'custom'", "set admin"),
        ("tier = 'header:X-Plan'", "without tiers"),
        ("tiers.pro = { limit = '9/1m' }", "nothing chooses one"),
        ("tiers.pro = { limit = '9/1m', keys = ['hunter2'] }", "sha256sum"),
        ("ban = ['5m', 'month']", "such as 250ms"),
        ("ban_memory = '1d'", "without ban"),
        ("lease = '10s'", "without a concurrency limit"),
        ("usage_path = '/usage/*'", "such as /usage"),
        ("usage_path = '/usage'", "without an upstream"),
        ("shadow = 'maybe'", "true or false"),
        ("path = /login", "not valid TOML"),
    ] {
        let run =
            check(format!("[[rule]]\nname = 'api'\nlimit = '5/1m'\n{line}\n").as_bytes(), &[]);
        assert_contains!(run.err, "rules.toml:4:", advice);
        assert!(run.code == 2 && !run.err.contains("hunter2"), "{}", run.err);
    }
    for (file, line, advice) in [
        (
            "[[rule]]\nname='a'\nlimit='1/s'\n[[rule]]\nname='A'\nlimit='1/s'",
            ":5:",
            "duplicate name",
        ),
        ("[[rule]]\nname='a'\nlimit='100/1M'", ":3:", "write 1m or 30d"),
        ("[[rule]]\nname='a'\nlimit='10/month in Mars/Olympus'", ":3:", "not a time zone"),
        ("[[rule]]\nname='a'\nlimit='10/month from 32'", ":3:", "from 1 to 31"),
        ("[[rule]]\nname='a'\nlimit='4 at once'\nburst=9", ":4:", "is for a rate"),
        ("[[rule]]\nname='a'\nlimit='4 at once'", ":3:", "forward auth never sees a request end"),
        ("[[rule]]\nname='a'\nlimit='4 at once'\nban='5m'", ":4:", "nobody is banned"),
        ("[[rule]]\nname='a'\nlimit='1/s'\nkey='global'\nban='5m'", ":5:", "shut out everyone"),
        (
            "store='redis://localhost'\nstate_file='a'\n[[rule]]\nname='a'\nlimit='1/s'",
            ":2:",
            "with a shared store",
        ),
        ("[[rule]]\nname='a'", ":2:", "needs a limit"),
        ("[[rule]]\nname='a'\nexempt=true", ":3:", "exempts every request"),
        ("[[rules]]\nname='a'", ":1:", "did you mean rule?"),
        ("store='redis://:hunter2@a b'\n[[rule]]\nname='a'\nlimit='1/s'", ":1:", "malformed"),
        ("store='redis://:hunter2@a\n", ":1:", "not valid TOML"),
        ("admin_token='hunter2'", ":1:", "admin_token_file"),
        ("", "rules.toml", "there is no rule"),
    ] {
        let run = check(file.as_bytes(), &[]);
        assert_contains!(run.err, line, advice);
        assert!(run.code == 2 && !run.err.contains("hunter2"), "{}", run.err);
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    for (flag, variable, expected) in
        [("", "", 401), ("", "402", 402), ("--refusal-status 403", "402", 403)]
    {
        let mut command = weirgate(&format!("serve --config rules.toml {flag}"));
        command.env("WEIRGATE_REFUSAL_STATUS", variable);
        let server = Server::run(
            command,
            folder(&[("rules.toml", b"refusal_status=401\n[[rule]]\nname='a'\nlimit='0/s'")]),
        );
        assert_eq!(server.get("/").status(), expected);
    }
}

/// The error of `check` on the first of `files`, with 1 GB of memory.
fn refusal(files: &[(&str, &str)]) -> String {
    let home = folder(&Vec::from_iter(files.iter().map(|(name, text)| (*name, text.as_bytes()))));
    let script = format!("ulimit -v 1000000 && exec \"$0\" check {}", files[0].0);
    let mut command = command_of("sh", "-c");
    let run = finish(command.args([&script, env!("CARGO_BIN_EXE_weirgate")]).current_dir(&home));
    assert!(run.code == 2 && run.err.len() < 3000, "{:.3000}", run.err);
    run.err
}

/// Builds a file that repeats `middle` up to 8 MB.
fn filled(start: &str, middle: &str, end: &str) -> String {
    [start, &middle.repeat(8_000_000 / middle.len()), end].concat()
}

#[test]
fn a_rules_file_that_would_exhaust_memory_is_refused() {
    let rule = "[[rule]]\nname = 'a'\nlimit = '1/1s'\n";
    for (text, message) in [
        (filled("a=[", "1,", "]"), "more than 2,000,000 keys, values and separators"),
        (filled(&format!("{rule}path = '"), "/*", "'"), "more than 2,000,000"),
        (filled("a=[", "{a=1},", "]"), "more than 200,000 tables and lists"),
        (filled("", "[[rule]]\na.a.a.a=1\n", ""), "more than 200,000"),
        (filled("a=", "[", ""), "more than 200,000"),
        (format!("a={}", "[".repeat(100_000)), "not valid TOML"),
        ("a".repeat(1 << 20) + "=1", "rules.toml:1: unknown key"),
        ("\n".repeat(9 << 20), "larger than 8 MiB"),
    ] {
        assert_contains!(refusal(&[("rules.toml", &text)]), message);
    }
    let stars = format!("domain: a\ndescriptors: [{{ key: a{} }}]", "*".repeat(1_000_000));
    assert_contains!(refusal(&[("edge.yaml", &stars)]), "edge.yaml:2:", "1000000 values");
}

#[test]
fn named_files_that_would_exhaust_memory_are_refused() {
    let with = |line: &str, file: &str| {
        let rule = |n| format!("[[rule]]\nname = '{n}'\nlimit = '1/1s'\n{line} = 'file'\n");
        refusal(&[("rules.toml", &String::from_iter((0..1000).map(rule))), ("file", file)])
    };
    assert_contains!(
        with("clients_file", &"::\n".repeat(20_000_000)),
        "more than 5,000,000 networks"
    );
    assert_contains!(with("clients_file", &filled("::\n#", "x", "")), "larger than 128 MiB");
    assert_contains!(with("refusal_page", &"x".repeat(1 << 20)), "larger than 128 MiB");
}

#[test]
fn a_rule_with_3000_tiers_is_one_line_and_pads_no_other() {
    let rule = |name| format!("[[rule]]\nname = '{name}'\nlimit = '1/1s'\n");
    let tiers = (0..3000).map(|n| format!("tiers.plan{n}.limit = '1000/1m'\n"));
    let rules = rule("a") + &String::from_iter(tiers) + &rule("b");
    let out = check(rules.as_bytes(), &["--admin", "127.0.0.1:0"]).out;
    let lines = Vec::from_iter(out.lines());
    assert!(lines.len() == 5 && lines[3].ends_with("tier plan2999 1000/1m") && lines[4].len() < 80);
}

#[test]
fn rules_come_from_variables_too_and_a_flag_beats_them() {
    for (flags, name, value) in
        [("", "WEIRGATE_LIMIT", "9/1s, 1/1h"), ("--limit 1/1h", "WEIRGATE_CONFIG", "missing.toml")]
    {
        let mut command = weirgate(&format!("serve {flags}"));
        command.env(name, value);
        assert_eq!(Server::run(command, folder(&[])).get("/").statuses(), [200, 429]);
    }
}

#[test]
fn an_error_beside_a_secret_is_readable() {
    let digest = format!("sha256:{}", "7a".repeat(32));
    let error_of = |lines: &str| {
        let err =
            check(format!("[[rule]]\nname = 'api'\nlimit = '5/1m'\n{lines}").as_bytes(), &[]).err;
        assert!(!err.contains("7a7a") && !err.contains("hunter2"), "{err}");
        err
    };
    assert_contains!(
        error_of(&format!(r#"tiers.pro={{limit="2/1sec0",keys=["{digest}"]}}"#)),
        r#"tiers.pro={limit="2/1sec0",keys=["****"#
    );
    assert_contains!(
        error_of(&format!(
            r#"tiers.pro = {{ keys = "{digest}", limt = "a=hunter2" }} # b=hunter2"#
        )),
        r#"", limt = "****"#
    );
    let tier = |name| format!("tiers.{name} = {{ limit = '9/1m', keys = ['{digest}'] }}\n");
    assert_contains!(error_of(&(tier("pro") + &tier("team"))), r#"the tiers "pro" and "team""#);
    assert_contains!(error_of("cost = 5 X-Key = 'hunter2'"), "cost = * *****");
    assert_contains!(error_of("cost = 5 units"), "cost = 5 units");
    assert_contains!(error_of("tiers.pro.keys = [\nhunter2,\n]"), "*******,");
}

#[test]
fn a_character_that_looks_like_another_is_named() {
    for (line, named) in [
        ("limit =\u{a0}'5/1m'", "a no-break space (U+00A0)"),
        ("limit\u{a0}= '5/1m'", "a no-break space (U+00A0)"),
        ("limit = \u{201c}5/1m\u{201d}", "a typographic quote (U+201C)"),
        ("\u{200b}limit = '5/1m'", "an invisible character (U+200B)"),
        ("query = { key =\u{a0}'hunter2' }", "U+00A0"),
    ] {
        let err = check(format!("[[rule]]\nname = 'api'\n{line}").as_bytes(), &[]).err;
        assert_contains!(err, "rules.toml:3:", named);
        assert!(!err.contains("hunter2"), "{err}");
    }
    assert_contains!(check("[[rule]]\nname = 'a\u{a0}b'".as_bytes(), &[]).err, "U+00A0");
}

#[test]
fn a_name_is_the_same_with_a_combining_accent() {
    let rule = |name| format!("[[rule]]\nname = '{name}'\nlimit = '5/1m'\n");
    let [composed, decomposed] = ["caf\u{e9}", "cafe\u{301}"];
    assert_contains!(check(rule(decomposed).as_bytes(), &[]).out, composed);
    assert_contains!(check((rule(composed) + &rule(decomposed)).as_bytes(), &[]).err, "duplicate");

    let server = Server::with_rules(&rule(decomposed), "");
    let remaining = |rule| {
        server.call("/v1/check", serde_json::json!({"rule": rule, "key": "::1"})).json()["remaining"].clone()
    };
    assert_eq!([composed, decomposed].map(remaining), [4, 3]);
}

#[test]
fn a_quota_may_name_its_own_algorithm_or_burst() {
    let described = |lines: &str| {
        check(format!("admin = '127.0.0.1:0'\n[[rule]]\nname = 'api'\n{lines}").as_bytes(), &[])
    };
    for (lines, expected) in [
        ("limit = '10/1s burst 50'", "10/1s token-bucket burst 50 per"),
        (
            "limit = ['10/1s burst 50', '99/1h']",
            "10/1s token-bucket burst 50 and 99/1h sliding-window",
        ),
        (
            "limit = ['1/1s sliding-window', '9/1m']\nalgorithm = 'fixed-window'",
            "1/1s sliding-window and 9/1m fixed-window",
        ),
        (
            "limit = '1/1s'\nkey = 'custom'\ntiers.pro.limit = '9/1s burst 20'",
            "tier pro 9/1s token-bucket burst 20",
        ),
    ] {
        assert_contains!(described(lines).out, expected);
    }
    assert_contains!(described("limit = '10/1s burst 50'\nburst = 9").err, ":5:", "remove one");
    assert_contains!(described("limit = '1/1s'\nban = '5m burst 2'").err, "is not a time");
}
