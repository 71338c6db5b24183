//! Checks the documentation against the real command. Doctests run its Rust, and pytest its Python.

mod reader;

use serde_json::{Value, json};
use testkit::{Postgres, Redis, assert_contains, eventually, get, post};

use self::reader::Reader;
use crate::command::*;

pub fn document(name: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

pub fn block(document: &str, language: &str) -> String {
    document.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().into()
}

fn follow(name: &str) -> Reader {
    Reader::new().follow(&document(name))
}

#[test]
fn the_readmes_commands_start_a_proxy() {
    let reader = follow("../README.md");
    let response = get(reader.port(8080), "/").header("X-API-Key", "a").send();
    assert_contains!(response.field("ratelimit-policy"), ";q=10000");
}

#[test]
fn the_guide_to_overload_works() {
    follow("overload.md");
}

#[test]
fn the_guide_to_limits_works() {
    follow("gateway.md");
}

#[test]
fn the_guide_to_tokens_works() {
    follow("tokens.md");
}

#[test]
fn the_guide_to_plans_works() {
    let today = jiff::Timestamp::now().in_tz("America/New_York").unwrap().date();
    let month = today.saturating_sub(jiff::Span::new().days(16)).strftime("%Y-%m").to_string();
    let reader = Reader::new().replacing("2026-11", month).follow(&document("plans.md"));
    // The application prints each event on a line of its own.
    let events = || {
        let output = reader.server(3000).output();
        let events = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let events = events.map(|it| json!([it["data"]["client"], it["data"]["threshold"]]));
        let mut events = Vec::from_iter(events);
        events.sort_by_key(Value::to_string);
        events
    };
    eventually("both events come", || events().len() == 2);
    assert_eq!(json!(events()), json!([["acme", "100%"], ["acme", "80%"]]));
}

#[cfg(feature = "test-sdks")]
#[test]
fn the_guide_to_models_works() {
    let guide = document("models.md");
    let download = guide.lines().find(|line| line.starts_with("curl -fo prices.json")).unwrap();
    // `.ci/run` takes the list out of LiteLLM's package.
    let copy = format!("cp {} .", repository().join("target/python/prices.json").display());
    Reader::new().replacing(download, copy).follow(&guide);
}

#[test]
fn the_guide_to_logins_works_and_bans_a_name_in_any_spelling_from_any_address() {
    let reader = follow("logins.md");
    let log_in = |from: usize, name: &str, password: &str| {
        let form = format!("username={name}&password={password}");
        let request = post(reader.port(8080), "/login", "application/x-www-form-urlencoded", form);
        request.from(&format!("127.0.0.{from}")).send()
    };
    for (from, name) in (2..).zip(["alice", "ALICE", "+Alice", "%61lice", "ａlice"]) {
        assert_eq!(["secret", "guess"].map(|it| log_in(from, name, it).status), [200, 401]);
    }
    assert_eq!(log_in(9, "alice", "secret").json()["code"], json!("banned"));
    assert_eq!(log_in(2, "bob", "secret").status, 200);
}

#[test]
fn the_guide_to_crawlers_works() {
    let list = r#"{"prefixes": [{"ipv4Prefix": "192.0.2.0/27"}]}"#;
    Reader::new().with_file("googlebot.json", list).follow(&document("crawlers.md"));
}

#[test]
fn the_guide_to_replay_works() {
    follow("replay.md");
}

#[test]
fn the_guide_to_envoy_works_and_has_that_commands_flags() {
    let guide = document("envoy.md");
    // Each of the four calls of the admin API must succeed.
    assert_eq!(guide.matches("curl -d").count(), 4);
    let reader = Reader::new().replacing("curl -d", "curl --fail -d").follow(&guide);
    assert_contains!(get(reader.port(9090), "/v1/bans").send().body, "192.0.2.2");
    assert_contains!(get(reader.port(9090), "/v1/overrides").send().body, "50/calendar day");

    let known = guide + &document("reference.md");
    flags_of("envoy").iter().for_each(|flag| assert_contains!(known, &format!("`{flag}")));
}

#[test]
fn the_guide_to_deploying_works() {
    follow("deploying.md");
}

#[test]
fn the_page_on_stores_works() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let filled = Server::start(&format!("--limit 1/1m {}", store_flags(&redis.url())));
    filled.call("/v1/accounts", json!({"name": "acme", "keys": ["sk-1"]}));
    Reader::new()
        .replacing("redis://127.0.0.1:6379", redis.url() + " --store-timeout 30s")
        .replacing(
            "postgres://app:PASSWORD@127.0.0.1/shop",
            postgres.url() + " --store-timeout 30s",
        )
        .follow(&document("stores.md"));
    let moved = Server::start(&format!("--limit 1/1m {}", store_flags(&postgres.url())));
    assert_contains!(get(moved.admin, "/v1/accounts").send().body, "acme");
}

#[test]
fn the_reference_has_valid_examples_and_every_flag_and_metric() {
    let reference = document("reference.md");
    Reader::new().with_file("webhook.secret", "whsec_MDEyMzQ1Njc4OWFiY2RlZjAx").follow(&reference);

    let server = Server::start("--limit 1/1m");
    let exposition = get(server.admin, "/metrics").send().body;
    let types = exposition.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let metrics = Vec::from_iter(types.filter_map(|line| line.split(' ').next()));
    let flags = flags_of("serve");
    assert!(flags.len() > 30 && metrics.len() > 8);
    for name in flags.iter().map(String::as_str).chain(metrics) {
        assert_contains!(reference, &format!("`{name}"));
    }
}

fn flags_of(command: &str) -> Vec<String> {
    let help = finish(&mut weirgate(&format!("{command} --help"))).out;
    let is_flag = |word: &&str| word.starts_with("--") && *word != "--help";
    help.split_whitespace().filter(is_flag).map(String::from).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let kept = heading.trim_start_matches(['#', ' ']).chars();
        let kept = kept.filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let folders = [repository(), repository().join("docs")];
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap());
    let pages = files.map(|file| file.unwrap().path());
    let mut links = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = std::fs::read_to_string(&file).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(file.exists() && (heading.is_empty() || has_heading()), "{page:?}: {target}");
            links += 1;
        }
    }
    assert!(links > 100);
}
