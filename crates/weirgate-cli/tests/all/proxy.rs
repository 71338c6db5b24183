//! `serve` as a reverse proxy.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use http_body_util::{BodyExt, Full};
use serde_json::json;
use testkit::{Certificates, Request, Response, assert_contains, free_port, post};

use crate::application::{Application, runtime};
use crate::command::*;

/// A proxy, and the listener on which the test itself plays the upstream.
pub fn with_manual_upstream(flags: &str) -> (Server, TcpListener) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    (
        Server::start(&format!(
            "--limit 99/1h --workers 1 --upstream http://{} {flags}",
            upstream.local_addr().unwrap()
        )),
        upstream,
    )
}

pub fn read_head(stream: &TcpStream) -> String {
    BufReader::with_capacity(1, stream)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn take_request(upstream: &TcpListener) -> TcpStream {
    let (stream, _) = upstream.accept().unwrap();
    read_head(&stream);
    stream
}

pub const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

#[test]
fn admitted_requests_arrive_as_sent_on_a_pooled_connection() {
    let application = Application::start();
    let server = Server::start(&format!(
        "--limit 3/1h --workers 1 --upstream-idle-timeout 1m {}",
        application.flag()
    ));
    let request = post(server.port, "//a/../%41?b=%20", "text/plain", "hello")
        .host("example.com")
        .header("X-Status", "201");
    let response = request
        .header("Connection", "X-Private")
        .header("X-Private", "1")
        .header("Proxy-Authorization", "x")
        .send();
    let headers = json!({
        "host": "example.com", "content-type": "text/plain", "content-length": "5", "x-status": "201", "via": "1.1 weirgate",
        "x-forwarded-for": "127.0.0.1", "x-forwarded-host": "example.com", "x-forwarded-proto": "http",
    });
    assert_eq!(
        response.json(),
        json!({"method": "POST", "target": "//a/../%41?b=%20", "headers": headers, "received": 5})
    );
    assert_eq!(
        (response.status, response.header("keep-alive"), &*response.field("x-application")),
        (201, None, "yes")
    );
    assert_contains!(response.field("ratelimit"), "r=2");

    assert_eq!(server.get("/").statuses(), [200, 200, 429, 429]);
    assert_eq!((application.requests(), application.connections()), (3, 1));
}

#[test]
fn forwarding_headers_pass_only_from_trusted_proxies() {
    let application = Application::start();
    let server = Server::with_rules(
        "[[rule]]\nname='a'\npath='/limited'\nlimit='0/1h'",
        &format!("--trusted-proxy 127.0.0.2 {}", application.flag()),
    );
    let forged = |target| {
        let names = [
            "X-Forwarded-For",
            "X_Forwarded_For",
            "X-Real-IP",
            "Forwarded",
            "X-Forwarded-Proto",
            "X-Forwarded-Host",
        ];
        let request = names
            .iter()
            .fold(server.get(target), |request, name| request.header(name, "192.0.2.66"));
        request
            .header("X-Forwarded-Uri", "/192.0.2.66")
            .header("Connection", "X-Forwarded-For, Host")
    };
    let stranger = forged("/").send();
    assert!(!stranger.body.contains("192.0.2.66"), "{}", stranger.body);
    assert_eq!(stranger.json()["headers"]["x-forwarded-for"], "127.0.0.1");
    assert_eq!(
        forged("/").from("127.0.0.2").send().json()["headers"]["x-forwarded-for"],
        "192.0.2.66, 127.0.0.2"
    );
    assert_eq!(
        [forged("/limited").status(), forged("/limited").from("127.0.0.2").status()],
        [429; 2]
    );
}

#[test]
fn cleartext_http_2_comes_in() {
    let application = Application::start();
    let server = Server::with_rules(
        "[[rule]]\nname='a'\nlimit='1/1h'\nheaders={Host='example.com'}",
        &application.flag(),
    );
    runtime().block_on(async {
        let stream = hyper_util::rt::TokioIo::new(
            tokio::net::TcpStream::connect(("127.0.0.1", server.port)).await.unwrap(),
        );
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), stream)
                .await
                .unwrap();
        tokio::spawn(connection);
        let request = http::Request::put("http://example.com/a?b")
            .header("cookie", "a=1")
            .header("cookie", "b=2");
        let request = request.body(Full::new(&b"hello"[..])).unwrap();
        let body =
            sender.send_request(request.clone()).await.unwrap().collect().await.unwrap().to_bytes();
        let seen: serde_json::Value = serde_json::from_slice(&body).unwrap();
        let seen = json!([
            seen["target"],
            seen["headers"]["host"],
            seen["headers"]["cookie"],
            seen["received"]
        ]);
        assert_eq!(seen, json!(["/a?b", "example.com", "a=1; b=2", 5]));
        assert_eq!(sender.send_request(request).await.unwrap().status(), 429);
    });
}

#[test]
fn an_https_upstream_is_verified() {
    let certificates = Certificates::generate();
    let flags = format!(
        "--limit 9/1h --upstream https://localhost:{}",
        Application::with_tls(&certificates).port
    );
    assert_eq!(
        Server::start(&format!("{flags} --upstream-ca {}", certificates.ca.display()))
            .get("/")
            .statuses(),
        [200; 2]
    );
    let doubting = Server::start(&flags);
    assert_eq!(doubting.get("/").status(), 502);
    doubting.process.await_output("certificate");
}

#[test]
#[cfg(target_os = "linux")]
fn a_gigabyte_streams_each_way_in_constant_memory() {
    const SIZE: u64 = 1 << 30;
    let (server, upstream) = with_manual_upstream("");
    let send = |stream: &mut TcpStream| {
        (0..1024).for_each(|_| stream.write_all(&vec![7; 1 << 20]).unwrap());
    };
    let receive = |stream: &TcpStream| {
        std::io::copy(
            &mut BufReader::with_capacity(1 << 20, stream).take(SIZE),
            &mut std::io::sink(),
        )
        .unwrap()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut stream = take_request(&upstream);
            assert_eq!(receive(&stream), SIZE);
            write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {SIZE}\r\n\r\n").unwrap();
            send(&mut stream);
        });
        let mut client =
            Request::new(server.port, "PUT", "/").header("Content-Length", SIZE.to_string()).open();
        send(&mut client);
        assert_eq!((Response::read_head(&mut client).status, receive(&client)), (200, SIZE));
    });
    assert!(server.peak_kib() < 100_000, "{} KiB", server.peak_kib());
}

#[test]
fn each_event_arrives_before_the_next_is_sent() {
    let (server, upstream) = with_manual_upstream("");
    let mut client = server.get("/events").open();
    let mut stream = take_request(&upstream);
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").unwrap();
    assert_eq!(Response::read_head(&mut client).status, 200);
    let mut lines = BufReader::new(client).lines();
    for event in ["data: 1", "data: 2"] {
        stream.write_all(format!("{event}\n\n").as_bytes()).unwrap();
        assert!(lines.any(|line| line.unwrap() == event));
    }
}

#[test]
fn websockets_pass_and_other_upgrades_do_not() {
    let (server, upstream) = with_manual_upstream("--header-timeout 500ms");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut socket = tungstenite::accept(upstream.accept().unwrap().0).unwrap();
            for _ in 0..2 {
                let message = socket.read().unwrap();
                socket.send(message).unwrap();
            }
        });
        let (mut socket, response) =
            tungstenite::connect(format!("ws://127.0.0.1:{}/", server.port)).unwrap();
        assert!(response.headers().contains_key("ratelimit"));
        for (text, pause) in [("one", 1200), ("two", 0)] {
            socket.send(text.into()).unwrap();
            assert_eq!(socket.read().unwrap(), text.into());
            // `header_timeout` must not apply to an idle tunnel.
            std::thread::sleep(std::time::Duration::from_millis(pause));
        }
    });

    let mut client =
        server.get("/").header("Connection", "upgrade").header("Upgrade", "h2c").open();
    let (mut stream, _) = upstream.accept().unwrap();
    assert!(!read_head(&stream).contains("h2c"));
    stream
        .write_all(
            b"HTTP/1.1 101 Switching Protocols\r\nupgrade: h2c\r\nconnection: upgrade\r\n\r\n",
        )
        .unwrap();
    assert_eq!(Response::read(&mut client).status, 502);
}

#[test]
fn a_dead_upstream_is_502_and_a_slow_one_504() {
    let server =
        Server::start(&format!("--limit 9/1h --upstream http://127.0.0.1:{}", free_port()));
    let response = server.get("/").send();
    assert_eq!((response.status, &response.json()["code"]), (502, &json!("upstream_unavailable")));
    assert_eq!(server.metric("upstream_failures_total"), 1.0);
    assert_eq!(with_manual_upstream("--upstream-timeout 200ms").0.get("/").status(), 504);
}

#[test]
fn only_an_idempotent_request_is_retried_when_a_pooled_connection_closes() {
    let (server, upstream) = with_manual_upstream("--upstream-idle-timeout 1m");
    let mut client = server.get("/").open();
    let mut stream = take_request(&upstream);
    stream.write_all(OK).unwrap();
    assert_eq!(Response::read(&mut client).body, "ok");

    let mut client = server.get("/").open();
    read_head(&stream);
    drop(stream);
    let mut stream = take_request(&upstream);
    stream.write_all(OK).unwrap();
    assert_eq!(Response::read(&mut client).body, "ok");

    let mut client = Request::new(server.port, "POST", "/").open();
    read_head(&stream);
    drop(stream);
    assert_eq!(Response::read(&mut client).status, 502);
}

#[test]
fn a_connection_is_not_used_after_the_pools_idle_time() {
    let (server, upstream) = with_manual_upstream("--upstream-idle-timeout 20ms");
    std::thread::spawn(move || {
        // The upstream closes a connection on its second request, as if the idle timeout had just
        // fired.
        for mut stream in std::iter::repeat_with(|| take_request(&upstream)).take(60) {
            stream.write_all(OK).unwrap();
            std::thread::spawn(move || stream.read(&mut [0]));
        }
    });
    for pause in (48..=51).cycle().take(60) {
        assert_eq!(Request::new(server.port, "POST", "/").status(), 200);
        std::thread::sleep(std::time::Duration::from_millis(pause));
    }
}

#[test]
fn an_idle_connection_to_the_upstream_is_closed() {
    let (server, upstream) = with_manual_upstream("--upstream-timeout 1h");
    let _client = server.get("/").open();
    let mut stream = take_request(&upstream);
    stream.write_all(OK).unwrap();
    crate::connections::await_close(stream);
    let help = finish(&mut weirgate("serve --help")).out;
    let default = help.split("--upstream-idle-timeout").nth(1).unwrap().split(']').next().unwrap();
    assert!(default.ends_with(" 1s"), "it must be below gunicorn's 2 s: {default}");
}

#[test]
fn a_request_that_would_change_on_the_way_is_refused_and_not_charged() {
    let application = Application::start();
    let server = Server::start(&format!("--limit 1/1h {}", application.flag()));
    let response = |message: &str| {
        let mut stream = server.connect("127.0.0.1");
        stream.write_all(message.as_bytes()).unwrap();
        Response::read(&mut stream).status
    };
    assert_eq!(response("GET / HTTP/1.1\r\n\r\n"), 400);
    assert_eq!(response("GET http://a/ HTTP/1.1\r\n\r\n"), 400);
    for codings in ["gzip, chunked", "gzip\r\nTransfer-Encoding: chunked", "chunked, chunked"] {
        let head = format!("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: {codings}");
        assert_eq!(response(&format!("{head}\r\n\r\n0\r\n\r\n")), 501);
    }
    assert_eq!((response("GET / HTTP/1.0\r\n\r\n"), application.requests()), (200, 1));
}

#[test]
fn the_upstreams_headers_keep_their_meaning() {
    let (server, upstream) = with_manual_upstream("");
    let responses = |head: &str| {
        let mut client = server.get("/").open();
        write!(take_request(&upstream), "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").unwrap();
        Response::read_head(&mut client)
    };
    let offer = responses("426 Upgrade Required\r\nupgrade: websocket\r\nconnection: upgrade");
    assert_eq!([offer.field("upgrade"), offer.field("connection")], ["websocket", "upgrade"]);
    assert_eq!(responses("200 OK\r\nupgrade: h2c").header("upgrade"), None);
    assert_eq!(responses("200 OK\r\ntransfer-encoding: gzip, chunked").status, 502);

    let limited =
        responses("200 OK\r\nratelimit-policy: \"default\";q=5\r\nratelimit: \"default\";r=1");
    assert_eq!(limited.field("ratelimit-policy"), r#""default";q=5, "default-2";q=99;w=3600"#);
    assert_eq!(limited.field("ratelimit"), r#""default";r=1, "default-2";r=95;t=3600"#);
}
