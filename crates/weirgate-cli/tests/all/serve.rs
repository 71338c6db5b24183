//! `serve` configured by flags, without an upstream.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::assert_contains;

use crate::command::*;

#[test]
fn five_pass_and_a_client_that_waits_gets_through() {
    let server = Server::start("--limit 5/3s");
    assert_eq!(server.get("/").statuses(), [200, 200, 200, 200, 200, 429, 429]);
    let refusal = server.get("/any/path").send();
    assert_eq!(refusal.json()["code"], "rate_limited");
    std::thread::sleep(Duration::from_secs(refusal.field("retry-after").parse().unwrap()));
    assert_eq!(server.get("/").status(), 200);
    let first_line = server.process.output().lines().next().unwrap().to_owned();
    assert_contains!(
        first_line,
        &format!("http://127.0.0.1:{}", server.port),
        "5/3s sliding-window per ip",
        "memory"
    );
}

#[test]
fn flags_shape_the_rule_and_the_response() {
    let server = Server::start(
        "--limit 60/1h --algorithm token-bucket --burst 2 --key header:X-Key --headers legacy --max-keys 5",
    );
    let with = |key: &str| server.get("/").header("X-Key", key);
    assert_eq!(with("a").statuses(), [200, 200, 429]);
    assert_eq!(with("b").send().field("x-ratelimit-remaining"), "1");
    (0..20).for_each(|key| assert_eq!(with(&key.to_string()).status(), 200));
    assert_eq!(
        (server.metric("keys"), server.metric("evictions_total"), with("a").status()),
        (5.0, 17.0, 429)
    );

    let server = Server::start("--limit 2/1m --headers draft-12");
    assert_eq!(server.get("/").send().field("ratelimit"), r#""default";a=1;w=60"#);

    let server = Server::start("--limit 2/1m --limit 9/1h");
    assert_eq!(
        server.get("/").send().field("ratelimit-policy"),
        r#""default-1m";q=2;w=60, "default-1h";q=9;w=3600"#
    );
}

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    for (flags, cause) in [
        ("", "give --limit"),
        ("--limit 5/1M", "--limit: \"5/1M\" is not a quota"),
        ("--limit -1/s", "negative"),
        ("--limit 5/1m --burst 9", "set algorithm to token-bucket"),
        ("--limit 5/1m --key user", "use ip, global"),
        ("--limit 5/1m --listen 8080", "such as 127.0.0.1:8080"),
        ("--limit 5/1m --trusted-proxy 10.0.0.0/33", "--trusted-proxy: "),
        ("--limit 5/1m --upstream localhost:3000", "http://127.0.0.1:3000"),
        ("--limit 5/1m --upstream http://me:hunter2@localhost", "no user or password"),
        ("--limit 5/1m --store redis://me:hunter2@localhost:port", "a port must be"),
        ("--limit 5/1m --store-timeout 5", "such as 250ms"),
        ("--limit 5/1m --admin 0.0.0.0:0", "WEIRGATE_ADMIN_TOKEN"),
        ("--limit 5/1m --upstream http://127.0.0.1:8080", "listens on"),
        ("--limit 5/1m --upstream https://localhost --upstream-ca missing.pem", "CA certificates"),
        ("--limit 5/1m --forward-auth-headers x-original", "without trusted_proxies"),
        ("--limit 5/1m --forward-auth-headers none --upstream http://a", "with an upstream"),
        ("--limit 5/1m --upstream-idle-timeout 0", "without an upstream"),
        ("--limit 5/1m --max-header-size 1KiB", "from 8KiB to 1MiB"),
        ("--limit 5/1m --drain-delay 5", "such as 250ms"),
        ("--limit 5/1m --colour", "--colour"),
        ("--config missing.toml", "missing.toml"),
    ] {
        let run = finish(&mut weirgate(&format!("serve {flags}")));
        assert_contains!(run.err, cause);
        assert!(run.code == 2 && !run.err.contains("hunter2"), "{flags}: {}", run.err);
    }
}

#[test]
fn a_taken_port_is_a_clear_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let run = finish(&mut weirgate(&format!("serve --limit 5/1m --listen {address}")));
    assert_eq!(run.code, 1);
    assert_contains!(run.err, &address, "in use", "--listen");
}

#[test]
fn help_shows_no_secret_and_completions_know_the_flags() {
    let help = finish(weirgate("serve --help").env("WEIRGATE_STORE", "redis://:hunter2@localhost"));
    assert!(help.out.contains("--store") && !help.out.contains("hunter2"));
    assert_contains!(finish(&mut weirgate("completions bash")).out, "--trusted-proxy", "replay");
}

#[test]
fn forward_auth_evaluates_the_forwarded_request_of_a_trusted_proxy() {
    let rules =
        "[[rule]]\nname='login'\npath='/login'\nmethods='POST'\nhost='example.com'\nlimit='1/1m'";
    let server = Server::with_rules(rules, "--trusted-proxy 127.0.0.1 --refusal-status 403");
    let asking = |method, client| {
        let request = server
            .get("/auth?x=1")
            .header("X-Forwarded-Uri", "//LOGIN?next=/")
            .header("X-Forwarded-Host", "example.com:443");
        request.header("X-Forwarded-Method", method).header("X-Forwarded-For", client)
    };
    assert_eq!(asking("GET", "192.0.2.1").statuses(), [200, 200]);
    assert_eq!(asking("POST", "192.0.2.1").statuses(), [200, 403]);
    assert_eq!(asking("POST", "192.0.2.1").send().field("weirgate-status"), "429");
    assert_eq!(asking("POST", "192.0.2.2").status(), 200);

    let stranger = asking("POST", "192.0.2.3").from("127.0.0.2").send();
    assert_eq!(stranger.field("weirgate-status"), "400");
    assert_contains!(stranger.body, "--trusted-proxy 127.0.0.2");
}

#[test]
fn listed_origins_can_read_refusals() {
    let server = Server::start("--limit 0/1m --cors-origin https://App.example/");
    let from = |origin| server.get("/").header("Origin", origin).send();
    assert_eq!(
        from("https://app.example").field("access-control-allow-origin"),
        "https://app.example"
    );
    assert_contains!(
        from("https://app.example").field("access-control-expose-headers"),
        "Retry-After"
    );
    assert_eq!(from("https://other.example").header("access-control-allow-origin"), None);
}

#[test]
fn refusal_logs_are_throttled_and_omit_the_key() {
    let (server, start) = (
        Server::start("--limit 0/1m --key query:token --log-format json"),
        std::time::Instant::now(),
    );
    assert_eq!(server.get("/?token=hunter2").statuses(), [429; 300]);
    server.process.await_output("refused");
    let (log, seconds) = (server.process.output(), start.elapsed().as_secs() as usize + 1);
    let lines: Vec<Value> = log
        .lines()
        .filter(|line| !line.contains("descriptors"))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!((&lines[1]["message"], &lines[1]["rule"]), (&"refused".into(), &"default".into()));
    assert_eq!(lines[1]["client"], weirgate::Key::from("hunter2").to_string());
    assert!(lines.len() <= 1 + 10 * seconds && !log.contains("hunter2"));
}

#[test]
fn the_default_bound_on_bytes_holds_whatever_max_keys_is() {
    let cases = [
        ("", Some(256 << 20)),
        ("--max-keys 1000000", Some(256 << 20)),
        ("--max-keys 50 --max-bytes 2MiB", Some(2 << 20)),
    ];
    for (flags, max_bytes) in cases {
        let server = Server::start(&format!("--limit 1/1h {flags}"));
        let status = testkit::get(server.admin, "/v1/status").send().json();
        assert_eq!(status["store"]["max_bytes"].as_u64(), max_bytes, "{flags}");
    }
}

#[test]
fn reaching_max_bytes_is_logged_and_frees_no_refused_client() {
    let server = Server::start("--limit 2/1h --key header:X-Key --max-bytes 1MiB");
    let noisy = server.get("/").header("X-Key", "noisy");
    assert_eq!(noisy.statuses(), [200, 200, 429]);
    for list in 0..100 {
        let check = |key| json!({"rule": "default", "key": format!("{list}-{key}")});
        let response =
            server.call("/v1/check", json!({"checks": Vec::from_iter((0..64).map(check))}));
        assert_eq!(response.status, 200);
    }
    server.process.await_output("the memory store has reached max_bytes = 1048576");
    assert!(server.metric("evictions_total") > 0.0 && server.metric("keys") < 6400.0);
    assert_eq!(noisy.status(), 429);
}
