//! What the status page costs a gateway that has 100,000 clients.
//!
//! A browser would take a core from the load. So a thread makes the page's calls, at the page's pace.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use serde_json::json;
use testkit::{Redis, free_port, get, post};

use crate::machine::{cpu_seconds, weirgate};
use crate::plans::{home, visit};
use crate::report::{Better, Report};
use crate::serve::{hello, start};
use crate::wrk::{self, Load};

const RULES: &str =
    "[[rule]]\nname = 'api'\nkey = 'header:X-Key'\nlimit = ['1000/1s', '1000000/month']\n";
const CLIENTS: u32 = 100_000;
const ACCOUNTS: u32 = 10_000;
const BANS: u32 = 1000;
const PAUSE: Duration = Duration::from_secs(2);
const WATCHED: Duration = Duration::from_secs(90);

pub fn compare(report: &mut Report) {
    let home = home(RULES);
    let application = hello(home.path());
    let serve = |flags: &str| {
        let flags =
            format!("--config rules.toml --upstream http://127.0.0.1:{} {flags}", application.port);
        start(&weirgate(), home.path(), &flags)
    };
    let load = Load { keys: CLIENTS, seconds: 3, ..Load::root(200) };

    let name = "serve with an admin listener, against none";
    if report.wants(name) {
        let servers = [serve(&format!("--admin 127.0.0.1:{}", free_port())), serve("")];
        wrk::compare(report, name, None, load, servers);
    }
    for is_shared in [false, true] {
        let name =
            format!("an open status page {}", if is_shared { "on Redis" } else { "in memory" });
        if !report.wants(&name) {
            continue;
        }
        let sides = [(); 2].map(|()| (free_port(), is_shared.then(Redis::start)));
        let servers = sides.each_ref().map(|(admin, redis)| {
            let store =
                redis.as_ref().map(|it| format!("--store {} --store-timeout 20s", it.url()));
            let server = serve(&format!("--admin 127.0.0.1:{admin} {}", store.unwrap_or_default()));
            fill(*admin);
            visit(&server, CLIENTS);
            server
        });
        let (admin, process) = (sides[0].0, servers[0].process.id());
        let (running, stopped) = channel();
        let before = cpu_seconds(process);
        let page = std::thread::spawn(move || watch(admin, &stopped));
        // A ratio of throughputs is too noisy to show 2%, so the page's own work is measured too.
        std::thread::sleep(WATCHED);
        let percent = 100.0 * (cpu_seconds(process) - before) / WATCHED.as_secs_f64();
        report.add(
            format!("{name}, against 2% of a core"),
            Better::Lower("%"),
            [percent, 2.0],
            1.0,
        );
        wrk::compare(report, &format!("{name}, against none"), 0.98, load, servers);
        drop(running);
        page.join().unwrap();
    }
}

fn fill(admin: u16) {
    let accounts = (1..=ACCOUNTS).map(|n| {
        ("/v1/accounts", json!({"name": format!("customer {n}"), "keys": [format!("key-{n}")]}))
    });
    let bans = (0..BANS)
        .map(|n| ("/v1/bans", json!({"rule": "api", "key": format!("banned-{n}"), "ttl": "1h"})));
    for (route, body) in accounts.chain(bans) {
        assert_eq!(post(admin, route, "application/json", body).status(), 200);
    }
}

fn watch(admin: u16, stopped: &Receiver<()>) {
    let mut lists = ["accounts", "bans", "overrides"].map(|list| (list, Instant::now()));
    loop {
        for route in ["/v1/status", "/v1/clients", "/v1/instances"] {
            assert_eq!(get(admin, route).status(), 200);
        }
        for (list, due) in lists.iter_mut().filter(|(_, due)| *due <= Instant::now()) {
            let found =
                post(admin, "/v1/search", "application/json", json!({"list": list, "limit": 5}))
                    .send()
                    .json();
            *due = Instant::now() + Duration::from_millis(found["refresh_ms"].as_u64().unwrap());
        }
        if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
