//! The examples, run as programs.

use serde_json::json;
use testkit::{Process, Redis, Response, eventually, example, get, post};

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
    assert!((0..).zip(&times).all(|(call, &time)| time + 2 >= call * 100), "{output}");
    assert!(times[11] >= 1600, "no pause in {output}");
    assert_eq!(
        ["200 OK", "429"].map(|status| output.matches(&format!(": {status}")).count()),
        [11, 1]
    );
}

#[test]
fn plans_api_keeps_a_customers_use_through_an_upgrade() {
    let (_server, port) = Process::on_free_port(&mut example("plans_api"));
    let as_acme = |path| get(port, path).header("X-API-Key", "acme");
    assert_eq!(as_acme("/forecast").statuses(), [200, 200, 200, 200, 200, 429]);
    assert_eq!(post(port, "/admin/upgrade/acme", "text/plain", "").status(), 204);
    assert_eq!(as_acme("/forecast").status(), 200);
    assert_eq!(
        as_acme("/usage").send().json(),
        json!({"plan": "10000/month in America/New_York", "used": 6, "remaining": 9994})
    );
}

#[test]
fn downloads_frees_a_slot_when_its_client_leaves() {
    let (_server, port) = Process::on_free_port(&mut example("downloads"));
    let start = || {
        let mut stream = get(port, "/download").open();
        (Response::read_head(&mut stream).status, stream)
    };
    let [first, second, third] = [start(), start(), start()];
    assert_eq!([first.0, second.0, third.0], [200, 200, 429]);
    drop(first);
    eventually("a place is free", || start().0 == 200);
}

#[test]
fn each_line_for_governors_users_is_in_the_file_that_compiles_them() {
    let tight = |code: &str| code.replace([' ', '\n', '\\'], "");
    let source = tight(include_str!("../../../../bench/examples/governor.rs"));
    let page = include_str!("../../../../docs/comparison.md");
    let (_, section) = page.split_once("## Coming from governor").unwrap();
    let rows = section.lines().filter(|it| it.starts_with('|'));
    let cells = rows.flat_map(|row| row.split(" | ").skip(1));
    let lines: Vec<&str> = cells.filter_map(|cell| cell.split('`').nth(1)).collect();
    assert!(lines.len() > 30);
    for line in lines {
        assert!(source.contains(&tight(line)), "{line}");
    }
}
