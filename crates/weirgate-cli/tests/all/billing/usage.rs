use std::time::{Duration, Instant};

use serde_json::json;
use testkit::{Cluster, Durable, Redis, assert_contains, eventually};

use super::*;

#[test]
fn a_change_of_zone_start_day_or_tier_keeps_the_use() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    let rules = |zone| {
        PLANS
            .replace("'100/month'", &format!("'100/month in {zone}'"))
            .replace("1000/month", "1000/month in Pacific/Pago_Pago")
    };
    for flags in [String::new(), store_flags(&redis.url()), store_flags(&cluster.url())] {
        let mut server = Server::with_rules(&rules("UTC"), &flags);
        assert_eq!(
            [passes(&server, "a", 8), passes(&server, "b", 8), passes(&server, "c", 8)],
            [8; 3]
        );
        server.reload(&rules("Etc/UTC"));
        assert_eq!(server.used("api", "a"), 8);

        server.process.signal("TERM");
        server.process.wait();
        std::fs::write(server.folder.path().join("rules.toml"), rules("America/New_York")).unwrap();
        server.restart();
        assert_eq!(server.used("api", "a"), 8);

        // The window must contain today in both zones.
        let day = jiff::Timestamp::now()
            .in_tz("UTC")
            .unwrap()
            .saturating_sub(jiff::Span::new().days(5))
            .day();
        call(
            &server,
            "/v1/overrides",
            json!({"rule": "api", "key": "b", "limit": format!("100/month from {day}")}),
        );
        call(&server, "/v1/overrides", json!({"key": "c", "tier": "pro"}));
        assert_eq!([server.used("api", "b"), server.used("api", "c")], [8, 8]);
        call(&server, "/v1/accounts", json!({"name": "acme", "keys": ["a"], "billing_day": day}));
        assert_eq!(server.used("api", "a"), 8);
        assert_eq!(report(&server, "account=acme", &["requests", "limit"]), json!([[8, 100]]));
    }
}

#[test]
fn a_killed_process_loses_at_most_a_second() {
    let redis = Redis::start();
    for flags in [String::new(), store_flags(&redis.url())] {
        let mut server = Server::with_rules(&PLANS.replace("100/", "9000000/"), &flags);
        let mut times = Vec::new();
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(2500) {
            assert_eq!(with_key(&server, "a").status(), 200);
            times.push(Instant::now());
        }
        let killed = Instant::now();
        server.restart();
        let older = times.iter().filter(|time| killed - **time > Duration::from_secs(1)).count();
        let rows = requests(&server);
        let recorded = rows[0][1].as_u64().unwrap() as usize;
        assert!(
            (older..=times.len()).contains(&recorded),
            "{older} <= {recorded} <= {}",
            times.len()
        );
    }
}

fn the_use_of_a_run_without_a_record_carries_into_it(store: impl Durable) {
    let rules = PLANS.replace("limit = '100/month'", "limit = '100/month'\ncost = 2");
    for flags in [String::new(), store_flags(&store.url())] {
        let mut server = Server::with_rules(&format!("{rules}record_usage = false"), &flags);
        assert_eq!(passes(&server, "a", 8), 8);
        assert_eq!(testkit::get(server.admin, "/v1/usage?rule=api").status(), 400);
        server.process.signal("TERM");
        server.process.wait();
        std::fs::write(server.folder.path().join("rules.toml"), &rules).unwrap();
        server.restart();
        assert_eq!(report(&server, "", &["requests", "units"]), json!([[8, 16]]));
    }
}

#[test]
fn reports_come_in_pages_the_heaviest_first() {
    let server = Server::with_rules(
        "[[rule]]\nname = 'jobs'\nkey = 'custom'\nlimit = '9000/1h'\nrecord_usage = true",
        "",
    );
    for first in (1..=1280).step_by(64) {
        let checks = (first..first + 64).map(|at| json!({"rule": "jobs", "key": at, "cost": at}));
        call(&server, "/v1/check", json!({"checks": Vec::from_iter(checks)}));
    }
    let first = list(&server, "/v1/usage", "rule=jobs");
    // A client that overtakes the others meanwhile must not slip between the pages.
    call(&server, "/v1/check", json!({"rule": "jobs", "key": 1, "cost": 5000}));
    let second =
        list(&server, "/v1/usage", &format!("rule=jobs&after={}", first["next"].as_str().unwrap()));
    let items = [&first, &second].into_iter().flat_map(|page| page["items"].as_array().unwrap());
    assert!(items.map(|item| item["units"].as_u64().unwrap()).eq((1..=1280).rev()));
    assert_eq!(second["next"], Value::Null);
    let printed =
        beside(&server, &format!("usage --admin 127.0.0.1:{} --format json", server.admin));
    assert_eq!(
        serde_json::from_str::<Value>(&printed.out).unwrap()["items"].as_array().unwrap().len(),
        1280
    );
}

#[test]
fn the_command_asks_a_running_instance_or_else_the_store() {
    let mut server = Server::with_rules(PLANS, "");
    account(&server, "acme", &["sk-1"]);
    passes(&server, "sk-1", 12);
    assert_contains!(beside(&server, "usage -c rules.toml").err, "give its --admin address");
    let from_instance =
        beside(&server, &format!("usage -c rules.toml --admin 127.0.0.1:{}", server.admin));
    assert_eq!(
        from_instance.out,
        "  client  rule  requests  units  limit\n  acme    api         12     12    100\n"
    );

    server.process.signal("TERM");
    server.process.wait();
    assert_eq!(beside(&server, "usage -c rules.toml").out, from_instance.out);
    let today = jiff::Timestamp::now().strftime("%Y-%m-%d").to_string();
    assert_contains!(
        beside(&server, "usage --by day --format csv").out,
        &format!(",api,{today},12,12,,\n")
    );
    assert_contains!(beside(&server, "usage --period 2020-01").out, "no usage");
    for (words, error) in [
        ("--period soon", "--period: "),
        ("--rule apy", "did you mean"),
        ("--state-file typo", "no file"),
    ] {
        let run = beside(&server, &format!("usage {words}"));
        assert_contains!(run.err, error);
        assert_eq!(run.code, 2);
    }
}

#[test]
fn usage_that_cannot_be_written_shows_and_arrives_later() {
    let redis = Redis::start();
    let server = Server::with_rules(PLANS, &store_flags(&redis.url()));
    redis.run("ACL SETUSER default -hset");
    passes(&server, "a", 5);
    eventually("the failure shows", || server.metric("usage_up") == 0.0);
    assert_contains!(crate::admin::status(&server)["usage"]["error"].to_string(), "+hset");
    assert_eq!(server.metric("usage_unwritten"), 1.0);
    redis.run("ACL SETUSER default +hset");
    eventually("it is written", || server.metric("usage_unwritten") == 0.0);
    assert_eq!(requests(&server)[0][1], 5);

    redis.run("ACL SETUSER default -hgetall");
    let run = check(PLANS, &[], &["--connect", "--store", &redis.url()]);
    assert_contains!(run.out, "they cannot be kept");
}

fn usage_from_an_outage_outlives_a_stop_and_a_kill(mut store: impl Durable) {
    let mut server = Server::with_rules(PLANS, &format!("--store {}", store.url()));
    store.signal("STOP");
    assert_eq!(passes(&server, "a", 20), 20);
    // What is older than a second must outlive the kill.
    std::thread::sleep(Duration::from_secs(1));
    store.kill();
    server.restart();
    assert_eq!(passes(&server, "a", 7), 7);
    server.process.signal("TERM");
    server.process.wait();
    store.restart();
    server.restart();
    assert_eq!(requests(&server)[0][1], 27);
    eventually("the counter has it too", || server.used("api", "a") == 27);
}

testkit::on_each_store!(
    the_use_of_a_run_without_a_record_carries_into_it,
    usage_from_an_outage_outlives_a_stop_and_a_kill,
);
