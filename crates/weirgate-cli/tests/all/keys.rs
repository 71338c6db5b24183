//! Keys by network, keys with `or`, shared tiers, and what cannot be set up.

use serde_json::json;
use sha2::{Digest, Sha256};
use testkit::{assert_contains, get};

use crate::admin::call;
use crate::command::*;

fn digest(key: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(key)))
}

#[test]
fn a_network_is_one_client_in_the_rules_and_in_the_api() {
    let rules = format!(
        "[[rule]]\nname = 'a'\nkey = 'ip/24/48'\nlimit = '2/1h'\ntiers.office = {{ limit = '0/1h', keys = '{}' }}",
        digest("203.0.113.0/24")
    );
    let server = Server::with_rules(&rules, "--trusted-proxy 127.0.0.1");
    let status = |client| {
        server.get("/").header("X-Forwarded-For", client).header("X-Forwarded-Uri", "/").status()
    };
    assert_eq!(
        ["192.0.2.1", "::ffff:192.0.2.200", "192.0.2.9", "192.0.3.1"].map(status),
        [200, 200, 429, 200]
    );
    assert_eq!(
        ["2001:db8:1:aa00::1", "2001:db8:1:bb00::1", "2001:db8:1::", "2001:db8:2::"].map(status),
        [200, 200, 429, 200]
    );
    assert_eq!(
        ["192.0.2.77", "192.0.2.0/24", "2001:db8:1::/48"].map(|key| server.used("a", key)),
        [2; 3]
    );
    assert_eq!(status("203.0.113.5"), 429);
    assert_eq!(
        call(&server, "/v1/peek", json!({"rule": "a", "key": "203.0.113.9"}))["tier"],
        "office"
    );
    assert_contains!(get(server.admin, "/v1/status").send().body, r#""client":"192.0.2.0/24""#);

    let ban = |key| server.call("/v1/bans", json!({"rule": "a", "key": key, "ttl": "1h"})).status;
    assert_eq!([ban("198.51.0.0/16"), ban("198.51.100.0/24")], [400, 200]);
    for route in ["/v1/peek", "/v1/reset", "/v1/bans/remove"] {
        let response = server.call(route, json!({"rule": "a", "key": "198.51.100.0/22"}));
        assert_contains!(response.body, "is a network, and not one client of the key ip/24/48");
    }
    assert_eq!(["198.51.100.7", "198.51.0.7"].map(status), [429, 200]);
}

#[test]
fn a_tier_that_lists_an_address_is_not_for_one_who_sends_its_text() {
    for (address, listed) in [("ip/24", "127.0.0.0/24"), ("ip", "127.0.0.1")] {
        let rules = format!(
            "[[rule]]\nname = 'a'\nkey = 'header:X-Key or {address}'\nlimit = '0/1h'\ntiers.office = {{ limit = '9/1h', keys = '{}' }}",
            digest(listed)
        );
        let server = Server::with_rules(&rules, "");
        assert_eq!(server.get("/").status(), 200);
        assert_eq!(server.get("/").header("X-Key", listed).status(), 429);
        assert_eq!(server.used("a", json!({"ip": "127.0.0.1"})), 1);
    }
}

#[test]
fn one_value_is_one_client_by_either_route_and_two_that_differ_get_400() {
    let server = Server::with_rules(
        "[[rule]]\nname = 'a'\nkey = 'ip/24 OR bearer or header:X-API-Key'\nlimit = '9/1h'",
        "",
    );
    let bearer = server.get("/").header("Authorization", "Bearer real");
    assert_eq!(bearer.status(), 200);
    assert_eq!(server.get("/").header("X-API-Key", "real").status(), 200);
    assert_eq!(bearer.clone().header("X-API-Key", "real").status(), 200);
    let differing = bearer.header("X-API-Key", "new").send();
    assert_eq!(
        differing.json()["detail"],
        "bearer or header:x-api-key or ip/24 has more than one value"
    );
    assert_eq!(server.get("/").from("127.0.0.9").status(), 200);
    assert_eq!([server.used("a", "real"), server.used("a", json!({"ip": "127.0.0.1"}))], [3, 1]);
}

#[test]
fn a_shared_tier_has_one_counter_and_bans_nobody() {
    let rules = format!(
        "[[rule]]\nname = 'a'\nkey = 'bearer'\nlimit = '1/1h'\nban = '1h'\n\
         tiers.team = {{ limit = '4/1h', keys = ['{}', '{}'], shared = true }}",
        digest("one"),
        digest("two")
    );
    let server = Server::with_rules(&rules, "");
    let send = |key: &str| server.get("/").header("Authorization", format!("Bearer {key}")).send();
    call(&server, "/v1/overrides", json!({"key": "three", "tier": "team"}));
    assert_eq!(["one", "two", "three", "one"].map(|key| send(key).status), [200; 4]);
    assert_eq!(["one", "two"].map(|key| send(key).json()["code"].clone()), ["rate_limited"; 2]);
    assert_eq!(server.metric("bans"), 0.0);

    let listed = &get(server.admin, "/v1/status").send().json()["most_refused"][0];
    assert_eq!(listed["client"], "tier team");
    assert_eq!(call(&server, "/v1/peek", json!({"rule": "a", "id": listed["id"]}))["limit"], 4);

    assert_eq!([send("other").status, send("other").status], [200, 429]);
    call(&server, "/v1/bans/remove", json!({"rule": "a", "key": "other"}));
    call(&server, "/v1/reset", json!({"rule": "a", "key": "other"}));
    assert_eq!(server.used("a", "two"), 4);
    call(&server, "/v1/reset", json!({"rule": "a", "key": "one"}));
    call(&server, "/v1/bans", json!({"rule": "a", "key": "one", "ttl": "1h"}));
    assert_eq!((send("one").json()["code"].as_str(), send("two").status), (Some("banned"), 200));
    assert_eq!(server.used("a", "three"), 1);
}

#[test]
fn what_cannot_work_is_an_error_at_load() {
    for (lines, expected) in [
        ("ipv4_prefix = 24", r#"key = "ip/24""#),
        ("key = 'ip/33'", "1 to 32 bits for IPv4"),
        ("key = 'bearer or global'", "global is never missing"),
        ("key = 'bearer or'", r#""" is not a key"#),
        ("key = 'body:/'", "is not a field"),
        ("fold_case = true", "fold_case has no effect on the key ip"),
        ("cost = 'llm'", r#"write cost = { from = "llm" }"#),
        ("cost = { reserve = 5 }", "this needs a from"),
        ("cost = { from = 'json:usage.total' }", "needs a JSON pointer"),
        ("cost = { from = 'bytes', reserve = 0 }", "not a whole number from 1"),
        ("delay = '2s'", "with max_delay"),
        ("shared = true", "it belongs in a tier"),
        ("clients_file = 'https://example.com/drop.txt'", "download it first"),
        ("max_delay = '2h'", "at most 1h"),
        ("refusal_page = 'gone.html'", "cannot read gone.html"),
        ("path = '/'\ndeny = true", "limit has no effect in a rule that denies"),
        (
            "tiers.a = { limit = '2/1s', keys = 'jwt:acme' }",
            "the rule's key does not start with one",
        ),
        ("key = 'bearer or body:token'", "forward auth never sees a body"),
        ("body = { model = 'x' }", "forward auth never sees a body"),
        ("cost = { from = 'bytes' }", "only a proxy sees the response"),
    ] {
        let run = check(&format!("[[rule]]\nname = 'a'\nlimit = '1/1s'\n{lines}"), &[], &[]);
        assert_contains!(run.err, expected);
        assert_eq!(run.code, 2);
    }
    assert_contains!(check("ipv4_prefix = 24", &[], &[]).err, "ip/24");
    assert_contains!(
        check("[[rule]]\nname = 'a'\ndeny = true", &[], &[]).err,
        "this denies every request"
    );
}
