//! Load from wrk, on the core that the server under test does not have.

use testkit::{Process, get, program};

use crate::machine::{cpu_seconds, on_core};
use crate::report::{Better, Report, in_turn};

pub struct Server {
    pub process: Process,
    pub port: u16,
}

/// nginx's workers would outlive a master that is killed.
impl Drop for Server {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal("TERM");
            self.process.wait();
        }
    }
}

/// The request that is sent over and over, and the status that it must get.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub path: &'static str,
    pub host: &'static str,
    /// Further lines of the head.
    pub header: &'a str,
    /// With a body, the request is a POST of JSON.
    pub body: &'a str,
    pub status: u16,
    /// If there are several, each request has one of them at random in `X-Key`, as `key-NUMBER`.
    pub keys: u32,
    pub connections: u32,
    pub seconds: u32,
}

impl Load<'_> {
    pub fn root(status: u16) -> Self {
        Self {
            path: "/",
            host: "example.com",
            header: "",
            body: "",
            status,
            keys: 1,
            connections: 64,
            seconds: 1,
        }
    }

    /// With the headers that a client of an API sends.
    pub fn api(status: u16) -> Self {
        let header = "X-Key: sk-0123456789abcdef0123456789abcdef\r\nAccept: application/json\r\nUser-Agent: example-sdk/1.4.2 (Linux; x86_64)";
        Self { header, ..Self::root(status) }
    }
}

/// Adds the throughput, and the server's CPU time, which is fair even if wrk is the bottleneck.
pub fn compare(
    report: &mut Report,
    name: &str,
    target: impl Into<Option<f64>>,
    load: Load<'_>,
    [ours, peer]: [Server; 2],
) {
    let figures = |server| {
        let Run { requests, per_second, cpu_seconds } = run(server, load);
        [per_second / 1e3, cpu_seconds * 1e6 / requests]
    };
    let [rate, cpu] = in_turn(11, || figures(&ours), || figures(&peer));
    report.add(name, Better::Higher("k requests/s"), rate, target);
    report.add(format!("{name}, CPU"), Better::Lower("µs/request"), cpu, None);
}

pub struct Run {
    pub requests: f64,
    per_second: f64,
    cpu_seconds: f64,
}

pub fn run(
    server: &Server,
    Load { path, host, header, body, status, keys, connections, seconds }: Load<'_>,
) -> Run {
    assert_eq!(
        get(server.port, path).host(host).header("X-Key", "key-1").statuses::<3>()[2],
        status
    );
    let url = format!("http://127.0.0.1:{}{path}", server.port);
    let mut wrk = on_core(1, program(&["wrk"]));
    wrk.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s")]);
    wrk.args(["-H", &format!("Host: {host}"), &url]);
    if keys > 1 {
        wrk.args(["-s", concat!(env!("CARGO_MANIFEST_DIR"), "/src/random_keys.lua"), "--"]);
        wrk.args([keys, fastrand::u32(..)].map(|number| number.to_string()));
    }
    if !header.is_empty() {
        let request = match body.len() {
            0 => format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{header}\r\n\r\n"),
            length => format!(
                "POST {path} HTTP/1.1\r\nHost: {host}\r\n{header}\r\n\
                 Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
            ),
        };
        wrk.args([
            "-s",
            concat!(env!("CARGO_MANIFEST_DIR"), "/src/one_request.lua"),
            "--",
            &request,
        ]);
    }
    let cpu_before = cpu_seconds(server.process.id());
    let output = wrk.output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    let cpu = cpu_seconds(server.process.id()) - cpu_before;
    let number = |label| {
        output
            .lines()
            .find(|line| line.contains(label))?
            .split_whitespace()
            .find_map(|word| word.parse::<f64>().ok())
    };
    let requests = number("requests in").unwrap();
    let refused = number("Non-2xx").unwrap_or(0.0);
    assert!(
        !output.contains("Socket errors")
            && (refused / requests).round() == f64::from(status != 200),
        "{output}"
    );
    Run { requests, per_second: number("Requests/sec").unwrap(), cpu_seconds: cpu }
}
