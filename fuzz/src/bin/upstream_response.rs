//! Any response of the upstream is read alike wherever it is split, and a chunked body comes out as it went
//! in.

#![no_main]

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use weirgate_server::upstream_response::{Framing, Piece, read_head};

#[derive(Debug, Default, PartialEq)]
struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: HeaderMap,
    /// What follows the response on the connection.
    rest: Vec<u8>,
}

/// `None` if the response is malformed, or is not whole.
fn read(bytes: &[u8], size: usize) -> Option<Response> {
    let mut pieces = bytes.chunks(size);
    let mut input = Bytes::new();
    let mut read_more =
        |input: &mut Bytes| pieces.next().map(|piece| *input = [input, piece].concat().into());
    let mut response = Response::default();
    let mut head = loop {
        match read_head(&mut input, &Method::GET, &mut response.headers).ok()? {
            Some(head) => break head,
            None => read_more(&mut input)?,
        }
    };
    response.status = head.status;
    loop {
        match head.framing.next(&mut input).ok()? {
            Some(Piece::Data(data)) => response.body.extend(data),
            Some(Piece::Trailers(trailers)) => response.trailers = trailers,
            Some(Piece::End) => break,
            None if read_more(&mut input).is_some() => {}
            None if head.framing == Framing::UntilClose => break,
            None => return None,
        }
    }
    response.rest = input.into_iter().chain(pieces.flatten().copied()).collect();
    Some(response)
}

const STATUS: &[u8] = b"HTTP/1.1 200 OK\r\n";
const CHUNKED: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const LENGTH: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: ";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, bytes)) = input.split_first() else { return };
    let size = usize::from(size) + 1;
    for start in [b"", STATUS, CHUNKED, LENGTH] {
        let bytes = [start, bytes].concat();
        assert_eq!(read(&bytes, size), read(&bytes, usize::MAX));
    }

    let chunk =
        |data: &[u8]| [format!("{:x};a=b\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
    let chunks: Vec<u8> = bytes.chunks(size % 40 + 1).flat_map(chunk).collect();
    let response =
        read(&[CHUNKED, &chunks, b"0\r\nCost: 7\r\n\r\n", bytes].concat(), size).unwrap();
    assert_eq!([response.body, response.rest], [bytes, bytes]);
    assert_eq!(response.trailers["cost"], "7");
});
