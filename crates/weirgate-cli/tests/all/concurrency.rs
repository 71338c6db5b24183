//! Concurrency limits, through the proxy and through the JSON API.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Durable, Redis, Response, assert_contains, eventually};

use crate::admin::{call, call_failing};
use crate::application::Application;
use crate::command::*;
use crate::proxy::take_request;

fn rules(limit: &str) -> String {
    format!("[[rule]]\nname = 'api'\nkey = 'global'\nlimit = {limit}\n")
}

fn used(server: &Server) -> Value {
    call(server, "/v1/peek", json!({"rule": "api"}))["quotas"][0]["used"].take()
}

fn open_stream(server: &Server) -> TcpStream {
    let mut stream = server.get("/").header("X-Endless", "yes").open();
    assert_eq!(Response::read_head(&mut stream).status, 200);
    stream
}

fn the_upstream_never_has_more_than_the_limit_from_three_instances(store: impl Durable) {
    let application = Application::start();
    let flags = format!("{} {}", application.flag(), store_flags(&store.url()));
    let servers = [(); 3].map(|()| Server::with_rules(&rules("'4 at once'"), &flags));
    std::thread::scope(|scope| {
        for server in servers.iter().cycle().take(100) {
            let request = server.get("/").header("X-Pause", "20");
            scope.spawn(move || eventually("it is admitted", || request.status() == 200));
        }
    });
    assert_eq!((application.requests(), application.peak_in_flight()), (100, 4));
}

#[test]
fn a_slot_is_free_before_its_client_can_ask_again() {
    let redis = Redis::start();
    for store in [String::new(), store_flags(&redis.url())] {
        let flags = format!("{} {store}", Application::start().flag());
        let server = Server::with_rules(&rules("'1 at once'"), &flags);
        for size in ["0", "10", "300000"] {
            assert_eq!(server.get("/").header("X-Size", size).statuses(), [200; 30]);
        }
    }
}

#[test]
fn a_slot_is_free_however_its_request_ends() {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--upstream http://{}", upstream.local_addr().unwrap());
    let server = Server::with_rules(&rules("'1 at once'"), &flags);
    let half = b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nhalf";
    let switch =
        b"HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: upgrade\r\n\r\n";
    for response in [&b""[..], half, switch] {
        for client_leaves in [true, false] {
            let request = server.get("/").header("Connection", "upgrade");
            let mut client = request.header("Upgrade", "websocket").open();
            let mut application = take_request(&upstream);
            if !response.is_empty() {
                application.write_all(response).unwrap();
                Response::read_head(&mut client);
            }
            assert_eq!((server.get("/").status(), server.metric("requests_in_flight")), (429, 1.0));
            let (leaver, other) =
                if client_leaves { (client, application) } else { (application, client) };
            drop(leaver);
            // A tunnel lasts while either side may send, and a request until the upstream responds.
            let _other =
                (response == half || !client_leaves && response != switch).then_some(other);
            eventually("it is free", || used(&server) == 0);
        }
    }

    let impatient = format!("{flags} --upstream-timeout 50ms");
    let server = Server::with_rules(&rules("'1 at once'"), &impatient);
    assert_eq!((server.get("/").statuses(), server.metric("requests_in_flight")), ([504; 2], 0.0));
}

#[test]
fn a_stream_keeps_its_slot_for_five_leases_and_through_a_reload() {
    let redis = Redis::start();
    let flags = format!("{} {} --lease 1s", Application::start().flag(), store_flags(&redis.url()));
    let server = Server::with_rules(&rules("'1 at once'"), &flags);
    let stream = open_stream(&server);
    server.reload(&(rules("['1 at once', '99/1h']") + "cost = 2\n"));
    for _ in 0..10 {
        std::thread::sleep(Duration::from_millis(500));
        assert_eq!(server.get("/").status(), 429);
    }
    drop(stream);
    eventually("it is free", || server.get("/").status() == 200);
}

fn a_killed_holders_slots_come_back_while_other_requests_come_and_go(store: impl Durable) {
    let flags = format!("{} {} --lease 2s", Application::start().flag(), store_flags(&store.url()));
    let [mut holder, other] = [(); 2].map(|()| Server::with_rules(&rules("'4 at once'"), &flags));
    let _streams = [open_stream(&holder), open_stream(&holder), open_stream(&other)];
    assert_eq!(used(&other), 3);
    holder.process.kill();
    eventually("they are back", || other.get("/").status() == 200 && used(&other) == 1);
}

#[test]
fn a_shutdown_releases_the_slots_of_the_streams_that_it_closes() {
    let redis = Redis::start();
    let flags = format!("{} {}", Application::start().flag(), store_flags(&redis.url()));
    let flags = format!("{flags} --lease 1h --drain-timeout 300ms");
    let mut server = Server::with_rules(&rules("'4 at once'"), &flags);
    let _stream = open_stream(&server);
    server.process.signal("TERM");
    server.process.wait();
    assert_eq!(crate::connect::keys(&redis), [crate::connect::MARKER]);
}

#[test]
fn over_the_json_api_a_receipt_holds_the_slot() {
    let rules = "[[rule]]\nname = 'jobs'\nkey = 'custom'\nlimit = ['1 at once', '100/month']\n";
    let redis = Redis::start();
    for flags in [String::new(), store_flags(&redis.url())] {
        let server = Server::with_rules(rules, &flags);
        let (status, detail) =
            call_failing(&server, "/v1/check", json!({"rule": "jobs", "key": "a"}));
        assert_eq!(status, 400);
        assert_contains!(detail, "\"reserve\": true");

        let job = json!({"rule": "jobs", "key": "a", "cost": 30, "reserve": true});
        let reserve = || call(&server, "/v1/check", job.clone());
        let first = json!({"receipt": reserve()["receipt"]});
        assert_eq!(reserve()["retry_after_ms"], 1000);
        assert_eq!(call(&server, "/v1/renew", first.clone())["renewed"], true);
        assert_eq!(call(&server, "/v1/settle", first.clone())["settled"], true);

        assert_eq!(reserve()["quotas"][1]["used"], 60);
        assert_eq!(call(&server, "/v1/settle", first.clone())["settled"], false);
        assert_eq!(call(&server, "/v1/renew", first)["renewed"], false);
        assert_eq!(reserve()["allowed"], false);
    }
}

#[test]
fn a_client_that_leaves_keeps_its_slot_while_the_upstream_works() {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--upstream http://{}", upstream.local_addr().unwrap());
    let server = Server::with_rules(&rules("'2 at once'"), &flags);
    let working = [(); 2].map(|()| {
        let client = socket2::Socket::from(server.get("/").open());
        let application = take_request(&upstream);
        client.set_linger(Some(Duration::ZERO)).unwrap();
        application
    });
    let left = r#"requests_total{class="4xx"}"#;
    eventually("both have left", || server.metric(left) == 2.0);
    assert_eq!((server.get("/").statuses(), used(&server)), ([429; 38], 2.into()));

    for (mut application, left) in working.into_iter().zip([1, 0]) {
        application.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nhalf").unwrap();
        eventually("its slot is free", || used(&server) == left);
    }

    let server =
        Server::with_rules(&rules("'1 at once'"), &format!("{flags} --upstream-timeout 300ms"));
    let client = socket2::Socket::from(server.get("/").open());
    let _silent = take_request(&upstream);
    client.set_linger(Some(Duration::ZERO)).unwrap();
    drop(client);
    eventually("the upstream has timed out", || used(&server) == 0);
}

testkit::on_each_store!(
    the_upstream_never_has_more_than_the_limit_from_three_instances,
    a_killed_holders_slots_come_back_while_other_requests_come_and_go,
);
