//! The recipes in `deploy/`, with only their ports changed, against the real programs.

use std::process::Command;

use testkit::{Process, Redis, Request, free_port, get, post, program};

use crate::application::Application;
use crate::command::*;

const RULES: &str = "
[[rule]]
name = 'login'
path = '/login'
methods = ['POST']
host = 'example.com'
limit = '2/1h'
tier = 'header:X-Plan'
tiers.pro = { limit = '99/1h' }
[[rule]]
name = 'keyed'
path = '/keyed'
key = 'query:key'
limit = '9/1h'
on_store_failure = 'deny'
";

fn holds(files: &[&str], flags: &str, mut proxy: Command, passes_fields_on: bool) {
    let (application, mut redis, port) = (Application::start(), Redis::start(), free_port());
    let mut server = Server::with_rules(
        RULES,
        &format!(
            "--trusted-proxy 127.0.0.1 --store {} --store-timeout 1500ms {flags}",
            redis.url()
        ),
    );
    let ports = [
        (8000, port),
        (8080, server.port),
        (9090, server.admin),
        (3000, application.port),
        (8081, free_port()),
        (8082, free_port()),
    ];
    let home = folder(&[]);
    for file in files {
        let text = std::fs::read_to_string(repository().join("deploy").join(file)).unwrap();
        let words = text.split_inclusive(|c: char| !c.is_ascii_digit()).map(|word| {
            ports
                .iter()
                .find_map(|(from, to)| {
                    Some(format!("{to}{}", word.strip_prefix(&from.to_string())?))
                })
                .unwrap_or(word.into())
        });
        // Where nginx may write without being root.
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let text = words
            .collect::<String>()
            .replace("\nhttp {", &format!("\nhttp {{ access_log off; {temporary}"));
        std::fs::write(home.path().join(file.rsplit('/').next().unwrap()), text).unwrap();
    }
    let _proxy = Process::serving(proxy.current_dir(home.path()).env("HOME", home.path()), port);
    testkit::eventually("the proxy has its routes", || get(port, "/free").status() == 200);
    assert_eq!(get(port, "/free").send().header("ratelimit"), None);

    let login = post(port, "/login?next=1", "text/plain", "x".repeat(200_000))
        .host("example.com")
        .from("127.0.0.2");
    let first = login.send();
    assert_eq!(
        (&first.json()["target"], &first.json()["received"]),
        (&"/login?next=1".into(), &200_000.into())
    );
    assert_eq!(first.header("ratelimit"), passes_fields_on.then(|| r#""login";r=1;t=3600"#.into()));
    assert_eq!(login.status(), 200, "each request is charged once");

    let login = Request::new(port, "POST", "/login")
        .header("Content-Length", "0")
        .host("example.com")
        .from("127.0.0.2");
    let forgeries = [
        ("X-Forwarded-For", "192.0.2.1"),
        ("X-Forwarded-Uri", "/free"),
        ("X-Forwarded-Method", "GET"),
        ("X-Forwarded-Host", "other"),
        ("X-Plan", "pro"),
        ("Content-Type", "application/grpc"),
        ("Connection", "X-Forwarded-Uri, X-Forwarded-For"),
    ];
    let served = application.requests();
    for (name, value) in forgeries {
        let refusal = login.clone().header(name, value).send();
        assert_eq!(
            (refusal.status, &refusal.json()["code"]),
            (429, &"rate_limited".into()),
            "{name}"
        );
        assert!((3500..=3600).contains(&refusal.field("retry-after").parse().unwrap()));
    }
    assert_eq!(get(port, "/keyed?key=a&key=b").status(), 400);
    assert_eq!(application.requests(), served);
    let other = login.clone().from("127.0.0.3").header("X-Plan", "pro").send();
    assert_eq!((other.status, other.json()["headers"].get("x-plan")), (200, None));

    redis.process.kill();
    assert_eq!(get(port, "/keyed?key=a").status(), 503);

    server.process.signal("STOP");
    assert_eq!(login.send().json()["received"], 0, "a hung limiter lets requests pass");
    server.process.kill();
    assert_eq!(
        [(); 3].map(|()| login.send().json()["received"].clone()),
        [0; 3],
        "so does a dead one"
    );
}

#[test]
fn nginx() {
    let mut nginx = Command::new(program(&["nginx"]));
    nginx.args([
        "-p",
        ".",
        "-c",
        "nginx.conf",
        "-e",
        "stderr",
        "-g",
        "daemon off; master_process off; pid nginx.pid;",
    ]);
    holds(&["nginx.conf"], "--refusal-status 403", nginx, true);
}

#[test]
#[cfg(feature = "test-caddy-and-traefik")]
fn caddy() {
    let mut caddy = Command::new(program(&["caddy"]));
    caddy.args(["run", "--config", "Caddyfile"]);
    holds(&["Caddyfile"], "", caddy, true);
}

#[test]
#[cfg(feature = "test-caddy-and-traefik")]
fn traefik() {
    let mut traefik = Command::new(program(&["traefik"]));
    traefik.args(["--configFile", "traefik.yml"]);
    holds(&["traefik/traefik.yml", "traefik/routes.yml"], "", traefik, false);
}
