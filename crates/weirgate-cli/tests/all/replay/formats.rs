//! The formats that need no flag. Each line here is a `POST /login` by 192.0.2.1, with the status 401.

use super::*;

const COMBINED: &str = r#"192.0.2.1 - - [05/Mar/2026:12:00:00 +0000] "POST /login?a=1 HTTP/1.1" 401 12 "-" "curl/8 (x)""#;
const CADDY: &str = r#"{"request":{"remote_ip":"192.0.2.1","remote_port":"4711","client_ip":"192.0.2.1","proto":"HTTP/2.0","method":"POST","host":"example.com","uri":"/login?a=1","headers":{"User-Agent":["curl/8 (x)"]}},"bytes_read":0,"duration":0.0002,"size":12,"status":401,"resp_headers":{"User-Agent":["no"]}}"#;
const IIS: &str =
    "2026-03-05 12:00:00 10.0.0.5 POST /login a=1 443 - 192.0.2.1 curl/8+(x) - 401 2 5 15";
const CLOUDFRONT: &str = "2026-03-05\t12:00:00\tFRA6-C1\t12\t192.0.2.1\tPOST\td1.cloudfront.net\t/login\t401\t-\t\
    curl/8%20(x)\ta=1\t-\tError\tk3Q==\texample.com\thttps\t90\t0.002\t-\tTLSv1.3\tTLS_AES_128_GCM_SHA256\tError\tHTTP/2.0";

/// Checks how `log` is read, and returns its report.
#[track_caller]
fn assert_read_as(name: &str, log: &str) -> Value {
    let rules = "[[rule]]\nname='a'\npath='/login'\nmethods='POST'\nlimit='0/1m'";
    let report = with_rules(rules, log);
    let format = &report["formats"][0];
    assert_eq!(format["name"], name, "{log}");
    let example = ["time", "client", "method", "path", "status"].map(|it| &format["example"][it]);
    assert_eq!(
        json!(example),
        json!(["2026-03-05T12:00:00Z", "192.0.2.1", "POST", "/login", 401]),
        "{log}"
    );
    assert_eq!(totals(&report), [1, 0, 1, 0, 1], "{log}");
    report
}

#[track_caller]
fn assert_fully_read_as(name: &str, log: &str) {
    let report = assert_read_as(name, log);
    assert_eq!(report["formats"][0]["example"]["user_agent"], "curl/8 (x)", "{log}");
    assert_eq!(warnings(&report), "[]", "{log}");
}

#[test]
fn w3c_is_read_however_it_is_spaced_quoted_and_dated() {
    let rest = "c-ip cs-method cs-uri-stem sc-status cs(User-Agent)";
    for log in [
        format!(
            "#Fields: date time {rest}\n2026-03-05 12:00:00 \"192.0.2.1\" POST \"/login\" 401 \"curl/8 (x)\""
        ),
        format!(
            "#Fields:  date   time {rest}\n2026-03-05   12:00:00  192.0.2.1 POST    /login 401  curl/8+(x)"
        ),
        format!(
            "#fields: Date Time x-note {rest}\n2026-03-05\t12:00:00\t\"a \"\"b\"\" c\"\t192.0.2.1\tPOST\t/login\t401\tcurl/8 (x)"
        ),
        format!(
            "#Date: 2026-03-05 00:00:00\n#Fields: time {rest}\n12:00:00 192.0.2.1 POST /login 401 curl/8+(x)"
        ),
        format!(
            "#Fields: time {rest}\n#Date: 05-Mar-2026 23:59:00\n12:00:00 192.0.2.1 POST /login 401 curl/8+(x)"
        ),
    ] {
        assert_fully_read_as("W3C", &log);
    }
    let local = format!(
        "#Fields: date-local time-local {rest}\n2026-03-05 12:00:00 192.0.2.1 POST /login 401 -"
    );
    assert_contains!(warnings(&assert_read_as("W3C", &local)), "a time without a zone");

    let times =
        ["23:59:58", "00:00:01", "23:59:59", "09:00:00"].map(|time| format!("{time} 192.0.2.1\n"));
    let report = of_log(
        "--limit 1/1m",
        &format!("#Date: 2026-03-05\n#Fields: time c-ip\n{}", times.concat()),
    );
    assert_eq!([&report["from"], &report["to"]], ["2026-03-05T23:59:58Z", "2026-03-06T09:00:00Z"]);
}

#[test]
fn google_clouds_entries_are_read_as_lines_and_as_an_array() {
    let entry = json!({
        "httpRequest": {
            "latency": "0.004s", "remoteIp": "192.0.2.1", "requestMethod": "POST", "requestUrl": "https://example.com/login?a=1",
            "responseSize": "12", "serverIp": "10.0.0.5", "status": 401, "userAgent": "curl/8 (x)",
        },
        "jsonPayload": {"remoteIp": "10.9.9.9", "statusDetails": "response_sent_by_backend"},
        "receiveTimestamp": "2026-03-05T12:00:09.5Z",
        "timestamp": "2026-03-05T12:00:00.123456Z",
    });
    let array = format!("{:#}", json!([entry]));
    for log in
        [entry.to_string(), format!("{entry:#}"), format!("[{entry}]"), array.replace('\n', "\r\n")]
    {
        assert_fully_read_as("Google Cloud's JSON", &log);
    }
    assert_eq!(
        of_log("--limit 1/1m", &format!("{:#}", json!([entry, entry, entry])))["refused"],
        2
    );
    assert_contains!(
        run("--limit 1/1m log", &[("log", &array.as_bytes()[..200])]).err,
        "entry 1 is not valid JSON"
    );
    assert_fully_read_as(
        "Combined inside Google Cloud's entry",
        &json!({"textPayload": COMBINED}).to_string(),
    );
}

fn caddy_json(time: &str) -> String {
    CADDY.replacen(
        '{',
        &format!(
            r#"{{"level":"info","ts":{time},"logger":"http.log.access","msg":"handled request","#
        ),
        1,
    )
}

#[test]
fn the_formats_of_servers_proxies_and_cdns_are_found() {
    let console = |time| {
        format!("{time}\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t{CADDY}")
    };
    for (name, log) in [
        ("Combined", COMBINED),
        ("Combined", &COMBINED.replace("05/Mar/2026:12:00:00 +0000", "2026-03-05T13:00:00+01:00")),
        ("Combined", &COMBINED.replace("] ", r#"] "example.com" "#)),
        ("Combined", &format!(r#"example.com {COMBINED} "203.0.113.9:80""#)),
        (
            "nginx's JSON",
            r#"{"time_iso8601":"2026-03-05T12:00:00+00:00","remote_addr":"192.0.2.1","request":"POST /login HTTP/1.1","status":"401","http_user_agent":"curl/8 (x)"}"#,
        ),
        (
            "nginx's JSON",
            r#"{"msec":"1772712001.500","request_time":"1.500","remote_addr":"192.0.2.1","request_method":"POST","request_uri":"/login","status":401,"body_bytes_sent":12,"http_x_forwarded_for":"","http_user_agent":"curl/8 (x)"}"#,
        ),
        (
            "nginx's JSON",
            r#"{"time_local":"05/Mar/2026:12:00:00 +0000","remote_addr":"192.0.2.1","client":"shop","remote_host":"a.example","request":"/login","http_method":"POST","status":401.0,"http_referer":"\x22\\x","http_user_agent":"curl/8 (x)"}"#,
        ),
        (
            "nginx's JSON",
            r#"{"time_local":"05/Mar/2026:12:00:00 +0000","remote_addr":"unix:","http_x_forwarded_for":"192.0.2.1","request":"POST /login HTTP/1.1","status":401,"http_user_agent":"curl/8 (x)"}"#,
        ),
        ("Combined", &format!(r#"{COMBINED} "192.0.2.1, 10.0.0.1""#)),
        ("Caddy's JSON", &caddy_json("1772712000.25")),
        ("Caddy's JSON", &caddy_json("1772712000250.5")),
        ("Caddy's JSON", &caddy_json("1772712000250000000")),
        ("Caddy's JSON", &caddy_json(r#""2026-03-05T13:00:00.250+0100""#)),
        ("Caddy's JSON", &caddy_json(r#""05/Mar/2026:12:00:00 +0000""#)),
        ("Caddy's JSON", &caddy_json("1772712090.25").replace("0.0002", r#""1m30s""#)),
        ("Caddy's console form", &console("2026/03/05 12:00:00.250")),
        ("Caddy's console form", &console("1.77271200025e+09")),
        (
            "Nginx Proxy Manager",
            r#"[05/Mar/2026:12:00:00 +0000] - 401 401 - POST https example.com "/login" [Client 192.0.2.1] [Length 12] [Gzip -] [Sent-to app] "curl/8 (x)" "-""#,
        ),
        (
            "Nginx Proxy Manager",
            r#"[05/Mar/2026:12:00:00 +0000] 401 - POST http example.com "/login" [Client 192.0.2.1] [Length 12] [Gzip -] "curl/8 (x)" "-""#,
        ),
        (
            "AWS ALB",
            r#"https 2026-03-05T12:00:02.100000Z app/web/50d 192.0.2.1:2817 10.0.0.1:80 0.001 2.000 0.000 401 401 34 12 "POST https://example.com:443/login HTTP/1.1" "curl/8 (x)" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn:aws:tg "Root=1-5" "example.com" "arn:aws:acm" 1 2026-03-05T12:00:00.099000Z "forward" "-" "-" "10.0.0.1:80" "401" "-" "-" TID_1"#,
        ),
        (
            "AWS Classic Load Balancer",
            r#"2026-03-05T12:00:00.100000Z web 192.0.2.1:2817 10.0.0.1:80 0.000073 0.001048 0.000057 401 401 0 12 "POST http://example.com:80/login HTTP/1.1" "curl/8 (x)" - -"#,
        ),
        (
            "AWS S3",
            r#"79a5 photos [05/Mar/2026:12:00:00 +0000] 192.0.2.1 arn:aws:iam::1:user/app 3E57 REST.POST.OBJECT login "POST /login HTTP/1.1" 401 AccessDenied 12 - 7 - "-" "curl/8 (x)" - s9lz= SigV4 TLS_AES_128_GCM_SHA256 AuthHeader photos.s3.amazonaws.com TLSv1.3 - -"#,
        ),
        ("CloudFront", CLOUDFRONT),
        (
            "CloudFront",
            &format!(
                "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent) cs-uri-query\n{CLOUDFRONT}"
            ),
        ),
        (
            "CloudFront's JSON",
            r#"{"date":"2026-03-05","time":"12:00:00","c-ip":"192.0.2.1","cs-method":"POST","cs-uri-stem":"/login","sc-status":"401","cs(User-Agent)":"curl/8 (x)"}"#,
        ),
        ("IIS", IIS),
        (
            "W3C",
            "#Software: Microsoft Internet Information Services 10.0\r\n#Fields: date time c-ip sc-status cs(User-Agent) cs-method cs-uri-stem\r\n2026-03-05 12:00:00 192.0.2.1 401 curl/8+(x) POST /login\r\n",
        ),
        (
            "Istio",
            r#"[2026-03-05T12:00:00.100Z] "POST /login HTTP/1.1" 401 - via_upstream - "-" 0 12 3 1 "-" "curl/8 (x)" "84961386" "example.com" "10.0.0.5:80" inbound|80|| 127.0.0.6:41854 10.0.0.5:80 192.0.2.1:37652 - default"#,
        ),
        (
            "Envoy's JSON",
            r#"{"start_time":"2026-03-05T12:00:00.100Z","method":"POST","x-envoy-origin-path":"/login","response_code":401,"bytes_sent":12,"duration":3,"x-forwarded-for":null,"user-agent":"curl/8 (x)","downstream_remote_address":"192.0.2.1:4711"}"#,
        ),
        (
            "Cloudflare's JSON",
            r#"{"ClientIP":"192.0.2.1","ClientRequestHost":"example.com","ClientRequestMethod":"POST","ClientRequestURI":"/login","ClientRequestUserAgent":"curl/8 (x)","EdgeEndTimestamp":1772712009000000000,"EdgeResponseStatus":401,"EdgeStartTimestamp":1772712000100000000,"RayID":"8c1"}"#,
        ),
    ] {
        assert_fully_read_as(name, log);
    }
}

#[test]
fn a_line_is_read_inside_its_wrappers() {
    let docker = |line: &str| {
        json!({"log": format!("{line}\n"), "stream": "stdout", "time": "2030-01-01T00:00:00Z"})
            .to_string()
    };
    let journal = |line: &str| json!({"_HOSTNAME": "web1", "MESSAGE": line}).to_string();
    let caddy = caddy_json("1772712000.25");
    for (format, line) in [("Combined", COMBINED), ("Caddy's JSON", &caddy), ("IIS", IIS)] {
        let syslog = "syslog or the journal";
        for (wrapper, log) in [
            ("syslog", format!("<190>1 2030-01-01T00:00:00Z web1 nginx - - - {line}")),
            (
                "syslog",
                format!("<190>1 2030-01-01T00:00:00Z 10.0.0.5 nginx 7 - [a b=\"c\"][d] {line}"),
            ),
            (syslog, format!("<190>Jan  1 00:00:00 web1 nginx: {line}")),
            (syslog, format!("-- Boot 5e1c --\nJan 11 00:00:00 10.0.0.5 nginx[77]: {line}")),
            (syslog, format!("2030-01-01T00:00:00.123456+00:00 web1 nginx[77]: {line}")),
            (syslog, format!("Tue 2030-01-01 00:00:00 UTC web1 nginx[77]: {line}")),
            ("Kubernetes' log file", format!("2030-01-01T00:00:00.1Z stdout F {line}")),
            ("kubectl's prefix", format!("[pod/web-7d/nginx] {line}")),
            ("Compose's prefix", format!("caddy-1  | {line}")),
            ("Compose's prefix", format!("\x1b[36mweb_1 |\x1b[0m {line}")),
            ("a timestamp", format!("2030-01-01T00:00:00.123456789Z {line}")),
            (
                "a timestamp inside Compose's prefix",
                format!("web-1  | 2030-01-01T00:00:00Z {line}"),
            ),
            ("Docker's JSON", docker(line)),
            ("the journal's JSON", journal(line)),
            ("the journal's JSON", json!({"MESSAGE": line.as_bytes()}).to_string()),
            ("the journal's export", format!("__CURSOR=s=1\nPRIORITY=6\nMESSAGE={line}\n_PID=7")),
            (syslog, format!("Jan 11 00:00:00 - nginx[77] {line}")),
        ] {
            assert_fully_read_as(&format!("{format} inside {wrapper}"), &log);
        }
    }
}

#[test]
fn a_guess_gets_a_warning() {
    for (name, log, warning) in [
        (
            "HAProxy",
            r#"192.0.2.1:33317 [05/Mar/2026:12:00:00.655] web~ app/one 10/0/30/69/109 401 12 - - ---- 1/1/1/1/0 0/0 {example.com|a b} {} "POST /login HTTP/1.1""#,
            "without a zone",
        ),
        (
            "IIS",
            "192.0.2.1, -, 3/5/26, 12:00:00, W3SVC2, WEB1, 10.0.0.5, 15, 163, 12, 401, 0, POST, /login, -,",
            "without a zone",
        ),
        (
            "Envoy",
            r#"[2026-03-05T12:00:00.100Z] "POST /login HTTP/2" 401 - 154 12 226 100 "203.0.113.9,192.0.2.1" "curl/8" "cc21" "example.com" "10.0.2.1:80""#,
            "use_remote_address",
        ),
        (
            "Caddy's JSON",
            &caddy_json("1772712001.75").replace("0.0002", "1500000000"),
            "nanoseconds",
        ),
        ("Combined", &format!("a b c {COMBINED}"), "which is the client is a guess"),
    ] {
        assert_contains!(warnings(&assert_read_as(name, log)), warning, "first at log:1");
    }
    for status in ["350 401 12", "200 401 12"] {
        let report = of_log("--limit 1/1m", &COMBINED.replace("401 12", status));
        assert_contains!(warnings(&report), "status and the size is a guess", "--format");
    }
}

#[test]
fn clients_are_never_merged_and_paths_never_dropped_silently() {
    let each = |line: &dyn Fn(u32) -> String| (0..200).map(line).collect::<String>();
    let with_upstream = |n| {
        format!("example.com {} \"203.0.113.9:80\"\n", gets(&format!("192.0.2.{n}"), [n]).trim())
    };
    for log in [each(&with_upstream), each(&with_upstream).replace(":80", "")] {
        let report = of_log("--limit 1/1m", &log);
        assert_eq!((totals(&report), &*warnings(&report)), ([200, 200, 0, 0, 200], "[]"));
    }
    let in_json = |members: &str| format!("{{\"msec\":1,{members}}}\n");
    for proxied in [
        each(&|n| format!("{} \"192.0.2.{n}\"\n", gets("10.0.0.1", [n]).trim())),
        each(&|n| format!("192.0.2.{n} {}", gets("10.0.0.1", [n]))),
        each(&|n| gets("10.0.0.1", [n]).replacen("- -", &format!("- 192.0.2.{n}"), 1)),
        each(&|n| {
            in_json(&format!(r#""remote_addr":"10.0.0.1","client_ip":"192.0.2.{n}, 10.0.0.2""#))
        }),
    ] {
        assert_contains!(warnings(&of_log("--limit 1/1m", &proxied)), "--trusted-proxy");
        assert_eq!(of_log("--limit 1/1m --trusted-proxy 10.0.0.0/8", &proxied)["clients"], 200);
    }
    assert_contains!(
        warnings(&of_log("--limit 1/1m", &in_json(r#""client":"shop""#))),
        "gave a name"
    );
    let rules = "[[rule]]\nname='a'\nmethods='POST'\nlimit='1/1m'";
    let without_method = in_json(r#""remote_addr":"fe80::1%12","uri":"/""#);
    assert_contains!(warnings(&with_rules(rules, &without_method)), "1 request had no method");
    assert_contains!(warnings(&of_log("--limit 1/1m", &gets("10.0.0.1", 0..200))), "one client");

    let pathless = of_log("--limit 1/1m", &each(&|n| line("192.0.2.1", n, "login", 200)));
    assert_eq!(pathless["without_path"], 200);
    assert_contains!(warnings(&pathless), "200 requests had no path");
}

#[test]
fn a_user_name_cannot_pass_for_another_client_or_format() {
    for user in [
        "a [01/Jan/2020:00:00:00 +0000] b",
        "x 198.51.100.1 - -",
        "| 198.51.100.1 - -",
        "a: b",
        "[1:2] a,",
    ] {
        assert_fully_read_as("Combined", &COMBINED.replacen("- -", &format!("- {user}"), 1));
    }
}

#[test]
fn an_unknown_log_is_an_error_that_points_to_the_flag() {
    let run = run("--limit 1/1m log", &[("log", b"192.0.2.1|noon|POST /login?key=hunter2\n")]);
    assert_eq!(run.code, 2);
    assert_contains!(run.err, "--format", "log_format", "line 1: 192.0.2.1|noon|POST /login");
    assert!(!run.err.contains("hunter2"));
}

#[test]
fn no_secret_in_a_line_is_shown() {
    let log = [
        &COMBINED.replace("/login?a=1", "/login;jsessionid=hunter2"),
        &COMBINED.replace("curl/8 (x)", "https://example.com/?key=hunter2"),
        &COMBINED.replace("curl/8 (x)", "sid=hunter2"),
        "GET /a key=hunter 200",
        "Cookie: sid=a.hunter; theme=dark",
        "X-Api-Key: hunter2",
        r#"{"password":"hunter","user":"al"}"#,
    ];
    let report = of_log("--limit 0/1m", &log.join("\n"));
    assert!(!report.to_string().contains("hunter"), "{report}");
    assert_eq!(report["skipped_examples"][0]["text"], "GET /a key=* 200");
    assert_eq!(report["skipped_examples"][3]["text"], r#"{"password":"*","user":"*"}"#);
}

#[test]
fn a_connection_that_haproxy_drops_is_not_a_request() {
    let dropped = "192.0.2.9:4711 [05/Mar/2026:12:00:00.655] web/1: SSL handshake failure";
    assert_eq!(totals(&of_log("--limit 1/1m", &format!("{dropped}\n{COMBINED}"))), [1, 1, 0, 1, 1]);
}

#[test]
fn lines_of_different_formats_share_one_counter() {
    let caddy = json!({"ts": 1_772_712_400.5, "duration": 400.5, "msg": "handled request", "status": 401,
        "request": {"remote_ip": "10.0.0.1", "method": "POST", "host": "a", "uri": "/login?a", "headers": {"X-Forwarded-For": ["192.0.2.1"]}}});
    let traefik = json!({"StartUTC": "2026-03-05T12:00:00.000000001Z", "ClientAddr": "10.0.0.1:4711", "ClientHost": "203.0.113.9, 192.0.2.1",
        "RequestMethod": "POST", "RequestPath": "/login?a", "DownstreamStatus": 401});
    for other in [
        r#"192.0.2.1 - some [body] [05/Mar/2026:13:00:00 +0100] "POST /login HTTP/1.0" 401 -"#,
        r#"192.0.2.1 ident "" [05/Mar/2026:12:00:00 +0000] "POST http://a/\x6cogin" 401 -"#,
        r#"example.com:443 192.0.2.1 - - [05/Mar/2026:12:00:00 +0000] "POST /login?\" HTTP/1.1" 401 1 "-" "a \"b\"" 0.003"#,
        r#"10.0.0.1 - - [05/Mar/2026:12:00:00 +0000] "POST /login HTTP/1.1" 401 1 "-" "curl" "203.0.113.9, 192.0.2.1""#,
        r#"192.0.2.1, 10.0.0.1 - - [05/Mar/2026:12:00:00 +0000] "POST /login HTTP/2.0" 401 1 "-" "-" 7 "web@file" "http://10.0.0.5:80" 2ms"#,
        &caddy.to_string(),
        &traefik.to_string(),
    ] {
        let rules = "trusted_proxies='10.0.0.0/8'\n[[rule]]\nname='a'\npath='/login'\nmethods='POST'\nlimit='1/10s'\ncount_on='401'";
        let attempt = |second| line("192.0.2.1", second, "POST /login HTTP/1.1", 401);
        let report = with_rules(rules, &format!("{other}\n{}{}", attempt(9), attempt(10)));
        assert_eq!(
            (totals(&report), &report["warnings"]),
            ([3, 2, 1, 0, 1], &json!([])),
            "{other}"
        );
    }
}
