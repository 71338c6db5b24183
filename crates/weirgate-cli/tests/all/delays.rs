//! `max_delay`. Ordering and timing are tested in the library, with a manual clock.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use testkit::{Redis, Request, Response, TIMEOUT, eventually, post};

use crate::admin::call;
use crate::application::Application;
use crate::command::*;

fn rules(limit: &str, max_delay: &str) -> String {
    format!(
        "[[rule]]\nname = 'a'\nkey = 'header:X-Key'\nlimit = '{limit}'\nmax_delay = '{max_delay}'\n"
    )
}

fn keyed(server: &Server) -> Request {
    server.get("/").header("X-Key", "k")
}

/// Sends `request` and waits until the server is delaying it.
fn delayed(server: &Server, request: &Request) -> TcpStream {
    let before = server.metric("delayed_requests_total");
    let stream = request.open();
    eventually("it waits", || server.metric("delayed_requests_total") > before);
    stream
}

#[test]
fn of_twenty_at_once_fifteen_pass_and_five_are_refused_while_those_wait() {
    let redis = Redis::start();
    for store in [String::new(), store_flags(&redis.url())] {
        // A reset simulates the end of a period.
        let server = Server::with_rules(&rules("5/20m", "50m"), &store);
        let (responses, statuses) = std::sync::mpsc::channel();
        for mut stream in [(); 20].map(|()| keyed(&server).open()) {
            let responses = responses.clone();
            std::thread::spawn(move || responses.send(Response::read(&mut stream).status));
        }
        let next = |count| -> Vec<u16> {
            (0..count).map(|_| statuses.recv_timeout(TIMEOUT).unwrap()).collect()
        };
        let mut first = next(10);
        first.sort_unstable();
        assert_eq!(first, [[200; 5], [429; 5]].concat());
        for waiting in [10.0, 5.0] {
            eventually("the rest wait", || server.metric("requests_waiting") == waiting);
            assert_eq!(server.used("a", "k"), 5);
            call(&server, "/v1/reset", serde_json::json!({"rule": "a", "key": "k"}));
            assert_eq!(next(5), [200; 5]);
        }
        assert_eq!(server.metric(r#"decisions_total{rule="a",outcome="refused"}"#), 5.0);
    }
}

#[test]
fn a_request_passes_when_its_time_has_come() {
    let server = Server::with_rules(&rules("1/200ms", "1m"), &Application::start().flag());
    let request = post(server.port, "/", "text/plain", "hello").header("X-Echo", "yes");
    let mut streams = [(); 3].map(|()| request.open());
    assert_eq!(streams.each_mut().map(|stream| Response::read(stream).body), ["hello"; 3]);
}

#[test]
fn a_delay_does_not_change_keep_alive_or_pipelining() {
    let server = Server::with_rules(&rules("1/100ms", "1m"), &Application::start().flag());
    let head = |line: &str, more: &str| format!("{line}\r\nHost: a\r\nX-Key: k\r\n{more}\r\n");
    let get = |size| head("GET / HTTP/1.1", &format!("X-Size: {size}\r\n"));
    let mut stream = server.connect("127.0.0.1");
    let pipelined = [get(1), head("HEAD / HTTP/1.1", "X-Size: 2\r\n"), get(5_000_000), get(4)];
    stream.write_all(pipelined.concat().as_bytes()).unwrap();
    assert_eq!(Response::read(&mut stream).body.len(), 1);
    assert_eq!(Response::read_head(&mut stream).status, 200);
    assert_eq!([(); 2].map(|()| Response::read(&mut stream).body.len()), [5_000_000, 4]);
    assert!(server.metric("delayed_requests_total") > 0.0);

    for (last, start) in [
        (head("GET / HTTP/1.1", "Connection: close\r\n"), "HTTP/1.1 200"),
        (head("GET / HTTP/1.0", ""), "HTTP/1.0 200"),
    ] {
        assert_eq!(keyed(&server).status(), 200);
        let mut stream = server.connect("127.0.0.1");
        stream.write_all(last.as_bytes()).unwrap();
        assert!(std::io::read_to_string(stream).unwrap().starts_with(start));
    }
    let words =
        format!("--http2-prior-knowledge -sS --noproxy * -H X-Key:k -I 127.0.0.1:{}", server.port);
    assert!(finish(&mut command_of("curl", &words)).out.starts_with("HTTP/2 200"));
}

#[test]
fn what_a_client_sends_during_its_delay_is_kept_and_a_stop_waits_for_it() {
    let mut server = Server::with_rules(&rules("1 at once", "1m"), &Application::start().flag());
    let hold = || {
        let mut stream = keyed(&server).header("X-Endless", "yes").open();
        assert_eq!(Response::read_head(&mut stream).status, 200);
        stream
    };
    let holder = hold();
    let mut stream = delayed(&server, &keyed(&server));
    stream.write_all(b"GET / HTTP/1.1\r\nHost: a\r\nX-Size: 7\r\n\r\n").unwrap();
    drop(holder);
    assert_eq!(Response::read(&mut stream).status, 200);
    assert_eq!(Response::read(&mut stream).body.len(), 7);

    let holder = hold();
    let mut stream = delayed(&server, &keyed(&server));
    let mut idle = server.connect("127.0.0.1");
    server.process.signal("TERM");
    _ = idle.read(&mut [0]);
    drop(holder);
    let last = Response::read(&mut stream);
    assert_eq!((last.status, &*last.field("connection")), (200, "close"));
    assert!(server.process.wait().success());
}

#[test]
fn a_websocket_opens_after_a_delay() {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--upstream http://{}", upstream.local_addr().unwrap());
    let server = Server::with_rules(&rules("1/500ms", "1m"), &flags);
    std::thread::spawn(move || {
        for stream in upstream.incoming() {
            let mut socket = tungstenite::accept(stream.unwrap()).unwrap();
            let message = socket.read().unwrap();
            socket.send(message).unwrap();
        }
    });
    eventually("one has been delayed", || {
        let (mut socket, _) =
            tungstenite::connect(format!("ws://127.0.0.1:{}/", server.port)).unwrap();
        socket.send("echo".into()).unwrap();
        assert_eq!(socket.read().unwrap(), "echo".into());
        server.metric("delayed_requests_total") > 0.0
    });
}

#[test]
fn a_client_that_leaves_is_not_charged_and_reaches_nothing() {
    let application = Application::start();
    let server = Server::with_rules(&rules("1/10m", "1h"), &application.flag());
    assert_eq!(keyed(&server).status(), 200);
    let upload = post(server.port, "/", "text/plain", "x".repeat(40_000)).header("X-Key", "k");
    for request in [keyed(&server), upload] {
        drop(delayed(&server, &request));
        eventually("it has left", || server.metric("requests_waiting") == 0.0);
    }
    let mut half_closed = delayed(&server, &keyed(&server));
    half_closed.shutdown(Shutdown::Write).unwrap();
    assert_eq!(Response::read(&mut half_closed).status, 429);

    call(&server, "/v1/reset", serde_json::json!({"rule": "a", "key": "k"}));
    assert_eq!((server.used("a", "k"), application.requests()), (0, 1));
}

#[test]
fn forward_auth_warns_of_a_delay_that_its_proxy_may_not_wait_out() {
    let warns =
        |max_delay| check(&rules("1/1s", max_delay), &[], &[]).out.contains("must wait longer");
    assert_eq!([warns("1s"), warns("5s")], [false, true]);
}

#[test]
fn a_rule_without_a_delay_still_refuses_at_once() {
    let server =
        Server::with_rules(&(rules("1/10m", "1h") + "[[rule]]\nname = 'b'\nlimit = '1/1m'"), "");
    assert_eq!(keyed(&server).statuses(), [200, 429]);
    assert_eq!(server.metric("delayed_requests_total"), 0.0);
}

#[test]
fn a_client_behind_a_balancer_that_fills_the_wait_queue_is_evicted() {
    let server =
        Server::with_rules(&rules("1/1m", "1h"), "--max-connections 30 --trusted-proxy 127.0.0.1");
    let of = |client, key| server.get("/").header("X-Forwarded-For", client).header("X-Key", key);
    let [greedy, other] = [of("192.0.2.1", "a"), of("192.0.2.2", "b")];
    assert_eq!([greedy.status(), other.status()], [200; 2]);
    let mut hoard = [(); 27].map(|()| delayed(&server, &greedy));
    assert_eq!(greedy.status(), 429);

    let _waiting = delayed(&server, &other);
    assert_eq!(Response::read(&mut hoard[26]).status, 429);
    assert_eq!(server.metric("requests_waiting"), 27.0);
}
