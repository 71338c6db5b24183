//! Slow clients, many clients, and malformed requests.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use serde_json::json;
use testkit::{Redis, Request, Response, assert_contains, eventually, get, post};

use crate::application::Application;
use crate::command::*;
use crate::proxy::{OK, take_request, with_manual_upstream};

pub fn connect(server: &Server) -> TcpStream {
    server.connect("127.0.0.1")
}

pub fn allow_many_sockets() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
}

#[track_caller]
pub fn await_close(mut stream: TcpStream) {
    stream.set_read_timeout(Some(testkit::TIMEOUT)).unwrap();
    let read = stream.read_to_end(&mut Vec::new());
    assert!(read.is_ok() || read.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset));
}

#[test]
fn a_large_head_gets_431() {
    let server = Server::start("--limit 9/1h --max-header-size 8KiB");
    assert_eq!(
        [7000, 9000].map(|size| server.get("/").header("X-Pad", "x".repeat(size)).status()),
        [200, 431]
    );
}

#[test]
fn a_slow_head_times_out_on_the_first_request_or_a_later_one() {
    let server = Server::start("--limit 9/1h --header-timeout 400ms --idle-timeout 1h");
    await_close(connect(&server));
    let mut used = server.get("/").open();
    assert_eq!(Response::read(&mut used).status, 200);
    for mut stream in [used, connect(&server)] {
        _ = stream.write_all(b"GET / HTTP/1.1\r\nX-Slow: ");
        eventually("the connection is closed", || stream.write_all(b"a").is_err());
    }
}

#[test]
fn an_idle_connection_is_closed_but_not_one_that_awaits_the_upstream() {
    let (server, upstream) = with_manual_upstream("--idle-timeout 300ms");
    let mut client = server.get("/").open();
    let mut stream = take_request(&upstream);
    std::thread::sleep(Duration::from_millis(900));
    stream.write_all(OK).unwrap();
    assert_eq!(Response::read(&mut client).body, "ok");
    await_close(client);
}

#[test]
fn past_the_cap_clients_get_503_and_the_admin_still_responds() {
    let server = Server::start("--limit 999/1h --max-connections 2");
    let held = [(); 2].map(|()| connect(&server));
    assert_eq!(server.get("/").send().json()["code"], "too_many_connections");
    assert_eq!(get(server.admin, "/healthz").status(), 200);
    drop(held);
    eventually("a connection is accepted", || server.get("/").status() == 200);
}

#[test]
fn the_caps_fit_the_descriptors_and_leave_some_for_the_store_and_the_admin() {
    let redis = Redis::start();
    let application = Application::start();
    let flags = format!(
        "--limit 1/1h --workers 2 --store {} --store-timeout 30s {}",
        redis.url(),
        application.flag()
    );
    let server = Server::run(with_fd_limit(1024, &flags), folder(&[]));
    server.process.await_output("the limit of 1,024 descriptors leaves room for");
    assert_eq!(server.get("/").status(), 200);

    allow_many_sockets();
    let mut held: Vec<_> = (0..1100).map(|_| connect(&server)).collect();
    assert_eq!(server.get("/").send().json()["code"], "too_many_connections");
    assert_eq!(Response::read(&mut held[1000]).status, 503);
    assert_eq!(get(server.admin, "/healthz").status(), 200);

    redis.run("CLIENT KILL TYPE normal");
    let exhausted = json!({"rule": "default", "key": "127.0.0.1"});
    eventually("Redis is back", || {
        server.call("/v1/peek", exhausted.clone()).json()["degraded"] == false
    });
    assert_eq!(redis.query::<String>("CLIENT LIST TYPE normal").lines().count(), 2);
    let mut kept = server.get("/").from("127.0.0.2").open();
    assert_eq!(
        Response::read(&mut kept).status,
        200,
        "another address gets through to the upstream"
    );
    for _ in 0..100 {
        kept.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        assert_eq!(Response::read(&mut kept).status, 429);
    }
    assert!(!server.process.output().contains("Too many open files"));
}

#[test]
fn very_few_descriptors_still_serve() {
    let server = Server::run(with_fd_limit(40, "--limit 99/1h --workers 1"), folder(&[]));
    let held = [(); 60].map(|()| connect(&server));
    server.process.await_output("cannot accept more than");
    drop(held);
    eventually("a connection is accepted", || server.get("/").status() == 200);
}

#[test]
fn a_full_listener_evicts_from_the_address_with_the_most_connections() {
    let (server, upstream) = with_manual_upstream("--max-connections 20 --header-timeout 1h");
    let mut busy = server.get("/").open();
    let mut stream = take_request(&upstream);
    let idle: Vec<_> = (1..20).map(|_| connect(&server)).collect();
    assert_eq!(server.get("/").status(), 503, "until then, it could hold them all");

    let others: Vec<_> = (0..10).map(|_| server.connect("127.0.0.2")).collect();
    idle.into_iter().take(10).for_each(await_close);
    server
        .process
        .await_output("127.0.0.1, which holds the most connections, loses one to 127.0.0.2");
    stream.write_all(OK).unwrap();
    assert_eq!(Response::read(&mut busy).body, "ok", "idle connections go first");
    drop(others);
}

#[test]
fn addresses_with_equal_shares_do_not_evict_each_other() {
    let server = Server::start("--limit 99/1h --max-connections 4 --header-timeout 1h");
    let _held = ["127.0.0.2", "127.0.0.3"].map(|from| [(); 2].map(|()| server.connect(from)));
    let status = |from| server.get("/").from(from).status();
    assert_eq!(["127.0.0.2", "127.0.0.3", "127.0.0.4"].map(status), [503, 503, 200]);
}

#[test]
fn a_half_closed_client_gets_a_response_that_is_ready_in_time() {
    let redis = Redis::start();
    let application = Application::start();
    let flags =
        format!("--limit 20/1h --store {} --store-timeout 30s {}", redis.url(), application.flag());
    let server = Server::start(&flags);
    let half_closed = |request: &Request| {
        let mut stream = request.open();
        stream.shutdown(Shutdown::Write).unwrap();
        let status = Response::read(&mut stream).status;
        await_close(stream);
        status
    };
    let peek =
        post(server.admin, "/v1/peek", "application/json", r#"{"rule": "default", "key": "::1"}"#);
    for expected in [200, 429] {
        for request in [server.get("/"), post(server.port, "/", "text/plain", "hello")] {
            assert_eq!([(); 10].map(|()| half_closed(&request)), [expected; 10]);
        }
    }
    assert_eq!([(); 40].map(|()| half_closed(&peek)), [200; 40]);
}

#[test]
fn a_client_that_has_left_ends_its_upstream_call() {
    for start in [&b""[..], b"HTTP/1.1 200 OK\r\n\r\ndata: 1\n\n"] {
        let (server, upstream) = with_manual_upstream("--upstream-timeout 1h --idle-timeout 1h");
        let client = server.get("/").open();
        let mut stream = take_request(&upstream);
        stream.write_all(start).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        await_close(stream);
    }
}

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

#[test]
fn a_close_behind_pipelined_requests_is_noticed() {
    let (server, upstream) = with_manual_upstream("--upstream-timeout 1h --idle-timeout 1h");
    // Later input stays unread in the socket, queued ahead of the close.
    for (later, is_reset) in [("", false), (GET, false), ("", true), (GET, true)] {
        let mut client = connect(&server);
        client.write_all(GET.repeat(2).as_bytes()).unwrap();
        let mut stream = take_request(&upstream);
        client.write_all(later.as_bytes()).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        assert_eq!(Response::read_head(&mut client).status, 200);
        if is_reset {
            socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
        }
        drop(client);
        await_close(stream);
    }
}

#[test]
fn a_close_behind_pipelined_requests_is_noticed_before_the_response_starts() {
    let (server, upstream) = with_manual_upstream("--upstream-timeout 1h --idle-timeout 1h");
    let mut client = connect(&server);
    client.write_all(GET.repeat(2).as_bytes()).unwrap();
    let _silent = take_request(&upstream);
    client.shutdown(Shutdown::Write).unwrap();
    await_close(client);
}

#[test]
fn a_close_behind_pipelined_requests_ends_a_delay() {
    let server = Server::with_rules("[[rule]]\nname = 'a'\nlimit = '1/10m'\nmax_delay = '1h'", "");
    assert_eq!(server.get("/").status(), 200);
    let mut client = connect(&server);
    client.write_all(GET.repeat(2).as_bytes()).unwrap();
    eventually("it waits", || server.metric("requests_waiting") == 1.0);
    drop(client);
    eventually("it has left", || server.metric("requests_waiting") == 0.0);
}

#[test]
fn a_request_that_cannot_be_read_is_explained_and_logged() {
    let server = Server::start("--limit 99/1h");
    let targets: [&[u8]; 4] = [br#"/?a={"k":1}"#, b"/?a=<", b"/?a=caf\xe9", b"/a`b"];
    for target in targets {
        let mut stream = server.get("/").open();
        assert_eq!(Response::read(&mut stream).status, 200);
        stream.write_all(&[b"GET ", target, b" HTTP/1.1\r\nHost: a\r\n\r\n"].concat()).unwrap();
        let refusal = Response::read(&mut stream);
        assert_eq!((refusal.status, &*refusal.field("connection")), (400, "close"));
        assert_contains!(refusal.body, "must be percent-encoded");
        await_close(stream);
    }
    server.process.await_output("must be percent-encoded");

    let twice = server.get("/").header("Content-Length", "1").header("Content-Length", "2");
    assert_contains!(twice.send().body, "not valid HTTP", "content-length");
    let huge = get(server.admin, "/").header("X-Pad", "x".repeat(5_000_000)).send();
    assert_eq!((huge.status, &huge.json()["code"]), (431, &json!("too_large")));
}

#[test]
fn pipelined_requests_all_get_responses() {
    let server = Server::start("--limit 2/1h");
    let mut stream = connect(&server);
    let upload = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi";
    write!(stream, "{}GET /` HTTP/1.1\r\n\r\n", upload.repeat(4)).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!([(); 5].map(|()| Response::read(&mut stream).status), [200, 200, 429, 429, 400]);
}
