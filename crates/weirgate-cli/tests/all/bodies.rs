//! Keys and conditions from a request's body.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;
use testkit::{Request, Response, assert_contains, eventually, post};

use crate::application::Application;
use crate::command::*;

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json";
const MULTIPART: &str = "multipart/form-data; boundary=XX";

const LOGIN: &str = "[[rule]]\nname = 'login'\npath = '/login'\nkey = 'body:username'\nfold_case = true\nlimit = '100/1h'\n";

fn start(rules: &str, flags: &str) -> Server {
    Server::with_rules(rules, &format!("{} {flags}", Application::start().flag()))
}

fn log_in(server: &Server, content_type: &str, body: &str) -> Request {
    post(server.port, "/login", content_type, body)
}

fn multipart(parts: &[(&str, &str)]) -> String {
    let part = |(head, value): &(&str, &str)| {
        format!("--XX\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--XX--\r\n"
}

fn chunked(server: &Server, chunks: &[&str]) -> Response {
    let request =
        Request::new(server.port, "POST", "/login").header("Transfer-Encoding", "chunked");
    let mut stream = request.header("X-Echo", "yes").header("Connection", "close").open();
    for chunk in chunks.iter().chain(&[""]) {
        _ = write!(stream, "{:x}\r\n{chunk}\r\n", chunk.len());
    }
    Response::read(&mut stream)
}

/// Opens an upload and sends only the start of its body.
fn partial_upload(server: &Server, from: &str, sent: usize, length: usize) -> TcpStream {
    let request = Request::new(server.port, "POST", "/login").from(from);
    let mut stream = request.header("Content-Length", length.to_string()).open();
    stream.write_all(&vec![b'x'; sent]).unwrap();
    stream
}

#[test]
fn every_spelling_is_one_client_and_the_upstream_gets_the_same_bytes() {
    let server = start(LOGIN, "");
    let spellings = [
        (FORM, "username=Alice".into()),
        (FORM, "password=x&username=%61lice+".into()),
        (FORM, "username=ａlice".into()),
        (FORM, "username=alice&username=ALICE".into()),
        (FORM, "+user%6eame=alice".into()),
        (FORM, "[username]=alice".into()),
        (FORM, "username[]=alice".into()),
        (FORM, "a=1;username=alice".into()),
        (FORM, r#"{"username":"alice"}"#.into()),
        ("application/x-www-form-urlencoded ; charset=ISO-8859-1", "username=alice".into()),
        ("", "username=alice".into()),
        (JSON, r#"{"username":"\u0061lice"}"#.into()),
        (JSON, r#"{"USERNAME":"alice"}"#.into()),
        (JSON, r#"{"u\u017fername":"alice"}"#.into()),
        (JSON, "\u{feff} {\"a\":{\"username\":\"bob\"},\"next\":\"?&username=bob\",\"username\":\"alice\"}".into()),
        (JSON, r#"{"username":null} {"username":"alice"}"#.into()),
        ("text/plain", r#"{"username":"alice"}"#.into()),
        ("application/vnd.api+json; charset=\"UTF-8\"", r#"{"username":"alice"}"#.into()),
        (MULTIPART, multipart(&[(r#"name="photo"; filename="a.png""#, "username=bob"), (r#"name="username""#, " ａlice")])),
        (MULTIPART, multipart(&[("name=UserName", "Alice")])),
    ];
    for (used, (content_type, body)) in (1..).zip(&spellings) {
        assert_eq!(&log_in(&server, content_type, body).header("X-Echo", "yes").send().body, body);
        assert_eq!(server.used("login", "alice"), used, "{body}");
    }
    assert_eq!(chunked(&server, &["user", "name=al", "ice"]).body, "username=alice");
    assert_eq!(server.get("/login?username=alice").status(), 200);
    assert_eq!(server.used("login", " ALICE"), spellings.len() as u64 + 2);

    assert_eq!(
        [log_in(&server, FORM, "username=+").status(), log_in(&server, JSON, "").status()],
        [200; 2]
    );
    assert_eq!(server.used("login", json!({"ip": "127.0.0.1"})), 2);
}

#[test]
fn a_field_that_bodies_lack_shows_in_the_log_and_the_metrics() {
    let server = start(&LOGIN.replace("body:username", "body:user.name"), "");
    assert_eq!(log_in(&server, FORM, "user.name=alice").status(), 200);
    assert_eq!(server.get("/login").status(), 200);
    assert_eq!(server.metric(r#"missing_fields_total{rule="login"}"#), 0.0);

    let nested = r#"{"user": {"name": "alice"}}"#;
    assert_eq!(log_in(&server, JSON, nested).status(), 200);
    assert_eq!(server.metric(r#"missing_fields_total{rule="login"}"#), 1.0);
    eventually("it is logged", || server.process.output().contains("lacks the key's field"));
    let mut trial = weirgate("check rules.toml --upstream http://127.0.0.1:1 --request /login");
    let out = finish(trial.args(["--body", nested]).current_dir(server.folder.path())).out;
    assert_contains!(out, "a nested one is written body:/user/name");
}

#[test]
fn an_ambiguous_body_is_refused() {
    let server = start(LOGIN, "");
    let alice = (r#"name="username""#, "alice");
    let hidden = "x\n--XX\nContent-Disposition: form-data; name=username\n\nalice";
    for (content_type, body, status) in [
        (FORM, "username=bob&username=alice".into(), 400),
        (FORM, "username=&username=alice".into(), 400),
        (FORM, "username[0]=alice".into(), 400),
        (FORM, "username=j%F6rg".into(), 400),
        (JSON, r#"{"username":"bob","Username":"alice"}"#.into(), 400),
        (JSON, r#"{"username":["alice"]}"#.into(), 400),
        (JSON, r#"{"a":NaN,"username":"alice"}"#.into(), 400),
        (JSON, r#"/**/{"username":"alice"}"#.into(), 400),
        ("text/plain", "{\0\"\0".into(), 400),
        ("text/plain", r#"{"username":"alice","a":"&username=bob&"}"#.into(), 400),
        ("text/plain; charset=latin1", "username=%AAlice".into(), 400),
        (JSON, format!(r#"{{"username":"alice"}}{}"#, "{}".repeat(20)), 400),
        (MULTIPART, multipart(&[alice, (alice.0, "bob")]), 400),
        ("multipart/form-data; boundary=\"X; X\"", multipart(&[alice]).replace("XX", "X;X"), 400),
        (r#"multipart/form-data; boundary="X\X""#, multipart(&[alice]).replace("XX", r"X\X"), 400),
        (MULTIPART, multipart(&[(r#"name="a"; name="username""#, "alice")]), 400),
        (MULTIPART, multipart(&[("name=a; name*=UTF-8''username", "alice")]), 400),
        (
            MULTIPART,
            multipart(&[("name=username\r\nContent-Transfer-Encoding: base64", "YWxpY2U=")]),
            400,
        ),
        (MULTIPART, multipart(&[("name=a", hidden)]), 400),
        (MULTIPART, multipart(&[alice]).replace("--XX--", ""), 400),
        ("multipart/form-data; boundary=XX; boundary=YY", multipart(&[alice]), 400),
        ("application/json; charset=utf-16", "{}".into(), 415),
    ] {
        assert_eq!(log_in(&server, content_type, &body).status(), status, "{body}");
    }
    let differing = post(server.port, "/login?username=bob", FORM, "username=alice").send();
    assert_eq!(differing.json()["detail"], "body:username has more than one value");
    let plain = log_in(&server, FORM, "username=alice");
    assert_eq!(
        plain.clone().header("Content-Encoding", "gzip").send().json()["code"],
        "unsupported_body"
    );
    assert_eq!(plain.header("Content-Type", JSON).status(), 415);
    assert_eq!(
        [server.used("login", "alice"), server.used("login", json!({"ip": "127.0.0.1"}))],
        [0, 0]
    );
}

#[test]
fn a_part_that_rack_would_name_otherwise_is_refused() {
    let server = start(LOGIN, "");
    let long = format!("Content-Disposition: form-data; name=a; b={}", "c".repeat(1600));
    let status = |subtype: &str, headers: &str| {
        let decoy = multipart(&[(r#"name="username""#, "decoy")]);
        let body = format!("--XX\r\n{headers}\r\n\r\nalice\r\n{decoy}");
        log_in(&server, &format!("multipart/{subtype}; boundary=XX"), &body).status()
    };
    for subtype in ["mixed", "related", "form-data"] {
        for headers in [
            "Content-ID: username",
            "Content-Type: username",
            "Content-Disposition: attachment\r\nContent-ID: username",
            "Content-Disposition: form-data; NAME=username",
            "Content-Disposition: form-data; name=\"\"\r\nContent-Type: username",
            "Content-Disposition: form-data; a=\":\"; name=a\r\nContent-ID: username",
            "X-Content-Disposition: form-data; name=username\r\nContent-Disposition: form-data; name=a",
            &format!("{long}\r\nContent-ID: username"),
        ] {
            assert_eq!(status(subtype, headers), 400, "{subtype}: {headers}");
        }
        let named =
            "Content-Disposition: form-data; name=photo; filename=\"a:b\"\r\nContent-ID: <a@b>";
        assert_eq!(status(subtype, named), 200);
    }
    assert_eq!(server.used("login", "decoy"), 3);
}

#[test]
fn a_pointer_and_brackets_name_one_field_and_a_number_is_its_digits() {
    for key in ["/user/id", "user[id]"] {
        let server = start(&LOGIN.replace("username", key), "");
        for (content_type, body) in [
            (JSON, r#"{"user":{"id":42}}"#),
            (JSON, r#"{"id":1,"user":{"id":4.2e1}}"#),
            (FORM, "user%5Bid%5D=42"),
        ] {
            assert_eq!(log_in(&server, content_type, body).status(), 200);
        }
        assert_eq!(server.used("login", 42), 3);
    }
}

#[test]
fn field_names_are_normalised_as_in_php() {
    let server = start(&LOGIN.replace("username", "user_login"), "");
    for name in ["user_login", "user.login", "user+login", "user[login", "user%5Blogin"] {
        assert_eq!(log_in(&server, FORM, &format!("{name}=alice")).status(), 200);
    }
    assert_eq!(server.used("login", "alice"), 5);
}

#[test]
fn a_limit_needs_any_interpretation_to_match_and_an_exemption_needs_all() {
    let rules = "[[rule]]\nname = 'large'\nbody = { model = 'large-*' }\nlimit = '0/1h'\n\
                 [[rule]]\nname = 'ping'\nbody = { op = 'ping' }\nexempt = true\n\
                 [[rule]]\nname = 'bad'\nbody = { '/tools/1/name' = 'shell' }\ndeny = true";
    let server = start(rules, "");
    for (target, body, status) in [
        ("/", r#"{"model":"small"}"#, 200),
        ("/", r#"{"messages":[{"model":"large-1"}]}"#, 200),
        ("/", r#"{"model":"small","Model":"LARGE-1"}"#, 429),
        ("/", r#"{"model":["large-1"]}"#, 429),
        ("/?model=large-1", r#"{"model":"small"}"#, 429),
        ("/", r#"{"model":"large-1","op":"ping"}"#, 200),
        ("/", r#"{"model":"large-1","OP":"ping"}"#, 429),
        ("/", r#"{"model":"large-1","op":"run","op":"ping"}"#, 429),
        ("/?op=ping", r#"{"model":"large-1"}"#, 429),
        ("/", r#"{"tools":[{"name":"shell"},{"name":"web"}]}"#, 200),
        ("/", r#"{"tools":[{},{"name":"shell"}]}"#, 403),
    ] {
        assert_eq!(post(server.port, target, JSON, body).status(), status, "{target} {body}");
    }
}

#[test]
fn only_bodies_that_a_rule_needs_are_bounded_and_a_shadow_refuses_none() {
    let large = format!("username=alice&a={}", "x".repeat(3000));
    let server = start(LOGIN, "--max-body-size 2KiB");
    assert_eq!(
        log_in(&server, FORM, &large).send().json()["detail"],
        "the body is larger than 2 KiB"
    );
    assert_eq!(chunked(&server, &[&large[..2000], &large[2000..]]).status, 413);
    assert_eq!(post(server.port, "/other", FORM, &large).send().json()["received"], large.len());

    server.reload(&format!("{LOGIN}shadow = true"));
    assert_eq!(log_in(&server, FORM, &large).header("X-Echo", "yes").send().body, large);
    assert_eq!(chunked(&server, &[&large[..2000], &large[2000..2500], &large[2500..]]).body, large);
    assert_eq!(log_in(&server, JSON, "{").header("Content-Encoding", "br").status(), 200);
}

#[test]
fn a_refusal_by_address_reads_no_body_and_a_refusal_charges_nothing() {
    let rules = format!(
        "{}[[rule]]\nname = 'address'\nlimit = '2/1h'\nban = '1h'",
        LOGIN.replace("100", "1")
    );
    let server = start(&rules, "");
    assert_eq!(log_in(&server, FORM, "username=alice").statuses(), [200, 429, 429]);
    assert_eq!(log_in(&server, FORM, "username=bob").status(), 200);
    assert_eq!(
        Response::read(&mut partial_upload(&server, "127.0.0.1", 0, 100)).json()["code"],
        "banned"
    );

    let expecting = Request::new(server.port, "POST", "/login")
        .header("Expect", "100-continue")
        .header("Content-Length", "14");
    assert_eq!(Response::read_head(&mut expecting.open()).status, 429);
    let mut stream = expecting.from("127.0.0.2").header("X-Echo", "yes").open();
    assert_eq!(Response::read_head(&mut stream).status, 100);
    stream.write_all(b"username=carol").unwrap();
    assert_eq!(Response::read(&mut stream).body, "username=carol");
}

#[test]
fn a_client_that_fills_the_body_budget_is_evicted() {
    let server = start(LOGIN, "--max-body-size 64KiB --max-body-memory 128KiB");
    let _announced = [(); 5].map(|()| partial_upload(&server, "127.0.0.3", 1, 65_000));
    let mut hoard = [1.0, 2.0].map(|count| {
        let stream = partial_upload(&server, "127.0.0.2", 64_999, 65_000);
        eventually("it is read", || server.metric("body_bytes") >= count * 64_999.0);
        stream
    });
    assert_eq!(
        Response::read(&mut partial_upload(&server, "127.0.0.2", 20_000, 20_000)).status,
        503
    );

    let other = format!("username=alice&a={}", "x".repeat(50_000));
    assert_eq!(log_in(&server, FORM, &other).header("X-Echo", "yes").send().body, other);
    let refusal = Response::read(&mut hoard[1]);
    assert_eq!((refusal.status, &*refusal.field("retry-after")), (503, "1"));
    drop(hoard);
    eventually("the body budget is free", || server.metric("body_bytes") == 0.0);
}

#[test]
fn a_body_holds_its_budget_until_forwarded_and_can_be_evicted() {
    const SIZE: usize = 30_000_000;
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = deaf.local_addr().unwrap();
    let flags =
        format!("--upstream http://{upstream} --max-body-size 30MiB --max-body-memory 30MiB");
    let server = Server::with_rules(LOGIN, &flags);
    let mut large = partial_upload(&server, "127.0.0.2", SIZE, SIZE);
    let (mut forwarded, _) = deaf.accept().unwrap();
    forwarded.read_exact(&mut [0; 10_000]).unwrap();
    assert_eq!(server.metric("body_bytes"), SIZE as f64);

    let _other = partial_upload(&server, "127.0.0.3", SIZE / 10, SIZE / 10);
    let refusal = Response::read(&mut large);
    assert_eq!((refusal.status, &*refusal.field("retry-after")), (503, "1"));
    assert!(std::io::copy(&mut forwarded, &mut std::io::sink()).unwrap() < SIZE as u64 / 2);
}

#[test]
fn a_body_that_stalls_gets_408() {
    let server = start(LOGIN, "--upstream-timeout 100ms");
    assert_eq!(Response::read(&mut partial_upload(&server, "127.0.0.1", 5, 100)).status, 408);
}

#[test]
fn check_shows_a_field_or_why_it_is_missing() {
    let rules = format!(
        "upstream = 'http://127.0.0.1:1'\n{LOGIN}[[rule]]\nname = 'sso'\nbody = {{ via = 'sso' }}\nlimit = '1/1s'"
    );
    let explain = |more: &[&str]| {
        check(
            &rules,
            &[("b.json", br#"{"username": "Bob"}"#)],
            &[&["--request", "POST /login"], more].concat(),
        )
        .out
    };
    assert_contains!(explain(&["--body", "username=+Alice"]), r#"login: body:username is "alice""#);
    assert_contains!(explain(&["--body", "@b.json"]), r#"is "bob""#);
    assert_contains!(explain(&["--body", "user=a"]), "is missing: the body has no such field");
    assert_contains!(
        explain(&["--body", "user=a"]),
        "sso: not matched, since the body does not match"
    );
    assert_contains!(explain(&[]), "is missing: the request has no body");
    assert_contains!(explain(&["--body", "{"]), "gets 400: body:username cannot be read");
}
