//! Clients that a load balancer names by the PROXY protocol.

use std::io::{Read, Write};
use std::net::TcpStream;

use testkit::{Process, Response, assert_contains, free_port, get};

use crate::application::Application;
use crate::command::*;

const ON: &str = "--limit 2/1h --proxy-protocol --trusted-proxy 127.0.0.1";
const REQUEST: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

/// Starts HAProxy in TCP mode in front of `server`, with this option.
fn haproxy(server: &Server, option: &str) -> (Process, u16) {
    let port = free_port();
    let settings = format!(
        "global\n maxconn 100\ndefaults\n mode tcp\n timeout connect 40s\n timeout client 40s\n timeout server 40s\n\
         listen site\n bind 127.0.0.1:{port}\n server weirgate 127.0.0.1:{} {option}\n",
        server.port
    );
    let path = server.folder.path().join("haproxy.cfg");
    std::fs::write(&path, settings).unwrap();
    (Process::serving(command_of("haproxy", "-db -f").arg(path), port), port)
}

fn header(client: &str) -> String {
    format!("PROXY TCP4 {client} 127.0.0.1 50000 80\r\n")
}

fn send(server: &Server, from: &str, text: &str) -> (TcpStream, Response) {
    let mut stream = server.connect(from);
    stream.write_all(text.as_bytes()).unwrap();
    let response = Response::read(&mut stream);
    (stream, response)
}

#[test]
fn haproxys_header_names_the_peer_for_every_purpose() {
    for option in ["send-proxy", "send-proxy-v2", "send-proxy-v2 proxy-v2-options crc32c check"] {
        let server = Server::start(&format!(
            "{ON} --trusted-proxy 127.0.0.9 {}",
            Application::start().flag()
        ));
        let (_haproxy, port) = haproxy(&server, option);
        let forged = |from, claim| get(port, "/").from(from).header("X-Forwarded-For", claim);
        assert_eq!(
            forged("127.0.0.2", "192.0.2.1").send().json()["headers"]["x-forwarded-for"],
            "127.0.0.2"
        );
        assert_eq!(forged("127.0.0.2", "192.0.2.2").statuses(), [200, 429]);
        assert_eq!(forged("127.0.0.9", "192.0.2.1").statuses(), [200, 200, 429]);
        assert_eq!(forged("127.0.0.9", "192.0.2.2").status(), 200);

        let status = crate::application::runtime().block_on(async {
            crate::http2::Client::connect(port, [127, 0, 0, 2], 1000)
                .await
                .download(1)
                .await
                .status()
        });
        assert_eq!(status, 429);
        assert!(!server.process.output().contains("PROXY"), "a health check is no fault");
    }
}

#[test]
fn a_header_that_is_not_expected_or_is_missing_is_logged_with_the_fix() {
    for (flags, option, fix) in [
        ("--limit 2/1h", "send-proxy", "--proxy-protocol --trusted-proxy 127.0.0.1"),
        ("--limit 2/1h", "send-proxy-v2", "--proxy-protocol --trusted-proxy 127.0.0.1"),
        (&ON.replace("127.0.0.1", "192.0.2.1"), "send-proxy-v2", "add --trusted-proxy 127.0.0.1"),
        (ON, "", "sent no valid header of the PROXY protocol"),
    ] {
        let server = Server::start(flags);
        let (_haproxy, port) = haproxy(&server, option);
        assert_eq!(get(port, "/").status(), 400);
        server.process.await_output(fix);
    }
    assert_contains!(
        finish(&mut weirgate("serve --limit 1/1s --proxy-protocol")).err,
        "without trusted_proxies"
    );
}

#[test]
fn only_one_whole_header_counts_and_others_connect_without_one() {
    let server = Server::start(&format!("{ON} --header-timeout 1s"));
    let status = |from, text: String| send(&server, from, &(text + REQUEST)).1.status;
    assert_eq!(status("127.0.0.2", String::new()), 200);
    assert_eq!(status("127.0.0.2", header("192.0.2.1")), 400);
    assert_eq!(status("127.0.0.1", header("192.0.2.1") + &header("192.0.2.2")), 400);
    assert_eq!(status("127.0.0.1", header("nowhere")), 400);
    assert_eq!(status("127.0.0.1", format!("PROXY TCP4 {}", "1".repeat(5000))), 400);
    assert_eq!(status("127.0.0.1", "PROXY UNKNOWN\r\n".into()), 200);
    assert_eq!(status("127.0.0.1", "PROXY TCP6 ::ffff:192.0.2.7 ::1 1 2\r\n".into()), 200);

    let mut stream = server.connect("127.0.0.1");
    stream.set_nodelay(true).unwrap();
    (header("192.0.2.7") + REQUEST).bytes().for_each(|byte| stream.write_all(&[byte]).unwrap());
    assert_eq!(Response::read(&mut stream).status, 200);
    assert_eq!(
        ["192.0.2.7", "127.0.0.1", "192.0.2.1"].map(|key| server.used("default", key)),
        [2, 1, 0]
    );

    let mut stalled = server.connect("127.0.0.1");
    stalled.write_all(b"PROXY TCP4 192.0").unwrap();
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
}

#[test]
fn eviction_picks_the_client_with_the_most_connections_and_not_its_proxy() {
    let server = Server::start(&format!("{ON} --max-connections 6"));
    let connect = |client| send(&server, "127.0.0.1", &(header(client) + REQUEST));
    let (mut quiet, _) = connect("192.0.2.1");
    let _greedy = [(); 12].map(|()| connect("192.0.2.2"));
    assert_eq!(connect("192.0.2.3").1.status, 200);
    quiet.write_all(REQUEST.as_bytes()).unwrap();
    assert_eq!(Response::read(&mut quiet).status, 200);
}
