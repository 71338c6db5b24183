//! The recipes in `deploy/`, with only their ports changed, against the real programs.

use std::process::Command;
use std::sync::Arc;

use testkit::{Process, Redis, Request, free_port, get, post};

use crate::application::Application;
use crate::command::*;
use crate::nginx;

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
[[rule]]
name = 'moved'
path = '/moved'
limit = '1/1h'
";

pub fn deployed(file: &str) -> String {
    std::fs::read_to_string(repository().join("deploy").join(file)).unwrap()
}

/// Replaces the recipe's port numbers with free ports.
pub fn with_ports(text: &str, ports: &[(&str, u16)]) -> String {
    let change = |word: &str| {
        let digits = word.trim_end_matches(|c: char| !c.is_ascii_digit());
        match ports.iter().find(|(from, _)| *from == digits) {
            Some((from, to)) => word.replacen(from, &to.to_string(), 1),
            None => word.into(),
        }
    };
    text.split_inclusive(|c: char| !c.is_ascii_digit()).map(change).collect()
}

#[cfg(feature = "test-envoy")]
pub fn envoy(file: &str) -> Command {
    command_of(
        "envoy",
        &format!("--disable-hot-restart --concurrency 2 --log-level warn -c {file}"),
    )
}

struct Recipe {
    files: &'static [&'static str],
    /// Weirgate's flags, as given at the top of the recipe.
    flags: &'static str,
    command: fn() -> Command,
    forwards_headers: bool,
    /// The comments that a user behind a load balancer turns into settings.
    for_balancer: &'static [&'static str],
}

/// A running recipe.
struct Site {
    port: u16,
    server: Server,
    application: Arc<Application>,
    _proxy: Process,
    _home: tempfile::TempDir,
}

impl Recipe {
    fn start(&self, flags: &str, edit: impl Fn(String) -> String) -> Site {
        let application = Application::start();
        let port = free_port();
        let usual = "--trusted-proxy 127.0.0.1";
        let server = Server::with_rules(RULES, &format!("{usual} {} {flags}", self.flags));
        let ports = [
            ("8000", port),
            ("8080", server.port),
            ("9090", server.admin),
            ("3000", application.port),
            ("8081", free_port()),
            ("8082", free_port()),
        ];
        let home = folder(&[]);
        for file in self.files {
            let name = file.rsplit('/').next().unwrap();
            let text = nginx::unprivileged(&edit(with_ports(&deployed(file), &ports)));
            std::fs::write(home.path().join(name), text).unwrap();
        }
        let mut command = (self.command)();
        let proxy =
            Process::serving(command.current_dir(home.path()).env("HOME", home.path()), port);
        testkit::eventually("the proxy has its routes", || get(port, "/free").status() == 200);
        Site { port, server, application, _proxy: proxy, _home: home }
    }
}

fn login(port: u16) -> Request {
    let request = Request::new(port, "POST", "/login").header("Content-Length", "0");
    request.host("example.com").from("127.0.0.2")
}

const FORGERIES: [(&str, &str); 8] = [
    ("X-Forwarded-For", "192.0.2.1"),
    ("X-Forwarded-Uri", "/free"),
    ("X-Forwarded-Method", "GET"),
    ("X-Forwarded-Host", "other"),
    ("X-Original-URL", "http://other/free"),
    ("X-Plan", "pro"),
    ("Content-Type", "application/grpc"),
    ("Connection", "X-Forwarded-Uri, X-Forwarded-For"),
];

/// Envoy itself rejects some forgeries: apparent gRPC, and a `Connection` that names its headers.
fn is_envoys_own_refusal(response: &testkit::Response) -> bool {
    response.header("grpc-status").is_some_and(|status| status != "0")
        || (response.status == 400 && response.field("server") == "envoy")
}

fn enforces_limits(recipe: &Recipe) {
    let mut redis = Redis::start();
    let Site { port, mut server, application, _proxy, _home } =
        recipe.start(&format!("--store {} --store-timeout 1500ms", redis.url()), |text| text);
    let forwards_headers = recipe.forwards_headers;
    assert_eq!(get(port, "/free").send().header("ratelimit"), None);

    let login = post(port, "/login?next=1", "text/plain", "x".repeat(200_000))
        .host("example.com")
        .from("127.0.0.2");
    let first = login.send();
    assert_eq!(
        (&first.json()["target"], &first.json()["received"]),
        (&"/login?next=1".into(), &200_000.into())
    );
    assert_eq!(first.header("ratelimit"), forwards_headers.then(|| r#""login";r=1;t=3600"#.into()));
    assert_eq!(login.status(), 200, "each request is charged once");

    let login = self::login(port);
    let served = application.requests();
    for (name, value) in FORGERIES {
        let refusal = login.clone().header(name, value).send();
        if is_envoys_own_refusal(&refusal) {
            continue;
        }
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

fn forwards_other_headers(recipe: &Recipe) {
    let site = recipe.start("--headers legacy --cors-origin https://app.example", |text| text);
    let request = login(site.port).header("Origin", "https://app.example");
    let [first, _, refusal] = [(); 3].map(|()| request.send());
    let remaining = recipe.forwards_headers.then(|| "1".into());
    assert_eq!(first.header("x-ratelimit-remaining"), remaining);
    assert_eq!(first.header("ratelimit"), None);

    assert_eq!((refusal.status, &*refusal.field("x-ratelimit-limit")), (429, "2"));
    assert!(refusal.header("x-ratelimit-reset").is_some());
    assert_eq!(refusal.field("access-control-allow-origin"), "https://app.example");
    assert_eq!(refusal.field("access-control-allow-credentials"), "true");
    testkit::assert_contains!(refusal.field("access-control-expose-headers"), "Retry-After");
    testkit::assert_contains!(refusal.field("vary"), "Origin");
}

/// Runs with the recipe's limit on head size, and without it, so that Weirgate rejects the heads.
fn unusual_heads_do_not_bypass_limits(recipe: &Recipe) {
    let uncapped = |text: String| text.replace("32KB", "1MB").replace("32768", "1048576");
    for site in [recipe.start("", |text| text), recipe.start("", uncapped)] {
        let login = login(site.port);
        assert_eq!(login.statuses(), [200, 200, 429]);
        let served = site.application.requests();
        let padded = |size| login.clone().header("X-Pad", "x".repeat(size));
        let many_fields = (0..200).fold(login.clone(), |all, n| all.header(&format!("X-{n}"), "1"));
        let odd_target = Request::new(site.port, "POST", "/login?<\"").host("example.com");
        let odd = [padded(100_000), padded(900_000), many_fields, odd_target.from("127.0.0.2")];
        for request in odd.iter().cycle().take(40) {
            // The proxy may close the connection without a response.
            _ = std::io::Read::read(&mut request.open(), &mut [0]);
            assert_eq!(login.status(), 429);
        }
        assert_eq!(site.application.requests(), served);
    }
}

fn distinguishes_a_load_balancers_clients(recipe: &Recipe) {
    let site = recipe.start("--trusted-proxy 127.0.0.2", |text| {
        let uncomment = |text: String, line: &&str| text.replace(&format!("# {line}"), line);
        recipe.for_balancer.iter().fold(text, uncomment).replace("192.0.2.10", "127.0.0.2")
    });
    let from =
        |client: u8| login(site.port).header("X-Forwarded-For", format!("198.51.100.{client}"));
    for client in 1..=5 {
        assert_eq!(from(client).statuses(), [200, 200, 429]);
    }
    for (name, value) in &FORGERIES[1..7] {
        let refusal = from(1).header(name, value).send();
        assert!(refusal.status == 429 || is_envoys_own_refusal(&refusal), "{name}");
    }
    let stranger = |client| from(client).from("127.0.0.3").status();
    assert_eq!([6, 7, 8].map(stranger), [200, 200, 429]);
}

macro_rules! cases {
    ($name:ident, $recipe:expr) => {
        mod $name {
            use super::*;

            pub(super) const RECIPE: Recipe = $recipe;

            #[test]
            fn enforces_limits() {
                super::enforces_limits(&RECIPE);
            }

            #[test]
            fn forwards_other_headers() {
                super::forwards_other_headers(&RECIPE);
            }

            #[test]
            fn unusual_heads_do_not_bypass_limits() {
                super::unusual_heads_do_not_bypass_limits(&RECIPE);
            }

            #[test]
            fn distinguishes_a_load_balancers_clients() {
                super::distinguishes_a_load_balancers_clients(&RECIPE);
            }
        }
    };
}

cases!(
    with_nginx,
    Recipe {
        files: &["nginx.conf"],
        flags: "--forward-auth-headers x-forwarded --refusal-status 403",
        command: nginx::command,
        forwards_headers: true,
        for_balancer: &["set_real_ip_from", "real_ip_header"],
    }
);

#[test]
fn nginx_limits_a_return_in_a_named_location() {
    let site = with_nginx::RECIPE.start("", |text| text);
    assert_eq!(get(site.port, "/moved").statuses(), [301, 429]);
}

#[test]
fn nginx_may_describe_the_request_in_x_original() {
    let flags = "--forward-auth-headers x-original --refusal-status 403";
    let site = Recipe { flags, ..with_nginx::RECIPE }.start("", |text| {
        text.replace("X-Forwarded-Uri ", "X-Original-URL $scheme://$http_host")
            .replace("X-Forwarded-Method", "X-Original-Method")
    });
    assert_eq!(login(site.port).statuses(), [200, 200, 429]);
    for (name, value) in FORGERIES {
        assert_eq!(login(site.port).header(name, value).status(), 429, "{name}");
    }
}

#[cfg(feature = "test-envoy")]
cases!(
    with_ext_authz,
    Recipe {
        files: &["envoy/ext_authz.yaml"],
        flags: "--forward-auth-headers none --refusal-status 403",
        command: || envoy("ext_authz.yaml"),
        forwards_headers: true,
        for_balancer: &[],
    }
);

#[cfg(feature = "test-caddy-and-traefik")]
cases!(
    with_caddy,
    Recipe {
        files: &["Caddyfile"],
        flags: "--forward-auth-headers x-forwarded",
        command: || command_of("caddy", "run --config Caddyfile"),
        forwards_headers: true,
        for_balancer: &["trusted_proxies", "header_up"],
    }
);

#[cfg(feature = "test-caddy-and-traefik")]
cases!(
    with_traefik,
    Recipe {
        files: &["traefik/traefik.yml", "traefik/routes.yml"],
        flags: "--forward-auth-headers x-forwarded",
        command: || command_of("traefik", "--configFile traefik.yml"),
        forwards_headers: false,
        for_balancer: &["forwardedHeaders"],
    }
);
