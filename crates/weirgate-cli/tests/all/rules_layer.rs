//! `RulesLayer` in an axum server, beside the gateway and `check` on the same file.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use testkit::{Process, Request, assert_contains, eventually, get, post};
use weirgate::Decision;
use weirgate_rules::RulesLayer;

use crate::application::runtime;
use crate::command::*;
use crate::issuer::{KeyServer, Signer, key_set};
use crate::jwt;

/// Repeats the body, with the status in `X-Status` and the cost in `X-Cost`. At `X-Endless` it never ends.
async fn echo(decision: Option<Decision>, headers: HeaderMap, body: Bytes) -> Response {
    let status = headers.get("x-status").map_or("200", |status| status.to_str().unwrap());
    let mut response = Response::builder().status(status);
    if let Some(cost) = headers.get("x-cost") {
        response = response.header("x-cost", cost);
    }
    if let Some(decision) = decision {
        response = response.header("x-remaining", decision.remaining());
    }
    let endless = || Body::from_stream(stream::pending::<std::io::Result<Bytes>>());
    response.body(if headers.contains_key("x-endless") { endless() } else { body.into() }).unwrap()
}

/// Streams as OpenAI's chat API does, which reports its usage only if it is asked to.
async fn chat(body: Bytes) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap();
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 30}});
    let mut events = vec![json!({"choices": [{"delta": {"content": "hi"}}]})];
    events.extend((request["stream_options"]["include_usage"] == true).then_some(usage));
    let events =
        stream::iter(events).map(|event| std::io::Result::Ok(format!("data: {event}\n\n")));
    let response = Response::builder().header("content-type", "text/event-stream");
    response.body(Body::from_stream(events)).unwrap()
}

fn application() -> Router {
    Router::new().route("/v1/chat/completions", axum::routing::post(chat)).fallback(echo)
}

fn serve(app: Router) -> u16 {
    let runtime = runtime();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, app).await }));
    port
}

fn layer_in(folder: &Path) -> RulesLayer {
    RulesLayer::from_file(folder.join("rules.toml")).unwrap()
}

const RULES: [&str; 14] = [
    "path = '/health'\nexempt = true",
    "headers = { User-Agent = '*bad*' }\ndeny = true",
    "limit = '25/1h'",
    "key = 'global'\nlimit = '500/1h fixed-window'\ncost = 3",
    "path = '/api/**'\nkey = 'header:X-API-Key'\nlimit = '3/1h'\nusage_path = '/usage'",
    "path = '/login'\nmethods = 'POST'\nkey = 'body:user'\nlimit = '2/1h'\ncount_on = '401'\nban = '1h'",
    "methods = 'DELETE'\nlimit = '0/1h'",
    "path = '/api/**'\nkey = 'jwt:sub'\nlimit = '2/1h'\ntier = 'jwt:plan'\ntiers.pro = { limit = '50/1h' }",
    "key = 'ip/24'\nlimit = '4/1h'\nshadow = true",
    "path = '/report'\nlimit = '100/1h'\ncost = { from = 'header:X-Cost', reserve = 10 }",
    "path = '/v1/**'\nlimit = '200/1h'\ncost = { from = 'llm' }",
    "limit = '5 at once'",
    "path = '/api/items'\nlimit = '2/1h'\nban = '1h'",
    "host = 'shop.example'\nlimit = '1/1h'\nmax_delay = '1s'",
];

/// A request, which can be sent to a port or given to `check`.
#[derive(Debug)]
struct Sample {
    method: &'static str,
    path: &'static str,
    host: &'static str,
    headers: Vec<(&'static str, String)>,
    body: Option<(&'static str, String)>,
}

impl Sample {
    fn random(random: &mut fastrand::Rng, tokens: &[String; 3]) -> Self {
        const FORM: &str = "application/x-www-form-urlencoded";
        let prompt = json!({"model": "m", "stream": true, "max_tokens": 50, "messages": []});
        let (method, path, body) = match random.usize(..10) {
            0 | 1 => ("POST", "/login", Some((FORM, format!("user={}", random.u8(..2))))),
            2 => ("POST", "/login", Some(("multipart/form-data", "broken".into()))),
            3 => ("POST", "/v1/chat/completions", Some(("application/json", prompt.to_string()))),
            4 => ("DELETE", "/api/items", None),
            _ => {
                let paths = ["/", "/health", "/api/items", "/x/../API/items", "/usage", "/report"];
                ("GET", random.choice(paths).unwrap(), None)
            }
        };
        let client = random.choice(["192.0.2.1", "192.0.2.2", "2001:db8::1"]).unwrap();
        let mut headers = vec![("X-Forwarded-For", client.to_owned())];
        let optional = [
            (2, "X-API-Key", "a"),
            (8, "X-API-Key", "b"),
            (15, "X_API_Key", "a"),
            (15, "User-Agent", "a bad bot"),
            (2, "X-Status", "401"),
            (2, "X-Cost", "37"),
            (2, "Authorization", &tokens[random.usize(..3)]),
        ];
        for (one_in, name, value) in optional {
            headers.extend((random.usize(..one_in) == 0).then(|| (name, value.to_owned())));
        }
        let host = if random.usize(..6) == 0 { "shop.example" } else { "a.example" };
        Self { method, path, host, headers, body }
    }

    /// All that a client sees of the decision, except for times.
    fn outcome(&self, port: u16) -> (u16, Vec<String>, String) {
        let request = match &self.body {
            Some((content_type, body)) => post(port, self.path, content_type, body),
            None => Request::new(port, self.method, self.path),
        };
        let add = |request: Request, (name, value): &(&str, String)| request.header(name, value);
        let response = self.headers.iter().fold(request.host(self.host), add).send();
        let limits = response.header("ratelimit").unwrap_or_default();
        let limits =
            limits.split(", ").filter_map(|item| Some(item.split_once(";t=")?.0.to_owned()));
        let body = match serde_json::from_str::<Value>(&response.body) {
            Ok(json) if json["quotas"].is_array() => json["quotas"][0]["used"].to_string(),
            Ok(json) if json["code"].is_string() => json["code"].to_string(),
            _ => response.body.clone(),
        };
        (response.status, limits.collect(), body)
    }

    /// What `check` says after the request's line.
    fn checked(&self, folder: &Path) -> String {
        let mut command = weirgate("check rules.toml --layer --from 127.0.0.1");
        command.arg(format!("--request={} http://{}{}", self.method, self.host, self.path));
        command.args(self.headers.iter().map(|(name, value)| format!("--header={name}: {value}")));
        if let Some((content_type, body)) = &self.body {
            command
                .args([format!("--header=Content-Type: {content_type}"), format!("--body={body}")]);
        }
        let finished = finish(command.current_dir(folder));
        finished.out.split_once(" from ").expect(&finished.err).1.to_owned()
    }
}

#[test]
fn the_layer_the_gateway_and_check_decide_alike() {
    let signer = Signer::new("EdDSA", "k");
    let keys = key_set(&[&signer]);
    let tokens = [
        signer.bearer(json!({"sub": "alice"})),
        signer.bearer(json!({"sub": "bob", "plan": "pro"})),
        "Bearer not.a.token".into(),
    ];
    let upstream = format!("--upstream http://127.0.0.1:{}", serve(application()));
    let mut statuses = BTreeSet::new();

    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let chosen =
            Vec::from_iter((0..RULES.len()).filter(|_| seed == 0 || random.usize(..3) > 0));
        let mut file = String::from("state_file = 'none'\ntrusted_proxies = '127.0.0.1'\n");
        if chosen.iter().any(|&at| RULES[at].contains("jwt:")) {
            file += jwt::rules("jwks_file = 'keys.json'", "").split("[[rule]]").next().unwrap();
        }
        file.extend(chosen.iter().map(|at| format!("[[rule]]\nname = 'r{at}'\n{}\n", RULES[*at])));
        let gateway = Server::with_files(&file, &upstream, &[("keys.json", keys.as_bytes())]);
        let folder = gateway.folder.path();
        let layered = serve(application().layer(layer_in(folder)));

        for step in 0..120 {
            let sample = Sample::random(&mut random, &tokens);
            let outcome = sample.outcome(gateway.port);
            assert_eq!(sample.outcome(layered), outcome, "seed {seed}, step {step}: {sample:?}");
            let (status, limits, _) = outcome;
            statuses.insert(status);
            if step % 4 > 0 {
                continue;
            }

            // Its counters start at zero, so it can admit what the others refuse for earlier use.
            let told = sample.checked(folder);
            let verdict = told.lines().next().unwrap();
            let refused_with =
                verdict.split_once(" gets ").and_then(|(_, rest)| rest[..3].parse().ok());
            match refused_with {
                _ if status == 429 && refused_with != Some(429) => {}
                Some(refused_with) => assert_eq!(status, refused_with, "{sample:?}\n{told}"),
                None if verdict.contains("its own use") => assert_eq!(status, 200),
                None => {
                    assert!([200, 401].contains(&status), "{status} for {sample:?}\n{told}");
                    let rows =
                        told.lines().filter(|row| row.contains(" per ") || row.contains("for all"));
                    let enforced = rows.filter(|row| !row.contains("shadow"));
                    let named =
                        Vec::from_iter(enforced.filter_map(|row| row.split_whitespace().next()));
                    let charged =
                        Vec::from_iter(limits.iter().filter_map(|it| it.split('"').nth(1)));
                    assert_eq!(named, charged, "{sample:?}\n{told}");
                }
            }
        }
    }
    assert!(statuses.is_superset(&[200, 400, 401, 403, 429].into()), "{statuses:?}");
}

#[test]
fn a_change_is_applied_and_a_broken_file_keeps_the_old_rules() {
    let rule = |limit| format!("[[rule]]\nname = 'api'\nlimit = '{limit}'\n");
    let folder = folder(&[("rules.toml", rule("2/1h").as_bytes())]);
    let rewrite = |text| std::fs::write(folder.path().join("rules.toml"), text).unwrap();
    let layer = layer_in(folder.path());
    let request = get(serve(application().layer(layer.clone())), "/");
    assert_eq!(request.send().field("x-remaining"), "1");
    assert_eq!(request.statuses(), [200, 429]);

    rewrite(rule("many"));
    eventually("the error is known", || layer.reload_error().is_some());
    assert_contains!(layer.reload_error().unwrap(), "rules.toml:3");
    assert_eq!(request.status(), 429);

    rewrite(rule("3/1h"));
    eventually("the file is read", || layer.reload_error().is_none());
    assert_eq!(request.statuses(), [200, 429]);
}

#[tokio::test]
async fn a_bad_file_is_an_error_that_points_at_its_line() {
    let error = |text: &str| {
        let folder = folder(&[("rules.toml", text.as_bytes())]);
        RulesLayer::from_file(folder.path().join("rules.toml")).unwrap_err().to_string()
    };
    assert_contains!(error("[[rule]]\nname = 'a'\nlimt = '1/1s'"), "rules.toml:3", "limit");
    assert_contains!(
        error("state_file = 'no/such/folder'\n[[rule]]\nname = 'a'\nlimit = '1/1s'"),
        "no/such"
    );
    assert_contains!(RulesLayer::from_file("none.toml").unwrap_err().to_string(), "cannot read");
}

#[test]
fn a_slot_lasts_as_long_as_the_body_and_a_nested_router_has_its_whole_path() {
    let rules = "[[rule]]\nname = 'exports'\npath = '/api/export'\nlimit = '1 at once'";
    let folder = folder(&[("rules.toml", rules.as_bytes())]);
    let api =
        Router::new().route("/export", axum::routing::get(echo)).layer(layer_in(folder.path()));
    let request = get(serve(Router::new().nest("/api", api)), "/api/export");

    assert_eq!(request.statuses(), [200; 3]);
    let mut stream = request.clone().header("X-Endless", "1").open();
    assert_eq!([testkit::Response::read_head(&mut stream).status, request.status()], [200, 429]);
    drop(stream);
    eventually("the slot is free", || request.status() == 200);
}

#[test]
fn a_refused_upload_is_drained_and_a_ban_from_the_application_holds() {
    let folder = folder(&[("rules.toml", b"[[rule]]\nname = 'api'\nlimit = '9/1h'")]);
    let layer = layer_in(folder.path());
    let port = serve(application().layer(layer.clone()));

    let client = std::net::IpAddr::from([127, 0, 0, 1]);
    layer.limiter("api").unwrap().ban(client, Duration::from_hours(1)).wait().unwrap();
    assert_eq!(testkit::Uploads::of(3, 5_000_000).to(port), ["429 wait"; 3]);
}

#[test]
fn a_key_set_is_fetched_without_the_applications_runtime() {
    let signer = Signer::new("EdDSA", "k");
    let keys = KeyServer::start(&[&signer]);
    let rules = jwt::rules(&format!("jwks_url = '{}'", keys.url), jwt::BY_SUB);
    let folder = folder(&[("rules.toml", rules.as_bytes())]);
    let request = get(serve(application().layer(layer_in(folder.path()))), "/");

    let pro = request.header("Authorization", signer.bearer(json!({"sub": "a", "plan": "pro"})));
    eventually("the token verifies", || pro.send().field("ratelimit-policy").contains("q=1000;"));
}

#[test]
fn a_monthly_quota_outlives_the_process_without_being_asked() {
    let folder = folder(&[("weirgate.toml", b"[[rule]]\nname = 'api'\nlimit = '2/month'")]);
    let start = || {
        let mut example = testkit::example("rules_file");
        Process::on_free_port(
            example.current_dir(folder.path()).env("STATE_DIRECTORY", folder.path()),
        )
    };
    let (mut first, port) = start();
    assert_eq!(get(port, "/").statuses(), [200, 200, 429]);
    first.signal("INT");
    assert!(first.wait().success());

    let (_second, port) = start();
    assert_eq!(get(port, "/").status(), 429);
}
