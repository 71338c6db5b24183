//! Responses that arrive before the request body has been read.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use testkit::{Request, Response, Uploads};

use crate::command::*;
use crate::connections::await_close;
use crate::nginx::Nginx;
use crate::proxy::{OK, read_head, take_request, with_manual_upstream};

fn upload(port: u16, size: usize) -> Request {
    Request::new(port, "PUT", "/").header("Content-Length", size.to_string())
}

#[test]
fn the_refusal_of_a_large_upload_arrives() {
    let server = Server::start("--limit 0/1h");
    assert_eq!(Uploads::of(30, 5_000_000).to(server.port), ["429 close"; 30]);
    assert_eq!(Uploads::of(30, 5_000_000).to(Nginx::in_front_of(server.port).port), ["429"; 30]);
}

#[test]
fn an_admin_or_proxy_error_arrives_during_a_large_upload() {
    let upstream = format!("--upstream http://127.0.0.1:{}", testkit::free_port());
    let server = Server::start(&format!("--limit 99/1h --max-connections 1 {upstream}"));
    let one = Uploads::of(1, 5_000_000);
    assert_eq!(Uploads { path: "/v1/check", ..one }.to(server.admin), ["413 close"]);
    let held = server.connect("127.0.0.1");
    assert_eq!(one.to(server.port), ["503 wait close"]);
    drop(held);
    testkit::eventually("the upstream is tried", || one.to(server.port) == ["502 close"]);
}

#[test]
fn a_connection_outlives_the_refusal_of_a_small_upload() {
    let server = Server::start("--limit 0/1h");
    let port = server.port;
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(Uploads::of(200, 50_000).to(port), ["429"; 200]));
        for _ in 0..4 {
            let late = Uploads { pause_ms: 50, ..Uploads::of(50, 2) };
            scope.spawn(move || assert_eq!(late.to(port), ["429"; 50]));
        }
    });
}

#[test]
fn the_rest_of_an_upload_is_not_taken_for_a_slow_head() {
    let server = Server::start("--limit 0/1h --header-timeout 500ms");
    let mut stream = upload(server.port, 2).open();
    assert_eq!(Response::read(&mut stream).header("connection"), None);
    stream.write_all(b"hi").unwrap();
    thread::sleep(std::time::Duration::from_millis(1200));
    stream.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    assert_eq!(Response::read(&mut stream).status, 429);
}

#[test]
fn an_upload_that_never_ends_is_closed_by_size_or_by_time() {
    let chunked = |server: &Server| {
        let mut stream = server.get("/").header("Transfer-Encoding", "chunked").open();
        let refusal = Response::read(&mut stream);
        assert_eq!((refusal.status, &*refusal.field("connection")), (429, "close"));
        stream
    };
    let server = Server::start("--limit 0/1h --max-discard-size 1MiB --discard-timeout 1h");
    let mut stream = chunked(&server);
    let chunk = format!("10000\r\n{}\r\n", "x".repeat(0x10000));
    let sent = (0..2000).take_while(|_| stream.write_all(chunk.as_bytes()).is_ok()).count();
    assert!((16..2000).contains(&sent), "{sent} chunks");

    let server = Server::start("--limit 0/1h --discard-timeout 300ms");
    let mut stream = chunked(&server);
    testkit::eventually("it is closed", || stream.write_all(b"1\r\nx\r\n").is_err());
}

#[test]
fn an_early_response_of_the_upstream_arrives_whatever_it_does_next() {
    let response = |size: usize, header: &str| {
        format!(
            "HTTP/1.1 401 Unauthorized\r\n{header}content-length: {size}\r\n\r\n{}",
            "x".repeat(size)
        )
    };
    let closes: fn(TcpStream) = drop;
    let stops_reading: fn(TcpStream) = std::mem::forget;
    let reads_on: fn(TcpStream) = await_close;
    // An upstream that reads on may get the whole upload first, and its connection would then be kept.
    for (size, header, next) in [
        (2, "", closes),
        (2, "", stops_reading),
        (2, "connection: close\r\n", reads_on),
        (20_000_000, "", stops_reading),
    ] {
        let times = if size == 2 { 10 } else { 1 };
        let (server, upstream) = with_manual_upstream("--upstream-timeout 1h");
        let playing = thread::spawn(move || {
            for _ in 0..times {
                let mut stream = take_request(&upstream);
                stream.write_all(response(size, header).as_bytes()).unwrap();
                next(stream);
            }
        });
        let responses = Uploads::of(times, 10_000_000).to(server.port);
        assert!(responses.iter().all(|response| response.starts_with("401")), "{responses:?}");
        playing.join().unwrap();
    }
}

#[test]
fn a_client_that_stops_sending_sees_the_end_of_a_response_without_a_length() {
    let (server, upstream) = with_manual_upstream("--upstream-timeout 1h --idle-timeout 1h");
    let mut client = server.connect("127.0.0.1");
    client
        .write_all(b"PUT / HTTP/1.0\r\nContent-Length: 9\r\nConnection: keep-alive\r\n\r\n")
        .unwrap();
    let mut stream = take_request(&upstream);
    stream
        .write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")
        .unwrap();
    assert_eq!(Response::read_head(&mut client).field("connection"), "close");
    assert_eq!(std::io::read_to_string(client).unwrap(), "ok");
}

#[test]
fn an_upstream_that_accepts_early_still_gets_the_whole_upload() {
    let (server, upstream) = with_manual_upstream("--upstream-idle-timeout 0");
    let client = thread::spawn(move || (Uploads::of(1, 10_000_000).to(server.port), server));
    let mut stream = take_request(&upstream);
    stream.write_all(OK).unwrap();
    thread::sleep(std::time::Duration::from_millis(600));
    assert_eq!(
        std::io::copy(&mut stream.take(10_000_000), &mut std::io::sink()).unwrap(),
        10_000_000
    );
    assert_eq!(
        client.join().unwrap().0,
        ["200"],
        "a client that is told to close may stop sending"
    );
}

#[test]
fn an_early_success_arrives_even_if_the_upstream_reads_no_more() {
    let (server, upstream) = with_manual_upstream("--upstream-timeout 1h");
    let playing = thread::spawn(move || {
        let mut stream = take_request(&upstream);
        stream.write_all(OK).unwrap();
        stream
    });
    assert_eq!(Uploads::of(1, 20_000_000).to(server.port), ["200"]);
    playing.join().unwrap();
}

#[test]
fn an_error_may_end_only_once_the_upstream_has_read_everything() {
    let (server, upstream) = with_manual_upstream("--upstream-timeout 1h");
    thread::spawn(move || {
        let mut stream = take_request(&upstream);
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 3\r\n\r\n").unwrap();
        stream.read_exact(&mut vec![0; 5_000_000]).unwrap();
        stream.write_all(b"bad").unwrap();
    });
    assert!(Uploads::of(1, 5_000_000).to(server.port)[0].starts_with("400"));
}

#[test]
fn only_the_upstream_triggers_100_continue() {
    let (server, upstream) = with_manual_upstream("");
    let expecting = upload(server.port, 2).header("Expect", "100-continue");

    let mut client = expecting.open();
    let (mut stream, _) = upstream.accept().unwrap();
    testkit::assert_contains!(read_head(&stream), "expect: 100-continue");
    stream.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n").unwrap();
    let refusal = Response::read(&mut client);
    assert_eq!((refusal.status, &*refusal.field("connection")), (413, "close"));
    await_close(client);

    // The second upstream ignores `Expect`, and just waits for the body.
    for asks in [&b"HTTP/1.1 100 Continue\r\n\r\n"[..], b""] {
        let mut client = expecting.open();
        let mut stream = take_request(&upstream);
        stream.write_all(asks).unwrap();
        assert_eq!(Response::read_head(&mut client).status, 100);
        client.write_all(b"hi").unwrap();
        stream.read_exact(&mut [0; 2]).unwrap();
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        let response = Response::read(&mut client);
        assert_eq!((response.status, response.header("connection")), (200, None));
    }
}

#[test]
fn a_refusal_sends_no_100_continue() {
    let server = Server::start("--limit 0/1h");
    let mut client = upload(server.port, 5_000_000).header("Expect", "100-continue").open();
    client.write_all(&[0; 5_000_000]).unwrap();
    assert_eq!(Response::read(&mut client).status, 429);
}
