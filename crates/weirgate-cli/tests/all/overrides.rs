//! Overrides in `serve`.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testkit::{Durable, Redis, assert_contains, eventually, free_port, get};

use crate::admin::{call, call_failing, list};
use crate::command::*;

/// The key `listed` is in the tier `team`.
fn rules() -> String {
    let listed = hex::encode(Sha256::digest("listed"));
    format!(
        "[[rule]]
        name = 'api'
        key = 'header:X-Key'
        limit = '10/1h'
        tiers.pro.limit = '500/1h'
        tiers.team = {{ limit = '50/1h', keys = ['sha256:{listed}'] }}
        [[rule]]
        name = 'exports'
        key = 'custom'
        limit = '1/month'
        tiers.pro.limit = '30/month'
        "
    )
}

fn limit(server: &Server, rule: &str, key: &str) -> Value {
    call(server, "/v1/peek", json!({"rule": rule, "key": key}))["limit"].take()
}

fn set(server: &Server, body: Value) {
    call(server, "/v1/overrides", body);
}

fn pages(server: &Server) -> Vec<Value> {
    let mut pages = vec![list(server, "/v1/overrides", "")];
    while let Some(next) = pages.last().unwrap()["next"].as_str() {
        pages.push(list(server, "/v1/overrides", &format!("after={next}")));
    }
    pages
}

#[test]
fn an_override_beats_a_tier_which_beats_the_keys() {
    let server = Server::with_rules(&rules(), "");
    let named =
        |tier| call(&server, "/v1/peek", json!({"rule": "api", "key": "listed", "tier": tier}));
    assert_eq!([limit(&server, "api", "listed"), named("pro")["limit"].take()], [50, 500]);
    set(&server, json!({"rule": "api", "key": "listed", "limit": ["7/1h"]}));
    let response = named("pro");
    assert_eq!(
        json!([response["limit"], response["tier"], response["overridden"]]),
        json!([7, null, true])
    );

    set(&server, json!({"key": "listed", "tier": "PRO"}));
    let limits = || ["api", "exports"].map(|rule| limit(&server, rule, "listed"));
    assert_eq!(limits(), [7, 30]);
    call(&server, "/v1/overrides/remove", json!({"rule": "api", "key": "listed"}));
    assert_eq!(limits(), [500, 30]);
    assert_eq!(call(&server, "/v1/overrides/remove", json!({"key": "listed"}))["removed"], true);
    assert_eq!(limits(), [50, 1]);
}

#[test]
fn an_override_may_have_a_burst() {
    let server = Server::with_rules(&rules(), "");
    set(&server, json!({"rule": "api", "key": "acme", "limit": "100/1h burst 2"}));
    assert_eq!(server.get("/").header("X-Key", "acme").statuses(), [200, 200, 429]);
    assert_eq!(pages(&server)[0]["items"][0]["limit"], json!(["100/1h token-bucket burst 2"]));
}

#[test]
fn a_downgrade_keeps_the_use_and_ends_by_itself() {
    let server = Server::with_rules(&rules(), "");
    let request = server.get("/").header("X-Key", "acme");
    assert_eq!(request.statuses(), [200; 7]);
    set(&server, json!({"rule": "api", "key": "acme", "limit": "5/1h", "ttl": "2s"}));
    let quota =
        call(&server, "/v1/peek", json!({"rule": "api", "key": "acme"}))["quotas"][0].take();
    assert_eq!([&quota["used"], &quota["remaining"]], [7, 0]);
    eventually("it has ended", || request.status() == 200);
    assert_eq!(pages(&server), [json!({"items": [], "next": null})]);
}

fn an_override_reaches_a_later_instance_survives_an_outage_and_is_dormant_without_its_tier(
    mut store: impl Durable,
) {
    let flags = format!("{} --on-store-failure local", store_flags(&store.url()));
    set(
        &Server::with_rules(&rules(), &flags),
        json!({"rule": "api", "key": "acme", "tier": "pro"}),
    );
    let later = Server::with_rules(&rules(), &flags);
    assert_eq!(limit(&later, "api", "acme"), 500);

    later.reload(&rules().replace("tiers.pro", "tiers.gold"));
    later.process.await_output("any overrides that name them are dormant");
    assert_eq!(limit(&later, "api", "acme"), 10);
    later.process.await_output("names a tier that the rule does not have");
    assert_eq!(pages(&later)[0]["items"][0]["dormant"], true);
    later.reload(&rules());

    store.kill();
    eventually("it is noticed", || later.metric("registry_up") == 0.0);
    assert_eq!(later.get("/").header("X-Key", "acme").statuses(), [200; 20]);
    assert_eq!(
        call_failing(&later, "/v1/overrides", json!({"key": "other", "tier": "pro"})).0,
        503
    );
}

#[test]
fn the_listed_pages_can_be_restored_to_another_store() {
    let redis = Redis::start();
    let server = Server::with_rules(&rules(), &store_flags(&redis.url()));
    for keys in [0..1000, 1000..1100] {
        let items = keys.map(|n| json!({"key": format!("key{n}"), "tier": "pro"}));
        set(&server, json!({"overrides": items.collect::<Vec<_>>()}));
    }
    let own = ["9/1s", "900/month in Asia/Tokyo"];
    // Expiry times are rounded to seconds, so one near a half second could round either way.
    let end = format!("{:.0}", jiff::Timestamp::now() + jiff::SignedDuration::from_hours(7 * 24));
    let key = json!({"ip": "2001:db8::1"});
    set(&server, json!({"rule": "api", "key": key, "limit": own, "expires_at": end}));
    let listed = &list(&server, "/v1/overrides", "rule=api")["items"][0];
    assert_eq!([&listed["client"], &listed["expires_at"]], ["2001:db8::/56", &end]);
    assert_eq!(get(server.admin, "/v1/overrides?rule=apj").status(), 404);
    assert_eq!(get(server.admin, "/v1/overrides?after=nonsense").status(), 400);

    let restored = Server::with_rules(&rules(), "");
    pages(&server).into_iter().for_each(|page| set(&restored, page));
    assert_eq!(
        (restored.metric("overrides"), limit(&restored, "exports", "key1099")),
        (1101.0, json!(30))
    );
    let without_ttl_ms = |server| -> Vec<Value> {
        let items =
            pages(server).into_iter().flat_map(|page| page["items"].as_array().unwrap().clone());
        items
            .map(|mut item| {
                item["ttl_ms"].take();
                item
            })
            .collect()
    };
    assert_eq!(without_ttl_ms(&restored), without_ttl_ms(&server));
}

#[test]
fn a_bad_item_is_named_by_its_index_and_nothing_is_stored() {
    let server = Server::with_rules(&rules(), "");
    for (item, cause) in [
        (json!({"key": "b", "tier": "por"}), "no tier named \"por\""),
        (json!({"rule": "exports", "key": "b", "tier": "team"}), "no tier named \"team\""),
        (json!({"rule": "apj", "key": "b", "tier": "pro"}), "did you mean \"api\""),
        (json!({"rule": "api", "tier": "pro"}), "key must be"),
        (json!({"rule": "api", "key": "b"}), "either a tier or a limit"),
        (json!({"key": "b", "limit": "5/1s"}), "needs a rule"),
        (json!({"rule": "api", "key": "b", "limit": []}), "1 to 16 quotas"),
        (json!({"rule": "api", "key": "b", "limit": "5/month in Mars"}), "not a time zone"),
        (json!({"rule": "api", "key": "b", "limit": "4 at once"}), "without an upstream"),
        (json!({"key": "#87e5b542", "tier": "pro"}), "is a digest"),
        (json!({"key": {"ip": "10.0.0.0/8"}, "tier": "pro"}), "is a network"),
        (json!({"key": "b", "tier": "pro", "ttl": "soon"}), "ttl: "),
        (json!({"key": "b", "tier": "pro", "until": "7d"}), "unknown field"),
    ] {
        let bulk = json!({"overrides": [{"key": "a", "tier": "pro"}, item]});
        assert_contains!(call_failing(&server, "/v1/overrides", bulk).1, "overrides[1]: ", cause);
    }
    let too_many = json!({"overrides": vec![json!({"key": "a", "tier": "pro"}); 1001]});
    assert_contains!(call_failing(&server, "/v1/overrides", too_many).1, "at most 1000");
    assert_eq!(server.metric("overrides"), 0.0);
}

#[test]
fn forward_auth_ignores_a_concurrency_override_that_a_proxy_has_stored() {
    let redis = Redis::start();
    let flags = format!("--limit 2/1h {}", store_flags(&redis.url()));
    let proxy = Server::start(&format!("{flags} --upstream http://127.0.0.1:{}", free_port()));
    set(&proxy, json!({"rule": "default", "key": "127.0.0.1", "limit": "1 at once"}));
    let forward_auth = Server::start(&flags);
    assert_eq!(forward_auth.get("/").statuses(), [200, 200, 429]);
    forward_auth.process.await_output("never sees a request end");
    assert_eq!(pages(&forward_auth)[0]["items"][0]["dormant"], true);
}

#[test]
fn a_removal_that_misses_an_override_says_where_that_is() {
    let server = Server::with_rules(&rules(), "");
    set(&server, json!({"key": "acme", "tier": "pro"}));
    let response = call(&server, "/v1/overrides/remove", json!({"rule": "api", "key": "acme"}));
    assert_eq!(response["removed"], false);
    assert_contains!(response["detail"].to_string(), "leave rule out");

    set(&server, json!({"rule": "api", "key": "initech", "tier": "pro"}));
    let response = call(&server, "/v1/overrides/remove", json!({"key": "initech"}));
    assert_contains!(response["detail"].as_str().unwrap(), r#"in the rule "api""#);
}

#[test]
fn an_override_cannot_make_a_sliding_window_of_another_algorithm() {
    let server = Server::start("--limit 1/1h --algorithm fixed-window");
    let body = json!({"rule": "default", "key": "192.0.2.1", "limit": "5/1h sliding-window"});
    let response = testkit::post(server.admin, "/v1/overrides", "application/json", body).send();
    assert_eq!(response.status, 400);
    assert_contains!(response.body, "fixed-window into a sliding window");
}

testkit::on_each_store!(
    an_override_reaches_a_later_instance_survives_an_outage_and_is_dormant_without_its_tier,
);

#[test]
fn a_higher_rate_does_not_empty_a_token_bucket() {
    let rules = "[[rule]]\nname='api'\nkey='custom'\nlimit=['2/1h burst 10', '50/1d']\ntiers.pro.limit=['100/1h burst 100', '50/1d']";
    let server = Server::with_rules(rules, "");
    let used = |key| {
        let quotas = call(&server, "/v1/peek", json!({"rule": "api", "key": key}))["quotas"].take();
        [0, 1].map(|at| quotas[at]["used"].as_u64().unwrap())
    };
    call(&server, "/v1/accounts", json!({"name": "acme", "keys": ["c"]}));
    for key in ["a", "b", "c", "d"] {
        call(&server, "/v1/check", json!({"rule": "api", "key": key, "cost": 5}));
    }
    call(
        &server,
        "/v1/overrides",
        json!({"rule": "api", "key": "a", "limit": ["100/1h burst 100", "50/1d"]}),
    );
    call(&server, "/v1/overrides", json!({"key": "b", "tier": "pro"}));
    call(&server, "/v1/accounts", json!({"name": "acme", "tier": "pro"}));
    call(
        &server,
        "/v1/overrides",
        json!({"rule": "api", "key": "d", "limit": ["2/1h burst 20", "50/1d"]}),
    );
    assert_eq!(["a", "b", "c", "d"].map(used), [[0, 5], [0, 5], [0, 5], [5, 5]]);
}
