//! Several instances on one Redis.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;
use testkit::{Redis, eventually, free_port, get};

use crate::command::*;

/// Sends the requests of one client, 12 at a time.
pub fn admitted_of_600(servers: &[Server]) -> usize {
    std::thread::scope(|scope| {
        let threads: Vec<_> = servers
            .iter()
            .cycle()
            .take(12)
            .map(|server| scope.spawn(|| server.get("/").header("X-Key", "hot").statuses::<50>()))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .filter(|&status| status == 200)
            .count()
    })
}

#[test]
fn three_instances_admit_exactly_the_limit() {
    let redis = Redis::start();
    let servers = [(); 3].map(|()| {
        Server::start(&format!("--limit 200/1h --store {} --store-timeout 30s", redis.url()))
    });
    assert_eq!(admitted_of_600(&servers), 200);
    assert_eq!(servers[0].metric("store_latency_seconds_count"), 200.0);
}

#[test]
fn a_receipt_settles_once_on_any_instance() {
    let redis = Redis::start();
    let url = format!("{}\r\n", redis.url());
    let files = [("rules.toml", &b"store_file = 'url'\nstore_timeout = '30s'\n[[rule]]\nname = 'tokens'\nkey = 'custom'\nlimit = '1000/1h'"[..]), ("url", url.as_bytes())];
    let [one, other] =
        [(); 2].map(|()| Server::run(weirgate("serve --config rules.toml"), folder(&files)));
    let reserve = || {
        one.call("/v1/check", json!({"rule": "tokens", "key": "a", "cost": 400, "reserve": true}))
            .json()
    };
    let (_kept, settlement) = (reserve(), json!({"receipt": reserve()["receipt"], "cost": 100}));
    assert_eq!(
        [&other, &one, &other]
            .map(|server| server.call("/v1/settle", settlement.clone()).json()["settled"].clone()),
        [true, false, false]
    );
    assert_eq!(
        one.call("/v1/peek", json!({"rule": "tokens", "key": "a"})).json()["remaining"],
        500
    );
}

#[test]
fn each_rule_follows_its_policy_until_redis_is_up() {
    let port = free_port();
    let rules = ["allow", "local", "deny"].map(|policy| format!("[[rule]]\nname='{policy}'\npath='/{policy}'\nlimit='1/1h'\non_store_failure='{policy}'\n"));
    let server = Server::with_rules(
        &rules.concat(),
        &format!("--store redis://:hunter2@127.0.0.1:{port} --store-timeout 30s"),
    );
    assert_eq!(
        ["/allow", "/local", "/deny"].map(|path| server.get(path).statuses()),
        [[200, 200], [200, 429], [503, 503]]
    );
    assert_eq!(
        (server.metric("store_up"), server.metric(r#"store_failures_total{cause="failed"}"#)),
        (0.0, 6.0)
    );
    assert_eq!(server.metric(r#"degraded_decisions_total{rule="allow"}"#), 2.0);
    assert_eq!(get(server.admin, "/readyz").status(), 200);
    assert!(
        !(server.process.output() + &get(server.admin, "/v1/status").send().body)
            .contains("hunter2")
    );

    let _redis = Redis::on(port, "requirepass hunter2");
    eventually("Redis is found", || server.metric("store_up") == 1.0);
    assert_eq!(server.get("/deny").statuses(), [200, 429]);
}

#[test]
fn a_store_that_has_never_connected_is_logged_repeatedly() {
    let server = Server::start(&format!("--limit 1/1h --store redis://127.0.0.1:{}", free_port()));
    let errors = || {
        let output = server.process.output();
        let is_loud =
            |line: &&str| line.contains("ERROR") && line.contains("check the host and the port");
        output.lines().filter(is_loud).count()
    };
    eventually("the error is repeated", || errors() == 2);
}

#[test]
fn a_full_redis_shows_and_limits_go_on() {
    let redis = Redis::start();
    let server =
        Server::start(&format!("--limit 2/1h --store {} --store-timeout 30s", redis.url()));
    assert_eq!(server.metric("store_full"), 0.0);
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(server.get("/").statuses(), [200, 200, 429]);
    assert_eq!(
        ["store_full", "store_unrecorded_total"].map(|name| server.metric(name)),
        [1.0, 3.0]
    );
    assert_eq!(get(server.admin, "/v1/status").send().json()["store"]["full"], true);
}

#[test]
fn a_paused_process_reports_neither_overload_nor_failure() {
    let redis = Redis::start();
    let rules = "[[rule]]\nname = 'api'\nkey = 'header:X-Key'\nlimit = '1000000/1h'";
    let server = Server::with_rules(rules, &format!("--store {} --store-timeout 1s", redis.url()));
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for client in 0..100 {
            let request = server.get("/").header("X-Key", client.to_string());
            let is_over = &is_over;
            scope.spawn(move || {
                for _ in (0..200).take_while(|_| !is_over.load(SeqCst)) {
                    assert_eq!(request.status(), 200);
                }
            });
        }
        for _ in 0..2 {
            let before = redis.script_calls();
            eventually("checks are under way", || redis.script_calls() > before + 20);
            server.process.signal("STOP");
            std::thread::sleep(Duration::from_millis(1500));
            server.process.signal("CONT");
        }
        is_over.store(true, SeqCst);
    });
    assert_eq!(server.metric(r#"degraded_decisions_total{rule="api"}"#), 0.0);
}
