//! `/v1/clients` and `/v1/search`.

use serde_json::{Value, json};
use testkit::{Redis, assert_contains, eventually};

use crate::admin::{call, call_failing, list};
use crate::command::*;

/// These members of each item.
fn columns(items: &Value, names: &[&str]) -> Value {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| Value::from_iter(names.iter().map(|it| item[it].clone())))
        .collect()
}

fn near(server: &Server) -> Value {
    columns(&list(server, "/v1/clients", "")["near_quota"], &["client", "quota", "used"])
}

#[test]
fn a_client_is_listed_once_however_many_rules_count_it() {
    let rules = "[[rule]]\nname='loose'\nlimit='99/1h'\n[[rule]]\nname='tight'\nlimit='5/1h'\n[[rule]]\nname='all'\nkey='global'\nlimit='99/1h'";
    let server = Server::with_rules(rules, "");
    for (from, requests) in [("127.0.0.2", 3), ("127.0.0.3", 8), ("127.0.0.4", 4)] {
        (0..requests).for_each(|_| drop(server.get("/").from(from).send()));
    }
    let clients = list(&server, "/v1/clients", "");
    assert_eq!(
        columns(&clients["busiest"], &["client", "allowed", "refused"]),
        json!([["127.0.0.3", 5, 3], ["127.0.0.4", 4, 0], ["127.0.0.2", 3, 0]])
    );
    assert_eq!(
        [&clients["busiest"][0]["rule"], &clients["month"]],
        [&json!("tight"), &json!(null)]
    );
    assert_eq!(near(&server), json!([["127.0.0.4", "5/1h", 4], ["127.0.0.3", "5/1h", 5]]));
    call(&server, "/v1/reset", json!({"rule": "tight", "key": "127.0.0.3"}));
    call(&server, "/v1/bans", json!({"rule": "tight", "key": "127.0.0.4"}));
    assert_eq!(near(&server), json!([]));
}

#[test]
fn another_instance_finds_those_near_a_quota_in_the_record_and_never_guesses_a_tier() {
    let rules = format!(
        "[[rule]]\nname='api'\nkey='custom'\nlimit='100/month'\ntiers.pro={{limit='1000/month',keys=['{}']}}",
        weirgate::KeyDigest::of("gold")
    );
    let redis = Redis::start();
    let [here, there] = [(); 2].map(|()| Server::with_rules(&rules, &store_flags(&redis.url())));
    call(&there, "/v1/accounts", json!({"name": "acme", "keys": ["sk-1"], "tier": "pro"}));
    call(&there, "/v1/accounts", json!({"name": "tiny", "keys": ["sk-2"]}));
    for (key, cost) in [("sk-1", 900), ("gold", 500), ("sk-2", 85)] {
        call(&there, "/v1/check", json!({"rule": "api", "key": key, "cost": cost}));
    }
    list(&there, "/v1/usage", "");
    eventually("it has the month", || {
        list(&here, "/v1/clients", "")["month"]["rules"][0]["units"] == 1485
    });
    assert_eq!(near(&there), json!([["acme", "1000/month", 900], ["tiny", "100/month", 85]]));
    assert_eq!(near(&here), json!([["acme", "1000/month", 900]]));
    call(&there, "/v1/credits", json!({"rule": "api", "account": "acme", "amount": 1000}));
    eventually("the credits count", || near(&here) == json!([]));
}

#[test]
fn a_search_counts_all_pages_and_puts_the_closest_first() {
    let rules = "[[rule]]\nname='api'\nkey='bearer'\nlimit='1/1h'\ntiers.pro.limit='9/1h'";
    let server = Server::with_rules(rules, "");
    for part in [0..1000, 1000..1200] {
        let item = |n: u32| json!({"key": {"ip": std::net::Ipv4Addr::from(0x0a00_0000 + n)}, "tier": "pro"});
        assert_eq!(
            server
                .call("/v1/overrides", json!({"overrides": Value::from_iter(part.map(item))}))
                .status,
            200
        );
    }
    server.call("/v1/overrides", json!({"key": "sk-secret", "tier": "pro"}));
    let search =
        |list, text| call(&server, "/v1/search", json!({"list": list, "text": text, "limit": 3}));
    let totals = ["", "10.0.4.", "10.0.0.1", "Bearer sk-secret", "secret", "a"]
        .map(|text| search("overrides", text)["total"].take());
    assert_eq!(totals, [1201, 176, 1, 1, 0, 0]);

    for (name, key) in [("big acme", "a"), ("Acme Labs", "b"), ("acme", "c"), ("other", "acme")] {
        call(&server, "/v1/accounts", json!({"name": name, "keys": [key]}));
    }
    assert_eq!(
        columns(&search("accounts", "ACME")["items"], &["name"]),
        json!([["acme"], ["Acme Labs"], ["big acme"]])
    );
    assert_contains!(
        call_failing(&server, "/v1/search", json!({"list": "bans", "limit": 1001})).1,
        "at most 1000"
    );
}
