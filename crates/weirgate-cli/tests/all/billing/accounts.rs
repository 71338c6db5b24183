use serde_json::json;
use testkit::{Durable, Redis, assert_contains, eventually};

use super::*;
use crate::admin::call_failing;
use crate::application::Application;

#[test]
fn keys_of_an_account_count_as_one_and_its_name_is_no_key() {
    let server = Server::with_rules(PLANS, "");
    let long = "k".repeat(160);
    account(&server, "acme", &["sk-1", &sha256(&long), "jwt:alice", "192.0.2.1"]);
    assert_eq!([passes(&server, "sk-1", 60), passes(&server, &long, 60)], [60, 40]);
    for stranger in ["acme", "account:acme", "jwt:alice", "192.0.2.1", &sha256(&long)] {
        assert_eq!(passes(&server, stranger, 1), 1, "{stranger}");
    }
    assert_eq!(requests(&server)[0], json!(["acme", 100]));

    call(&server, "/v1/accounts", json!({"name": "acme", "tier": "PRO"}));
    account(&server, "acme", &["sk-2"]);
    assert_eq!(passes(&server, "sk-2", 5), 5);
    assert_eq!(server.used("api", "sk-2"), 105);
    assert_eq!(server.used("api", "sk-1"), 0);
    let listed = list(&server, "/v1/accounts", "")["items"][0].take();
    assert_eq!([&listed["keys"], &listed["tier"]], [&json!([sha256("sk-2")]), &json!("PRO")]);
    assert_eq!(call(&server, "/v1/accounts", listed.clone())["account"], listed);

    assert_eq!(call(&server, "/v1/accounts/remove", json!({"name": "acme"}))["removed"], true);
    assert_eq!(requests(&server)[0], json!(["acme", 105]));
}

#[test]
fn a_key_brings_its_use_its_override_and_its_credits() {
    let redis = Redis::start();
    for flags in [String::new(), store_flags(&redis.url())] {
        let server = Server::with_rules(PLANS, &flags);
        assert_eq!([passes(&server, "plain", 8), passes(&server, "hashed", 100)], [8, 100]);
        call(&server, "/v1/overrides", json!({"key": "plain", "tier": "pro"}));
        call(
            &server,
            "/v1/credits",
            json!({"rule": "api", "key": "plain", "amount": 5, "id": "one"}),
        );
        account(&server, "acme", &["plain"]);
        let peek = call(&server, "/v1/peek", json!({"rule": "api", "account": "acme"}));
        assert_eq!([&peek["limit"], &peek["remaining"]], [1005, 997]);

        account(&server, "globex", &[&sha256("hashed")]);
        assert_eq!(passes(&server, "hashed", 1), 0);
        assert_eq!(requests(&server), json!([["globex", 100], ["acme", 8]]));
    }
}

#[test]
fn every_route_takes_an_account() {
    let server = Server::with_rules(PLANS, "");
    account(&server, "acme", &["sk-1"]);
    let acme = json!({"rule": "api", "account": "acme"});
    assert_eq!(call(&server, "/v1/check", json!({"checks": [acme]}))["remaining"], 99);
    call(&server, "/v1/overrides", json!({"account": "acme", "tier": "pro"}));
    assert_eq!(list(&server, "/v1/overrides", "")["items"][0]["client"], "acme");
    let found = call(&server, "/v1/lookup", json!({"account": "acme"}))["rules"][0].take();
    assert_eq!([&found["client"], &found["tier"]], ["acme", "pro"]);
    assert_eq!(call(&server, "/v1/overrides/remove", json!({"account": "acme"}))["removed"], true);

    call(&server, "/v1/bans", acme.clone());
    let refusal = with_key(&server, "sk-1").send();
    assert_eq!((&refusal.json()["code"], refusal.header("retry-after")), (&json!("banned"), None));
    let ban = list(&server, "/v1/bans", "")["items"][0].take();
    assert_eq!([&ban["client"], &ban["ttl_ms"]], [&json!("acme"), &Value::Null]);
    assert_eq!(call(&server, "/v1/bans/remove", acme.clone())["removed"], true);
    assert_eq!(call(&server, "/v1/reset", acme)["reset"], true);
    assert_eq!(requests(&server), json!([["acme", 1]]));
}

#[test]
fn an_account_is_one_part_of_a_longer_key_and_has_its_billing_day_there() {
    let server = Server::with_rules(&PLANS.replace("'header:X-Key'", "['header:X-Key', 'ip']"), "");
    call(&server, "/v1/accounts", json!({"name": "acme", "keys": ["a", "b"], "billing_day": 17}));
    assert_eq!([passes(&server, "a", 70), passes(&server, "b", 70)], [70, 30]);
    assert_eq!(requests(&server), json!([["acme 127.0.0.1", 100]]));
    let peek = call(&server, "/v1/peek", json!({"rule": "api", "key": ["a", "127.0.0.1"]}));
    assert_eq!(
        [&peek["quotas"][0]["quota"], &peek["remaining"]],
        [&json!("100/month from 17"), &json!(0)]
    );
}

#[test]
fn bad_input_names_its_field_and_changes_nothing() {
    let server = Server::with_rules(PLANS, "");
    account(&server, "acme", &["sk-secret"]);
    let before = beside(&server, &format!("export --admin 127.0.0.1:{}", server.admin)).out;
    let credit =
        |amount: Value| json!({"rule": "api", "account": "acme", "amount": amount, "id": "x"});
    for (route, body, status, field) in [
        (
            "accounts",
            json!({"name": "globex", "keys": ["new", "sk-secret"]}),
            400,
            "keys[1] is in the account \"acme\"",
        ),
        ("accounts", json!({"name": "globex", "keys": ["sha256:12"]}), 400, "keys[0]"),
        ("accounts", json!({"name": "globex", "keys": [7]}), 400, "keys[0]"),
        ("accounts", json!({"name": "acme", "billing_day": 32}), 400, "billing_day"),
        ("accounts", json!({"name": "acme", "billing_day": -1}), 400, "billing_day"),
        ("accounts", json!({"name": "acme", "tier": "gold"}), 400, "tier"),
        ("accounts", json!({"name": "a\nb"}), 400, "name"),
        ("accounts", json!({"name": ""}), 400, "name"),
        ("accounts", json!({"name": "(others)"}), 400, "name"),
        ("accounts", json!({"name": "globex", "keys": "sk-secret"}), 400, "keys"),
        ("accounts", json!({"name": "globex", "keys": ["Bearer sk-secret"]}), 400, "keys[0]"),
        ("credits", credit(json!(-5)), 400, "amount"),
        ("credits", credit(json!(0)), 400, "amount"),
        ("credits", credit(json!(1.5)), 400, "amount"),
        ("credits", credit(json!(1_000_000_000_001_u64)), 400, "amount"),
        ("credits", credit(json!("$1000001")), 400, "amount"),
        ("credits", credit(json!("$20")), 400, "amount is in dollars"),
        ("credits", json!({"rule": "apy", "account": "acme", "amount": 5}), 404, "rule"),
        ("credits", json!({"rule": "api", "account": "acne", "amount": 5}), 404, "account"),
        ("credits", json!({"rule": "api", "amount": 5}), 400, "key"),
        ("overrides", json!({"rule": "api", "account": "acme", "limit": "$5/month"}), 400, "limit"),
    ] {
        let (found, detail) = call_failing(&server, &format!("/v1/{route}"), body);
        assert_contains!(detail, field);
        assert!(found == status && !detail.contains("sk-secret"), "{found} {detail}");
    }
    for (query, status, field) in [
        ("rule=apy", 404, "rule: "),
        ("account=acne", 404, "account: "),
        ("period=2026-13", 400, "period: "),
        ("period=2026-11-05", 400, "period: "),
        ("period=2026-11&to=2026-11-05", 400, "period: "),
        ("from=2026-02-30", 400, "from: "),
        ("from=2026-02-03&to=2026-02-01", 400, "from: "),
        ("by=week", 400, "by: "),
        ("format=xml", 400, "format: "),
        ("after=x", 400, "after: "),
    ] {
        let response = testkit::get(server.admin, &format!("/v1/usage?{query}")).send();
        assert_eq!(response.status, status, "{query}");
        assert_contains!(response.json()["detail"].to_string(), field);
    }
    assert_contains!(before, "acme");
    assert_eq!(beside(&server, &format!("export --admin 127.0.0.1:{}", server.admin)).out, before);
}

#[test]
fn names_stay_text_in_csv() {
    let server = Server::with_rules(PLANS, "");
    for (at, name) in ["=1+1", "a,\"b", "<img src=x>"].into_iter().enumerate() {
        account(&server, name, &[&at.to_string()]);
        passes(&server, &at.to_string(), 3 - at);
    }
    let csv = testkit::get(server.admin, "/v1/usage?format=csv").send().body;
    let starts =
        ["client,id,rule,requests,units,dollars,limit", "'=1+1,", "\"a,\"\"b\",", "<img src=x>,"];
    assert!(
        csv.lines().zip(starts).filter(|(line, start)| line.starts_with(start)).count() == 4,
        "{csv}"
    );
}

#[test]
fn only_known_keys_get_the_upstreams_key_and_guessing_earns_a_ban() {
    let rules = format!(
        "[[rule]]\nname = 'guesses'\nlimit = '3/1m'\ncount_on = '401'\nban = '1h'\n\
         [[rule]]\nname = 'api'\nkey = 'bearer or header:X-Key'\nlimit = '100/month'\nknown_only = true\n\
         upstream_key_file = 'key'\nusage_path = '/usage'\ntiers.pro = {{ limit = '900/month', keys = ['{}'] }}",
        sha256("listed")
    );
    let application = Application::start();
    let server = Server::with_files(&rules, &application.flag(), &[("key", b"real-secret\r\n")]);
    account(&server, "acme", &["member"]);
    call(&server, "/v1/overrides", json!({"rule": "api", "key": "overridden", "limit": "5/month"}));
    for key in ["member", "listed", "overridden"] {
        assert_eq!(with_key(&server, key).send().json()["headers"]["x-key"], "real-secret");
    }
    let bearer =
        |method| Request::new(server.port, method, "/").header("Authorization", "Bearer member");
    assert_eq!(bearer("GET").send().json()["headers"]["authorization"], "Bearer real-secret");
    assert!(!bearer("TRACE").send().body.contains("real-secret"));
    server.rewrite("key", "rotated");
    assert_eq!(with_key(&server, "member").send().json()["headers"]["x-key"], "rotated");

    let served = application.requests();
    for request in
        [with_key(&server, "acme"), server.get("/"), server.get("/usage").header("X-Key", "x")]
    {
        let response = request.send();
        assert_eq!((response.status, &response.json()["code"]), (401, &json!("unknown_key")));
    }
    eventually("the guesser is banned", || with_key(&server, "member").status() == 429);
    assert_eq!((application.requests(), requests(&server).as_array().unwrap().len()), (served, 3));
    assert!(!server.process.output().contains("real-secret"));
}

#[test]
fn accounts_and_credits_are_written_back_when_redis_loses_them() {
    let redis = Redis::start();
    let server = Server::with_rules(PLANS, &store_flags(&redis.url()));
    account(&server, "acme", &["sk-1"]);
    let credit = json!({"rule": "api", "account": "acme", "amount": 5, "id": "inv_1"});
    call(&server, "/v1/credits", credit.clone());
    redis.run("FLUSHALL");
    assert_eq!(call(&server, "/v1/credits", credit)["applied"], false);
    let other = Server::with_rules(PLANS, &store_flags(&redis.url()));
    assert_eq!(call(&other, "/v1/peek", json!({"rule": "api", "key": "sk-1"}))["limit"], 105);
}

#[test]
fn a_request_that_ends_after_its_key_has_joined_is_billed_to_the_account() {
    let server = Server::with_rules(PLANS, "");
    let reserve = json!({"rule": "api", "key": "late", "cost": 50, "reserve": true});
    let receipt = call(&server, "/v1/check", reserve)["receipt"].take();
    account(&server, "acme", &["late"]);
    call(&server, "/v1/settle", json!({"receipt": receipt, "cost": 70}));
    assert_eq!(report(&server, "", &["client", "requests", "units"]), json!([["acme", 1, 70]]));
    eventually("the counter has it too", || server.used("api", "late") == 70);

    account(&server, "acme", &[]);
    assert_eq!(passes(&server, "late", 3), 3);
    assert_eq!(report(&server, "account=acme", &["units"]), json!([[70]]));
}

fn an_instance_that_starts_during_an_outage_bills_the_account(mut store: impl Durable) {
    let mut server = Server::with_rules(PLANS, &format!("--store {}", store.url()));
    account(&server, "acme", &["a"]);
    store.kill();
    server.restart();
    assert_eq!(passes(&server, "a", 3), 3);
    eventually("the failure shows", || server.metric("usage_up") == 0.0);
    store.restart();
    eventually("the counter has it", || {
        server.metric("usage_up") == 1.0 && server.used("api", "a") == 3
    });
    assert_eq!(requests(&server), json!([["acme", 3]]));
}

#[test]
fn a_removed_account_keeps_its_billing_months() {
    let server = Server::with_rules(PLANS, "");
    let today = jiff::Timestamp::now().in_tz("UTC").unwrap().date();
    let start = today.saturating_sub(jiff::Span::new().days(26));
    call(
        &server,
        "/v1/accounts",
        json!({"name": "acme", "keys": ["a"], "billing_day": start.day()}),
    );
    passes(&server, "a", 3);
    call(&server, "/v1/accounts/remove", json!({"name": "acme"}));
    let query = format!("account=acme&period={}", start.strftime("%Y-%m"));
    assert_eq!(report(&server, &query, &["requests"]), json!([[3]]));
}

testkit::on_each_store!(an_instance_that_starts_during_an_outage_bills_the_account,);
