use serde_json::json;
use testkit::{assert_contains, eventually, post};

use super::*;
use crate::admin::call_failing;
use crate::application::Application;
use crate::llm_upstream;

const LIST: &str = r#"{
  "sample_spec": {"input_cost_per_token": "the price of a token"},
  "small": {"input_cost_per_token": 1.5e-10, "output_cost_per_token": 6e-07},
  "large": {"input_cost_per_token": 3e-06, "output_cost_per_token": 1.5e-05,
    "cache_read_input_token_cost": 3e-07, "cache_creation_input_token_cost": 3.75e-06,
    "cache_creation_input_token_cost_above_1hr": 6e-06, "output_cost_per_reasoning_token": 2e-05,
    "input_cost_per_token_above_200k_tokens": 6e-06, "output_cost_per_token_above_200k_tokens": 2.25e-05,
    "input_cost_per_token_priority": 5e-06, "input_cost_per_token_batches": 1e-06},
  "acme/ranged": {"tiered_pricing": [
    {"input_cost_per_token": 1e-06, "output_cost_per_token": 2e-06, "range": [0, 1000]},
    {"input_cost_per_token": 4e-06, "output_cost_per_token": 8e-06, "range": [1000, 9000.0]}]},
  "painter": {"input_cost_per_token": 0, "output_cost_per_token": 0, "output_cost_per_image": 0.04}
}"#;

const MODELS: &str = "
[prices.'own-*']
input = 2.50
output = 10

[[rule]]
name = 'models'
key = 'header:X-Key'
limit = ['$500/month', '9000000/1m']
cost = { from = 'llm', prices = 'prices.json', provider = 'acme' }
";

fn start(rules: &str, flags: &str) -> Server {
    Server::with_files(
        rules,
        &format!("{} {flags}", llm_upstream::start()),
        &[("prices.json", LIST.as_bytes())],
    )
}

fn ask(server: &Server, key: &str, path: &str, body: Value) -> Request {
    post(server.port, path, "application/json", body).header("X-Key", key)
}

/// What a new client pays for a call to `model` that gets `response`.
fn price(server: &Server, path: &str, model: &str, response: Value) -> String {
    let key = fastrand::u64(..).to_string();
    assert_eq!(
        ask(server, &key, path, json!({"model": model}))
            .header("X-Body", response.to_string())
            .status(),
        200
    );
    let peek = call(server, "/v1/peek", json!({"rule": "models", "key": key}));
    peek["quotas"][0]["used"].as_str().unwrap().into()
}

#[test]
fn each_kind_of_token_has_its_own_rate() {
    let server = start(MODELS, "");
    let chat = |input: u64, output: u64| json!({"usage": {"prompt_tokens": input, "completion_tokens": output}});
    let anthropic = json!({"usage": {"input_tokens": 1000, "cache_read_input_tokens": 10000, "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000}, "output_tokens": 100}});
    let reasoning = json!({"usage": {"prompt_tokens": 1000, "completion_tokens": 300, "completion_tokens_details": {"reasoning_tokens": 200}}});
    let priority = json!({"service_tier": "priority", "usage": chat(1000, 100)["usage"]});
    for (model, response, expected) in [
        ("small", chat(10, 0), "0.000000002"),
        ("large", chat(1000, 100), "0.0045"),
        ("large", anthropic, "0.021"),
        ("large", reasoning, "0.0085"),
        ("large", chat(200_000, 0), "0.60"),
        ("large", chat(200_001, 100), "1.202256"),
        ("large", priority, "0.0065"),
        ("ranged", chat(2000, 10), "0.00808"),
        ("own-7b", chat(1000, 100), "0.0035"),
    ] {
        assert_eq!(price(&server, "/v1/chat/completions", model, response), expected, "{model}");
    }
    // These servers ignore the body's model, so a cheap one there must not count.
    for path in [
        "/v1beta/models/large:generateContent",
        "/model/large/converse",
        "/openai/deployments/large/chat/completions",
    ] {
        assert_eq!(price(&server, path, "small", chat(1000, 100)), "0.0045", "{path}");
    }
}

#[test]
fn a_model_without_a_price_is_refused_and_never_free() {
    let server = start(MODELS, "");
    for body in [
        json!({"model": "unheard-of"}),
        json!({"model": "painter"}),
        json!({"model": "sample_spec"}),
        json!({}),
    ] {
        let response = ask(&server, "a", "/v1/chat/completions", body).send();
        assert_eq!(
            (response.status, &response.json()["error"]["code"]),
            (400, &json!("unpriced_model"))
        );
    }
    let twice = post(
        server.port,
        "/v1/messages",
        "application/json",
        r#"{"model":"small","model":"large"}"#,
    );
    assert_eq!([twice.status(), server.get("/v1/models").status()], [400, 200]);
    assert_eq!(requests(&server), json!([]));
}

#[test]
fn a_budget_runs_out_and_the_record_and_the_log_have_each_model() {
    let server = start(&MODELS.replace("$500", "$0.001"), "--access-log access.log");
    account(&server, "search", &["a"]);
    let ask = |model| {
        ask(&server, "a", "/v1/chat/completions", json!({"model": model, "stream": true})).send()
    };
    assert_eq!(["small", "large", "large", "large"].map(|model| ask(model).status), [200; 4]);
    let refusal = ask("large");
    assert_contains!(
        refusal.json()["error"]["message"].to_string(),
        "allows $0.001/month, and the $0 left"
    );
    let rows = report(&server, "by=model", &["client", "model", "requests", "units", "dollars"]);
    assert_eq!(
        rows,
        json!([["search", "large", 3, 120, "0.00144"], ["search", "small", 1, 40, "0.000018002"]])
    );

    let log = || std::fs::read_to_string(server.folder.path().join("access.log")).unwrap();
    eventually("the log is written", || log().lines().count() == 5);
    assert_contains!(
        log(),
        r#""key":"search","rules":["models"],"cost":40,"dollars":"0.00048","model":"large""#
    );
}

#[test]
fn a_faulty_price_list_keeps_the_old_prices_and_says_so() {
    let server = start(MODELS, "");
    let paid = || price(&server, "/v1/messages", "large", json!({"usage": {"input_tokens": 1000}}));
    for (faulty, cause) in [
        (&LIST[..300], "not a whole JSON object"),
        ("{}", "no model"),
        (&LIST.replace("3e-06", "-1"), "is not a price"),
    ] {
        std::fs::write(server.folder.path().join("prices.json"), faulty).unwrap();
        eventually(cause, || {
            crate::admin::status(&server)["reload_error"].to_string().contains(cause)
        });
        assert_eq!(paid(), "0.003");
    }
    server.rewrite(
        "prices.json",
        &format!("\u{feff}{}", LIST.replace("3e-06", "4E-6").replace('\n', "\r\n")),
    );
    assert_eq!(paid(), "0.004");
}

#[test]
fn a_cost_from_a_header_or_a_pointer_is_in_dollars_under_a_quota_of_money() {
    let rule = |name, cost| {
        format!(
            "[[rule]]\nname = '{name}'\npath = '/{name}'\nlimit = ['$5/month', '100/1m']\ncost = {cost}\n"
        )
    };
    let rules = rule("header", "{ from = 'header:X-Tokens' }")
        + &rule("json", "{ from = 'json:/cost', reserve = '$1' }")
        + &rule("flat", "'$0.002'");
    let server = Server::with_rules(&rules, &Application::start().flag());
    assert_eq!(server.get("/header").header("X-Tokens", "0.0042").status(), 200);
    assert_eq!(
        post(server.port, "/json", "application/json", r#"{"cost": 4e-7}"#)
            .header("X-Echo", "1")
            .status(),
        200
    );
    assert_eq!(server.get("/flat").status(), 200);
    let expected = json!([
        ["header", 1, "0.0042", "5.00"],
        ["flat", 1, "0.002", "5.00"],
        ["json", 1, "0.0000004", "5.00"]
    ]);
    assert_eq!(report(&server, "", &["rule", "units", "dollars", "limit"]), expected);
}

#[test]
fn the_json_api_checks_settles_and_credits_dollars() {
    let server = Server::with_rules(
        "[[rule]]\nname = 'jobs'\nkey = 'custom'\nlimit = ['$0 total', '9000/1h']",
        "",
    );
    let credit = json!({"rule": "jobs", "key": "a", "amount": "$20", "id": "inv_81"});
    assert_eq!(
        [(); 2].map(|()| call(&server, "/v1/credits", credit.clone())["applied"].take()),
        [true, false]
    );
    assert_contains!(
        call_failing(&server, "/v1/check", json!({"rule": "jobs", "key": "a"})).1,
        "give dollars"
    );

    let check = json!({"rule": "jobs", "key": "a", "cost": 500, "dollars": "15", "model": "render", "reserve": true});
    let receipt = call(&server, "/v1/check", check.clone())["receipt"].take();
    let refusal = call(&server, "/v1/check", check);
    assert_eq!(
        json!([
            refusal["allowed"],
            refusal["remaining"],
            refusal["retry_after_ms"],
            refusal["reset_ms"]
        ]),
        json!([false, "5.00", null, null])
    );
    call(&server, "/v1/settle", json!({"receipt": receipt, "cost": "$1.25"}));
    assert_eq!(
        report(&server, "by=model", &["model", "requests", "units", "dollars"]),
        json!([["render", 1, 500, "1.25"]])
    );
}

#[test]
fn a_set_up_that_would_bill_nothing_is_an_error_at_load() {
    let notify = "[notify]\nurl = 'http://127.0.0.1:1'\nsecret_file = 'prices.json'\n";
    for (rule, error) in [
        ("limit = '$5/month'", "the rule has no prices"),
        ("limit = '$5/month'\ncost = 3", "the rule has no prices"),
        ("limit = '$5/month'\ncost = { from = 'llm' }", "add prices"),
        ("limit = '$5/month'\ncost = { from = 'header:X', reserve = 5 }", "in dollars"),
        ("limit = '$5/month'\ncost = '$6'", "can never pass"),
        ("limit = '5/1m'\ncost = '$1'", "cost has no effect"),
        ("limit = '5/1m'\n[prices.a]\ninput = 1\noutput = 1", "prices has no effect"),
        ("limit = '5/1m'\ncost = { from = 'llm' }\n[prices.gpt-4.1]\ninput = 1", "unknown key"),
        (
            "limit = '5/1m'\ncost = { from = 'llm', prices = 'prices.json', provider = 'x' }",
            "starts with x/",
        ),
        ("limit = '5/1m'\nkey = 'bearer'\nupstream_key_file = 'key'", "anyone could use this key"),
        (&format!("limit = '5/1m'\n{notify}"), "notify has no effect"),
        (&format!("limit = '5/month'\n{}", notify.replace("prices.json", "key")), "whsec_"),
    ] {
        let files: [(&str, &[u8]); 2] = [("prices.json", LIST.as_bytes()), ("key", b"short")];
        let run = check(
            &format!("[[rule]]\nname = 'a'\n{rule}"),
            &files,
            &["--upstream", "http://127.0.0.1:1"],
        );
        assert_contains!(run.err, error);
        assert_eq!(run.code, 2);
    }
}

#[test]
fn headers_show_only_what_refuses() {
    let headers = |limit: &str| {
        let server = Server::with_rules(&format!("[[rule]]\nname = 'a'\nlimit = {limit}"), "");
        let response = [(); 2].map(|()| server.get("/").send()).into_iter().next_back().unwrap();
        (response.status, response.header("ratelimit-policy"), response.header("retry-after"))
    };
    assert_eq!(headers("'1/month soft'"), (200, None, None));
    assert_eq!(headers("['1/month soft', '5/month']"), (200, Some("\"a\";q=5".into()), None));
    assert_eq!(headers("'1 total'"), (429, Some("\"a\";q=1".into()), None));
}
