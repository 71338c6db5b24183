//! `capacity`, on real sockets. Fairness and the search for `auto` are tested in simulated time elsewhere.

use std::net::TcpStream;

use serde_json::{Value, json};
use testkit::crowd::{self, Crowd, share_served};
use testkit::{Durable, Request, Response, Workers, assert_contains, eventually};

use crate::admin::{call, call_failing, status};
use crate::application::Application;
use crate::command::*;

pub fn rule(lines: &str) -> String {
    format!("[[rule]]\nname = 'site'\n{lines}\n")
}

fn capacity(server: &Server) -> Value {
    status(server)["rules"][0]["capacity"].take()
}

/// Takes a slot until the stream is dropped.
pub fn occupy(server: &Server, from: &str) -> TcpStream {
    let mut stream = server.get("/").from(from).header("X-Endless", "yes").open();
    assert_eq!(Response::read_head(&mut stream).status, 200);
    stream
}

fn queued(server: &Server, request: &Request) -> TcpStream {
    let before = capacity(server)["waiting"].as_u64().unwrap();
    let stream = request.open();
    eventually("it waits", || capacity(server)["waiting"] == before + 1);
    stream
}

#[test]
fn with_only_an_upstream_quiet_clients_get_through_a_hog_and_a_swarm() {
    let workers = Workers::start(4);
    let server = Server::start(&format!("--upstream {}", workers.url()));
    assert_contains!(server.process.output(), "capacity auto, shared per ip");
    assert_eq!(capacity(&server)["limit"], Value::Null);

    let paths = &[("/200", 1.0)];
    let quiet =
        Crowd { network: 1, addresses: 8, rate: 6.0, during: 0.0..17.0, paths, patience: 5.0 };
    let hog = Crowd { network: 2, addresses: 1, rate: 80.0, during: 5.0..11.0, ..quiet };
    let swarm = Crowd { network: 16, addresses: u32::MAX, during: 11.0..17.0, ..hog };
    let [quiet, hog, swarm] = crowd::run(server.port, [quiet, hog, swarm]);

    assert_eq!(share_served(&quiet, &(0.0..17.0)), 1.0);
    for (attack, status) in [(hog, 429), (swarm, 503)] {
        let shed = attack.iter().filter(|it| it.status == Some(status)).count();
        assert!(2 * shed > attack.len() && attack.iter().any(|it| it.is_served()), "{shed}");
    }
    eventually("nothing waits", || capacity(&server)["waiting"] == 0);
    assert!((2.0..=12.0).contains(&server.metric(r#"capacity{rule="default"}"#)));
}

#[test]
fn a_shed_request_gets_429_or_503_and_shows_in_the_logs_the_metrics_and_the_status() {
    let rules = rule("capacity = '1 at once'\nlimit = '5/1h'\nmax_delay = '50ms'\nban = '1h'");
    let flags = format!("{} --access-log stdout", Application::start().flag());
    let server = Server::with_rules(&rules, &flags);
    let _held = occupy(&server, "127.0.0.2");
    for (from, status) in [("127.0.0.2", 429), ("127.0.0.3", 503)].repeat(6) {
        let response = server.get("/").from(from).send();
        assert_eq!((response.status, &response.json()["code"]), (status, &json!("overloaded")));
        assert_eq!((&*response.field("retry-after"), response.header("ratelimit")), ("1", None));
    }
    assert_eq!([server.used("site", "127.0.0.2"), server.used("site", "127.0.0.3")], [1, 0]);

    server.process.await_output(r#""outcome":"shed","rule":"site","key":"127.0.0.3","delay_ms":"#);
    for (metric, value) in [
        (r#"capacity{rule="site"}"#, 1.0),
        (r#"capacity_in_flight{rule="site"}"#, 1.0),
        (r#"capacity_shed_total{rule="site",reason="over_share"}"#, 6.0),
        (r#"capacity_shed_total{rule="site",reason="no_capacity"}"#, 6.0),
        (r#"decisions_total{rule="site",outcome="allowed"}"#, 1.0),
        (r#"decisions_total{rule="site",outcome="refused"}"#, 12.0),
    ] {
        assert_eq!(server.metric(metric), value, "{metric}");
    }
    let heaviest = capacity(&server)["clients"][0].take();
    assert_eq!(
        [&heaviest["client"], &heaviest["share"], &heaviest["shed"]],
        [&json!("127.0.0.2"), &json!(1.0), &json!(6)]
    );
}

#[test]
fn a_client_that_leaves_frees_its_place_and_a_reload_keeps_the_queue() {
    let application = Application::start();
    let rules = |more: &str| rule(&format!("capacity = '1 at once'\nmax_delay = '1m'\n{more}"));
    let server = Server::with_rules(&rules(""), &application.flag());
    let held = occupy(&server, "127.0.0.2");
    drop(queued(&server, &server.get("/")));
    eventually("it has left", || capacity(&server)["waiting"] == 0);

    let mut hog = queued(&server, &server.get("/").from("127.0.0.2"));
    server.reload(&rules("limit = '100/1m'\nban = '1h'"));
    assert_eq!(capacity(&server)["clients"][0]["client"], "127.0.0.2");
    let mut quiet = queued(&server, &server.get("/").header("X-Endless", "yes"));
    drop(held);
    assert_eq!(Response::read_head(&mut quiet).status, 200);
    assert_eq!(application.requests(), 2);
    drop(quiet);
    assert_eq!(Response::read(&mut hog).status, 200);
}

fn the_upstream_never_has_more_than_the_capacity_from_three_instances(store: impl Durable) {
    let application = Application::start();
    let flags = format!("{} {}", application.flag(), store_flags(&store.url()));
    let rules = rule("capacity = '4 at once'\nmax_delay = '1m'");
    let servers = [(); 3].map(|()| Server::with_rules(&rules, &flags));
    std::thread::scope(|scope| {
        for server in servers.iter().cycle().take(90) {
            let request = server.get("/").header("X-Pause", "20");
            scope.spawn(move || assert_eq!(request.status(), 200));
        }
    });
    assert_eq!(application.peak_in_flight(), 4);
}

#[test]
fn a_stream_is_no_load_for_auto_and_no_limit_shows_in_its_headers() {
    let server = Server::start(&Application::start().flag());
    let _streams = [(); 40].map(|()| occupy(&server, "127.0.0.2"));
    assert_eq!([&capacity(&server)["in_flight"], &capacity(&server)["delayed"]], [0, 0]);
    assert_eq!(server.get("/").send().header("ratelimit-policy"), None);
}

#[test]
fn a_shadow_logs_what_would_wait_or_be_shed() {
    let server = Server::with_rules(
        &rule("capacity = '1/1m'\nmax_delay = '90s'\nshadow = true"),
        "--access-log stdout",
    );
    assert_eq!(server.get("/").statuses(), [200; 3]);
    for outcome in ["allowed", "shadow_delayed", "shadow_refused"] {
        server.process.await_output(&format!(r#""outcome":"{outcome}""#));
    }
    assert_eq!([&capacity(&server)["delayed"], &capacity(&server)["shed_over_share"]], [1, 1]);
}

#[test]
fn a_tier_can_be_chosen_by_address() {
    let tiers = "limit = '1/1h'\ntiers.search = { limit = '3/1h', clients = '127.0.1.0/24', clients_file = 'bots.txt' }";
    let server = Server::with_files(&rule(tiers), "", &[("bots.txt", b"127.0.2.7\r\n")]);
    let passes = |from: &str| {
        server.get("/").from(from).statuses::<4>().iter().filter(|&&it| it == 200).count()
    };
    assert_eq!(["127.0.1.9", "127.0.2.7", "127.0.2.8"].map(passes), [3, 3, 1]);
    assert_eq!(
        call(&server, "/v1/peek", json!({"rule": "site", "key": "127.0.1.5"}))["tier"],
        "search"
    );

    server.rewrite("bots.txt", "127.0.2.9\n");
    assert_eq!(passes("127.0.2.9"), 3);
}

#[test]
fn the_json_api_shares_a_number_and_refuses_auto() {
    let rules = rule("key = 'custom'\ncapacity = '1 at once'\nmax_delay = '0s'")
        + "[[rule]]\nname = 'web'\ncapacity = 'auto'";
    let server = Server::with_rules(&rules, &Application::start().flag());
    let reserve =
        |key| call(&server, "/v1/check", json!({"rule": "site", "key": key, "reserve": true}));
    let first = reserve("a");
    assert_eq!(
        [&first["allowed"], &first["limit"], &first["quotas"]],
        [&json!(true), &Value::Null, &json!([])]
    );
    assert_eq!(reserve("b")["reason"], "no_capacity");
    call(&server, "/v1/settle", json!({"receipt": first["receipt"]}));
    assert_eq!(reserve("b")["allowed"], true);

    let refusal = call_failing(
        &server,
        "/v1/check",
        json!({"rule": "web", "key": "127.0.0.2", "reserve": true}),
    );
    assert_contains!(refusal.1, "cannot be checked here");
}

#[test]
fn check_shows_a_capacity_and_refuses_one_that_would_do_nothing() {
    let upstream = ["--upstream", "http://127.0.0.1:1"];
    let valid = rule("capacity = 'auto'\ntiers.pro = { weight = 4, clients = '192.0.2.0/24' }");
    assert_contains!(
        check(&valid, &[], &upstream).out,
        "capacity auto, shared per ip, tier pro weight 4"
    );
    let explained = check(&valid, &[], &[&upstream[..], &["--request", "GET /"]].concat());
    assert_contains!(explained.out, "192.0.2.1 (tier pro)");

    for (lines, flags, cause) in [
        ("capacity = 'auto'", &[][..], "forward auth never sees a request end"),
        ("capacity = '8 at once'", &[], "forward auth never sees a request end"),
        ("capacity = 64", &upstream, "write auto, \"64 at once\""),
        ("capacity = 'auto'\nban = '1h'", &upstream, "with only a capacity"),
        ("capacity = 'auto'\ncost = 5", &upstream, "add a quota"),
        ("capacity = '4/1s'\ncost = 5", &upstream, "can never pass"),
        ("capacity = 'auto'\nweight = 4", &upstream, "it belongs in a tier"),
        (
            "capacity = 'auto'\ntiers.a = { weight = 0, clients = '::1' }",
            &upstream,
            "from 0.01 to 1000",
        ),
        ("limit = '1/1s'\ntiers.a = { weight = 2, clients = '::1' }", &upstream, "has no capacity"),
        ("path = '/'", &upstream, "or the rule a capacity"),
    ] {
        assert_contains!(check(&rule(lines), &[], flags).err, cause);
    }
}

testkit::on_each_store!(the_upstream_never_has_more_than_the_capacity_from_three_instances,);
