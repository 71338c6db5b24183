//! Custom log formats, given with `--format`.

use super::*;

fn run_with(format: &str, log: &str) -> Finished {
    let home = folder(&[("log", log.as_bytes())]);
    finish(weirgate("replay --json --limit 1/1m log --format").arg(format).current_dir(home.path()))
}

#[test]
fn the_string_of_nginx_or_apache_says_what_each_field_is() {
    let with_length =
        r#"192.0.2.1 - - [05/Mar/2026:12:00:00 +0000] "POST /login HTTP/1.1" 350 401 12"#;
    for (format, log) in [
        (
            r#"$remote_addr - $remote_user [$time_local] "$request" $request_length $status $body_bytes_sent"#,
            with_length,
        ),
        (r#"%h %l %u %t \"%r\" %I %>s %b"#, with_length),
        (r#"%h %l %u %t "%r" %I %>s %b"#, with_length),
        (r#"LogFormat "%h %l %u %t \"%r\" %I %>s %b" mine"#, with_length),
        (
            "log_format mine '$remote_addr - $remote_user [$time_local] '\n  '\"$request\" $request_length $status $body_bytes_sent';",
            with_length,
        ),
        (r#"%h %l %u %t "%r" %I %>s %b"#, &format!("web-1  | {with_length}")),
        (
            "$msec|$upstream_addr|$status|$request_method|$scheme://$host$request_uri|$remote_addr|$bytes_sent",
            "1772712000.100|10.0.0.5:80, 10.0.0.6:80|401|POST|https://example.com/login?a|192.0.2.1|12",
        ),
        (
            r"$time_iso8601\t$http_x_real_ip\t$request_method\t$uri$is_args$args\t$status\t$bytes_sent",
            "2026-03-05T12:00:00+00:00\t192.0.2.1\tPOST\t/login?a\t401\t12",
        ),
        (
            "%{%d.%m.%Y %T}t.%{msec_frac}t %{%z}t %a %m %U%q %s %B",
            "05.03.2026 13:00:00.250 +0100 192.0.2.1 POST /login?a 401 12",
        ),
        (
            r#"%{sec}t.%{usec_frac}t %a "%m %U%q %H" %s %B"#,
            r#"1772712000.250000 192.0.2.1 "POST /login?a b HTTP/1.1" 401 12"#,
        ),
        ("%{sec}t %v:%p %a %m %U %s %B", "1772712000 example.com:443 192.0.2.1 POST /login 401 12"),
        (
            r#"log_format j escape=json '{"at":"$time_iso8601","who":"$remote_addr","what":"$request","how":$status,"much":$body_bytes_sent}';"#,
            r#"{"at":"2026-03-05T12:00:00+00:00","who":"192.0.2.1","what":"POST /login?\" HTTP/1.1","how":401,"much":12}"#,
        ),
    ] {
        let run = run_with(format, log);
        let report: Value =
            serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{format}: {}", run.err));
        let example = ["time", "client", "method", "path", "status", "bytes"]
            .map(|it| &report["formats"][0]["example"][it]);
        assert_eq!(
            json!(example),
            json!(["2026-03-05T12:00:00Z", "192.0.2.1", "POST", "/login", 401, 12]),
            "{format}"
        );
        assert_eq!(warnings(&report), "[]", "{format}");
    }
}

#[test]
fn a_format_that_cannot_work_is_an_error_that_names_the_cause() {
    for (format, cause) in [
        ("combined", "it has no variable"),
        (r#" -  [] """#, "single quotes"),
        ("[$time_local] $request", "it has no client"),
        ("%h %r", "it has no time"),
        ("$remote_addr$request $msec", "between $remote_addr and $request"),
        ("${remote_addr $msec", "has no }"),
        (&"$remote_addr $msec ".repeat(200), "more than 256 variables"),
        ("$remote_addr - - [$time_local] $status", "stops fitting at $status"),
    ] {
        let run = run_with(format, &gets("192.0.2.1", [0]));
        assert_eq!(run.code, 2, "{format}");
        assert_contains!(run.err, "--format", cause);
    }
}

#[test]
fn a_line_with_countless_ways_to_divide_it_is_skipped() {
    let format = format!("$remote_addr $msec {}!", "$a ".repeat(50));
    let log = format!("192.0.2.1 1 {}\n192.0.2.1 1 {}!\n", "a ".repeat(100_000), "a ".repeat(50));
    let report: Value = serde_json::from_str(&run_with(&format, &log).out).unwrap();
    assert_eq!(totals(&report), [1, 1, 0, 1, 1]);
}
