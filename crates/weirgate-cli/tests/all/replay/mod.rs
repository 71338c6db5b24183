//! `weirgate replay`, on logs in files.

mod capacity;
mod files;
mod formats;
mod given_format;
mod proposal;
mod report;
mod servers;
mod wording;

use serde_json::{Value, json};
use testkit::assert_contains;

use crate::command::*;

/// A line in the Combined format, `second` seconds after noon.
pub fn line(client: &str, second: u32, request: &str, status: u16) -> String {
    let time = format!("{}:{:02}:{:02}", 12 + second / 3600, second / 60 % 60, second % 60);
    format!("{client} - - [05/Mar/2026:{time} +0000] \"{request}\" {status} 12 \"-\" \"curl/8\"\n")
}

pub fn gets(client: &str, seconds: impl IntoIterator<Item = u32>) -> String {
    seconds.into_iter().map(|second| line(client, second, "GET / HTTP/1.1", 200)).collect()
}

/// Four hours of 100 clients, each of which loads a few pages of up to 20 files.
pub fn ordinary_day() -> String {
    let visit =
        |n: u32| gets(&format!("198.51.100.{}", n % 100), vec![n * 48; 1 + n as usize % 20]);
    (0..300).map(visit).collect()
}

fn run(arguments: &str, files: &[(&str, &[u8])]) -> Finished {
    finish(weirgate(&format!("replay {arguments}")).current_dir(folder(files).path()))
}

fn report(arguments: &str, files: &[(&str, &[u8])]) -> Value {
    let run = run(&format!("--json {arguments}"), files);
    serde_json::from_str(&run.out).expect(&run.err)
}

fn with_rules(rules: &str, log: &str) -> Value {
    report("--config rules.toml log", &[("rules.toml", rules.as_bytes()), ("log", log.as_bytes())])
}

fn of_log(arguments: &str, log: &str) -> Value {
    report(&format!("{arguments} log"), &[("log", log.as_bytes())])
}

fn warnings(report: &Value) -> String {
    report["warnings"].to_string()
}

fn totals(report: &Value) -> [u64; 5] {
    ["requests", "allowed", "refused", "skipped_lines", "clients"]
        .map(|name| report[name].as_u64().unwrap())
}

#[test]
fn garbage_counts_as_a_request_or_is_skipped_and_is_shown_escaped() {
    let requests = ["\\x16\\x03\\x01", "-", "", "GET /\\x1b[31mred HTTP/1.1"]
        .map(|request| line("scanner.example", 0, request, 400))
        .concat();
    let log = format!("\n\x1b[2Jnot a line\n{requests}{}\n{{}}\n", "x".repeat(3 << 20));
    let report = with_rules(
        "[[rule]]\nname='all'\nlimit='0/1m'\n[[rule]]\nname='paths'\npath='/**'\nlimit='9/1m'",
        &log,
    );
    assert_eq!(totals(&report), [4, 0, 4, 3, 1]);
    assert_eq!(
        (&report["rules"][0]["requests"], &report["rules"][1]["requests"]),
        (&json!(4), &json!(1))
    );
    let text = run("--limit 0/1m log", &[("log", log.as_bytes())]).out;
    assert_contains!(text, "log:2: \\u{1b}[* a line", "log:8: {}", "/\\u{1b}[31mred");
    assert!(!text.contains('\x1b'));

    let empty = run("--limit 1/1m log", &[("log", b"hello\n")]);
    assert_eq!(empty.code, 2);
    assert_contains!(empty.err, "Combined", "Caddy", "Traefik");
}

#[test]
fn replay_says_what_the_log_lacks_and_never_touches_redis() {
    let store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    store.set_nonblocking(true).unwrap();
    let rules = format!(
        "store='redis://{}'\ntrusted_proxies='10.0.0.0/8'\n[[rule]]\nname='keyed'\nkey='header:X-Key'\nlimit='1/1m'\ncount_on='5xx'\nheaders={{user-agent='curl*'}}",
        store.local_addr().unwrap()
    );
    let report = with_rules(&rules, &gets("10.0.0.1", 0..3));
    assert_eq!((&report["rules"][0]["requests"], &report["refused"]), (&json!(3), &json!(0)));
    assert_contains!(
        report["warnings"].to_string(),
        "3 requests came from trusted proxies",
        "keyed needs the x-key header"
    );
    assert!(store.accept().is_err());
}

#[test]
fn evictions_are_reported_and_the_same_every_time() {
    let log: String = (0..6000_u32)
        .map(|n| gets(&format!("10.0.{}.{}", n * n % 7, n.pow(2) % 211), [n / 100]))
        .collect();
    let [first, second] =
        [(); 2].map(|()| report("--limit 3/1m --max-keys 200 log", &[("log", log.as_bytes())]));
    assert!(first["evictions"].as_u64().unwrap() > 100);
    assert_eq!(first, second);
}

#[test]
fn the_html_report_never_overwrites_a_log() {
    assert_contains!(
        run("--limit 1/1m --html log log", &[("log", gets("a", [0]).as_bytes())]).err,
        "would overwrite"
    );
}

#[test]
fn a_free_request_that_would_be_refused_counts_toward_the_peak() {
    let log = line("192.0.2.1", 0, "POST / HTTP/1.1", 401).repeat(5) + &gets("192.0.2.1", [1]);
    let rule = &with_rules("[[rule]]\nname='a'\nlimit='5/1m'\ncount_on='401'", &log)["rules"][0];
    assert_eq!((&rule["refused"], &rule["peaks"][0]["highest"]), (&json!(1), &json!(6)));
}

#[test]
fn a_tier_applies_to_a_client_that_caddy_resolved_behind_a_proxy() {
    let request = json!({"remote_ip": "10.0.0.1", "client_ip": "192.0.2.1", "uri": "/", "headers": {"X-Plan": ["pro"], "X-Forwarded-For": ["192.0.2.1"]}});
    let rules = "trusted_proxies='10.0.0.1'\n[[rule]]\nname='a'\nlimit='1/1m'\ntier='header:X-Plan'\ntiers.pro.limit='9/1m'";
    let report =
        with_rules(rules, &format!("{}\n", json!({"ts": 1, "request": request})).repeat(5));
    assert_eq!((totals(&report), &report["warnings"]), ([5, 5, 0, 0, 1], &json!([])));
}

#[test]
fn a_calendar_quota_follows_the_logs_clock() {
    // Midnight in Tokyo is three hours after noon in UTC.
    let log = gets("192.0.2.1", [0, 1, 2, 10_799, 10_800, 10_801, 10_802]);
    let report = with_rules("[[rule]]\nname = 'api'\nlimit = '2/month from 6 in Asia/Tokyo'", &log);
    assert_eq!(totals(&report), [7, 4, 3, 0, 1]);
    assert_eq!(report["rules"][0]["peaks"][0]["highest"], 4);
}

#[test]
fn bans_follow_the_logs_clock() {
    let log = gets("192.0.2.1", [0, 1, 2, 100, 301, 302, 303, 304, 3903, 3904]);
    let files = [("log", log.as_bytes())];
    let report = report("--limit 2/1m --ban 5m,1h log", &files);
    assert_eq!(totals(&report), [10, 5, 5, 0, 1]);
    assert_eq!([&report["rules"][0]["bans"], &report["rules"][0]["banned"]], [2, 5]);
    assert_contains!(run("--limit 2/1m --ban 5m,1h log", &files).out, "2 bans, which stopped 5");

    let statuses = [(0, 200), (1, 401), (2, 200), (3, 401), (200, 200), (303, 200)];
    let log = statuses.map(|(second, status)| line("192.0.2.1", second, "POST / HTTP/1.1", status));
    let rules = "[[rule]]\nname = 'login'\nlimit = '2/1m'\ncount_on = '401'\nban = '5m'";
    assert_eq!(totals(&with_rules(rules, &log.concat())), [6, 5, 1, 0, 1]);
}

#[test]
fn a_concurrency_limit_is_left_out_with_a_warning() {
    let rules = "[[rule]]\nname = 'api'\nlimit = ['2/1m', '0 at once']\n\
                 [[rule]]\nname = 'streams'\nlimit = '0 at once'";
    let report = with_rules(rules, &gets("192.0.2.1", 0..3));
    assert_eq!(totals(&report), [3, 2, 1, 0, 1]);
    assert_contains!(report["warnings"].to_string(), "api has a concurrency limit", "streams has");
}
