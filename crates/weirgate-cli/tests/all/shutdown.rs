//! Stopping without losing a request or a refund.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use testkit::{Redis, Relay, Request, Response, eventually, get};

use crate::command::*;
use crate::connections::{await_close, connect};
use crate::proxy::{OK, take_request, with_manual_upstream};

#[test]
fn a_signal_lets_requests_in_flight_finish() {
    for signal in ["TERM", "INT"] {
        let (mut server, upstream) = with_manual_upstream("");
        let (idle, mut client) = (connect(&server), server.get("/").open());
        let mut stream = take_request(&upstream);
        assert_eq!(get(server.admin, "/readyz").status(), 200);

        server.process.signal(signal);
        server.process.await_output("draining");
        assert_eq!(
            ["/readyz", "/healthz"].map(|route| get(server.admin, route).status()),
            [503, 200]
        );
        assert!(TcpStream::connect(("127.0.0.1", server.port)).is_err());
        await_close(idle);

        stream.write_all(OK).unwrap();
        assert_eq!(Response::read(&mut client).body, "ok");
        assert!(server.process.wait().success());
    }
}

#[test]
fn draining_has_a_deadline() {
    let (mut server, upstream) = with_manual_upstream("--drain-timeout 200ms");
    let (_client, _stream) = (server.get("/").open(), take_request(&upstream));
    server.process.signal("TERM");
    assert!(server.process.wait().success());
}

#[test]
fn requests_are_still_taken_during_the_delay_and_a_second_signal_ends_it() {
    let mut server = Server::start("--limit 9/1h --drain-delay 1h");
    server.process.signal("TERM");
    eventually("it is not ready", || get(server.admin, "/readyz").status() == 503);
    assert_eq!(server.get("/").statuses(), [200; 3]);
    server.process.signal("TERM");
    assert!(server.process.wait().success());
    server.process.await_output("stopped by a second signal");

    let mut server = Server::start("--limit 9/1h --drain-delay 200ms");
    server.process.signal("TERM");
    assert!(server.process.wait().success());
}

#[test]
fn connections_that_wait_to_be_accepted_are_served() {
    let mut server = Server::start("--limit 999/1h");
    server.process.signal("STOP");
    let clients = [(); 50].map(|()| server.get("/").open());
    server.process.signal("TERM");
    server.process.signal("CONT");
    assert_eq!(clients.map(|mut client| Response::read(&mut client).status), [200; 50]);
    assert!(server.process.wait().success());
}

#[test]
fn a_call_to_the_admin_listener_is_finished() {
    let mut server = Server::start("--limit 9/1h");
    let body = r#"{"rule": "default", "key": "::1"}"#;
    let call = Request::new(server.admin, "POST", "/v1/check").header("Expect", "100-continue");
    let mut stream = call.header("Content-Length", body.len().to_string()).open();
    assert_eq!(Response::read_head(&mut stream).status, 100);
    server.process.signal("TERM");
    eventually("it takes no more", || TcpStream::connect(("127.0.0.1", server.admin)).is_err());
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(Response::read(&mut stream).json()["remaining"], 8);
    assert!(server.process.wait().success());
}

#[test]
fn refunds_reach_a_distant_store_first() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::from_millis(20));
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let start = |port: u16| {
        let rules = "[[rule]]\nname = 'login'\nlimit = '200/1h'\ncount_on = '401'";
        let upstream = upstream.local_addr().unwrap();
        let store = format!("--store redis://127.0.0.1:{port} --store-timeout 30s");
        Server::with_rules(rules, &format!("--upstream http://{upstream} {store}"))
    };
    let mut server = start(relay.port);
    let logins: Vec<_> =
        (0..200).map(|_| (server.get("/").open(), take_request(&upstream))).collect();
    let observer = start(redis.port);
    let peek = serde_json::json!({"rule": "login", "key": "127.0.0.1"});
    let remaining = || observer.call("/v1/peek", peek.clone()).json()["remaining"].clone();
    assert_eq!(remaining(), 0);

    server.process.signal("TERM");
    server.process.await_output("draining");
    for (_, stream) in &logins {
        (&*stream).write_all(OK).unwrap();
    }
    assert!(server.process.wait().success());
    assert_eq!(remaining(), 200);
}
