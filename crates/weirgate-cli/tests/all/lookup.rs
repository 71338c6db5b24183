//! `/v1/lookup`, and what `/v1/status` tells an operator.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testkit::{assert_contains, eventually};

use crate::admin::{call, call_failing, list};
use crate::command::*;
use crate::issuer::{ISSUER, Signer, key_set};

fn look_up(server: &Server, key: impl Into<Value>) -> Value {
    call(server, "/v1/lookup", json!({"key": key.into()}))
}

/// Selects these fields from each rule in a lookup's response.
fn columns(response: &Value, names: &[&str]) -> Value {
    let row = |quota_status: &Value| {
        names.iter().map(|name| quota_status[name].clone()).collect::<Value>()
    };
    response["rules"].as_array().unwrap().iter().map(row).collect()
}

fn status(server: &Server) -> Value {
    list(server, "/v1/status", "")
}

#[test]
fn a_client_is_shown_under_every_rule_that_can_take_its_values() {
    let server = Server::with_rules(
        "[[rule]]\nname='address'\nlimit='1/1h'\n\
         [[rule]]\nname='network'\nkey='ip/24'\nlimit='1/1h'\nshadow=true\n\
         [[rule]]\nname='token'\nkey='bearer'\nlimit='1/1h'\n\
         [[rule]]\nname='pair'\nkey=['ip', 'query:user']\nlimit='9/1h'\n\
         [[rule]]\nname='all'\nkey='global'\nlimit='9/1h'\n\
         [[rule]]\nname='closed'\npath='/closed'\nclients='127.0.0.0/24'\ndeny=true",
        "",
    );
    assert_eq!(
        server.get("/?user=al").header("Authorization", "Bearer tok1").statuses(),
        [200, 429]
    );
    let names = ["rule", "counted_by", "recorded", "has_room"];

    let by_address = look_up(&server, "127.0.0.1");
    assert_eq!(
        columns(&by_address, &names),
        json!([
            ["address", "ip", true, false],
            ["network", "ip/24", true, false],
            ["token", "bearer", false, true],
            ["token", "ip, for requests without bearer", false, true],
            ["all", "global", true, true],
        ])
    );
    assert_eq!(
        by_address["other_rules"],
        json!([{"name": "pair", "counted_by": "ip + query:user"}])
    );
    assert_eq!(by_address["denials"][0]["name"], "closed");
    assert_eq!(by_address["rules"][1]["key"], json!([{"ip": "127.0.0.0/24"}]));
    assert!(by_address["rules"][1]["retry_after_ms"].as_u64().unwrap() > 3_500_000);

    let by_token = look_up(&server, " Bearer tok1 ");
    assert_eq!(columns(&by_token, &names)[0], json!(["token", "bearer", true, false]));
    assert!(!by_token.to_string().contains("tok1"));
    assert_eq!(look_up(&server, "tok2")["rules"][0]["recorded"], false);

    let both = columns(&look_up(&server, json!(["al", "127.0.0.1"])), &names);
    assert!(
        both.as_array().unwrap().contains(&json!(["pair", "ip + query:user", true, true])),
        "{both}"
    );

    let shown = &by_token["rules"][0]["client"];
    assert_eq!(look_up(&server, shown.clone())["rules"][0]["id"], by_token["rules"][0]["id"]);
    assert_contains!(
        call_failing(&server, "/v1/lookup", json!({"key": "#00000000"})).1,
        "is a digest"
    );
    assert_contains!(
        call_failing(&server, "/v1/lookup", json!({"key": vec!["a"; 5]})).1,
        "1 to 4 values"
    );
    assert_eq!(server.used("all", json!([])), 1);
}

#[test]
fn a_listed_key_of_several_parts_leads_to_the_rules_on_each_part() {
    let server = Server::with_rules(
        "[[rule]]\nname='pair'\nkey=['query:user', 'ip']\nlimit='1/1h'\n\
         [[rule]]\nname='user'\nkey='query:user'\nlimit='1/1h'\n\
         [[rule]]\nname='address'\nlimit='1/1h'",
        "",
    );
    assert_eq!(server.get("/?user=al").statuses(), [200, 429]);
    let listed = status(&server)["most_refused"].clone();
    let pair = listed.as_array().unwrap().iter().find(|row| row["rule"] == "pair").unwrap();
    let (digest, address) = pair["client"].as_str().unwrap().split_once(' ').unwrap();
    let by_id = json!({"id": pair["id"], "rule": "pair"});
    for response in [
        call(&server, "/v1/lookup", by_id.clone()),
        look_up(&server, pair["client"].clone()),
        look_up(&server, json!([address, digest])),
    ] {
        let mut full =
            columns(&response, &["rule", "client", "has_room"]).as_array().unwrap().clone();
        full.retain(|row| row[2] == false);
        assert_eq!(
            json!(full),
            json!([
                ["pair", pair["client"], false],
                ["user", digest, false],
                ["address", address, false]
            ])
        );
    }
    assert_eq!(
        look_up(&server, "127.0.0.1:4711")["rules"].as_array().unwrap().last().unwrap()["has_room"],
        false
    );
    call(&server, "/v1/bans", json!({"id": pair["id"], "rule": "pair", "ttl": "1h"}));
    assert_eq!(list(&server, "/v1/bans", "")["items"][0]["client"], pair["client"]);
}

#[test]
fn a_tier_is_known_from_the_last_request_or_is_reported_as_unknown() {
    let listed = hex::encode(Sha256::digest("gold"));
    let rules = format!(
        "trusted_proxies='127.0.0.1'\n[[rule]]\nname='api'\nkey='header:X-Key'\nlimit='1/1h'\ntier='header:X-Plan'\n\
         tiers.pro={{limit='3/1h',keys=['sha256:{listed}']}}"
    );
    let server = Server::with_rules(&rules, "");
    let names = ["tier", "tier_from", "has_room"];
    let request = server.get("/").header("X-Key", "a").header("X-Plan", "pro");
    let id = look_up(&server, "a")["rules"][0]["id"].take();
    call(&server, "/v1/check", json!({"rule": "api", "id": id, "tier": "pro", "cost": 2}));
    let open = look_up(&server, "a");
    assert_eq!(columns(&open, &names), json!([[null, null, false]]));
    let by_tier = open["rules"][0]["by_tier"].as_array().unwrap().iter();
    let by_tier: Value =
        by_tier.map(|it| json!([it["tier"], it["has_room"], it["quotas"][0]["limit"]])).collect();
    assert_eq!(by_tier, json!([[null, false, 1], ["pro", true, 3]]));
    let named = call(&server, "/v1/lookup", json!({"key": "a", "tier": "pro"}));
    assert_eq!(columns(&named, &names), json!([["pro", "question", true]]));

    assert_eq!(request.status(), 200);
    assert_eq!(columns(&look_up(&server, "a"), &names), json!([["pro", "request", false]]));

    assert_eq!(server.get("/").header("X-Key", "gold").statuses(), [200, 200, 200, 429]);
    let by_id =
        call(&server, "/v1/lookup", json!({"id": status(&server)["most_refused"][0]["id"]}));
    assert_eq!(columns(&by_id, &names), json!([["pro", "request", false]]));

    call(&server, "/v1/overrides", json!({"key": "a", "tier": "pro"}));
    assert_eq!(columns(&look_up(&server, "a"), &names), json!([["pro", "override", false]]));
}

#[test]
fn a_token_stands_for_its_claims() {
    let signer = Signer::new("ES256", "a");
    let rules = format!(
        "[jwt]\njwks_file='keys.json'\nissuer='{ISSUER}'\naudience='api'\n\
         [[rule]]\nname='api'\nkey='jwt:sub'\nlimit='1/1h'\ntier='jwt:plan'\ntiers.pro.limit='5/1h'"
    );
    let server = Server::with_files(&rules, "", &[("keys.json", key_set(&[&signer]).as_bytes())]);
    let bearer = signer.bearer(json!({"sub": "a.b.c", "plan": "pro"}));
    assert_eq!(server.get("/").header("Authorization", &bearer).statuses(), [200; 2]);
    let names = ["recorded", "tier", "has_room"];
    assert_eq!(columns(&look_up(&server, bearer), &names), json!([[true, "pro", true]]));
    let by_claim = look_up(&server, "a.b.c")["rules"][0].take();
    assert_eq!(by_claim["recorded"], true);
    call(&server, "/v1/bans", json!({"rule": "api", "id": by_claim["id"]}));
    assert_eq!(
        call(&server, "/v1/search", json!({"list": "bans", "text": "B.C"}))["items"][0]["client"],
        "a.b.c"
    );
    let forged = look_up(&server, Signer::new("ES256", "a").bearer(json!({"sub": "a.b.c"})));
    assert_eq!([&forged["rules"], &forged["unverified_token"]], [&json!([]), &json!(true)]);
}

#[test]
fn among_many_rules_those_that_have_refused_are_read_first() {
    let rule = |n| format!("[[rule]]\nname='r{n}'\npath='/{n}'\nlimit='1/1h'\n");
    let server = Server::with_rules(&(0..300).map(rule).collect::<String>(), "");
    assert_eq!(server.get("/299").statuses(), [200, 429]);
    let response = look_up(&server, "127.0.0.1");
    assert_eq!(columns(&response, &["rule", "has_room"])[0], json!(["r299", false]));
    assert_eq!([&response["left_out"], &response["other_rules"]], [&json!(44), &json!([])]);
}

#[test]
fn a_refusal_counts_once_and_stays_counted() {
    let rules =
        |name| format!("[[rule]]\nname='{name}'\nlimit='1/1h'\n[[rule]]\nname='b'\nlimit='1/1d'\n");
    let server = Server::with_rules(&rules("a"), "");
    assert_eq!(server.get("/").statuses(), [200, 429, 429, 429, 429, 429]);
    assert_eq!(status(&server)["refused"], 5);
    server.reload(&rules("renamed"));
    call(&server, "/v1/check", json!({"rule": "b", "key": "127.0.0.1"}));
    let status = status(&server);
    assert_eq!([&status["refused"], &status["refused_in_last_minute"]], [6, 6]);
}

#[test]
fn a_reload_error_is_reported_until_it_is_fixed() {
    let rules = "[[rule]]\nname='a'\nlimit='1/1h'\n";
    let server = Server::with_rules(rules, "");
    std::fs::write(server.folder.path().join("rules.toml"), rules.replace("limit", "limt"))
        .unwrap();
    eventually("the reload fails", || status(&server)["reload_failed"] == true);
    assert_contains!(status(&server)["reload_error"].to_string(), "limt", "rules.toml:3");

    server.reload(&format!("store='redis://:hunter2@127.0.0.1:1'\n{rules}"));
    let changed = status(&server);
    assert_eq!(
        [&changed["reload_error"], &changed["restart_needed"]],
        [&json!(null), &json!(["store"])]
    );
    server.reload(rules);
    assert_eq!(status(&server)["restart_needed"], json!([]));
}

#[test]
fn an_address_is_only_a_value_under_a_custom_key() {
    let server = Server::with_rules("[[rule]]\nname='jobs'\nkey='custom'\nlimit='1/1h'", "");
    assert_eq!(columns(&look_up(&server, "127.0.0.1"), &["counted_by"]), json!([["custom"]]));
}
