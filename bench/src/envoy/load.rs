//! Envoy's calls, in frames that are written by hand. A general client is slower than the servers,
//! and would set the pace for both.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const LENGTH: Duration = Duration::from_secs(3);
const CLIENTS: u32 = 10_000;

const HEADERS_OF_A_CALL: [(&str, &str); 10] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":path", "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"),
    (":authority", "ratelimit"),
    ("te", "trailers"),
    ("grpc-timeout", "20m"),
    ("content-type", "application/grpc"),
    ("x-envoy-internal", "true"),
    ("x-forwarded-for", "10.0.0.1"),
    ("x-envoy-expected-rq-timeout-ms", "20"),
];

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const FRAME_HEAD: usize = 9;
/// `overall_code: OK`, after gRPC's five bytes.
const SAYS_OK: &[u8] = &[8, 1];

/// Prints the calls, the seconds that they took, and their 99th percentile in microseconds.
#[tokio::main(flavor = "current_thread")]
pub async fn run(port: usize, connections: usize, in_flight: usize) {
    let bodies: Arc<[Vec<u8>]> = (0..CLIENTS).map(body).collect();
    let start = Instant::now();
    let tasks =
        (0..connections).map(|_| tokio::spawn(call(port as u16, in_flight, bodies.clone())));
    let mut times = Vec::new();
    for task in Vec::from_iter(tasks) {
        times.extend(task.await.unwrap());
    }
    let seconds = start.elapsed().as_secs_f64();
    times.sort_unstable();
    println!("[{}, {seconds}, {}]", times.len(), times[times.len() * 99 / 100].as_secs_f64() * 1e6);
}

pub fn body(client: u32) -> Vec<u8> {
    let entry = |key: &str, value: String| Entry { key: key.into(), value };
    let descriptors = [
        vec![entry("remote_address", Ipv4Addr::from((10 << 24) + client * 257).to_string())],
        vec![entry("route", "api".into()), entry("api_key", format!("{client:032x}"))],
    ];
    let descriptors =
        descriptors.map(|entries| RateLimitDescriptor { entries, ..Default::default() });
    let message =
        RateLimitRequest { domain: "edge".into(), descriptors: descriptors.into(), hits_addend: 0 };
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat()
}

fn add_frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    output.extend(&(payload.len() as u32).to_be_bytes()[1..]);
    output.extend([kind, flags]);
    output.extend(stream.to_be_bytes());
    output.extend(payload);
}

/// In HPACK: written out and added to the table, and then by their indices.
fn header_blocks() -> [Vec<u8>; 2] {
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let first = HEADERS_OF_A_CALL
        .iter()
        .flat_map(|(name, value)| [vec![0x40], text(name), text(value)].concat());
    let later = (0..HEADERS_OF_A_CALL.len() as u8).rev().map(|age| 0x80 | (62 + age));
    [first.collect(), later.collect()]
}

/// Returns how long each call took.
pub async fn call(port: u16, in_flight: usize, bodies: Arc<[Vec<u8>]>) -> Vec<Duration> {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut output = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    add_frame(&mut output, SETTINGS, 0, 0, &[]);
    add_frame(&mut output, WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
    let blocks = header_blocks();
    let mut streams = (1..).step_by(2);
    let mut open = HashMap::new();
    let mut input = Vec::with_capacity(64 << 10);
    let mut times = Vec::new();
    let mut admitted = 0;
    let end = Instant::now() + LENGTH;
    loop {
        let now = Instant::now();
        while open.len() < in_flight && now < end {
            let stream = streams.next().unwrap();
            add_frame(&mut output, HEADERS, END_HEADERS, stream, &blocks[usize::from(stream > 1)]);
            add_frame(
                &mut output,
                DATA,
                END_STREAM,
                stream,
                &bodies[fastrand::usize(..bodies.len())],
            );
            open.insert(stream, now);
        }
        if open.is_empty() {
            assert_eq!(admitted, times.len(), "each call is admitted");
            return times;
        }
        socket.write_all(&output).await.unwrap();
        output.clear();
        assert!(socket.read_buf(&mut input).await.unwrap() > 0);

        let mut rest = &input[..];
        while let Some(&[a, b, c, kind, flags, ref stream @ ..]) = rest.first_chunk::<FRAME_HEAD>()
            && let Some(frame) =
                rest.split_off(..FRAME_HEAD + u32::from_be_bytes([0, a, b, c]) as usize)
        {
            match kind {
                DATA => admitted += usize::from(frame[FRAME_HEAD + 5..].starts_with(SAYS_OK)),
                HEADERS if flags & END_STREAM != 0 => {
                    times.push(open.remove(&u32::from_be_bytes(*stream)).unwrap().elapsed());
                }
                SETTINGS if flags & ACK == 0 => add_frame(&mut output, SETTINGS, ACK, 0, &[]),
                HEADERS | SETTINGS | WINDOW_UPDATE => {}
                _ => panic!("the server has sent {frame:?}"),
            }
        }
        input.drain(..input.len() - rest.len());
    }
}
