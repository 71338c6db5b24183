//! What a rule with `cost = { from = "llm" }` does to requests, with its default settings.

use serde_json::{Value, json};
use testkit::{Request, assert_contains, post};

use crate::application::Application;
use crate::command::*;
use crate::costs::{call, start};
use crate::llm_upstream;

fn budget(limit: &str) -> Server {
    start(limit, "from = 'llm'", &llm_upstream::start())
}

fn to(server: &Server, path: &str, key: &str, body: impl ToString) -> Request {
    post(server.port, path, "application/json", body)
        .header("Authorization", format!("Bearer {key}"))
}

#[test]
fn a_stream_is_charged_its_usage_and_its_client_sees_no_extra_event() {
    let server = budget("'100000/1h'");
    let asking = r#""stream_options":{"include_usage":true}"#;
    for (key, sent, passed_on, sees_usage) in [
        (
            "none",
            r#"{ "n":1.0, "stream": true }"#.into(),
            format!(r#"{{ "n":1.0, "stream": true,{asking} }}"#),
            false,
        ),
        (
            "off",
            r#"{"stream_options":{"include_usage":false},"stream":true}"#.into(),
            format!(r#"{{{asking},"stream":true}}"#),
            false,
        ),
        (
            "null",
            r#"{"stream":true,"stream_options":null}"#.into(),
            format!(r#"{{"stream":true,{asking}}}"#),
            false,
        ),
        (
            "other",
            r#"{"stream":true,"stream_options":{"a":1}}"#.into(),
            r#"{"stream":true,"stream_options":{"a":1,"include_usage":true}}"#.into(),
            false,
        ),
        (
            "asked",
            format!(r#"{{"stream":true, {asking}}}"#),
            format!(r#"{{"stream":true, {asking}}}"#),
            true,
        ),
        ("whole", r#"{"stream":false}"#.to_owned(), r#"{"stream":false}"#.into(), true),
    ] {
        let mut used = 0;
        for (tokens, header) in [(20, "X-Plain"), (4000, "X-Plain"), (20, "X-Gzip")] {
            let request = to(&server, "/v1/chat/completions", key, &sent);
            let response =
                request.header("X-Tokens", tokens.to_string()).header(header, "1").send();
            used += 10 + tokens;
            assert_eq!(
                (response.field("x-request"), server.used("a", key)),
                (passed_on.clone(), used)
            );
            if !sees_usage {
                assert!(!response.body.contains("total_tokens"), "{key}");
                assert_eq!(response.body.matches("data: ").count() as u64, tokens + 1);
            } else if header == "X-Plain" {
                assert_contains!(response.body, "total_tokens");
            }
        }
    }
}

#[test]
fn other_apis_keep_their_bodies() {
    let server = budget("'100000/1h'");
    let body = r#"{"stream":true}"#;
    for path in ["/v1/messages", "/v1/responses", "/api/chat", "/completion", "/model/m/invoke"] {
        assert_eq!(to(&server, path, "k", body).send().field("x-request"), body);
    }
}

#[test]
fn a_signature_keeps_the_body_only_where_the_upstream_checks_it() {
    let server = budget("'100000/1h'");
    let body = r#"{"stream":true}"#;
    let stream = || post(server.port, "/v1/chat/completions", "application/json", body);
    for (name, value) in
        [("Authorization", "AWS4-HMAC-SHA256 a"), ("Signature", "a"), ("Digest", "a")]
    {
        assert_contains!(stream().header(name, value).send().field("x-request"), "include_usage");
        let checked = stream().header(name, value).header("X-Strict", "403").send();
        let expected = if name == "Digest" { (403, false) } else { (200, true) };
        assert_eq!((checked.status, checked.field("x-request") == body), expected);
    }
}

#[test]
fn an_applications_own_endpoints_are_limited_too() {
    let server = budget("'50/1h'");
    let get = |key| server.get("/ask?q=river").header("Authorization", format!("Bearer {key}"));
    assert_eq!(get("reported").statuses(), [200, 200, 429]);
    assert_eq!(to(&server, "/chat/create", "posted", "{}").statuses(), [200, 200, 429]);
    assert_eq!(get("plain").header("X-Body", "{}").statuses(), [200; 3]);
    assert_eq!(["reported", "plain"].map(|key| server.used("a", key)), [80, 0]);
}

#[test]
fn a_server_that_rejects_the_option_still_serves_the_client() {
    let server = budget("'100000/1h'");
    let stream = || call(&server, "k", json!({"stream": true}));
    for status in ["422", "400", "500"] {
        let response = stream().header("X-Strict", status).send();
        assert_eq!((response.status, response.body.matches("data: ").count()), (200, 31));
        assert_eq!(response.field("x-request"), r#"{"stream":true}"#);
    }
    let invalid = stream().header("X-Status", "400").header("X-Body", "no such model").send();
    assert_eq!(invalid.status, 400);
    assert_contains!(invalid.body, "no such model");
    assert_contains!(invalid.field("x-request"), "include_usage");
}

fn with_image(bytes: usize) -> Value {
    let url = format!("data:image/png;base64,{}", "A".repeat(bytes / 3 * 4));
    json!({"max_tokens": 100, "messages": [{"content": [{"type": "image_url", "image_url": {"url": url}}]}]})
}

#[test]
fn an_image_passes_and_costs_what_is_reported_or_else_an_allowance() {
    let server = budget("'40000/1h'");
    call(&server, "k", json!({})).header("X-Tokens", "10").send();
    for (bytes, used) in [(800_000, 60), (5_000_000, 100)] {
        assert_eq!(
            (call(&server, "k", with_image(bytes)).status(), server.used("a", "k")),
            (200, used)
        );
    }
    call(&server, "unread", with_image(800_000)).header("X-Body", "{}").send();
    assert!((1600..1650).contains(&server.used("a", "unread")));

    let strict = start(
        "'40000/1h'",
        "from = 'llm'",
        &format!("{} --max-body-size 1MiB", llm_upstream::start()),
    );
    assert_eq!(call(&strict, "k", with_image(5_000_000)).status(), 413);
}

#[test]
fn media_get_an_allowance_in_each_api_and_text_never_passes_for_them() {
    let rules =
        "upstream = 'http://127.0.0.1:1'\n[[rule]]\nname='a'\nlimit='999999/1m'\ncost={from='llm'}";
    let (blob, prose) = ("QUJD".repeat(10_000), "word ".repeat(8000));
    for (part, tokens) in [
        (json!({"source": {"type": "base64", "data": blob}}), 1500),
        (json!({"inlineData": {"data": blob}}), 1500),
        (json!({"input_audio": {"data": blob}}), 1500),
        (json!({"image": {"source": {"bytes": blob}}}), 1500),
        (json!({"file": {"file_data": blob}}), 1500),
        (json!({"images": [blob, blob]}), 3000),
        (json!({"image_url": "https://images.example/a.png"}), 1500),
        (json!({"text": blob}), 10_000),
        (json!({"source": {"type": "text", "data": prose}}), 10_000),
    ] {
        let body = json!({"max_tokens": 1, "messages": [part]}).to_string();
        let out =
            check(rules, &[("body", body.as_bytes())], &["--request", "POST /", "-d", "@body"]).out;
        let reserved: u64 =
            out.rsplit(' ').next().unwrap().trim().replace(',', "").parse().unwrap();
        assert!((tokens..tokens + 30).contains(&reserved), "{reserved} for {body:.80}");
    }
}

#[test]
fn a_guess_is_lowered_to_what_is_left_and_a_stated_cap_is_not() {
    let server = start("['100/1h', '5 at once']", "from = 'llm'", &llm_upstream::start());
    let five =
        |key, body| call(&server, key, body).header("X-Body", r#"{"usage":{"total_tokens":5}}"#);
    let uncapped = five("k", json!({"messages": [{"content": "Name a river."}]}));
    assert_eq!((uncapped.statuses(), uncapped.status()), ([200; 20], 429));
    assert_eq!(server.metric(r#"decisions_total{rule="a",outcome="refused"}"#), 1.0);

    assert_eq!(five("capped", json!({"max_tokens": 90})).statuses(), [200, 200, 429]);
    let mut image = with_image(3000);
    image["max_tokens"] = 10.into();
    assert_eq!(five("image", image).statuses(), [200; 3]);
}

#[test]
fn a_failure_costs_only_what_was_reported() {
    let server = budget("'100000/1h'");
    let started = r#"data: {"type":"message_start","message":{"usage":{"input_tokens":70}}}\n\n"#;
    let error = r#"event: error\ndata: {"type":"error","error":{"message":"overloaded"}}\n\n"#;
    let failed = r#"data: {"type":"response.created"}\n\ndata: {"type":"response.failed","response":{"usage":null}}\n\n"#;
    for (key, is_streamed, status, body, tokens) in [
        ("only-an-error", true, "200", error, 0),
        ("after-the-start", true, "200", &format!("{started}{error}"), 70),
        ("failed", true, "200", failed, 0),
        ("whole", false, "200", r#"{"error":{"code":500}}"#, 0),
        ("redirected", false, "307", "", 0),
        ("nothing", false, "200", r#"{"usage":{"total_tokens":0}}"#, 0),
    ] {
        let request =
            to(&server, "/v1/responses", key, json!({"max_tokens": 32_000, "stream": is_streamed}));
        request.header("X-Status", status).header("X-Body", body).send();
        assert_eq!(server.used("a", key), tokens, "{key}");
    }
}

#[test]
fn requests_that_run_no_model_are_free_even_past_the_limit() {
    let server = budget("'40/1h'");
    assert_eq!(call(&server, "k", json!({})).statuses(), [200, 429]);
    let stored = r#"{"usage":{"total_tokens":5000}}"#;
    let reading =
        |method, path| Request::new(server.port, method, path).header("Authorization", "Bearer k");
    let posting = |path| to(&server, path, "k", json!({"max_tokens": 9000}));
    for (request, body) in [
        (reading("GET", "/v1/models"), "{}"),
        (reading("GET", "/v1/responses/resp_1"), stored),
        (reading("DELETE", "/v1/responses/resp_1"), "{}"),
        (posting("/v1/responses/resp_1/cancel"), stored),
        (posting("/v1/messages/count_tokens"), r#"{"input_tokens":9}"#),
        (posting("/v1/responses/input_tokens"), r#"{"input_tokens":9}"#),
        (posting("/v1beta/models/m:countTokens"), r#"{"totalTokens":9}"#),
        (posting("/model/m/count-tokens"), r#"{"inputTokens":9}"#),
        (to(&server, "/v1/files", "k", "x".repeat(33 << 20)), "{}"),
    ] {
        assert_eq!(request.header("X-Body", body).status(), 200);
    }
    assert_eq!(server.used("a", "k"), 40);

    for disguised in ["/v1/chat/completions;/tokenize", "/v1/chat/completions?a=/tokenize"] {
        assert_eq!(posting(disguised).status(), 429);
    }
    to(&server, "/tokenize", "reported", "{}").send();
    assert_eq!(server.used("a", "reported"), 40);
}

#[test]
fn an_unknown_get_that_streams_pays_the_reserve_in_any_letter_case() {
    let server = budget("'100000/1h'");
    for (key, media_type) in [("lower", "text/event-stream"), ("mixed", "Text/Event-Stream")] {
        let request = server.get("/generate").header("Authorization", format!("Bearer {key}"));
        request.header("X-Type", media_type).header("X-Body", r"data: {}\n\n".repeat(3)).send();
        assert_eq!(server.used("a", key), 1000, "{media_type}");
    }
}

#[test]
fn work_that_cannot_be_metered_is_refused_unless_it_is_allowed() {
    let application = Application::start();
    let rule = "[[rule]]\nname='a'\nkey='bearer'\nlimit='99999/1h'\n";
    for (more, status) in [
        ("cost={from='llm'}", 400),
        ("cost={from='llm'}\nunmetered='allow'", 200),
        ("cost={from='llm', unmetered='allow'}", 200),
        ("cost={from='llm'}\nshadow=true", 200),
    ] {
        let server = Server::with_rules(&format!("{rule}{more}"), &application.flag());
        for request in [
            to(&server, "/v1/responses", "k", json!({"background": true})),
            to(&server, "/v1/responses", "k", r#"{"Backgroun\u0064": "yes"}"#),
            to(&server, "/v1/responses", "k", r#"{"a": NaN, "b\u0061ckground": true}"#),
            to(&server, "/v1/batches", "k", "{}"),
            to(&server, "/v1/messages/Batches/", "k", "{}"),
            to(&server, "/v1beta/models/m:batchGenerateContent", "k", "{}"),
            to(&server, "/v1/fine_tuning/jobs", "k", "{}"),
            server
                .get("/v1/responses")
                .header("Upgrade", "WebSocket")
                .header("Connection", "upgrade"),
        ] {
            let response = request.send();
            assert_eq!(response.status, status, "{more}: {}", response.body);
            if status == 400 {
                let problem = response.json();
                assert_contains!(
                    problem["error"]["message"].as_str().unwrap(),
                    "unmetered = \"allow\""
                );
            }
        }
        for body in [json!({"background": false}), json!({"background": "transparent"})] {
            assert_eq!(to(&server, "/v1/images/generations", "k", body).status(), 200);
        }
        assert_eq!(server.get("/v1/batches").status(), 200);
    }
    assert_contains!(check(&format!("{rule}unmetered='allow'"), &[], &[]).err, "without cost");
}

#[test]
fn the_guides_rules_count_every_path_that_runs_a_model() {
    let guide = include_str!("../../../../docs/models.md");
    let rules = guide.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let prices = br#"{"m": {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6}}"#;
    let files: [(&str, &[u8]); 2] = [("prices.json", prices), ("provider.key", b"key")];
    let server = Server::with_files(rules, &llm_upstream::start(), &files);
    for path in [
        "/v1/chat/completions",
        "/chat/completions",
        "/completion",
        "/api/chat",
        "/invocations",
        "/v1beta/models/m:generateContent",
    ] {
        server.call("/v1/accounts", json!({"name": path, "keys": [path]}));
        assert_eq!(to(&server, path, path, json!({"model": "m"})).status(), 200);
        let peek = server.call("/v1/peek", json!({"rule": "models", "key": path})).json();
        assert_eq!(peek["quotas"][0]["used"], "0.00004", "{path}");
    }
    // No rule reads an upload, so the cap on bodies that are read does not apply.
    assert_eq!(to(&server, "/v1/files", "/completion", "x".repeat(33 << 20)).status(), 200);
}
