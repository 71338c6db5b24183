//! HTTP/1 message framing to and from the upstream.

use std::io::{ErrorKind, Read, Write};

use testkit::{Request, Response, assert_contains};

use crate::proxy::{OK, read_head, take_request, with_manual_upstream};

#[test]
fn each_kind_of_response_leaves_its_connection_ready_for_the_next() {
    let (server, upstream) = with_manual_upstream("--upstream-idle-timeout 1m");
    let mut client = server.get("/").open();
    let mut stream = take_request(&upstream);
    stream.set_nodelay(true).unwrap();
    stream.write_all(OK).unwrap();
    assert_eq!(Response::read(&mut client).body, "ok");

    for (method, raw, status, body) in [
        ("HEAD", "200 OK\r\nContent-Length: 9\r\n\r\n", 200, ""),
        ("GET", "204 No Content\r\n\r\n", 204, ""),
        ("GET", "304 Not Modified\r\nContent-Length: 9\r\n\r\n", 304, ""),
        (
            "GET",
            "103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 201\r\nContent-Length: 1\r\n\r\na",
            201,
            "a",
        ),
        ("GET", "200 OK\r\nContent-Length: 1\r\nContent-Length: 1\r\n\r\na", 200, "a"),
        ("GET", "200 OK\nContent-Length: 1\n\na", 200, "a"),
        (
            "GET",
            "200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nA: b\r\n\r\n",
            200,
            "abc",
        ),
    ] {
        let mut client =
            Request::new(server.port, method, "/").header("Connection", "close").open();
        assert_contains!(&read_head(&stream), method);
        format!("HTTP/1.1 {raw}").bytes().for_each(|byte| stream.write_all(&[byte]).unwrap());
        let response = Response::read(&mut client);
        assert_eq!(
            (response.status, &*response.body, response.header("link")),
            (status, body, None),
            "{raw}"
        );
    }
}

#[test]
fn a_malformed_but_unambiguous_response_is_normalised() {
    let (server, upstream) = with_manual_upstream("");
    for (response, name, value) in [
        ("200 OK\r\nX-A : b\r\nContent-Length\t: 2\r\n\r\nok", "x-a", "b"),
        ("200 OK\r\nX-A: b\r\n\tc\r\nContent-Length:\r\n 2\r\n\r\nok", "x-a", "b c"),
        ("200 OK\r\nContent-Length: 2, 2\r\n\r\nok", "content-length", "2"),
        ("200 OK\r\nContent-Length: 2,02\r\nContent-Length: 2\r\n\r\nok", "content-length", "2"),
        (" 200  OK\r\nContent-Length: 2\r\n\r\nok", "content-length", "2"),
    ] {
        let mut client = server.get("/").open();
        write!(take_request(&upstream), "HTTP/1.1 {response}").unwrap();
        let got = Response::read(&mut client);
        assert_eq!((got.status, &*got.body), (200, "ok"), "{response}");
        assert_eq!(got.field(name), value);
    }

    let mut client = server.get("/").header("TE", "trailers").header("Connection", "close").open();
    let chunked = "Transfer-Encoding: chunked\r\nTrailer: x-a\r\n\r\n0\r\nX-A : b\r\n\r\n";
    write!(take_request(&upstream), "HTTP/1.1 200 OK\r\n{chunked}").unwrap();
    assert_eq!(Response::read_head(&mut client).status, 200);
    assert_eq!(read_head(&client), "0\nx-a: b");
}

#[test]
fn a_response_with_ambiguous_framing_is_502() {
    let (server, upstream) = with_manual_upstream("");
    let endless = format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(300_000));
    for response in [
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length : 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: ,\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: +1\r\n\r\na",
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "SSH-2.0-OpenSSH\r\n",
        &endless,
    ] {
        let mut client = server.get("/").open();
        let mut stream = take_request(&upstream);
        _ = stream.write_all(response.as_bytes());
        assert_eq!(Response::read(&mut client).status, 502, "{response:.70}");
    }
}

#[test]
fn a_truncated_body_does_not_look_complete() {
    let (server, upstream) = with_manual_upstream("");
    for end in ["", "5\r\nab", "zz\r\n", "1\r\nabc\r\n0\r\n\r\n"] {
        let mut client = server.get("/").open();
        let mut stream = take_request(&upstream);
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
            .unwrap();
        assert_eq!(Response::read_head(&mut client).status, 200);
        stream.write_all(end.as_bytes()).unwrap();
        drop(stream);
        let mut rest = String::new();
        client.read_to_string(&mut rest).unwrap();
        assert!(!rest.ends_with("0\r\n\r\n"), "{rest:?}");
    }
}

#[test]
fn a_truncated_close_delimited_body_ends_with_a_reset() {
    let (server, upstream) = with_manual_upstream("");
    let mut client = server.connect("127.0.0.1");
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut stream = take_request(&upstream);
    stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n").unwrap();
    assert_eq!(Response::read_head(&mut client).status, 200);
    drop(stream);
    let end = client.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert_eq!(end, Err(ErrorKind::ConnectionReset));
}

#[test]
fn bytes_after_a_response_never_reach_the_next_client() {
    let (server, upstream) = with_manual_upstream("--upstream-idle-timeout 1m");
    let stray = b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nsecret";
    for is_sent_with_it in [true, false, true] {
        let mut client = server.get("/").open();
        let mut stream = take_request(&upstream);
        stream.write_all(&[OK, if is_sent_with_it { stray } else { b"" }].concat()).unwrap();
        assert_eq!(Response::read(&mut client).body, "ok");
        if !is_sent_with_it {
            stream.write_all(stray).unwrap();
        }
        crate::connections::await_close(stream);
    }
}

#[test]
fn a_chunked_upload_keeps_the_trailers_that_it_has_announced() {
    let (server, upstream) = with_manual_upstream("");
    let request = Request::new(server.port, "POST", "/").header("Transfer-Encoding", "chunked");
    let mut client = request.header("Trailer", "Digest, Host").open();
    client
        .write_all(b"2\r\nab\r\n0\r\nDigest: 1\r\nHost: other\r\nX-Real-IP: 192.0.2.1\r\n\r\n")
        .unwrap();
    let (mut stream, _) = upstream.accept().unwrap();
    assert_contains!(&read_head(&stream), "transfer-encoding: chunked");
    assert_eq!(read_head(&stream), "2\nab\n0\ndigest: 1");
    stream.write_all(OK).unwrap();
    assert_eq!(Response::read(&mut client).body, "ok");
}
