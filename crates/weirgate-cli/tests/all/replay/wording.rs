//! Details of the report that could mislead.

use super::*;

fn text(rules: &str, log: &str) -> String {
    run("--config rules.toml log", &[("rules.toml", rules.as_bytes()), ("log", log.as_bytes())]).out
}

fn sum(counts: &Value, at: impl Fn(&Value) -> &Value) -> u64 {
    counts.as_array().unwrap().iter().map(|it| at(it).as_u64().unwrap()).sum()
}

#[test]
fn a_crawler_is_named_however_long_its_user_agent_is() {
    let crawler = "(compatible; Googlebot/2.1; +http://www.google.com/bot.html)";
    for padding in [115, 3000] {
        let agent = format!("Mozilla/5.0 (Android) {} {crawler}", "x".repeat(padding));
        let log = gets("192.0.2.1", [0; 2]).replace("curl/8", &agent);
        let report = of_log("--limit 1/1m", &log);
        assert!(
            report["rules"][0]["top_clients"][0]["user_agents"][0]
                .as_str()
                .unwrap()
                .ends_with(crawler)
        );
        assert_contains!(run("log", &[("log", log.as_bytes())]).out, "192.0.2.1  Googlebot/2.1");
    }
}

#[test]
fn a_quota_that_is_longer_than_the_log_is_not_judged() {
    let log = gets("192.0.2.1", (0..40_000).step_by(400));
    for quota in ["500/month", "500 total", "500/1d"] {
        let out = text(&format!("[[rule]]\nname='a'\nlimit='{quota}'"), &log);
        assert_contains!(
            out,
            &format!("The log covers 11h, which is too short to judge {quota}\n"),
            "highest 100"
        );
        assert!(!out.contains("0 refused") && !out.contains("this rule)"), "{out}");
    }
    let out = text("[[rule]]\nname='a'\nlimit=['90/month', '5/1m']", &log);
    assert_contains!(
        out,
        "10 refused",
        "too short to judge 90/month, so more may be refused",
        "5/1m (this rule)"
    );
    assert_eq!(of_log("--limit 500/12h", &log)["rules"][0]["unjudged"], json!([]));
}

#[test]
fn a_shadow_rules_refusals_are_the_headline() {
    let (rules, log) =
        ("[[rule]]\nname='a'\nlimit='10/1m'\nshadow=true\n", gets("192.0.2.1", 0..60));
    let out = text(rules, &log);
    assert_contains!(out, "\n50 would be refused (83.3%) without shadow mode");
    assert!(!out.contains(" 0 refused"));
    let report = with_rules(rules, &log);
    assert_eq!(
        [
            report["shadow_refused"].as_u64().unwrap(),
            sum(&report["timeline"]["shadow_refused"], |it| it)
        ],
        [50; 2]
    );
    let out = text(&format!("{rules}[[rule]]\nname='b'\nlimit='40/1m'"), &log);
    assert_contains!(out, "40 allowed, 20 refused (33.3%)\n30 more would be refused");
}

#[test]
fn the_paths_that_a_client_repeats_come_first_with_true_counts() {
    for files in [18, 1000] {
        let paths = (0..files)
            .map(|n| format!("/file{n}"))
            .chain((0..200).map(|n| ["/a", "/b"][n % 2].into()));
        let log: String =
            paths.map(|path| line("192.0.2.1", 0, &format!("GET {path} HTTP/1.1"), 200)).collect();
        let paths = of_log("--limit 0/1m", &log)["rules"][0]["top_clients"][0]["paths"].take();
        assert_eq!(
            [&paths[0], &paths[1]],
            [&json!({"path": "/a", "refused": 100}), &json!({"path": "/b", "refused": 100})]
        );
    }
}

#[test]
fn what_another_rule_refuses_is_not_allowed_in_a_rules_timeline() {
    let rules = "[[rule]]\nname='loose'\nlimit='900/1m'\n[[rule]]\nname='tight'\nlimit='10/1m'";
    let timeline = with_rules(rules, &gets("192.0.2.1", 0..60))["rules"][0]["timeline"].take();
    assert_eq!(
        [sum(&timeline["steps"], |it| &it[0]), sum(&timeline["refused_by_others"], |it| it)],
        [10, 50]
    );
}

#[test]
fn other_limits_lie_between_the_limit_and_the_peak_and_below() {
    let limits = |flags, log: &str| {
        let candidates = of_log(flags, log)["rules"][0]["peaks"][0]["candidates"].take();
        Vec::from_iter(
            candidates.as_array().unwrap().iter().map(|it| it["limit"].as_u64().unwrap()),
        )
    };
    let burst = gets("192.0.2.1", [0; 524]) + &gets("192.0.2.1", [600]);
    assert_eq!(
        limits("--limit 100/1m --key global", &burst),
        [10, 20, 50, 100, 120, 200, 250, 400, 600]
    );
    let alike: String =
        (0..6).map(|n| gets(&format!("192.0.2.{n}"), vec![n * 60; 55 + n as usize])).collect();
    assert_eq!(limits("--limit 30/1m", &alike), [5, 10, 20, 30, 40, 50, 60]);
    assert_eq!(limits("--limit 1000/1m", &alike), [10, 20, 50, 60, 1000]);
}

#[test]
fn a_quota_in_dollars_is_measured_in_dollars() {
    let rules = "[[rule]]\nname='a'\nlimit='$1/1m'\ncost='$0.25'";
    let out = text(rules, &gets("192.0.2.1", [0, 0, 0, 0, 0, 0, 90]))
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert_contains!(out, "highest $1.50", "$0.50/1m 1 100.0% 4", "$1/1m (this rule) 1 100.0% 2");
}

#[test]
fn a_deny_rule_says_whom_and_when() {
    let rules = "[[rule]]\nname='blocked'\nclients='192.0.2.0/24'\ndeny=true";
    let log = gets("192.0.2.1", [3, 9]) + &gets("192.0.2.2", [20]) + &gets("198.51.100.1", [30]);
    assert_contains!(
        text(rules, &log),
        "192.0.2.1: 2 of 2 denied, 2026-03-05 12:00:03 to 12:00:09 UTC\n    / (2)"
    );
    let denial = with_rules(rules, &log)["denials"][0].take();
    assert_eq!(
        (&denial["clients_affected"], sum(&denial["timeline"]["steps"], |it| &it[1])),
        (&json!(2), 3)
    );
}

#[test]
fn clients_and_paths_are_shown_as_logged() {
    let log = line("::1", 0, "GET /ที่นี่\u{202e} HTTP/1.1", 200)
        + &gets("2001:db8::1", [0])
        + &gets("2001:db8::2", [0]);
    let out = text("[[rule]]\nname='a'\nlimit='0/1m'", &log);
    assert_contains!(
        out,
        "\n  ::1: 1 of 1 refused",
        "/ที่นี่\\u{202e} (1)",
        "2001:db8::/56: 2 of 2 refused"
    );
}

#[test]
fn reset_on_follows_the_logged_status() {
    let rules =
        "[[rule]]\nname='a'\nkey='query:user'\nlimit='3/1m'\ncount_on='401'\nreset_on='302'";
    let statuses = [401, 401, 302, 401, 401, 302, 401, 401].into_iter().zip((0..).step_by(8));
    let log: String = statuses
        .map(|(status, second)| line("192.0.2.1", second, "POST /?user=al HTTP/1.1", status))
        .collect();
    let candidates = with_rules(rules, &log)["rules"][0]["peaks"][0]["candidates"].take();
    assert_eq!(sum(&candidates, |it| &it["clients"]), 2, "only 1/1m and 2/1m refuse: {candidates}");
}
