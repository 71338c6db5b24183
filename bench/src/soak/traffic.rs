//! The kinds of request, and the callers that send them.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use super::instance::Instance;
use crate::envoy::load;

const TIMEOUT: Duration = Duration::from_secs(10);
/// In place of a status, as in the access log.
const LEFT: u16 = 499;
/// Stands for 429 too, which a shed client gets if it has had its share.
const SHED: u16 = 503;

pub struct Kind {
    pub name: &'static str,
    /// For each instance.
    pub callers: usize,
    pause: Duration,
    send: fn(&mut Caller<'_>) -> io::Result<u16>,
    /// Each of these statuses must occur at some time, and no other may.
    pub statuses: &'static [u16],
}

const fn kind(
    name: &'static str,
    callers: usize,
    pause_millis: u64,
    send: fn(&mut Caller<'_>) -> io::Result<u16>,
    statuses: &'static [u16],
) -> Kind {
    Kind { name, callers, pause: Duration::from_millis(pause_millis), send, statuses }
}

pub const KINDS: &[Kind] = &[
    kind("new clients", 8, 5, new_client, &[200]),
    kind("uploads", 2, 50, upload, &[200, 429, LEFT]),
    kind("streams", 12, 100, stream, &[200, 429, LEFT]),
    kind("logins that earn bans", 1, 10, login, &[401, 429]),
    kind("plans", 1, 10, plan, &[200, 429]),
    kind("an overload", 24, 10, overload, &[200, SHED]),
    kind("billed requests", 2, 5, billed, &[200]),
    // They cannot be stored while Redis is down.
    kind("overrides", 1, 50, upgrade, &[200, 503]),
];

fn new_client(caller: &mut Caller<'_>) -> io::Result<u16> {
    let address = Ipv4Addr::from(fastrand::u32(1 << 24..100 << 24));
    caller.exchange("GET /", &format!("X-Forwarded-For: {address}"), "")
}

fn upload(caller: &mut Caller<'_>) -> io::Result<u16> {
    let padding = "x".repeat(fastrand::usize(1000..500_000));
    let body = format!(r#"{{"file": "{padding}", "user": "user-{}"}}"#, fastrand::u8(..8));
    let header = "Content-Type: application/json";
    if fastrand::u8(..5) > 0 {
        return caller.exchange("POST /upload", header, &body);
    }
    let request = request("POST /upload", header, &body);
    caller.connection()?.get_mut().write_all(&request.as_bytes()[..request.len() / 2])?;
    Ok(LEFT)
}

fn stream(caller: &mut Caller<'_>) -> io::Result<u16> {
    let header = "Accept: text/event-stream";
    if fastrand::u8(..3) > 0 {
        return caller.exchange("GET /stream", header, "");
    }
    caller.connection()?.get_mut().write_all(request("GET /stream", header, "").as_bytes())?;
    std::thread::sleep(Duration::from_millis(fastrand::u64(..200)));
    Ok(LEFT)
}

fn login(caller: &mut Caller<'_>) -> io::Result<u16> {
    let address = Ipv4Addr::from((100 << 24) + recent_client());
    caller.exchange("GET /login", &format!("X-Forwarded-For: {address}"), "")
}

fn plan(caller: &mut Caller<'_>) -> io::Result<u16> {
    caller.exchange("GET /plan", &format!("X-Key: key-{}", recent_client()), "")
}

/// Half of the requests are one hog's.
fn overload(caller: &mut Caller<'_>) -> io::Result<u16> {
    let address = Ipv4Addr::from((101 << 24) + if fastrand::bool() { recent_client() } else { 0 });
    let status = caller.exchange("GET /slow", &format!("X-Forwarded-For: {address}"), "")?;
    Ok(if status == 429 { SHED } else { status })
}

fn billed(caller: &mut Caller<'_>) -> io::Result<u16> {
    let status =
        caller.exchange("GET /billed", &format!("X-Key: key-{}", fastrand::u32(..2000)), "")?;
    caller.instance.billed.fetch_add(1, Relaxed);
    Ok(status)
}

fn upgrade(caller: &mut Caller<'_>) -> io::Result<u16> {
    caller.port = caller.instance.admin;
    let key = format!(r#""rule": "plans", "key": "key-{}""#, recent_client());
    let (line, body) = match fastrand::u8(..3) {
        0 => ("POST /v1/overrides", format!(r#"{{{key}, "tier": "pro", "ttl": "10s"}}"#)),
        1 => ("POST /v1/overrides", format!(r#"{{{key}, "limit": ["50/1s"], "ttl": "10s"}}"#)),
        _ => ("POST /v1/overrides/remove", format!("{{{key}}}")),
    };
    caller.exchange(line, "Content-Type: application/json", &body)
}

/// One of a hundred. Ten of them give way to new ones each second.
fn recent_client() -> u32 {
    let tenths = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() / 100;
    (tenths % 1_000_000) as u32 + fastrand::u32(..100)
}

fn request(line: &str, header: &str, body: &str) -> String {
    format!(
        "{line} HTTP/1.1\r\nHost: localhost\r\n{header}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub struct Caller<'a> {
    instance: &'a Instance,
    kind: &'static Kind,
    port: u16,
    connection: Option<BufReader<TcpStream>>,
}

impl<'a> Caller<'a> {
    pub fn new(instance: &'a Instance, kind: &'static Kind) -> Self {
        Self { instance, kind, port: instance.port, connection: None }
    }

    /// Counts the responses by kind and status. Panics if a request gets none.
    pub fn run(mut self, is_over: &AtomicBool) -> BTreeMap<(&'static str, u16), u64> {
        let Self { instance, kind, .. } = self;
        let mut responses = BTreeMap::new();
        let mut last_life = 0;
        while !is_over.load(Relaxed) {
            let (result, was_up) = instance.during(|life| {
                if std::mem::replace(&mut last_life, life) != life {
                    self.connection = None;
                }
                (kind.send)(&mut self)
            });
            if matches!(result, Err(_) | Ok(LEFT)) {
                self.connection = None;
            }
            match result {
                Ok(status) if kind.statuses.contains(&status) => {
                    *responses.entry((kind.name, status)).or_default() += 1
                }
                Err(_) if !was_up => {}
                result => panic!("{} at {}: {result:?}", kind.name, instance.name),
            }
            std::thread::sleep(kind.pause);
        }
        responses
    }

    fn connection(&mut self) -> io::Result<&mut BufReader<TcpStream>> {
        if self.connection.is_none() {
            let stream = TcpStream::connect(("127.0.0.1", self.port))?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.set_write_timeout(Some(TIMEOUT))?;
            self.connection = Some(BufReader::new(stream));
        }
        Ok(self.connection.as_mut().unwrap())
    }

    /// Returns the status, once the whole response has come.
    fn exchange(&mut self, line: &str, header: &str, body: &str) -> io::Result<u16> {
        let connection = self.connection()?;
        connection.get_mut().write_all(request(line, header, body).as_bytes())?;
        let head = read_until_line(connection, "")?;
        match head.iter().find_map(|line| line.strip_prefix("content-length: ")) {
            Some(length) => connection.read_exact(&mut vec![0; length.parse().unwrap()])?,
            None => {
                read_until_line(connection, "0")?;
                read_until_line(connection, "")?;
            }
        }
        Ok(head[0][9..12].parse().unwrap())
    }
}

fn read_until_line(connection: &mut impl BufRead, last: &str) -> io::Result<Vec<String>> {
    let mut before = Vec::new();
    for line in connection.lines() {
        match line? {
            line if line == last => return Ok(before),
            line => before.push(line),
        }
    }
    Err(ErrorKind::UnexpectedEof.into())
}

/// Returns how many calls got a response. Each connection is busy for a few seconds.
#[tokio::main(flavor = "current_thread")]
pub async fn call_envoy(port: u16, is_over: &AtomicBool) -> usize {
    let mut calls = 0;
    while !is_over.load(Relaxed) {
        let bodies: Arc<[Vec<u8>]> =
            (0..10_000).map(|_| load::body(fastrand::u32(..1 << 20))).collect();
        let times = tokio::time::timeout(TIMEOUT, load::call(port, 4, bodies)).await;
        calls += times.expect("each call gets a response").len();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    calls
}
