//! The access log, the refusals in the ordinary log, and the metrics of requests.

use std::io::Write;
use std::net::TcpStream;

use http_body_util::BodyExt;
use serde_json::{Value, json};
use testkit::{Request, Response, assert_contains, eventually, get};

use crate::application::Application;
use crate::command::*;
use crate::http2;
use crate::proxy::{take_request, with_manual_upstream};

const RULES: &str = r#"
access_log = "access.log"
trusted_proxies = ["127.0.0.1"]

[[rule]]
name = "api"
path = "/api"
key = "bearer"
limit = "1/1h"
ban = "1h"

[[rule]]
name = "trial"
path = ["/trial", "/slow"]
limit = "1/1h"
shadow = true

[[rule]]
name = "roomy"
path = "/slow"
limit = "100/1s"
max_delay = "1m"

[[rule]]
name = "slow"
path = "/slow"
limit = "1/2s"
max_delay = "1m"

[[rule]]
name = "blocked"
path = "/private"
deny = true
"#;

/// Waits until the access log has enough lines, and returns them.
fn lines(server: &Server, file: &str, count: usize) -> Vec<Value> {
    let read = || std::fs::read_to_string(server.folder.path().join(file)).unwrap_or_default();
    eventually("the lines are written", || read().matches('\n').count() >= count);
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn line_of(server: &Server, request: &Request) -> Value {
    let before = lines(server, "access.log", 0).len();
    request.send();
    lines(server, "access.log", before + 1).remove(before)
}

#[test]
fn a_line_says_what_each_rule_did_and_holds_no_secret() {
    let server = Server::with_rules(RULES, &Application::start().flag());
    let api = server.get("/api?token=hunter2").header("Authorization", "Bearer hunter2");
    for (request, expected) in [
        (&api, json!([200, "allowed", null])),
        (&api, json!([429, "banned", "api"])),
        (&server.get("/trial"), json!([200, "allowed", null])),
        (&server.get("/trial"), json!([200, "shadow_refused", "trial"])),
        (&server.get("/private"), json!([403, "denied", "blocked"])),
        (&api.clone().header("Authorization", "Bearer other"), json!([400, "invalid", null])),
        (&server.get("/").header("Host", "twice"), json!([400, "invalid", null])),
    ] {
        let line = line_of(&server, request);
        assert_eq!(json!([line["status"], line["outcome"], line["rule"]]), expected);
    }
    let delayed = std::iter::repeat_with(|| line_of(&server, &server.get("/slow")));
    let delayed = delayed.take(10).find(|line| line["outcome"] == "delayed").unwrap();
    assert_eq!((&delayed["rule"], &delayed["shadow_rules"]), (&json!("slow"), &json!(["trial"])));
    assert!(delayed["duration_ms"].as_f64() >= delayed["delay_ms"].as_f64().filter(|&ms| ms > 0.0));
    assert_eq!(server.metric("delay_seconds_count"), 1.0);

    let all = std::fs::read_to_string(server.folder.path().join("access.log")).unwrap();
    assert!(!(all + &server.process.output()).contains("hunter2"));
}

#[test]
fn a_line_describes_the_request_and_its_id_goes_to_client_and_upstream() {
    let server = Server::with_rules(RULES, &Application::start().flag());
    let request = server.get("/a%20b").host("shop.example").header("X-Forwarded-For", "192.0.2.1");
    let response = request
        .clone()
        .header("User-Agent", b"\"quoted\" \xff")
        .header("X-Request-Id", "a b")
        .send();
    let mut line = lines(&server, "access.log", 1).remove(0);
    let id = response.field("x-request-id");
    assert_eq!((id.len(), &response.json()["headers"]["x-request-id"]), (32, &json!(id)));
    line["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(line["duration_ms"].take().as_f64() > Some(0.0));
    let expected = json!({
        "time": null, "client": "192.0.2.1", "method": "GET", "host": "shop.example", "path": "/a%20b",
        "request_id": id, "status": 200, "bytes": response.body.len(), "duration_ms": null,
        "outcome": "allowed", "rule": null, "user_agent": "\"quoted\" \u{fffd}",
    });
    assert_eq!(line, expected);
    assert_eq!(line_of(&server, &request.header("X-Request-Id", "theirs"))["request_id"], "theirs");
}

#[test]
fn a_request_is_logged_when_it_ends_however_it_ends() {
    let application = Application::start();
    let server = Server::with_rules(RULES, &application.flag());
    let mut endless = server.get("/endless").header("X-Endless", "1").open();
    Response::read_head(&mut endless);
    assert_eq!(line_of(&server, &server.get("/later"))["path"], "/later");
    drop(endless);
    assert_eq!(lines(&server, "access.log", 2)[1]["status"], 200);

    let pending = server.get("/").header("X-Pause", "600000").open();
    eventually("it has arrived", || application.requests() == 3);
    assert_eq!(server.metric(r#"connections{listener="public"}"#), 1.0);
    drop(pending);
    assert_eq!(lines(&server, "access.log", 3)[2]["status"], 499);
    assert_eq!(server.get("/").header("X-Status", "503").status(), 503);
    let classes = ["2xx", "3xx", "4xx", "5xx"]
        .map(|class| server.metric(&format!(r#"requests_total{{class="{class}"}}"#)));
    assert_eq!(classes, [2.0, 0.0, 1.0, 1.0]);
    assert_eq!(server.metric(r#"request_duration_seconds_bucket{le="+Inf"}"#), 4.0);
    assert!(
        server.metric(r#"request_duration_seconds_bucket{le="0.5"}"#) < 4.0,
        "a client has a second to come back"
    );
}

/// Sends the bytes and the close together, so that the proxy sees both at once.
fn send_and_close(mut stream: TcpStream, response: &str) {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_cork(true).unwrap();
    stream.write_all(response.as_bytes()).unwrap();
}

#[test]
fn a_truncated_response_reaches_the_client_as_far_as_it_is_logged() {
    let (server, upstream) = with_manual_upstream("--access-log access.log");
    let start = "x".repeat(29);
    for (before, (rest, body)) in [
        (format!("Content-Length: 100\r\n\r\n{start}"), &*start),
        ("Content-Length: 100\r\n\r\n".into(), ""),
        (format!("Transfer-Encoding: chunked\r\n\r\n1d\r\n{start}\r\nzz\r\n"), &start),
    ]
    .into_iter()
    .enumerate()
    {
        let mut client = server.get("/").open();
        send_and_close(take_request(&upstream), &format!("HTTP/1.1 200 OK\r\n{rest}"));
        let response = Response::read(&mut client);
        assert_eq!((response.status, &*response.body), (200, body));
        let line = lines(&server, "access.log", before + 1).remove(before);
        assert_eq!(
            json!([line["status"], line["bytes"], line["truncated"]]),
            json!([200, body.len(), true])
        );
    }
}

#[tokio::test]
async fn a_truncated_response_reaches_a_client_of_http2_too() {
    let (server, upstream) = with_manual_upstream("--access-log access.log");
    let sizes = [29, 0];
    std::thread::spawn(move || {
        for body in sizes.map(|size| "x".repeat(size)) {
            let response = format!("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{body}");
            send_and_close(take_request(&upstream), &response);
        }
    });
    let client = http2::Client::connect(server.port, [127, 0, 0, 1], 1 << 20).await;
    for (before, size) in sizes.into_iter().enumerate() {
        let mut response = client.download(size).await;
        let mut received = 0;
        while let Ok(frame) = response.frame().await.expect("the stream is reset") {
            received += frame.into_data().unwrap().len();
        }
        assert_eq!((response.status().as_u16(), received), (200, size));
        assert_eq!(lines(&server, "access.log", before + 1)[before]["bytes"], size);
    }
}

#[test]
fn forward_auth_logs_the_clients_request_and_its_true_status() {
    let flags = "--limit 0/1h --trusted-proxy 127.0.0.1 --refusal-status 403 --access-log stdout";
    let mut server = Server::start(flags);
    let request = server
        .get("/")
        .header("X-Forwarded-Uri", "/cart?id=hunter2")
        .header("X-Forwarded-Method", "PUT");
    let response = request.send();
    let id = response.field("x-request-id");
    server.process.signal("TERM");
    server.process.wait();
    assert_contains!(
        server.process.output(),
        r#""path":"/cart""#,
        r#""status":429"#,
        r#""outcome":"refused","rule":"default","key":"127.0.0.1""#,
        &format!(
            r#"refused rule="default" client="127.0.0.1" method="PUT" path="/cart" request_id="{id}""#
        ),
    );
}

#[test]
fn without_an_access_log_a_refusal_has_the_id_that_it_came_with() {
    let server = Server::start("--limit 0/1h --log-format json");
    assert_eq!(
        server.get("/a").header("X-Request-Id", "theirs").send().header("x-request-id"),
        None
    );
    server.process.await_output(r#""method":"GET","path":"/a","request_id":"theirs""#);
}

#[test]
fn a_signal_reopens_the_file_and_replay_reads_it() {
    let server = Server::with_rules(RULES, "");
    let path = |name: &str| server.folder.path().join(name);
    for (signal, old) in [("USR1", "1.log"), ("HUP", "2.log")] {
        assert_eq!(server.get("/login").from("127.0.0.2").statuses(), [200; 3]);
        lines(&server, "access.log", 3);
        std::fs::rename(path("access.log"), path(old)).unwrap();
        server.process.signal(signal);
        eventually("there is a new file", || path("access.log").exists());
    }
    let rules = "[[rule]]\nname='login'\npath='/login'\nmethods='GET'\nhost='127.*'\nlimit='4/1h'\n[[rule]]\nname='q'\nkey='query:k'\nlimit='9/1h'";
    std::fs::write(path("new.toml"), rules).unwrap();
    let run =
        finish(weirgate("replay --config new.toml 1.log 2.log").current_dir(server.folder.path()));
    assert_contains!(
        run.out + &run.err,
        "4 allowed, 2 refused",
        "127.0.0.2",
        "the rule q reads the query"
    );
}

#[test]
fn a_log_that_nobody_reads_stalls_nothing() {
    let home = folder(&[]);
    let path = home.path().join("pipe");
    assert!(command_of("mkfifo", "").arg(&path).status().unwrap().success());
    let mut pipe = std::fs::File::options().read(true).write(true).open(&path).unwrap();
    pipe.write_all(&[b'\n'; 64 << 10]).unwrap();
    let mut server = Server::run(weirgate("serve --limit 9999/1h --access-log pipe"), home);
    let long = server.get(&format!("/{}", "x".repeat(8000)));
    assert_eq!(long.statuses(), [200; 600]);
    assert!((1.0..100.0).contains(&server.metric("access_log_lines_dropped_total")));
    assert_eq!(get(server.admin, "/healthz").status(), 200);
    server.process.signal("TERM");
    assert!(server.process.wait().success());
    assert_contains!(server.process.output(), "the access log is dropping lines");
}

#[test]
fn a_file_that_cannot_be_opened_is_an_error_at_start() {
    let run = finish(&mut weirgate(
        "serve --limit 1/1s --listen 127.0.0.1:0 --access-log missing/access.log",
    ));
    assert_contains!(run.err, "cannot open the access log missing/access.log");
    assert_eq!(finish(&mut weirgate("serve --limit 1/1s --access-log true")).code, 2);
}
