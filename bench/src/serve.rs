//! `weirgate serve` on one core, against nginx's `limit_req` and against itself.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use testkit::{Process, free_port, program};

use crate::machine::{on_cores, weirgate};
use crate::report::Report;
use crate::wrk::{self, Load, Server};

pub fn compare(report: &mut Report) {
    let binary = weirgate();
    let home = TempDir::new().unwrap();
    let home = home.path();
    let serve = |flags: &str| start(&binary, home, flags);
    let application = hello(home);
    let upstream = format!("--upstream http://127.0.0.1:{}", application.port);

    for duel in DUELS {
        if !report.wants(duel.name) {
            continue;
        }
        let launch = |server: &OsStr| on_cores(0..duel.workers, server);
        let servers = duel.start(launch, &binary, home, application.port);
        wrk::compare(report, duel.name, duel.target, duel.load(), servers);
    }
    let with_admin = || format!("--admin 127.0.0.1:{}", free_port());
    for (name, flags) in [
        ("serve with metrics, against none", with_admin()),
        ("serve with an access log, against none", "--access-log access.log".into()),
    ] {
        if report.wants(name) {
            let servers =
                [&*flags, ""].map(|more| serve(&format!("--limit 1000000/1s {upstream} {more}")));
            wrk::compare(report, name, None, Load::api(200), servers);
        }
    }
    let name = "serve with capacity auto, against a limit";
    if report.wants(name) {
        let servers = ["", "--limit 1000000/1s"].map(|flags| serve(&format!("{upstream} {flags}")));
        wrk::compare(report, name, 0.97, Load::api(200), servers);
    }
    for Growth { name, many, file, path, host } in GROWTHS {
        if report.wants(name) {
            let servers = [many, 10].map(|size| {
                let rules = format!("rules-{size}.toml");
                std::fs::write(home.join(&rules), file(size)).unwrap();
                serve(&format!("--config {rules}"))
            });
            wrk::compare(report, name, 0.8, Load { path, host, ..Load::root(200) }, servers);
        }
    }
}

pub fn start(binary: &Path, home: &Path, flags: &str) -> Server {
    start_with(on_cores(0..1, binary), home, flags)
}

/// The server has a worker for each core that `command` may use.
fn start_with(mut command: Command, home: &Path, flags: &str) -> Server {
    let port = free_port();
    command.args(["serve", "--listen", &format!("127.0.0.1:{port}")]);
    command.args(flags.split_whitespace()).current_dir(home).env("WEIRGATE_STATE_FILE", "none");
    Server { process: Process::serving(&mut command, port), port }
}

/// The same limits in both proxies.
pub struct Duel {
    name: &'static str,
    /// The rules, each with its key for Weirgate and for nginx.
    keys: &'static [[&'static str; 2]],
    refuses: bool,
    workers: usize,
    target: Option<f64>,
}

const ADDRESS: [&str; 2] = ["ip", "$binary_remote_addr"];
const API_KEY: [&str; 2] = ["header:X-Key", "$http_x_key"];
const GLOBAL: [&str; 2] = ["global", "all"];

pub const ONE_LIMIT: Duel = Duel {
    name: "serve as a reverse proxy",
    keys: &[ADDRESS],
    refuses: false,
    workers: 1,
    target: Some(1.0),
};
pub const THREE_RULES: Duel =
    Duel { name: "serve with three rules", keys: &[ADDRESS, API_KEY, GLOBAL], ..ONE_LIMIT };
pub const REFUSING: Duel = Duel { name: "serve refusing", refuses: true, ..ONE_LIMIT };
const DUELS: [Duel; 5] = [
    ONE_LIMIT,
    THREE_RULES,
    REFUSING,
    Duel {
        name: "serve with two workers, all admitted",
        keys: &[API_KEY],
        refuses: false,
        workers: 2,
        target: None,
    },
    Duel {
        name: "serve with two workers, all refused",
        keys: &[API_KEY],
        refuses: true,
        workers: 2,
        target: None,
    },
];

impl Duel {
    /// Starts Weirgate and nginx, each with the command that `launch` makes of its program.
    pub fn start(
        &self,
        launch: impl Fn(&OsStr) -> Command,
        binary: &Path,
        home: &Path,
        application: u16,
    ) -> [Server; 2] {
        std::fs::write(home.join("duel.toml"), self.rules_file()).unwrap();
        let flags = format!("--config duel.toml --upstream http://127.0.0.1:{application}");
        let ours = start_with(launch(binary.as_ref()), home, &flags);
        [ours, self.nginx(launch(program(&["nginx"]).as_ref()), home, application)]
    }

    pub fn load(&self) -> Load<'static> {
        let status = if self.refuses { 429 } else { 200 };
        // Two workers would wait for each other on one client's counter.
        if self.workers > 1 { Load { keys: 1000, ..Load::root(status) } } else { Load::api(status) }
    }

    fn rules_file(&self) -> String {
        let limit = if self.refuses { "1/1m" } else { "1000000/1s" };
        let rule = |(n, [key, _]): (usize, &[&str; 2])| {
            format!("[[rule]]\nname = 'api{n}'\nkey = '{key}'\nlimit = '{limit}'\n")
        };
        self.keys.iter().enumerate().map(rule).collect()
    }

    fn nginx(&self, command: Command, home: &Path, application: u16) -> Server {
        let (rate, burst) =
            if self.refuses { ("1r/m", "") } else { ("1000000r/s", "burst=1000000 nodelay") };
        let mut shared = format!(
            "limit_req_status 429; upstream app {{ server 127.0.0.1:{application}; keepalive 128; keepalive_requests 1000000000; }}"
        );
        let mut location = String::from(
            "proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ''; \
             proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; \
             proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;",
        );
        for (n, [_, key]) in self.keys.iter().enumerate() {
            shared += &format!("limit_req_zone {key} zone=api{n}:10m rate={rate};");
            location += &format!("limit_req zone=api{n} {burst};");
        }
        nginx(command, self.workers, home, &shared, &location)
    }
}

/// A large rules file, against the same with 10 items. The request matches one rule in each.
struct Growth {
    name: &'static str,
    many: u32,
    file: fn(u32) -> String,
    path: &'static str,
    host: &'static str,
}

const GROWTHS: [Growth; 4] = [
    Growth {
        name: "serve with 1,000 path rules, against 10",
        many: 1000,
        file: |size| rules(size, |n| format!("path = '/api/*/service{n}/**'")),
        path: "/api/v1/service7/items",
        host: "example.com",
    },
    Growth {
        name: "serve with 10,000 host rules, against 10",
        many: 10_000,
        file: |size| rules(size, |n| format!("host = ['site{n}.example', '*.site{n}.example']")),
        path: "/",
        host: "www.site7.example",
    },
    Growth {
        name: "serve with 10,000 network rules, against 10",
        many: 10_000,
        file: |size| rules(size, |n| format!("clients = {}", network(size - 1 - n))),
        path: "/",
        host: "example.com",
    },
    Growth {
        name: "serve with 300,000 networks in a rule, against 10",
        many: 300_000,
        file: |size| {
            let networks: Vec<String> = (0..size).rev().map(network).collect();
            rules(1, |_| format!("clients = [{}]", networks.join(",")))
        },
        path: "/",
        host: "example.com",
    },
];

fn rules(count: u32, condition: impl Fn(u32) -> String) -> String {
    let rule = |n| format!("[[rule]]\nname = 'rule{n}'\n{}\nlimit = '1000000/1s'\n", condition(n));
    (0..count).map(rule).collect()
}

/// The first network has the load's address. The others have from 20 to 32 bits, as lists of abusers do.
fn network(number: u32) -> String {
    match number {
        0 => "'127.0.0.1/32'".into(),
        _ => format!("'{}/{}'", Ipv4Addr::from((10 << 24) + (number << 12)), 20 + number % 13),
    }
}

/// The application behind the proxies. It shares its core with the load.
pub fn hello(home: &Path) -> Server {
    nginx(on_cores(1..2, program(&["nginx"])), 1, home, "", "return 200 hello;")
}

/// With no log of requests or refusals, and no cap on the requests of a connection.
fn nginx(
    mut command: Command,
    workers: usize,
    home: &Path,
    shared: &str,
    location: &str,
) -> Server {
    let port = free_port();
    // Without `reuseport`, one of two workers would take most connections.
    let (processes, sharing) = match workers {
        1 => ("master_process off".into(), ""),
        workers => (format!("worker_processes {workers}"), "reuseport"),
    };
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let settings = format!(
        "daemon off; {processes}; pid {port}.pid; error_log stderr crit; events {{ worker_connections 1000; }} \
         http {{ access_log off; keepalive_requests 1000000000; {temporary} {shared} server {{ listen 127.0.0.1:{port} {sharing}; location / {{ {location} }} }} }}"
    );
    std::fs::write(home.join("nginx.conf"), settings).unwrap();
    command.args(["-p", ".", "-c", "nginx.conf", "-e", "stderr"]).current_dir(home);
    Server { process: Process::serving(&mut command, port), port }
}
