//! `serve` on a Redis that dies, comes back empty, or evicts; and what the JSON API must not erase.

use serde_json::{Value, json};
use testkit::{Redis, Request, assert_contains, eventually};

use crate::admin::{call, call_failing, list, store_status};
use crate::browser::Browser;
use crate::command::*;

const RULES: &str = "
[[rule]]
name = 'api'
key = 'header:X-Key'
limit = ['5/1h', '100/month']
tiers.pro = { limit = ['50/1h', '1000/month'] }
";

fn request(server: &Server, key: &str) -> Request {
    server.get("/").header("X-Key", key)
}

fn passes(server: &Server, key: &str) -> usize {
    request(server, key).statuses::<20>().iter().filter(|&&status| status == 200).count()
}

fn counts(server: &Server) -> [usize; 2] {
    ["/v1/overrides", "/v1/bans"]
        .map(|route| list(server, route, "")["items"].as_array().unwrap().len())
}

fn filled(redis: &Redis) -> Server {
    let server = Server::with_rules(RULES, &store_flags(&redis.url()));
    call(&server, "/v1/overrides", json!({"key": "acme", "tier": "pro"}));
    call(&server, "/v1/bans", json!({"rule": "api", "key": "mallory", "ttl": "1h"}));
    server
}

fn used(server: &Server, key: &str) -> Vec<Value> {
    let response = call(server, "/v1/peek", json!({"rule": "api", "key": key}));
    response["quotas"].as_array().unwrap().iter().map(|quota| quota["used"].clone()).collect()
}

#[test]
fn limits_hold_while_redis_is_down_and_the_page_reports_lost_data() {
    let mut redis = Redis::start();
    let server = filled(&redis);
    assert_eq!(passes(&server, "refused"), 5);

    redis.process.kill();
    let keys = ["refused", "new", "acme", "mallory"];
    assert_eq!(keys.map(|key| passes(&server, key)), [0, 5, 20, 0]);

    redis.restart();
    let browser = Browser::open(&format!("http://127.0.0.1:{}/", server.admin));
    browser.await_texts(&["Redis has lost data", "from zero", "restored 1 override and 1 ban"]);
    browser.fits_every_screen("loss");
    let other = Server::with_rules(RULES, &store_flags(&redis.url()));
    assert_eq!([&server, &other].map(counts), [[1, 1]; 2]);
    assert_eq!(other.metric("store_data_lost"), 1.0);
    eventually("the month has the use of the outage", || used(&other, "new") == [0, 5]);

    browser.click("#notices button:not([hidden])");
    browser.click("dialog .primary");
    browser.await_text("Dismissed the report");
    eventually("it is gone everywhere", || store_status(&other)["loss"].is_null());
    assert_eq!(other.call("/v1/loss/dismiss", json!({})).json()["dismissed"], false);
}

#[test]
fn after_a_flush_the_lists_are_whole_and_a_stop_leaves_them_in_redis() {
    let redis = Redis::start();
    let mut server = filled(&redis);
    redis.run("FLUSHALL");
    assert_eq!(counts(&server), [1, 1]);
    assert_eq!(store_status(&server)["loss"]["restored_overrides"], 1);

    redis.run("FLUSHALL");
    server.process.signal("TERM");
    server.process.wait();
    server.restart();
    assert_eq!(counts(&server), [1, 1]);
}

#[test]
fn what_a_redis_with_an_evicting_policy_drops_is_written_back() {
    let redis = Redis::start();
    let server = filled(&redis);
    redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    redis.run("CONFIG SET maxmemory 1");
    eventually("all is evicted", || redis.query::<u32>("DBSIZE") == 0);
    redis.run("CONFIG SET maxmemory 0");
    assert_eq!(counts(&server), [1, 1]);
    assert_eq!(counts(&Server::with_rules(RULES, &store_flags(&redis.url()))), [1, 1]);
    assert!(store_status(&server)["loss"].is_object());
}

#[test]
fn check_fails_on_a_redis_that_can_lose_what_a_rule_must_keep() {
    let redis = Redis::start();
    let store = store_flags(&redis.url());
    let arguments = Vec::from_iter(store.split(' ').chain(["--connect"]));
    let verdicts = |cause| {
        [
            "limit='5/1m'",
            "limit='5/month'",
            "limit='5/1m'\nban='1h'",
            "limit='5/1m'\ntiers.a={limit='9/1m'}",
        ]
        .map(|rule| check(&format!("[[rule]]\nname='a'\n{rule}"), &[], &arguments))
        .map(|run| (run.code, run.out.contains(cause)))
    };
    let lossy = [(0, true), (1, true), (1, true), (1, true)];
    assert_eq!(verdicts("no persistence"), lossy);
    redis.run("CONFIG SET appendonly yes");
    assert_eq!(verdicts("PROBLEM"), [(0, false); 4]);
    redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    assert_eq!(verdicts("allkeys-lru drops counters"), lossy);
}

#[test]
fn lifting_a_ban_and_resetting_one_quota_keep_the_month() {
    let server = Server::with_rules(&RULES.replace("'5/1h'", "'20/1m'"), "");
    assert_eq!(request(&server, "a").statuses(), [200; 17]);
    call(&server, "/v1/bans", json!({"rule": "api", "key": "a", "ttl": "1h"}));
    call(&server, "/v1/bans/remove", json!({"rule": "api", "key": "a"}));
    assert_eq!(used(&server, "a"), [0, 17]);

    let reset = |quota| json!({"rule": "api", "key": "a", "quota": quota});
    for (quota, expected) in [("20/1m", [0, 18]), ("60s", [0, 19]), ("100/Month", [1, 0])] {
        assert_eq!(request(&server, "a").status(), 200);
        assert_eq!(call(&server, "/v1/reset", reset(quota))["reset"], true);
        assert_eq!(used(&server, "a"), expected);
    }
    for unknown in ["20/1d", "nonsense", "", "20/1m token-bucket"] {
        assert_contains!(call_failing(&server, "/v1/reset", reset(unknown)).1, "20/1m, 100/month");
    }
    assert_eq!(used(&server, "a"), [1, 0]);
}

#[test]
fn a_month_that_runs_out_bans_nobody_so_an_upgrade_works_at_once() {
    let rules = |limit| RULES.replace("['5/1h', '100/month']", limit) + "ban = '1h'";
    let server = Server::with_rules(&rules("['9/1m', '3/month']"), "");
    assert_eq!(request(&server, "a").statuses(), [200, 200, 200, 429]);
    call(&server, "/v1/overrides", json!({"key": "a", "tier": "pro"}));
    assert_eq!(request(&server, "a").status(), 200);

    for limit in ["'3/month'", "['3/25h', '2 at once']"] {
        let run = check(&format!("[[rule]]\nname='a'\nlimit={limit}\nban='1h'"), &[], &[]);
        assert_contains!(run.err, "longer than a day", "100/1m");
    }
}

#[test]
fn an_upgrade_says_which_override_hides_it() {
    let server = Server::with_rules(RULES, "");
    let upgrade = || call(&server, "/v1/overrides", json!({"key": "a", "tier": "pro"}));
    call(&server, "/v1/overrides", json!({"rule": "api", "key": "a", "limit": "7/1h"}));
    let response = upgrade();
    assert_contains!(response["detail"].as_str().unwrap(), "no effect in the rule \"api\"");
    assert_eq!(response["hidden_by"][0]["limit"], json!(["7/1h"]));

    call(&server, "/v1/overrides/remove", json!({"rule": "api", "key": "a"}));
    assert_eq!(upgrade(), json!({"stored": 1}));
}
