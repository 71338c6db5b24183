//! What the report says of clients, and of other limits.

use sha2::{Digest, Sha256};

use super::*;

#[test]
fn the_report_helps_to_choose_a_limit() {
    let log = gets("192.0.2.1", 0..30)
        + &gets("192.0.2.2", [30, 31, 32, 95])
        + &gets("2001:db8::1", [100])
        + &gets("2001:db8::2", [101]);
    let report = of_log("--limit 10/1m", &log);
    assert_eq!(totals(&report), [36, 16, 20, 0, 3]);
    let rule = &report["rules"][0];
    let paths = json!([{"path": "/", "refused": 20}]);
    assert_eq!(
        rule["top_clients"],
        json!([{
            "client": "192.0.2.1", "requests": 30, "refused": 20, "paths": paths, "user_agents": ["curl/8"],
            "first_refused": "2026-03-05T12:00:10Z", "last_refused": "2026-03-05T12:00:29Z",
        }])
    );
    assert_eq!((&rule["top_paths"], &rule["clients_affected"]), (&paths, &json!(1)));
    let candidates = [(1, 3, 32), (2, 2, 29), (5, 1, 25), (10, 1, 20), (12, 1, 18), (15, 1, 15), (20, 1, 10), (25, 1, 5), (30, 0, 0)].map(
        |(limit, clients, refused)| json!({"limit": limit, "clients": clients, "refused": refused, "total_refused": refused}),
    );
    assert_eq!(
        rule["peaks"],
        json!([{"quota": "10/1m", "limit": 10, "period": "1m", "median": 3, "p99": 30, "highest": 30, "candidates": candidates}])
    );
    let text = run("--limit 10/1m log", &[("log", log.as_bytes())]).out;
    assert!(text.starts_with("Format: Combined (36 lines). log:1 was read as:"));
    assert_contains!(
        text,
        "16 allowed, 20 refused (55.6%)",
        "192.0.2.1: 20 of 30 refused, 2026-03-05 12:00:10 to 12:00:29 UTC\n    / (20)\n    curl/8",
        "median 3, 99th percentile 30",
        "10/1m (this rule)"
    );
}

#[test]
fn refused_clients_are_listed_up_to_the_stated_number() {
    let log: String = (0..25).map(|n| gets(&format!("192.0.2.{n}"), 0..2 + n)).collect();
    let listed = |flags| {
        let report = of_log(&format!("--limit 1/1m {flags}"), &log);
        let clients = report["rules"][0]["top_clients"].as_array().unwrap();
        clients.iter().map(|client| client["refused"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(listed("--top 2 --html page"), [25, 24]);
    assert_eq!([listed("").len(), listed("--top 99").len()], [20, 25]);
    let text = run("--limit 1/1m log", &[("log", log.as_bytes())]).out;
    assert_contains!(text, "--top 25 lists the other 5");
}

#[test]
fn a_client_is_shown_as_written_unless_that_may_be_a_secret() {
    let log = line("h1.example.net", 0, "GET /Shop/Cart?key=hunter2 HTTP/1.1", 200);
    for (key, shown) in [
        ("'ip'", "h1.example.net"),
        ("'path'", "/Shop/Cart"),
        ("['ip', 'header:User-Agent']", "h1.example.net curl/8"),
        ("'query:key'", "#"),
    ] {
        let report = with_rules(&format!("[[rule]]\nname='a'\nlimit='0/1m'\nkey={key}"), &log);
        let rule = &report["rules"][0];
        assert!(rule["top_clients"][0]["client"].as_str().unwrap().starts_with(shown), "{rule}");
        assert_eq!(rule["top_paths"][0]["path"], "/Shop/Cart");
        assert!(!report.to_string().contains("hunter2"));
    }
}

#[test]
fn each_rule_is_in_the_summary() {
    let rules = "[[rule]]\nname='office'\nclients='192.0.2.9'\nexempt=true\n[[rule]]\nname='api'\nlimit='2/1m'";
    let log = gets("192.0.2.9", 0..7) + &gets("192.0.2.1", 0..3);
    assert_eq!(with_rules(rules, &log)["exemptions"][0]["exempt"], 7);
    let files = [("rules.toml", rules.as_bytes()), ("log", log.as_bytes())];
    let text = run("--config rules.toml log", &files).out;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains!(words, "office exempts 7 0 api limits 3 1 1", "7 requests exempt");
}

/// Bursts of a few busy clients, among quiet ones.
fn mixed_traffic(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut log = String::new();
    for _ in 0..150 {
        let client = format!("192.0.2.{}", random.u32(..12));
        let start = random.u32(..900);
        for _ in 0..=(random.f64().powi(6) * 170.0) as u32 {
            let request = ["GET / HTTP/1.1", "POST /login HTTP/1.1"][random.usize(..2)];
            log += &line(&client, start + random.u32(..25), request, [200, 401][random.usize(..2)]);
        }
    }
    log
}

#[test]
fn other_limits_match_a_full_replay_with_each() {
    let login = "[[rule]]\nname='login'\npath='/login'\nlimit='5/1m'";
    let everyone = "[[rule]]\nname='all'\nkey='global'\nlimit='150/1m'";
    let listed = hex::encode(Sha256::digest("192.0.2.3"));
    let settings = [
        "limit='LIMIT/1m'",
        "limit='LIMIT/1m'\nalgorithm='token-bucket'",
        "limit='LIMIT/1m'\nalgorithm='token-bucket'\nburst=7",
        "limit='LIMIT/30s'\nalgorithm='fixed-window'",
        "limit=['LIMIT/10s', '90/5m']\nban='1m'",
        "limit='LIMIT/1m'\ncount_on='401'\nban='2m'",
        "limit='LIMIT/1m'\ncost=2\nshadow=true",
        &format!("limit='LIMIT/1m'\ntiers.big={{limit='60/1m',keys=['sha256:{listed}']}}"),
        "limit='LIMIT/1m'\nalgorithm='token-bucket'\nburst=30",
    ];
    for (seed, settings) in settings.into_iter().enumerate() {
        let log = mixed_traffic(seed as u64);
        let others = [login, &format!("{login}\n{everyone}")][seed % 2].to_owned();
        let replayed = |limit: &Value, flags| {
            let own = settings.replace("LIMIT", &limit.to_string());
            let rules = format!("[[rule]]\nname='api'\n{own}\n{others}");
            let files = [("rules.toml", rules.as_bytes()), ("log", log.as_bytes())];
            report(&format!("--config rules.toml log {flags}"), &files)
        };
        let first = replayed(&json!(30), "");
        let candidates = first["rules"][0]["peaks"][0]["candidates"].as_array().unwrap();
        assert!(candidates.len() > 1, "{settings}");
        for candidate in candidates.iter().skip(seed % 2).step_by(2) {
            let real = replayed(&candidate["limit"], "--no-other-limits");
            assert_eq!(
                real["rules"][0]["peaks"][0]["candidates"],
                json!([candidate]),
                "{settings}"
            );
            assert_eq!(real["rules"][0]["refused"], candidate["refused"]);
            let total =
                real["refused"].as_u64().unwrap() + real["shadow_refused"].as_u64().unwrap();
            assert_eq!(candidate["total_refused"], total);
        }
    }
}
