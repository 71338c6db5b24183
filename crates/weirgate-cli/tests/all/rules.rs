//! Which requests match which rules, and under which key.

use testkit::Request;

use crate::application::Application;
use crate::command::*;

fn rule(lines: &str) -> Server {
    Server::with_rules(&format!("[[rule]]\nname = 'api'\n{lines}"), "--trusted-proxy 127.0.0.9")
}

#[test]
fn every_spelling_of_a_path_matches_its_rule_on_one_counter() {
    let server = rule("path = '/login'\nkey = 'path'\nlimit = '1/1h'");
    assert_eq!(server.get("/login").status(), 200);
    let spellings = [
        "//login",
        "/login/",
        "/a/../login",
        "/%6cogin",
        "/LOGIN",
        "/login?x=1",
        "/login;v=1",
        "/../login",
        "/a/..;/login",
        "/a%2F..%2Flogin",
        "http://other.example/login",
    ];
    assert_eq!(spellings.map(|path| server.get(path).status()), [429; 11]);
    for other_reading in ["/login//..", "//host/login", "/login;x/y", "/a%2fb\\..\\login"] {
        assert_eq!(server.get(other_reading).status(), 429, "{other_reading}");
    }
    assert_eq!(server.get(&"/a".repeat(5000)).status(), 400);
    assert_eq!(
        ["/login2", "/a/login", "/%zz", "/"].map(|path| server.get(path).status()),
        [200; 4]
    );
}

#[test]
fn a_path_is_exempt_only_if_every_interpretation_is() {
    for rules in [
        "limit = '0/1h'\nexcept = '/static/**'",
        "limit = '0/1h'\n[[rule]]\nname = 'files'\npath = '/static/**'\nexempt = true",
    ] {
        let server = rule(rules);
        assert_eq!(
            ["/static", "/static/a%20b.css", "/static/a/../b"]
                .map(|path| server.get(path).status()),
            [200; 3]
        );
        let doubtful = [
            "/static/../login",
            "/static/..%2flogin",
            "/static/%2e%2e/login",
            "/static/..%5clogin",
            "/api/../static/a",
            "/static%2fa",
            "/STATIC/a",
        ];
        assert_eq!(doubtful.map(|path| server.get(path).status()), [429; 7]);
    }
}

#[test]
fn all_conditions_must_hold() {
    let server = rule(
        "limit = '0/1h'\nmethods = ['get']\nhost = '*.example.com'\nclients = '127.0.0.0/30'\nheaders = { User-Agent = '*bot*' }\nquery = { mode = 'deep search' }",
    );
    let request = |method, query: &str, agent| {
        Request::new(server.port, method, &format!("/?{query}"))
            .host("WWW.example.com.:80")
            .header("User-Agent", agent)
    };
    let met = request("GET", "mode=deep+search", "SomeBot/1");
    assert_eq!(
        [met.status(), request("HEAD", "mode=x&m%6fde=deep%20search", "bot").status()],
        [429; 2]
    );
    assert_eq!(met.clone().host("www.example.com:80:80").status(), 429);
    let others = [
        request("POST", "mode=deep+search", "bot"),
        request("GET", "mode=deep", "bot"),
        request("GET", "mode=deep+search", "curl"),
        met.clone().host("example.com"),
        met.from("127.0.0.4"),
    ];
    assert_eq!(others.map(|request| request.status()), [200; 5]);
}

#[test]
fn each_kind_of_key_reads_its_value_however_it_is_spelled() {
    for (key, header, [first, same, other, ambiguous]) in [
        ("bearer", "Authorization", ["Bearer abc", "bEARER   abc", "Bearer abd", "Bearer x"]),
        ("header:X-Key", "x-key", ["abc", " abc ", "ABC", "x"]),
        ("cookie:sid", "Cookie", ["sid=abc", "a=1; sid=\"%61bc\"; sid2=x", "sid=abd", "sid=x"]),
    ] {
        let server = rule(&format!("limit = '1/1h'\nkey = '{key}'"));
        let with = |value| server.get("/").header(header, value);
        assert_eq!(
            [first, same, other].map(|value| with(value).status()),
            [200, 429, 200],
            "{key}"
        );
        assert_eq!(with(first).header(header, ambiguous).status(), 400);
        assert_eq!(server.get("/").statuses(), [200, 429], "without it, the address counts");
    }
    let server = rule("limit = '1/1h'\nkey = ['query:k', 'ip']");
    assert_eq!(
        ["/?k=a", "/?x&k=%61", "/?k=b", "/?k=c&k=d"].map(|target| server.get(target).status()),
        [200, 429, 200, 400]
    );
    assert_eq!(server.get("/?k=a").from("127.0.0.2").status(), 200);
}

#[test]
fn rules_apply_all_or_nothing_and_a_shadow_only_reports() {
    let server = rule(
        "key = 'global'\nlimit = '10/1h'\ncost = 2\n[[rule]]\nname = 'each'\nlimit = '3/1h'\n[[rule]]\nname = 'trial'\nlimit = '1/1h'\nshadow = true",
    );
    assert_eq!(server.get("/").statuses(), [200, 200, 200, 429, 429, 429]);
    let other = server.get("/").from("127.0.0.2").send();
    assert_eq!(other.field("ratelimit"), r#""api";r=2;t=3600, "each";r=2;t=3600"#);
    let count = |rule, outcome| {
        server.metric(&format!(r#"decisions_total{{rule="{rule}",outcome="{outcome}"}}"#))
    };
    assert_eq!(
        [
            count("api", "allowed"),
            count("api", "refused"),
            count("each", "refused"),
            count("trial", "shadow_refused")
        ],
        [4.0, 0.0, 3.0, 2.0]
    );
}

#[test]
fn a_tier_comes_from_the_key_or_from_a_trusted_proxy() {
    let server = rule(
        "key = 'header:X-Key'\nlimit = '1/1h'\ntier = 'header:X-Plan'\ntiers.team = { limit = '7/1h' }\n\
         tiers.pro = { limit = '5/1h', keys = ['sha256:2a97516c354b68848cdbd8f54a226a0a55b21ed138e207ad6c5cbb9c00aa5aea'] }",
    );
    for (key, plan, peer, limit) in [
        ("demo", "", "127.0.0.1", 5),
        ("a", "Team", "127.0.0.9", 7),
        ("b", "team", "127.0.0.1", 1),
        ("c", "gold", "127.0.0.9", 1),
    ] {
        let response =
            server.get("/").from(peer).header("X-Key", key).header("X-Plan", plan).send();
        assert_eq!(response.field("ratelimit-policy"), format!(r#""api";q={limit};w=3600"#));
    }
}

#[test]
fn count_on_refunds_only_its_own_rule() {
    let application = Application::start();
    let rules = "[[rule]]\nname = 'failures'\nlimit = '2/1h'\ncount_on = [401, '5xx']\n[[rule]]\nname = 'all'\nlimit = '99/1h'";
    let server = Server::with_rules(rules, &application.flag());
    let responses = |status| server.get("/").header("X-Status", status).send();
    assert_eq!(
        ["200", "200", "404", "401", "200", "503"].map(|status| responses(status).status),
        [200, 200, 404, 401, 200, 503]
    );
    let refusal = responses("200");
    assert!(refusal.status == 429 && refusal.field("ratelimit").contains(r#""all";r=93"#));
}

#[test]
fn the_application_gets_the_headers_that_the_rules_read() {
    let application = Application::start();
    let server = Server::with_rules(
        "[[rule]]\nname = 'api'\nlimit = '9/1h'\nkey = 'header:X-Key'",
        &application.flag(),
    );
    let request = server.get("/").header("X-Key", "counted");
    assert_eq!(
        request.clone().header("Connection", "X-Key").send().json()["headers"]["x-key"],
        "counted"
    );
    assert_eq!(request.header("X_Key", "real").status(), 400);
}

#[test]
fn a_shadow_rule_does_not_even_refuse_an_ambiguous_key() {
    assert_eq!(
        rule("limit = '0/1h'\nkey = 'query:k'\nshadow = true").get("/?k=a&k=b").status(),
        200
    );
}

#[test]
fn a_request_that_breaks_off_or_stalls_is_not_refunded() {
    let application = Application::start();
    let flags = format!("--upstream-timeout 1s {}", application.flag());
    let server =
        Server::with_rules("[[rule]]\nname = 'api'\nlimit = '2/1h'\ncount_on = '2xx'", &flags);
    for (rest, status) in [("zz\r\n", 400), ("", 408)] {
        let mut client =
            Request::new(server.port, "POST", "/").header("Transfer-Encoding", "chunked").open();
        std::io::Write::write_all(&mut client, rest.as_bytes()).unwrap();
        assert_eq!(testkit::Response::read(&mut client).status, status);
    }
    assert_eq!((server.get("/").status(), server.metric("upstream_failures_total")), (429, 0.0));
}

#[test]
fn a_name_has_up_to_64_letters_of_any_alphabet() {
    let run = |letters| {
        check(&format!("[[rule]]\nname='{}'\nlimit='1/1s'", "я".repeat(letters)), &[], &[])
    };
    assert_eq!([33, 64].map(|letters| run(letters).code), [0; 2]);
    testkit::assert_contains!(run(65).err, "1 to 64 letters");
}
