//! Costs that are read from the response. The formats have unit tests beside their parser.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use serde_json::{Value, json};
use testkit::{Redis, Request, Response, assert_contains, eventually, post};

use crate::application::Application;
use crate::command::*;
use crate::llm_upstream;

const LLM: &str = "from = 'llm', reserve = 100";

pub fn start(limit: &str, cost: &str, flags: &str) -> Server {
    let rules =
        format!("[[rule]]\nname = 'a'\nkey = 'bearer'\nlimit = {limit}\ncost = {{ {cost} }}");
    Server::with_rules(&rules, flags)
}

pub fn call(server: &Server, key: &str, body: Value) -> Request {
    post(server.port, "/v1/chat/completions", "application/json", body)
        .header("Authorization", format!("Bearer {key}"))
}

fn streamed() -> Value {
    json!({"stream": true, "stream_options": {"include_usage": true}})
}

/// Starts a stream whose upstream stalls after some events, and waits for those events.
fn stalled(request: Request, events: usize) -> TcpStream {
    let mut stream = request.header("X-Stall", events.to_string()).open();
    assert_eq!(Response::read_head(&mut stream).status, 200);
    // Each event has two bare LFs, however the chunks are split. Chunk framing uses CRLF.
    let lines = BufReader::new(&stream).split(b'\n').map(Result::unwrap);
    assert_eq!(lines.filter(|line| !line.ends_with(b"\r")).take(2 * events).count(), 2 * events);
    stream
}

#[test]
fn a_key_is_charged_the_tokens_that_it_used() {
    let redis = Redis::start();
    for store in [String::new(), store_flags(&redis.url())] {
        let server = start("'100000/1h'", LLM, &format!("{} {store}", llm_upstream::start()));
        let anthropic = post(server.port, "/v1/messages", "application/json", streamed());
        for (key, request, tokens) in [
            ("plain", call(&server, "plain", json!({})), 40),
            ("long", call(&server, "long", streamed()).header("X-Tokens", "5000"), 5010),
            ("gzip", call(&server, "gzip", streamed()).header("X-Gzip", "yes"), 40),
            ("anthropic", anthropic.header("Authorization", "Bearer anthropic"), 40),
            ("failed", call(&server, "failed", json!({})).header("X-Status", "500"), 0),
            ("invalid", call(&server, "invalid", json!({})).header("X-Status", "400"), 0),
        ] {
            assert_eq!(
                request.header("Accept-Encoding", "br, zstd").send().field("x-accepted"),
                "identity"
            );
            assert_eq!(server.used("a", key), tokens, "{key}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_response_of_50_mb_is_read_in_bounded_memory() {
    let server = start("'1000/1h'", LLM, &llm_upstream::start());
    assert_eq!(call(&server, "warm", json!({})).header("X-Padding", "2000000").status(), 200);
    let before = server.peak_kib();
    for gzip in ["X-Plain", "X-Gzip"] {
        let response = call(&server, gzip, json!({}))
            .header("X-Padding", "50000000")
            .header(gzip, "yes")
            .send();
        assert!(gzip == "X-Gzip" || response.body.len() > 50_000_000);
        assert_eq!(server.used("a", gzip), 40);
    }
    assert!(server.peak_kib() < before + 20_000);
}

#[test]
fn a_stream_without_usage_leaves_the_reserve_or_a_token_for_each_event() {
    let server = start("['10000/1h', '1 at once']", LLM, &llm_upstream::start());
    let silent = |key| call(&server, key, json!({"stream": true})).header("X-Strict", "422");
    silent("short").send();
    silent("long").header("X-Tokens", "500").send();
    assert_eq!([server.used("a", "short"), server.used("a", "long")], [104, 500]);
    assert_eq!(server.metric(r#"unread_costs_total{rule="a"}"#), 2.0);
    eventually("it is logged", || server.process.output().contains("did not show its cost"));

    for (key, events, tokens) in [("early", 3, 114), ("late", 400, 400), ("after", 501, 510)] {
        drop(stalled(call(&server, key, streamed()).header("X-Tokens", "500"), events));
        eventually("the slot is free", || server.metric("requests_in_flight") == 0.0);
        assert_eq!(server.used("a", key), tokens, "{key}");
    }
}

#[test]
fn a_stream_without_usage_does_not_cut_a_prompt_down_to_the_smallest_limit() {
    let server = start("['100000/1d', '1000/1m']", LLM, &llm_upstream::start());
    let body = format!("{{{:19998}}}", r#""stream":true"#);
    let request = post(server.port, "/v1/chat/completions", "application/json", body);
    request.header("Authorization", "Bearer k").header("X-Strict", "422").send();
    assert_eq!(server.used("a", "k"), 5000);
}

#[test]
fn of_five_calls_at_once_only_those_that_fit_pass() {
    let server = start("'100/1m'", LLM, &llm_upstream::start());
    let request =
        call(&server, "k", json!({"stream": true, "max_tokens": 60})).header("X-Stall", "1");
    let mut streams = [(); 5].map(|()| request.open());
    let mut statuses = streams.each_mut().map(|stream| Response::read_head(stream).status);
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 429, 429, 429, 429]);
}

#[test]
fn the_reserve_is_the_prompt_and_the_cap_and_never_more_than_the_limit() {
    let rules = format!(
        "upstream = 'http://127.0.0.1:1'\n[[rule]]\nname = 'a'\nlimit = ['9000/1m', '5000/1s', '2 at once']\ncost = {{ {LLM} }}"
    );
    for (members, output) in [
        (r#""model":"m""#, 100),
        (r#""max_tokens":60"#, 60),
        (r#""max_tokens":-1"#, 100),
        (r#""max_tokens":"500""#, 500),
        (r#""max_tokens":1e30"#, 4950),
        (r#""max_tokens":1e999"#, 100),
        (r#""max_tokens":60,"n":4"#, 240),
        (r#""max_tokens":1e30,"n":1e30"#, 4950),
        (r#""n":0"#, 100),
        (r#""max_tokens":1,"max_completion_tokens":700"#, 700),
        (r#""max_tokens":1,"n_predict":-1"#, 100),
        (r#""max_output_tokens":7"#, 7),
        (r#""inferenceConfig":{"maxTokens":6}"#, 6),
        (r#""options":{"num_predict":8}"#, 8),
        (r#""generationConfig":{"maxOutputTokens":9,"candidateCount":2}"#, 18),
    ] {
        let body = format!("{{{members:198}}}");
        let out = check(&rules, &[], &["--request", "POST /", "--body", &body]).out;
        assert_contains!(out.replace(',', ""), &format!("a: reserves {}\n", 50 + output));
    }
    let small = start("'50/1m'", "from = 'llm'", &llm_upstream::start());
    assert_eq!((call(&small, "k", json!({})).status(), small.used("a", "k")), (200, 40));
}

#[test]
fn a_concurrency_refusal_is_free_and_an_upstream_timeout_costs_the_estimate() {
    let server = start("['1000/1h', '1 at once']", LLM, &llm_upstream::start());
    let _stream = stalled(call(&server, "k", streamed()), 1);
    let refusal = call(&server, "k", streamed()).send();
    assert_eq!((refusal.field("x-should-retry"), server.used("a", "k")), ("true".into(), 114));
    assert_contains!(refusal.body, "Too many requests in progress");

    let slow = start(
        "['1000/1h', '1 at once']",
        LLM,
        &format!("{} --upstream-timeout 100ms", Application::start().flag()),
    );
    assert_eq!(call(&slow, "k", json!({})).header("X-Pause", "60000").statuses(), [504; 2]);
    assert_eq!(slow.used("a", "k"), 2 * 101);

    let gone = start("'1000/1h'", LLM, "--upstream http://127.0.0.1:1");
    assert_eq!((call(&gone, "k", json!({})).status(), gone.used("a", "k")), (502, 0));
}

#[test]
fn a_refusal_tells_an_sdk_whether_to_retry() {
    for (limit, should_retry, ending) in [
        ("'40/1m'", "true", "Try again in"),
        ("'40/1h'", "false", "Try again in"),
        ("'0/1m'", "false", "Waiting does not help."),
    ] {
        let server = start(limit, LLM, &llm_upstream::start());
        let refusal =
            [(); 2].map(|()| call(&server, "k", json!({})).send()).into_iter().next_back().unwrap();
        let body = refusal.json();
        assert_eq!((refusal.status, &*refusal.field("x-should-retry")), (429, should_retry));
        assert_eq!(
            [&body["type"], &body["error"]["type"], &body["error"]["code"], &body["code"]],
            ["error", "rate_limit_error", "rate_limited", "rate_limited"]
        );
        assert_contains!(body["error"]["message"].as_str().unwrap(), ending);
        let millis = refusal
            .header("retry-after-ms")
            .map(|millis| millis.parse::<u64>().unwrap().div_ceil(1000).to_string());
        assert_eq!(millis, refusal.header("retry-after"));
    }
}

#[test]
fn a_cost_comes_from_a_header_a_trailer_a_pointer_or_the_bytes() {
    let upstream = llm_upstream::start();
    for (from, header, value, used) in [
        ("header:X-Cost", "X-Cost", "7", 7),
        ("header:X-Cost", "X-Cost", "0", 0),
        ("header:X-Cost", "X-Status", "500", 50),
        ("header:X-Trailing-Cost", "X-Trailing-Cost", "2000", 2000),
        ("json:/usage/completion_tokens", "X-Gzip", "yes", 30),
        ("json:/usage/credits", "X-Tokens", "1", 50),
    ] {
        let server = start("'1000/1h'", &format!("from = '{from}', reserve = 50"), &upstream);
        call(&server, "k", json!({})).header(header, value).send();
        assert_eq!(server.used("a", "k"), used, "{from} {header}");
    }
    let server = start("'1000/1h'", "from = 'bytes'", &Application::start().flag());
    assert_eq!(call(&server, "k", json!({})).header("X-Size", "600").statuses(), [200, 200, 429]);
    assert_eq!(server.used("a", "k"), 1200);
}

#[test]
fn each_rule_settles_by_itself() {
    let rules = "[[rule]]\nname = 'tokens'\nlimit = '9000/1h'\ncost = { from = 'llm' }\n\
                 [[rule]]\nname = 'credits'\nlimit = '9000/1h'\ncost = { from = 'header:X-Cost' }\ncount_on = '2xx'\n\
                 [[rule]]\nname = 'calls'\nlimit = '9000/1h'";
    let server = Server::with_rules(rules, &llm_upstream::start());
    for status in ["200", "404"] {
        call(&server, "k", json!({})).header("X-Cost", "7").header("X-Status", status).send();
    }
    assert_eq!(
        ["tokens", "credits", "calls"].map(|rule| server.used(rule, "127.0.0.1")),
        [40, 7, 2]
    );
}
