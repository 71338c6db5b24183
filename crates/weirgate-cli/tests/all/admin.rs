//! The admin listener. Each call is also validated against `openapi.json`.

use serde_json::{Value, json};
use testkit::{Response, assert_contains, get, post};

use crate::command::*;

const RULES: &str = "
[[rule]]
name = 'api'
path = '/api/**'
key = 'header:X-Key'
limit = '2/1h'
tiers.pro = { limit = '50/1d' }
[[rule]]
name = 'pair'
path = '/pair/*'
key = ['ip', 'path']
limit = '1/1h'
[[rule]]
name = 'tokens'
key = 'custom'
limit = '1000/1h'
";

pub fn document() -> Value {
    serde_json::from_str(include_str!("../../../weirgate-server/openapi.json")).unwrap()
}

fn conforms(content: &Value, value: &Value) -> bool {
    jsonschema::is_valid(&schema(content), value)
}

fn schema(content: &Value) -> Value {
    let (_, media) = content.as_object().unwrap().iter().next().unwrap();
    json!({"allOf": [media["schema"]], "components": document()["components"]})
}

/// Changes each object in `value`, at any depth.
fn with_each_object(mut value: Value, change: fn(&mut serde_json::Map<String, Value>)) -> Value {
    let recurse = |inner: &mut Value| *inner = with_each_object(inner.take(), change);
    match &mut value {
        Value::Array(items) => items.iter_mut().for_each(recurse),
        Value::Object(members) => {
            members.values_mut().for_each(recurse);
            change(members);
        }
        _ => {}
    }
    value
}

fn as_documented(route: &str, method: &str, response: Response) -> (u16, Value) {
    let document = document();
    let listed = &document["paths"][route][method]["responses"][response.status.to_string()];
    let listed =
        listed["$ref"].as_str().map_or(listed, |pointer| document.pointer(&pointer[1..]).unwrap());
    assert!(
        listed["content"].get(response.field("content-type")).is_some(),
        "{route}: {response:?}"
    );
    let closed = with_each_object(schema(&listed["content"]), |schema| {
        if schema.contains_key("properties") {
            schema.insert("additionalProperties".into(), false.into());
        }
    });
    assert!(jsonschema::is_valid(&closed, &response.json()), "{route}: {}", response.body);
    let later =
        with_each_object(response.json(), |members| _ = members.insert("new".into(), 1.into()));
    assert!(conforms(&listed["content"], &later), "{route} must allow further members");
    (response.status, response.json())
}

pub fn status(server: &Server) -> Value {
    as_documented("/v1/status", "get", get(server.admin, "/v1/status").send()).1
}

pub fn store_status(server: &Server) -> Value {
    status(server)["store"].take()
}

/// Fetches one page of a list route.
pub fn list(server: &Server, route: &str, query: &str) -> Value {
    let response = get(server.admin, &format!("{route}?{query}")).send();
    let (status, page) = as_documented(route, "get", response);
    assert_eq!(status, 200, "{page}");
    page
}

/// Makes a call that must fail, and returns its status and `detail`.
pub fn call_failing(server: &Server, route: &str, body: Value) -> (u16, String) {
    let (status, problem) = as_documented(route, "post", server.call(route, body));
    (status, problem["detail"].as_str().unwrap().into())
}

#[track_caller]
pub fn call(server: &Server, route: &str, body: Value) -> Value {
    assert!(conforms(&document()["paths"][route]["post"]["requestBody"]["content"], &body));
    let (status, response) = as_documented(route, "post", server.call(route, body));
    assert_eq!(status, 200, "{response}");
    response
}

#[test]
fn the_api_and_requests_share_counters() {
    let server = Server::with_rules(RULES, "");
    let (request, alice) =
        (server.get("/api").header("X-Key", "alice"), json!({"rule": "api", "key": "alice"}));
    assert_eq!(request.status(), 200);
    let last = call(&server, "/v1/check", alice.clone());
    assert_eq!(
        json!([last["allowed"], last["remaining"], last["retry_after_ms"], last["reset_ms"]]),
        json!([true, 0, null, 3_600_000])
    );
    assert_eq!(
        (request.status(), &call(&server, "/v1/peek", alice.clone())["reason"]),
        (429, &json!("limit_reached"))
    );

    let pro = json!({"rule": "api", "key": "alice", "tier": "pro", "cost": 5});
    assert_eq!(call(&server, "/v1/check", pro.clone())["remaining"], 45);
    assert_eq!(call(&server, "/v1/reset", alice)["remaining"], 2);
    assert_eq!((request.status(), &call(&server, "/v1/peek", pro)["remaining"]), (200, &json!(50)));

    assert_eq!([server.get("/api").status(), server.get("/pair/a").status()], [200; 2]);
    assert_eq!(
        call(&server, "/v1/peek", json!({"rule": "api", "key": {"ip": "127.0.0.1"}}))["remaining"],
        1
    );
    assert_eq!(
        call(&server, "/v1/peek", json!({"rule": "pair", "key": ["127.0.0.1", "/Pair//a"]}))["allowed"],
        false
    );

    let (_, status) = as_documented("/v1/status", "get", get(server.admin, "/v1/status").send());
    let key = weirgate::Key::from("alice");
    let id = hex::encode(key.digest());
    assert_eq!(
        status["most_refused"],
        json!([{"rule": "api", "client": key.to_string(), "id": id, "refused": 1, "shadow": false}])
    );
    assert_eq!(call(&server, "/v1/peek", json!({"rule": "api", "id": id}))["remaining"], 1);
}

#[test]
fn a_list_is_reserved_all_or_nothing_and_settled_once() {
    let server = Server::with_rules(RULES, "");
    let list = |cost| json!({"checks": [{"rule": "api", "key": 7}, {"rule": "tokens", "key": 7, "cost": cost}], "reserve": true});
    let settlement =
        json!({"receipt": call(&server, "/v1/check", list(800))["receipt"], "cost": 300});
    let refusal = call(&server, "/v1/check", list(201));
    assert_eq!(
        json!([refusal["allowed"], refusal["rule"], refusal["receipt"]]),
        json!([false, "tokens", null])
    );
    assert_eq!(
        [(); 2].map(|()| call(&server, "/v1/settle", settlement.clone())["settled"].clone()),
        [true, false]
    );
    let left = ["api", "tokens"].map(|rule| {
        call(&server, "/v1/peek", json!({"rule": rule, "key": "7"}))["remaining"].clone()
    });
    assert_eq!(left, [1, 700]);
}

#[test]
fn a_bad_call_gets_a_4xx_that_names_the_cause() {
    let server = Server::with_rules(RULES, "");
    for (route, body, status, cause) in [
        ("/v1/check", "{rule", 400, "not JSON"),
        ("/v1/check", &"[".repeat(9000), 400, "recursion limit"),
        ("/v1/check", &" ".repeat(70_000), 413, "64 KiB"),
        ("/v1/check", "{}", 400, "a rule and a key"),
        ("/v1/check", r#"{"checks": []}"#, 400, "1 to 64"),
        ("/v1/check", r#"{"rule": "token", "key": "a"}"#, 404, "did you mean \"tokens\""),
        ("/v1/check", r#"{"rule": "api", "key": "a", "cost": -1}"#, 400, "cost"),
        ("/v1/peek", r#"{"rule": "api", "key": "a", "cots": 1}"#, 400, "cots"),
        ("/v1/peek", r#"{"rule": "tokens", "key": []}"#, 400, "key must be"),
        ("/v1/reset", r#"{"rule": "pair", "key": ["alice", "/"]}"#, 400, "ip + path"),
        ("/v1/settle", r#"{"receipt": "AAAA", "cost": 1}"#, 400, "not a receipt"),
    ] {
        let (found, problem) = as_documented(
            route,
            "post",
            post(server.admin, route, "application/json", body).send(),
        );
        assert_eq!(found, status, "{problem}");
        assert_contains!(problem["detail"].as_str().unwrap(), cause);
    }
    assert_eq!(
        [get(server.admin, "/v1/reset").status(), get(server.admin, "/nothing").status()],
        [405, 404]
    );
}

#[test]
fn every_documented_route_is_served_on_the_admin_listener_only() {
    let server = Server::with_rules(RULES, "");
    assert_eq!(get(server.admin, "/openapi.json").send().json(), document());
    for (route, methods) in document()["paths"].as_object().unwrap() {
        let request = |port| {
            if methods.get("post").is_some() {
                post(port, route, "application/json", "{}")
            } else {
                get(port, route)
            }
        };
        assert_eq!(
            request(server.admin).status(),
            if methods["post"]["requestBody"].is_object() { 400 } else { 200 }
        );
        assert_eq!(request(server.port).send().body, "allowed\n");
    }
}

#[test]
fn cross_site_calls_are_refused() {
    let server = Server::with_rules(RULES, "");
    let reset = post(server.admin, "/v1/reset", "text/plain", json!({"rule": "api", "key": "a"}));
    let rebound = reset.clone().host("evil.example").header("Origin", "http://evil.example");
    let foreign = ["https://evil.example", "null", "http://127.0.0.1:1"]
        .map(|origin| reset.clone().header("Origin", origin));
    for request in foreign.into_iter().chain([rebound]) {
        assert_eq!(as_documented("/v1/reset", "post", request.send()).0, 403);
    }
    assert_eq!(get(server.admin, "/v1/status").host("localhost.evil.example").status(), 403);
    assert_eq!(reset.header("Origin", format!("http://127.0.0.1:{}", server.admin)).status(), 200);
    assert_eq!(
        ["/healthz", "/readyz", "/metrics"]
            .map(|route| get(server.admin, route).host("any.example").status()),
        [200; 3]
    );
}

#[test]
fn a_token_guards_the_api_and_not_the_probes() {
    let mut from_variable = weirgate("serve --limit 1/1h");
    from_variable.env("WEIRGATE_ADMIN_TOKEN", "hunter2");
    for command in [from_variable, weirgate("serve --limit 1/1h --admin-token-file token")] {
        let server = Server::run(command, folder(&[("token", b"hunter2\r\n")]));
        let status = get(server.admin, "/v1/status").host("weirgate.internal");
        assert_eq!(
            ["", "Bearer hunter", "bearer hunter2"]
                .map(|value| status.clone().header("Authorization", value).status()),
            [401, 401, 200]
        );
        assert_eq!(get(server.admin, "/metrics").status(), 200);
    }
}

#[test]
fn a_response_names_the_tier_that_applied() {
    let server = Server::with_rules(RULES, "");
    let check = |tier| json!({"rule": "api", "key": "a", "tier": tier});
    assert_eq!(call(&server, "/v1/check", check("PRO"))["tier"], "pro");
    assert_eq!(call(&server, "/v1/check", check("")).get("tier"), Some(&Value::Null));
    let list = json!({"checks": [{"rule": "tokens", "key": "a", "tier": "pro"}, check("pro")]});
    let response = call(&server, "/v1/check", list);
    assert_eq!(json!([response["tier"], response["tiers"]]), json!(["pro", [null, "pro"]]));
}

#[test]
fn a_misspelled_tier_gets_400_with_a_suggestion() {
    let server = Server::with_rules(RULES, "");
    let check = json!({"rule": "api", "key": "a", "tier": "proo"});
    let list = json!({"checks": [{"rule": "api", "key": "a"}, check]});
    for (route, body) in
        [("/v1/check", &check), ("/v1/check", &list), ("/v1/peek", &check), ("/v1/reset", &check)]
    {
        let response = server.call(route, body.clone());
        assert_eq!(response.status, 400, "{route}");
        assert_eq!(
            response.json()["detail"],
            r#"there is no tier named "proo"; did you mean "pro"?"#
        );
    }
    assert_eq!(server.used("api", "a"), 0);
}

#[test]
fn a_reset_says_when_there_was_nothing_to_reset() {
    let redis = testkit::Redis::start();
    let others = ["token-bucket", "fixed-window"].map(|algorithm| {
        format!("[[rule]]\nname = '{algorithm}'\nalgorithm = '{algorithm}'\nkey = 'custom'\nlimit = '9/1h'\n\
                 tiers.pro = {{ limit = '99/1h' }}\ntiers.blocked = {{ limit = '0/1h' }}\n")
    });
    for store in ["memory".into(), redis.url()] {
        let server = Server::with_rules(
            &format!("{RULES}{}", others.concat()),
            &format!("--store {store} --store-timeout 30s"),
        );
        for rule in ["api", "token-bucket", "fixed-window"] {
            call(&server, "/v1/check", json!({"rule": rule, "key": "alice", "tier": "pro"}));
            let reset = |key| call(&server, "/v1/reset", json!({"rule": rule, "key": key}));
            let pasted =
                reset("sha256:2bd806c97f0e00af1a1fc3328fa763a9269723c8db8fac4f93af71db186d6e90");
            assert_eq!(pasted["reset"], false, "{rule} in {store}");
            assert_contains!(pasted["detail"].as_str().unwrap(), "nothing to reset");
            assert_eq!(
                [(); 2].map(|()| reset("alice")["reset"].clone()),
                [true, false],
                "{rule} in {store}"
            );
        }
    }
}
