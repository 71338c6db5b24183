//! Several instances on one Redis.

use serde_json::json;
use testkit::{Redis, eventually, free_port, get};

use crate::command::*;

#[test]
fn three_instances_admit_exactly_the_limit() {
    let redis = Redis::start();
    let servers = [(); 3].map(|()| {
        Server::start(&format!("--limit 200/1h --store {} --store-timeout 30s", redis.url()))
    });
    let admitted = std::thread::scope(|scope| {
        let threads: Vec<_> = servers
            .iter()
            .cycle()
            .take(12)
            .map(|server| scope.spawn(|| server.get("/").statuses::<50>()))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .filter(|&status| status == 200)
            .count()
    });
    assert_eq!(admitted, 200);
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
