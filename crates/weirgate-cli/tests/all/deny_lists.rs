//! Deny lists, and the page for a refused browser.

use testkit::{assert_contains, eventually, get};

use crate::command::*;

const RULES: &str = "[[rule]]\nname = 'blocked'\nclients_file = 'drop.txt'\ndeny = true\n\
                     [[rule]]\nname = 'health'\npath = '/health'\nexempt = true\n\
                     [[rule]]\nname = 'all'\nkey = 'global'\nlimit = '1000/1h'";

const LIST: &[u8] = b"\xef\xbb\xbf; Spamhaus DROP \xa9\r\n127.0.1.0/24 ; SBL1\r\n\r\n# FireHOL\n  127.0.2.2\t# bare\r\
    {\"cidr\":\"127.0.3.0/24\",\"sblid\":\"SBL2\",\"rir\":\"arin\"}\n2001:db8::/32\n{\"type\":\"metadata\",\"records\":1}";

fn statuses(server: &Server) -> [u16; 4] {
    ["127.0.1.9", "127.0.2.2", "127.0.3.1", "127.0.2.3"]
        .map(|from| server.get("/").from(from).status())
}

#[test]
fn a_list_is_read_as_published_and_an_exemption_beats_it() {
    let server = Server::with_files(RULES, "", &[("drop.txt", LIST)]);
    assert_eq!(statuses(&server), [403, 403, 403, 200]);
    assert_eq!(server.get("/").from("127.0.1.9").send().json()["code"], "denied");
    assert_eq!(server.get("/health").from("127.0.1.9").status(), 200);
    assert_eq!(server.used("all", ""), 1);
    assert_eq!(server.metric(r#"denied_requests_total{rule="blocked"}"#), 4.0);
    let denial = &get(server.admin, "/v1/status").send().json()["denials"][0];
    assert_eq!(
        (denial["requests"].as_str(), denial["denied"].as_u64()),
        (Some("from 4 networks (drop.txt)"), Some(4))
    );

    let out = check(RULES, &[("drop.txt", LIST)], &["--request", "/", "--from", "2001:db8::1"]).out;
    assert_contains!(out, "gets 403, by the rule blocked");
}

#[test]
fn a_list_is_watched_and_a_bad_one_leaves_the_old_in_force() {
    let server = Server::with_files(RULES, "", &[("drop.txt", LIST)]);
    std::fs::write(server.folder.path().join("drop.txt"), "127.0.2.3\n\n127.0.1.0/33\n").unwrap();
    eventually("the line is named", || {
        server.process.output().contains(r#"drop.txt:3: "127.0.1.0/33""#)
    });
    assert_eq!(statuses(&server), [403, 403, 403, 200]);

    server.rewrite("drop.txt", "127.0.2.3\n");
    assert_eq!(statuses(&server), [200, 200, 200, 403]);

    std::fs::write(server.folder.path().join("drop.txt"), r#"{"message": "Not Found"}"#).unwrap();
    eventually("it says so", || server.process.output().contains("drop.txt has no network in it"));
    assert_eq!(statuses(&server), [200, 200, 200, 403]);
}

#[test]
fn a_list_with_no_network_is_an_error() {
    let of_rule = "[[rule]]\nname = 'friends'\nclients_file = 'a.txt'\nexempt = true";
    let of_tier = "[[rule]]\nname = 'all'\nlimit = '1/1h'\ntiers.bots = { limit = '9/1h', clients_file = 'a.txt' }";
    for (rules, list) in [
        (of_rule, ""),
        (of_rule, "# none yet\n"),
        (of_rule, "prefix,country\n"),
        (of_tier, r#"{"prefixes": []}"#),
    ] {
        let run = check(rules, &[("a.txt", list.as_bytes())], &[]);
        assert_eq!(run.code, 2);
        assert_contains!(run.err, "a.txt has no network in it");
    }
}

#[test]
fn a_crawlers_published_list_gives_it_a_tier() {
    let rules = "[[rule]]\nname = 'all'\nlimit = '1/1h'\ntiers.bots = { limit = '2/1h', clients_file = 'bots.json' }";
    let list =
        br#"{"creationTime": "2026-03-05T10:00:00", "prefixes": [{"ipv4Prefix": "127.0.1.0/24"}]}"#;
    let server = Server::with_files(rules, "", &[("bots.json", list)]);
    assert_eq!(server.get("/").from("127.0.1.9").statuses(), [200, 200, 429]);
    assert_eq!(server.get("/").from("127.0.2.9").statuses(), [200, 429]);
}

#[test]
fn a_refused_browser_gets_the_page_and_a_program_gets_json() {
    let rules = "[[rule]]\nname = 'a'\nlimit = '1/1h'\nrefusal_page = 'page.html'\n[[rule]]\nname = 'b'\npath = '/b'\nlimit = '0/1h'";
    let server = Server::with_files(
        rules,
        "",
        &[("page.html", b"<p>Wait {{retry_after}} s, or {{ Retry-After }}. {{x}}")],
    );
    let accepting = |path, accept| server.get(path).header("Accept", accept).send();
    const BROWSER: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
    assert_eq!(accepting("/b", BROWSER).json()["code"], "rate_limited");
    assert_eq!(accepting("/", BROWSER).status, 200);

    let page = accepting("/", BROWSER);
    let wait = page.field("retry-after");
    assert_eq!(
        (page.status, &page.body),
        (429, &format!("<p>Wait {wait} s, or {wait}. {{{{x}}}}"))
    );
    assert_eq!(
        [page.field("content-type"), page.field("vary")],
        ["text/html; charset=utf-8", "Accept"]
    );
    for accept in ["*/*", "application/json, text/html", "text/html;q=0", "text/html; q=0.5, */*"] {
        assert_eq!(accepting("/", accept).json()["code"], "rate_limited");
    }
    server.rewrite("page.html", "<p>New");
    assert_eq!(accepting("/", "TEXT/HTML").body, "<p>New");
}

#[test]
fn replay_plays_networks_lists_and_bytes_and_warns_of_the_rest() {
    let line = |client, bytes| {
        format!(
            "{client} - - [05/Mar/2026:10:00:00 +0000] \"GET / HTTP/1.1\" 200 {bytes} \"-\" \"a\"\n"
        )
    };
    let log = [
        ("192.0.2.1", "600"),
        ("192.0.2.2", "-"),
        ("192.0.2.3", "600"),
        ("192.0.2.4", "1"),
        ("127.0.1.1", "5"),
    ]
    .map(|(client, bytes)| line(client, bytes))
    .concat();
    let rules = "[jwt]\nsecret_file = 'elsewhere'\n\
                 [[rule]]\nname = 'blocked'\nclients_file = 'drop.txt'\ndeny = true\n\
                 [[rule]]\nname = 'bytes'\nkey = 'ip/24'\nlimit = '1000/1m'\ncost = { from = 'bytes' }\n\
                 [[rule]]\nname = 'blind'\nkey = ['jwt:sub', 'body:user']\nbody = { a = 'b' }\nlimit = '9/1m'\ncost = { from = 'llm' }\nmax_delay = '5s'";
    let folder =
        folder(&[("rules.toml", rules.as_bytes()), ("drop.txt", LIST), ("a.log", log.as_bytes())]);
    let replay = |flags| {
        finish(
            weirgate(&format!("replay --config rules.toml a.log {flags}"))
                .current_dir(folder.path()),
        )
        .out
    };
    let report: serde_json::Value = serde_json::from_str(&replay("--json")).unwrap();
    assert_eq!([&report["allowed"], &report["refused"], &report["denied"]], [3, 2, 1]);
    assert_eq!(report["rules"][0]["top_clients"][0]["client"], "192.0.2.0/24");
    assert_eq!(report["rules"][0]["peaks"][0]["highest"], 1201);

    let text = replay("");
    assert_contains!(text, "Rule blocked (from 4 networks (drop.txt))\n  1 request denied");
    for warning in [
        "has a condition on the body",
        "reads jwt:sub",
        "reads body:user",
        "takes its cost from llm",
        "would delay requests for up to 5s",
    ] {
        assert_contains!(text, &format!("warning: the rule blind {warning}"));
    }
}
