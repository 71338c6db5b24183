//! The recipe for the `ratelimit` filter, with a real Envoy and two instances that share a Redis.

use std::sync::Arc;

use testkit::{Process, Redis, eventually, get};

use super::*;
use crate::application::Application;
use crate::recipes::{deployed, envoy, with_ports};

struct Site {
    port: u16,
    services: [Service; 2],
    application: Arc<Application>,
    redis: Redis,
    _envoy: Process,
    _home: TempDir,
}

impl Site {
    /// `timeout` is Envoy's timeout for calls to the service.
    fn start(timeout: &str, flags: &str) -> Self {
        let redis = Redis::start();
        let limits = deployed("envoy/limits/edge.yaml");
        let flags = format!("{} {flags}", store_flags(&redis.url()));
        let services = [(); 2]
            .map(|()| Service::in_folder(folder(&[("edge.yaml", limits.as_bytes())]), &flags));
        let application = Application::start();
        let port = free_port();
        let ports = [
            ("8000", port),
            ("8081", services[0].grpc),
            ("8082", services[1].grpc),
            ("3000", application.port),
        ];
        let recipe =
            with_ports(&deployed("envoy/ratelimit.yaml"), &ports).replace("0.02s", timeout);
        let home = folder(&[("envoy.yaml", recipe.as_bytes())]);
        let _envoy = Process::serving(envoy("envoy.yaml").current_dir(home.path()), port);
        eventually("Envoy asks both instances", || {
            get(port, "/").from("127.0.0.9").status();
            services
                .iter()
                .all(|service| service.server.metric("request_duration_seconds_count") > 0.0)
        });
        Self { port, services, application, redis, _envoy, _home: home }
    }
}

fn seconds_left_today() -> i64 {
    86_400 - jiff::Timestamp::now().as_second() % 86_400
}

#[test]
fn under_load_exactly_the_limit_passes_and_envoys_headers_are_right() {
    // The daily window must not roll over during the test.
    if let left @ ..30 = seconds_left_today() {
        std::thread::sleep(std::time::Duration::from_secs(left as u64 + 1));
    }
    let site = Site::start("30s", "");
    let served = site.application.requests();
    let login = get(site.port, "/login").from("127.0.0.2").header("X-Forwarded-For", "192.0.2.1");
    let responses: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> =
            (0..20).map(|_| scope.spawn(|| [(); 25].map(|()| login.send()))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let (passed, refused): (Vec<_>, Vec<_>) =
        responses.iter().partition(|response| response.status == 200);
    let mut remaining: Vec<u32> =
        passed.iter().map(|it| it.field("x-ratelimit-remaining").parse().unwrap()).collect();
    remaining.sort_unstable();
    assert_eq!(remaining, Vec::from_iter(0..100));
    assert_eq!(site.application.requests() - served, 100);
    assert!(refused.iter().all(|response| response.status == 429));

    let refusal = login.send();
    assert_eq!(refusal.field("x-ratelimit-limit"), r#"100, 600;w=60, 100;w=86400"#);
    assert_eq!(refusal.field("x-ratelimit-remaining"), "0");
    assert_eq!(refusal.field("x-ratelimit-reset"), refusal.field("retry-after"));
    let early = refusal.field("retry-after").parse::<i64>().unwrap() - seconds_left_today();
    assert!((0..10).contains(&early), "{early}");
    for path in ["//login", "/a/../LOGIN", "/%6cogin"] {
        assert_eq!(get(site.port, path).from("127.0.0.2").status(), 429, "{path}");
    }
    assert_eq!(
        [get(site.port, "/").from("127.0.0.2").status(), login.from("127.0.0.3").status()],
        [200; 2]
    );

    for service in &site.services {
        let status = get(service.server.admin, "/v1/status").send().json();
        let worst = &status["most_refused"][0];
        assert_eq!(
            [&worst["rule"], &worst["client"]],
            ["edge:route=login,remote_address", "127.0.0.2"]
        );
    }
}

#[test]
fn a_cost_from_the_response_spends_the_budget() {
    let site = Site::start("30s", "");
    let request = get(site.port, "/v1/chat").header("X-API-Key", "key").header("X-Tokens", "60000");
    for used in [60_000, 120_000] {
        assert_eq!(request.status(), 200);
        eventually("Envoy sends the cost", || {
            site.services[0].server.used("edge:api_key", "key") == used
        });
    }
    let refusal = request.send();
    assert_eq!((refusal.status, refusal.header("retry-after").is_some()), (429, true));
    assert_eq!(get(site.port, "/v1/chat").header("X-API-Key", "other").status(), 200);
}

#[test]
fn envoys_timeout_bounds_the_wait_for_redis() {
    let site = Site::start("0.2s", "--on-store-failure deny");
    site.redis.process.signal("STOP");
    // Envoy allows a request whose call times out, so a refusal proves a timely response.
    eventually("a refusal comes in time", || get(site.port, "/").status() == 429);
    let late = |service: &Service| service.server.metric(r#"store_failures_total{cause="late"}"#);
    assert!(site.services.iter().map(late).sum::<f64>() > 0.0);
}

#[test]
fn an_instance_that_stops_lets_no_request_through() {
    let mut site = Site::start("30s", "--drain-delay 3s");
    site.services[0].server.call(
        "/v1/bans",
        serde_json::json!({"descriptor": "remote_address=127.0.0.2", "ttl": "1h"}),
    );
    eventually("both have the ban", || site.services[1].server.metric("bans") == 1.0);
    let process = &mut site.services[0].server.process;
    process.signal("TERM");
    let banned = get(site.port, "/").from("127.0.0.2");
    eventually("it has stopped", || {
        assert_eq!(banned.statuses(), [429; 4]);
        !process.is_running()
    });
    assert_eq!(banned.statuses(), [429; 4]);
}
