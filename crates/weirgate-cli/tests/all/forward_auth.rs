//! Which headers describe the request that a proxy asks about.

use testkit::{Request, assert_contains};

use crate::command::*;

const RULES: &str =
    "[[rule]]\nname='login'\npath='/login'\nmethods='POST'\nhost='example.com'\nlimit='0/1m'";

/// A forward auth request from an nginx that sends `X-Original-*`.
fn original(server: &Server, method: &str, url: &str) -> Request {
    server.get("/auth").header("X-Original-URL", url).header("X-Original-Method", method)
}

#[test]
fn with_x_original_other_headers_are_ignored() {
    let server =
        Server::with_rules(RULES, "--trusted-proxy 127.0.0.1 --forward-auth-headers x-original");
    let login = original(&server, "POST", "https://example.com/login?next=/");
    assert_eq!(login.status(), 429);
    let forged =
        [("X-Forwarded-Uri", "/free"), ("X-Forwarded-Method", "GET"), ("X-Forwarded-Host", "a")];
    for (name, value) in forged {
        assert_eq!(login.clone().header(name, value).status(), 429, "{name}");
    }
    for url in [
        "http://example.com:80?/login",
        "http://example.com:80#/login",
        "http://example.com//login",
    ] {
        assert_eq!(original(&server, "POST", url).status(), 429, "{url}");
    }
    let others = [
        ("GET", "http://example.com/login"),
        ("POST", "http://example.com/"),
        ("POST", "http://a/login"),
    ];
    assert_eq!(others.map(|(method, url)| original(&server, method, url).status()), [200; 3]);

    assert_contains!(login.from("127.0.0.2").send().body, "--trusted-proxy 127.0.0.2");
    assert_contains!(original(&server, "POST", "/login").send().body, "whole URL");
    let undescribed = server.get("/").header("X-Forwarded-Uri", "/login").send();
    assert_eq!(undescribed.status, 400);
    server.process.await_output("sent no X-Original-URL");
}

#[test]
fn the_default_is_x_forwarded_and_other_headers_get_400() {
    let server = Server::with_rules(RULES, "--trusted-proxy 127.0.0.1");
    let login = original(&server, "POST", "http://example.com/login");
    let response = login.send();
    assert_eq!(response.status, 400);
    assert_contains!(response.body, "sent no X-Forwarded-Uri", "--forward-auth-headers");
    server.process.await_output("sent no X-Forwarded-Uri");
}

#[test]
fn an_untrusted_proxy_that_describes_a_request_gets_400() {
    let server = Server::with_rules(RULES, "");
    let response = original(&server, "POST", "http://example.com/login").send();
    assert_eq!(response.status, 400);
    assert_contains!(response.body, "X-Original-URL", "--trusted-proxy 127.0.0.1");
    server.process.await_output("not a trusted proxy");
}

#[test]
fn a_proxy_must_send_the_url_only_if_a_rule_reads_the_request_line() {
    let status = |rule: &str| {
        let rules = format!("[[rule]]\nname='a'\nlimit='1/1m'\n{rule}");
        Server::with_rules(&rules, "--trusted-proxy 127.0.0.1").get("/").status()
    };
    assert_eq!(status(""), 200);
    for rule in [
        "path='/a'",
        "except='/a'",
        "methods='POST'",
        "host='a'",
        "query={a='b'}",
        "key='path'",
        "key='query:a|ip'",
    ] {
        assert_eq!(status(rule), 400, "{rule}");
    }
}

#[test]
fn with_none_the_request_itself_is_evaluated() {
    let server = Server::with_rules(RULES, "--trusted-proxy 127.0.0.1 --forward-auth-headers none");
    let login = Request::new(server.port, "POST", "/login").host("example.com");
    assert_eq!(login.header("X-Forwarded-Uri", "/free").status(), 429);
}

#[test]
fn addresses_with_a_bare_port_are_clients_of_their_own() {
    for header in ["X-Forwarded-For", "CloudFront-Viewer-Address"] {
        let server = Server::start(&format!(
            "--limit 1/1h --trusted-proxy 127.0.0.1 --client-ip-header {header}"
        ));
        let status = |value| server.get("/").header(header, value).status();
        let clients = [
            "2001:db8:1:2:3:4:5:6:50001",
            "2001:db8:aaaa:2:3:4:5:6:50002",
            "2001:db8:1:2:3:4:5:6:1",
        ];
        assert_eq!(clients.map(status), [200, 200, 429]);
        assert_eq!(status("somebody"), 200);
        server.process.await_output("cannot read an address");
    }
}
