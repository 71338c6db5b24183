//! Bans in `serve`.

use serde_json::{Value, json};
use testkit::{Redis, assert_contains, eventually, get};

use crate::admin::{call, call_failing, list};
use crate::application::Application;
use crate::command::*;

fn listed(server: &Server, member: &str) -> Vec<Value> {
    let page = list(server, "/v1/bans", "");
    page["items"].as_array().unwrap().iter().map(|ban| ban[member].clone()).collect()
}

#[test]
fn five_hundred_refusals_on_three_instances_are_one_offence() {
    let redis = Redis::start();
    let flags = format!("--limit 2/1m --ban 5m,1h {}", store_flags(&redis.url()));
    let servers = [(); 3].map(|()| Server::start(&flags));
    assert_eq!(servers[0].get("/").statuses(), [200; 2]);
    std::thread::scope(|scope| {
        for server in servers.iter().cycle().take(50) {
            scope.spawn(|| assert_eq!(server.get("/").statuses(), [429; 10]));
        }
    });
    assert_eq!(listed(&servers[1], "offences"), [1]);
    let total = |name| servers.iter().map(|server| server.metric(name)).sum::<f64>();
    assert_eq!(total(r#"bans_started_total{rule="default"}"#), 1.0);
    assert_eq!(total(r#"banned_requests_total{rule="default"}"#), 500.0);
    assert_eq!(total("bans"), 3.0);

    let refusal = servers[2].get("/").send();
    assert_eq!(refusal.json()["code"], "banned");
    assert!((240..=300).contains(&refusal.field("retry-after").parse().unwrap()));
}

#[test]
fn logins_that_succeed_earn_no_ban_and_failures_earn_one_that_grows() {
    let rules =
        "[[rule]]\nname = 'login'\nlimit = '5/15m'\ncount_on = '401'\nban = ['50ms', '1h']\n";
    let redis = Redis::start();
    for store in [String::new(), store_flags(&redis.url())] {
        let server = Server::with_rules(rules, &format!("{} {store}", Application::start().flag()));
        let slow = server.get("/").header("X-Pause", "300");
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| slow.status())));
        assert_eq!(server.metric(r#"bans_started_total{rule="login"}"#), 0.0);

        let guess = server.get("/").header("X-Status", "401");
        assert_eq!(guess.statuses(), [401, 401, 401, 401, 401, 429]);
        eventually("the first ban has ended", || listed(&server, "id").is_empty());
        call(&server, "/v1/reset", json!({"rule": "login", "key": "127.0.0.1"}));
        assert_eq!(guess.statuses(), [401, 401, 401, 401, 401, 429]);
        assert_eq!(listed(&server, "offences"), [2]);
        assert_eq!(guess.send().field("retry-after").len(), "3600".len());
    }
}

#[test]
fn any_rule_accepts_a_manual_ban_and_the_key_is_never_shown() {
    let redis = Redis::start();
    let server =
        Server::start(&format!("--limit 9/1h --key header:X-Key {}", store_flags(&redis.url())));
    let request = server.get("/").header("X-Key", "sk-secret");
    let ban = json!({"rule": "default", "key": "sk-secret", "ttl": "1h"});
    let id = call(&server, "/v1/bans", ban)["id"].clone();
    assert_eq!((request.status(), listed(&server, "id")), (429, vec![id.clone()]));
    let by_id = json!({"rule": "default", "id": id});
    assert_eq!(call(&server, "/v1/peek", by_id.clone())["reason"], "banned");

    let stored = redis.query::<Vec<String>>("HGETALL weirgate:1:{registry}:x").concat();
    let status = get(server.admin, "/v1/status").send().body;
    for text in [stored, status, list(&server, "/v1/bans", "").to_string()] {
        assert!(text.contains(id.as_str().unwrap()) && !text.contains("secret"), "{text}");
    }
    assert!(!server.process.output().contains("secret"));

    let lift = || call(&server, "/v1/bans/remove", by_id.clone())["removed"].clone();
    assert_eq!([lift(), lift()], [true, false]);
    assert_eq!(request.status(), 200);

    for (body, status, cause) in [
        (json!({"rule": "default", "key": "a", "ttl": "soon"}), 400, "ttl: "),
        (json!({"rule": "default", "id": "abc", "ttl": "1h"}), 400, "32 hex digits"),
        (json!({"rule": "defualt", "key": "a", "ttl": "1h"}), 404, "did you mean"),
    ] {
        let (found, detail) = call_failing(&server, "/v1/bans", body);
        assert_eq!(found, status);
        assert_contains!(detail, cause);
    }
}

#[test]
fn a_ban_is_of_one_client_and_a_network_is_refused() {
    let server = Server::start("--limit 9/1h");
    let ban = |key| json!({"rule": "default", "key": key, "ttl": "1h"});
    for network in ["127.0.0.0/24", "2001:db8::/32"] {
        assert_contains!(call_failing(&server, "/v1/bans", ban(network)).1, "is a network");
    }
    for client in ["192.0.2.1/32", "2001:db8::/56", "2001:db8:1::1"] {
        call(&server, "/v1/bans", ban(client));
    }
    assert_eq!(listed(&server, "client").len(), 3);
}

#[test]
fn a_shadow_rule_reports_its_bans_and_they_end_when_it_is_enforced() {
    let rules =
        |shadow| format!("[[rule]]\nname = 'api'\nlimit = '1/1h'\nban = '1d'\nshadow = {shadow}\n");
    let server = Server::with_rules(&rules(true), "");
    assert_eq!(server.get("/").statuses(), [200; 4]);
    assert_eq!(listed(&server, "shadow"), [true]);
    server.process.await_output("would be banned for 1d");

    call(&server, "/v1/reset", json!({"rule": "api", "key": "127.0.0.1"}));
    server.reload(&rules(false));
    assert_eq!(server.get("/").statuses(), [200, 429]);
    assert_eq!(
        (listed(&server, "shadow"), listed(&server, "offences")),
        (vec![json!(false)], vec![json!(1)])
    );
}
