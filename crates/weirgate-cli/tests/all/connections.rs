//! Slow and many clients, and stopping.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use testkit::{Response, eventually, get};

use crate::command::*;
use crate::proxy::{OK, by_hand, take_request};

fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    stream.set_read_timeout(Some(testkit::PATIENCE)).unwrap();
    stream
}

#[track_caller]
fn await_close(mut stream: TcpStream) {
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
fn a_head_that_trickles_is_cut_off_first_or_later() {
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
    let (server, upstream) = by_hand("--idle-timeout 300ms");
    let mut client = server.get("/").open();
    let mut stream = take_request(&upstream);
    std::thread::sleep(std::time::Duration::from_millis(900));
    stream.write_all(OK).unwrap();
    assert_eq!(Response::read(&mut client).body, "ok");
    await_close(client);
}

#[test]
fn past_the_cap_clients_get_503_and_the_admin_still_answers() {
    let server = Server::start("--limit 999/1h --max-connections 2");
    let held = [(); 2].map(|()| connect(&server));
    assert_eq!(server.get("/").send().json()["code"], "too_many_connections");
    assert_eq!(get(server.admin, "/healthz").status(), 200);
    drop(held);
    eventually("there is room", || server.get("/").status() == 200);
}

#[test]
fn running_out_of_descriptors_does_not_end_it() {
    let mut command = Command::new("sh");
    command.args([
        "-c",
        "ulimit -n 40 && exec \"$0\" serve --limit 9/1h --workers 1",
        env!("CARGO_BIN_EXE_weirgate"),
    ]);
    let server = Server::run(command, folder(&[]));
    let held = [(); 60].map(|()| connect(&server));
    server.process.await_output("cannot accept");
    drop(held);
    assert_eq!(server.get("/").status(), 200);
}

#[test]
fn a_signal_lets_requests_in_flight_finish() {
    for signal in ["TERM", "INT"] {
        let (mut server, upstream) = by_hand("");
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
    let (mut server, upstream) = by_hand("--drain-timeout 200ms");
    let (_client, _stream) = (server.get("/").open(), take_request(&upstream));
    server.process.signal("TERM");
    assert!(server.process.wait().success());
}
