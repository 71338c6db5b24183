//! `serve` with keys from tokens and bodies, costs from responses, and delays. The peer is the command
//! itself with a plain header key, and both get the same requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;
use tempfile::TempDir;
use testkit::{Process, Response, eventually, free_port, get};

use crate::machine::{megabytes, on_core, weirgate};
use crate::report::{Better, Report, in_turn};
use crate::serve::{hello, start};
use crate::wrk::{self, Load, Server};

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const PLAIN: &str = "key = 'header:X-Key'";
const EVENTS: usize = 1000;
const WAITING: usize = 10_000;

struct Bench<'a> {
    binary: &'a Path,
    home: &'a Path,
}

pub fn compare(report: &mut Report) {
    let home = TempDir::new().unwrap();
    let bench = Bench { binary: &weirgate(), home: home.path() };
    std::fs::write(bench.home.join("secret"), SECRET).unwrap();
    let application = hello(bench.home);
    let model = start_model();
    let behind = |upstream: &Server| format!("--upstream http://127.0.0.1:{}", upstream.port);
    let load = Load { header: "X-Key: key-1", ..Load::root(200) };

    let by_token = "key = 'jwt:sub'\n[jwt]\nsecret_file = 'secret'";
    let header = format!("X-Key: key-1\r\nAuthorization: Bearer {}", token());
    for (name, flags) in
        [("a repeated JWT", behind(&application)), ("a repeated JWT, forward auth", String::new())]
    {
        bench.against_plain(report, name, 0.9, by_token, &flags, Load { header: &header, ..load });
    }

    let fields = (0..24).map(|at| format!(r#""field_{at:02}":"{}""#, "value ".repeat(4)));
    let body = format!(
        r#"{{{},"options":{{"a":[1,2,3],"b":true}},"username":"Alice@example.com"}}"#,
        Vec::from_iter(fields).join(",")
    );
    let body = format!("{body:1024}");
    let by_field = "key = 'body:username'\nfold_case = true";
    let name = "a key from a JSON body of 1 KB";
    bench.against_plain(
        report,
        name,
        0.85,
        by_field,
        &behind(&application),
        Load { body: &body, ..load },
    );

    let by_usage = format!("{PLAIN}\ncost = {{ from = 'llm' }}");
    let body =
        json!({"model": "m", "messages": [{"role": "user", "content": "Hello"}], "stream": true})
            .to_string();
    for (name, path) in [
        ("a streamed response, a chunk for each event", "/events"),
        ("a streamed response, all in one chunk", "/bulk"),
    ] {
        bench.against_plain(
            report,
            name,
            0.85,
            &by_usage,
            &behind(&model),
            // Responses that the end of a round cuts off don't count, so there must be few of them.
            Load { body: &body, path, connections: 4, seconds: 3, ..load },
        );
    }
    if report.wants("delayed requests") {
        bench.delays(report);
    }
}

impl Bench<'_> {
    fn serve(&self, limit: &str, rule: &str, flags: &str) -> Server {
        let rules = format!("[[rule]]\nname = 'api'\nlimit = '{limit}'\n{rule}");
        // A file of its own, since a server that is running would take up a change.
        let file = format!("{}.toml", fastrand::u64(..));
        std::fs::write(self.home.join(&file), rules).unwrap();
        start(self.binary, self.home, &format!("--config {file} {flags}"))
    }

    fn against_plain(
        &self,
        report: &mut Report,
        name: &str,
        target: f64,
        rule: &str,
        flags: &str,
        load: Load<'_>,
    ) {
        if report.wants(name) {
            let servers = [rule, PLAIN].map(|rule| self.serve("1000000000/1s", rule, flags));
            wrk::compare(report, name, target, load, servers);
        }
    }

    /// The peer is the same server with nobody waiting.
    fn delays(&self, report: &mut Report) {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let rule = format!(
            "path = '/slow'\n{PLAIN}\nmax_delay = '1h'\n\
             [[rule]]\nname = 'others'\npath = '/'\nlimit = '1000000000/1s'\nmax_delay = '1s'"
        );
        let serve = |admin: u16| {
            self.serve(
                "100/20m",
                &rule,
                &format!("--max-connections 12000 --admin 127.0.0.1:{admin}"),
            )
        };
        let admin = free_port();
        let [crowded, idle] = [admin, free_port()].map(serve);
        let request =
            |at: usize| get(crowded.port, "/slow").header("X-Key", (at / 100).to_string());
        (0..WAITING).for_each(|at| assert_eq!(request(at).status(), 200));
        let _waiting: Vec<TcpStream> = (0..WAITING).map(|at| request(at).open()).collect();
        eventually("they all wait", || {
            get(admin, "/v1/status").send().json()["waiting"] == WAITING
        });

        let memory = megabytes(crowded.process.id(), "VmRSS").unwrap();
        report.add(
            "10,000 delayed requests, against a bound of 400",
            Better::Lower("MiB"),
            [memory, 400.0],
            1.0,
        );
        let [median, p99] = in_turn(21, || latency(&crowded), || latency(&idle));
        report.add(
            "another client beside those delayed requests, median",
            Better::Lower("µs"),
            median,
            None,
        );
        report.add("the same, 99th percentile", Better::Lower("µs"), p99, None);
    }
}

fn latency(server: &Server) -> [f64; 2] {
    let mut stream = get(server.port, "/").open();
    assert_eq!(Response::read(&mut stream).status, 200);
    let mut times = [0.0; 2000].map(|_| {
        let start = Instant::now();
        stream.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        let mut response = [0; 1024];
        let size = stream.read(&mut response).unwrap();
        assert!(response[..size].ends_with(b"allowed\n"));
        start.elapsed().as_secs_f64() * 1e6
    });
    times.sort_by(f64::total_cmp);
    [times[1000], times[1980]]
}

/// About 800 bytes, as an issuer's are. Once it is cached, its algorithm makes no difference.
fn token() -> String {
    let claims = json!({"sub": "user-1234567890", "exp": 4_000_000_000_u64, "scope": "read:items ".repeat(45)});
    let [header, claims] = [json!({"alg": "HS256"}), claims]
        .map(|json| BASE64_URL_SAFE_NO_PAD.encode(json.to_string()));
    let message = format!("{header}.{claims}");
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, SECRET.as_bytes());
    format!(
        "{message}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(ring::hmac::sign(&key, message.as_bytes()))
    )
}

fn start_model() -> Server {
    let port = free_port();
    let mut command = on_core(1, std::env::current_exe().unwrap());
    Server {
        process: Process::serving(command.args(["--model-at", &port.to_string()]), port),
        port,
    }
}

/// Streams in OpenAI's format, as fast as the socket takes it. No real model comes near that.
pub fn serve_model(port: u16) {
    let event = |choices, usage| {
        let chunk = json!({
            "id": "chatcmpl-0123456789abcdefghijklmnopqrs", "object": "chat.completion.chunk", "created": 1_800_000_000,
            "model": "large-2", "system_fingerprint": "fp_0123456789", "choices": choices, "usage": usage,
        });
        format!("data: {chunk}\n\n")
    };
    let delta = json!([{"index": 0, "delta": {"content": " word"}, "logprobs": null, "finish_reason": null}]);
    let mut events = vec![event(delta, json!(null)); EVENTS];
    events.push(event(
        json!([]),
        json!({"prompt_tokens": 9, "completion_tokens": EVENTS, "total_tokens": EVENTS + 9}),
    ));
    events.push("data: [DONE]\n\n".into());
    let response = |chunks: &[String]| -> &'static str {
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
        let chunks: String =
            chunks.iter().map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len())).collect();
        format!("{head}{chunks}0\r\n\r\n").leak()
    };
    let [one_by_one, bulk] = [response(&events), response(&[events.concat()])];
    for stream in TcpListener::bind(("127.0.0.1", port)).unwrap().incoming().flatten() {
        std::thread::spawn(move || {
            _ = stream.set_nodelay(true);
            let mut requests = BufReader::new(&stream);
            while let Some(head) = read_request(&mut requests) {
                let response = if head.contains(" /bulk ") { bulk } else { one_by_one };
                _ = (&stream).write_all(response.as_bytes());
            }
        });
    }
}

/// Returns the request's head.
fn read_request(stream: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|&size| size > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)]).ok()?;
    Some(head)
}
