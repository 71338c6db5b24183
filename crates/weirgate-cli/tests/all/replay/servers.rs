//! Logs that real servers have just written. Each server responds with 401, and logs to `log`.

use std::process::Command;

use testkit::{Process, Request, eventually, free_port};

use super::*;
use crate::nginx;

/// Runs `server`, and checks that its log is read. `settings` go into the file `name`, with a port
/// in place of `PORT`.
fn assert_log_is_read(mut server: Command, name: &str, settings: &str, flags: &[&str]) {
    let port = free_port();
    let home = folder(&[(name, settings.replace("PORT", &port.to_string()).as_bytes())]);
    let _server = Process::serving(server.current_dir(home.path()).env("HOME", home.path()), port);
    eventually("the server has its routes", || testkit::get(port, "/").status() == 401);
    for from in ["127.0.0.2", "127.0.0.2", "127.0.0.2", "127.0.0.3"] {
        let request = Request::new(port, "POST", "/login?a=b").header("Content-Length", "0");
        assert_eq!(request.header("User-Agent", "a (b; c) d").from(from).status(), 401);
    }
    let rules = "[[rule]]\nname='a'\npath='/login'\nmethods='POST'\nlimit='2/1h'\ncount_on='401'";
    std::fs::write(home.path().join("rules.toml"), rules).unwrap();
    let replay = || {
        let run = finish(
            weirgate("replay --json --config rules.toml log").args(flags).current_dir(home.path()),
        );
        serde_json::from_str::<Value>(&run.out).unwrap_or_default()
    };
    eventually("the log has the requests", || replay()["rules"][0]["requests"] == 4);

    let report = replay();
    let refused = &report["rules"][0]["top_clients"][0];
    assert_eq!(
        [&refused["client"], &refused["refused"]],
        [&json!("127.0.0.2"), &json!(1)],
        "{settings}"
    );
    assert_eq!(refused["user_agents"], json!(["a (b; c) d"]), "{settings}");
    let time: jiff::Timestamp = refused["last_refused"].as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time).as_secs().abs() < 600, "{settings}");
}

#[test]
fn nginx_is_read_by_default_in_json_and_by_its_own_format() {
    let json = r#"log_format mine escape=json '{"time_local":"$time_local","remote_addr":"$remote_addr",'
        '"request":"$request","status":$status,"request_time":$request_time,"http_user_agent":"$http_user_agent"}';"#;
    let own = r#"log_format mine '$msec $host $http_user_agent [$request_length] $status '
        '$request_method $uri$is_args$args $remote_addr:$remote_port';"#;
    for (directive, name, flags) in
        [("", "", &[][..]), (json, "mine", &[]), (own, "mine", &["--format", own])]
    {
        let settings = format!(
            "events {{}}\nhttp {{ {directive} server {{ listen 127.0.0.1:PORT; access_log log {name}; return 401; }} }}"
        );
        assert_log_is_read(nginx::command(), "nginx.conf", &nginx::unprivileged(&settings), flags);
    }
}

#[cfg(feature = "test-caddy-and-traefik")]
#[test]
fn caddy_is_read_in_its_forms() {
    for format in [
        "json",
        "console",
        "json {\ntime_format unix_nano\nduration_format nano\n}",
        "console {\ntime_format rfc3339_nano\nduration_format string\n}",
        "json {\ntime_format wall_milli\n}",
    ] {
        let settings = format!(
            "{{\nadmin off\n}}\nhttp://:PORT {{\nbind 127.0.0.1\nlog {{\noutput file log\nformat {format}\n}}\nrespond 401\n}}"
        );
        assert_log_is_read(
            command_of("caddy", "run --config Caddyfile"),
            "Caddyfile",
            &settings,
            &[],
        );
    }
}

#[cfg(feature = "test-envoy")]
#[test]
fn envoy_is_read_by_default() {
    let kind = |name| format!("type.googleapis.com/envoy.extensions.{name}");
    let manager = json!({
        "@type": kind("filters.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "a",
        "use_remote_address": true,
        "access_log": [{"name": "file", "typed_config": {"@type": kind("access_loggers.file.v3.FileAccessLog"), "path": "log"}}],
        "route_config": {"virtual_hosts": [{"name": "a", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "direct_response": {"status": 401}}]}]},
        "http_filters": [{"name": "router", "typed_config": {"@type": kind("filters.http.router.v3.Router")}}],
    });
    let settings = json!({"static_resources": {"listeners": [{
        "address": {"socket_address": {"address": "127.0.0.1", "port_value": "PORT"}},
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    }]}});
    let envoy = crate::recipes::envoy("envoy.json --file-flush-interval-msec 50");
    assert_log_is_read(envoy, "envoy.json", &settings.to_string(), &[]);
}
