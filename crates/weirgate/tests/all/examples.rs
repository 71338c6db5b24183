//! The examples, run as programs.

use serde_json::json;
use testkit::{Process, Redis, assert_contains, example, get, post};

#[test]
fn hello_allows_five() {
    testkit::middleware::is_hello("hello");
}

#[test]
fn two_hellos_share_a_limit_through_redis() {
    let redis = Redis::start();
    let servers =
        [(); 2].map(|()| Process::on_free_port(example("hello").env("REDIS_URL", redis.url())));
    assert_eq!(get(servers[0].1, "/").statuses(), [200; 3]);
    assert_eq!(get(servers[1].1, "/").statuses(), [200, 200, 429]);
}

#[test]
fn tasks_api_counts_known_keys_and_has_one_error_envelope() {
    let (server, port) = Process::on_free_port(&mut example("tasks_api"));
    let tasks = |key| get(port, "/api/v1/tasks").header("X-API-Key", key);
    let stranger = tasks("invented").send();
    assert_eq!((stranger.status, &stranger.json()["error"]["code"]), (401, &json!("unauthorized")));
    assert_eq!(stranger.header("ratelimit"), None);

    assert_eq!(tasks("demo-key-1").statuses(), [200; 30]);
    let refusal = tasks("demo-key-1").send();
    assert_eq!(
        refusal.json(),
        json!({"error": {"code": "rate_limited", "message": "rate limit exceeded"}})
    );
    assert!(refusal.status == 429 && refusal.header("retry-after").is_some());
    server.await_output(&refusal.field("x-request-id"));
    assert_eq!(tasks("demo-key-2").status(), 200);
    assert!(!server.output().contains("demo-key-2"));
}

#[test]
fn login_guard_counts_failures_per_account_and_address() {
    let (_server, port) = Process::on_free_port(&mut example("login_guard"));
    let login = |user, password| {
        post(
            port,
            "/login",
            "application/x-www-form-urlencoded",
            format!("user={user}&password={password}"),
        )
    };
    assert_eq!(login("alice", "correct").statuses(), [200; 10]);
    assert_eq!(login("alice", "guess").statuses(), [401, 401, 401, 401, 401, 429]);
    assert_eq!(login("ALICE", "correct").status(), 429);
    assert_eq!(login("bob", "guess").status(), 401);
    assert_eq!(login("alice", "correct").from("127.0.0.2").status(), 200);
}

#[test]
fn llm_budget_settles_for_user_and_tenant() {
    let (_server, port) = Process::on_free_port(&mut example("llm_budget"));
    let ask = |user: &str, words: usize, max_tokens: u64| {
        let request = post(port, "/complete", "text/plain", "word ".repeat(words));
        request
            .header("X-User", user)
            .header("X-Tenant", "acme")
            .header("X-Max-Tokens", max_tokens.to_string())
    };
    assert_eq!(ask("alice", 300, 800).send().field("x-tokens-used"), "300");
    assert_eq!([ask("alice", 700, 701).status(), ask("alice", 700, 700).status()], [429, 200]);
    assert_eq!(ask("bob", 1000, 1000).status(), 200);
    assert_eq!(ask("carol", 1, 600).send().json()["violated-policies"], json!(["tenant"]));
}

#[test]
fn polite_client_spreads_its_calls() {
    let output = String::from_utf8(example("polite_client").output().unwrap().stdout).unwrap();
    let times: Vec<u64> =
        output.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    assert_eq!(times.len(), 12, "{output}");
    assert!((0..).zip(&times).all(|(call, &time)| time + 2 >= call / 5 * 500), "{output}");
    assert_contains!(output, "call 12");
}
