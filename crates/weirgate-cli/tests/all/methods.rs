//! Method overrides in a POST, and whether `check` agrees with `serve`.

use testkit::{Request, assert_contains, post};

use crate::application::Application;
use crate::command::*;
use crate::matching::matched_rules;

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=X";

const RULES: &str = "
[[rule]]
name = 'deletes'
path = '/items/**'
methods = 'DELETE'
limit = '999/1h'
[[rule]]
name = 'keys'
path = ['/keys', '/hook']
key = 'header:X-API-Key'
limit = '999/1h'
[[rule]]
name = 'hook'
path = '/hook'
methods = 'POST'
exempt = true
[[rule]]
name = 'read only'
path = '/archive'
methods = ['PUT', 'DELETE']
deny = true
";

fn part(name: &str, value: &str) -> String {
    format!("--X\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n--X--\r\n")
}

#[test]
fn a_rule_applies_to_the_method_that_a_post_names() {
    let server = Server::with_rules(RULES, &Application::start().flag());
    let large = "x".repeat(2 << 20);
    let overriding = |path: &str, method: &str| {
        let empty = || post(server.port, path, "text/plain", "");
        [
            empty().header("X-HTTP-Method-Override", method),
            empty().header("X_HTTP_Method_Override", method.to_lowercase()),
            empty().header("X-HTTP-Method", method),
            empty().header("X-Method-Override", format!("POST, {method}")),
            post(server.port, &format!("{path}?_method={method}"), "text/plain", ""),
            post(server.port, path, FORM, format!("a=1&%5Fmethod={method}")),
            post(server.port, path, MULTIPART, part("_method", method)),
        ]
    };
    for (method, is_met) in [("DELETE", true), ("POST", false)] {
        for request in overriding("/items/1", method) {
            assert_eq!(matched_rules(request) == ["deletes"], is_met);
        }
        for request in overriding("/hook", method) {
            assert_eq!(matched_rules(request) == ["keys"], is_met);
        }
        for request in overriding("/archive", method) {
            assert_eq!(request.status(), if is_met { 403 } else { 200 });
        }
    }

    // A form that is too large to read may name any method. An upload still gets through.
    let padded = |path| post(server.port, path, FORM, format!("a={large}&_method=DELETE"));
    assert_eq!(
        (matched_rules(padded("/items/1")), padded("/archive").status()),
        (vec!["deletes".into()], 403)
    );
    let upload = part("file", &large);
    let report = post(server.port, "/archive", MULTIPART, &upload).send().json();
    assert_eq!(report["received"], upload.len());
    for (path, content_type) in [("/items/1", MULTIPART), ("/items/1", ""), ("/hook", MULTIPART)] {
        assert!(matched_rules(post(server.port, path, content_type, &upload)).is_empty());
    }
    assert!(matched_rules(post(server.port, "/items/1", "application/json", &large)).is_empty());
}

#[test]
fn check_and_serve_agree_on_any_request() {
    let upstream = Application::start().flag();
    let server = Server::with_rules(RULES, &upstream);
    let long = format!("/items/{}", "a".repeat(8 << 10));
    let paths = ["/", "/keys", "/hook", "/archive", "/items/1", "/a/../items/%31", "/Keys/", &long];
    let headers = [
        ("X-API-Key", "a"),
        ("X-API-Key", "b"),
        ("X_API_Key", "a"),
        ("X-HTTP-Method-Override", "DELETE"),
        ("Accept", "*/*"),
        ("X-Other_Name", "a"),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut outcomes = std::collections::BTreeSet::new();
    for _ in 0..80 {
        let method = random.choice(["GET", "POST", "POST", "DELETE"]).unwrap();
        let path = random.choice(paths).unwrap();
        let body = random.choice(["", "a=1", "_method=PUT"]).filter(|_| method == "POST");
        let mut request = match body {
            Some(body) => post(server.port, path, FORM, body),
            None => Request::new(server.port, method, path),
        };
        let mut arguments = vec![upstream.replace(' ', "="), format!("--request={method} {path}")];
        arguments.extend(body.map(|body| format!("--body={body}")));
        let count = random.usize(..3);
        for (name, value) in random.choose_multiple(headers, count) {
            request = request.header(name, value);
            arguments.push(format!("--header={name}: {value}"));
        }

        let out = check(RULES, &[], &Vec::from_iter(arguments.iter().map(String::as_str))).out;
        let told = out.split_once(" from 192.0.2.1 ").unwrap().1;
        let expected = match (request.status(), &matched_rules(request)[..]) {
            (200, []) if told.starts_with("is exempt") => "is exempt".into(),
            (200, []) => "matches no rule".into(),
            (200, [rule]) => format!("{rule} "),
            (status, _) => format!("gets {status}"),
        };
        assert_contains!(told, &expected);
        outcomes.insert(expected);
    }
    assert_eq!(outcomes.len(), 6, "{outcomes:?}");
}
