//! Calendar quotas, bans, concurrency slots, overrides and the state file. The peer is Weirgate without
//! them.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;
use testkit::{Redis, free_port, get, post};
use tokio::runtime::Runtime;
use weirgate::{Algorithm, Bans, Limiter};

use crate::checks::{check, keys, limiter, read_figures};
use crate::machine::weirgate;
use crate::redis::{CPU, RATE, Side, load, settings};
use crate::report::{Better, Report, in_turn, median};
use crate::serve::{hello, start};
use crate::work::{Client, Row};
use crate::wrk::{self, Load, Server};

const RULES: &str = "
[[rule]]
name = 'api'
key = 'header:X-Key'
limit = '1000000/month'
record_usage = false
";

pub fn compare(report: &mut Report) {
    in_memory(report);
    in_redis(report);
    with_overrides(report);
    with_a_state_file(report);
}

pub fn month() -> Limiter {
    Limiter::new("bench", "1000/month in America/New_York".parse().unwrap())
}

fn fixed() -> Limiter {
    limiter("1000/30d", Algorithm::FixedWindow)
}

fn sliding() -> Limiter {
    limiter("100/1m", Algorithm::SlidingWindow)
}

fn slots() -> Limiter {
    Limiter::new("bench", "4 at once".parse().unwrap())
}

/// A thousand other keys are banned, so that a check has to look.
fn with_bans(limiter: Limiter) -> Limiter {
    let limiter = limiter.with_bans(Bans::new([Duration::from_mins(5)]));
    (0..1000).for_each(|key| limiter.ban(key, Duration::from_hours(1)).wait().unwrap());
    limiter
}

fn in_memory(report: &mut Report) {
    let ours = |limiter: Limiter| move |client: &Client| limiter.check(&client.user).wait();
    let peer = |limiter: Limiter| move |client: &Client| check(&limiter, &client.user);
    Row::new("a month, against a fixed window", 0.8).compare(
        report,
        || ours(month()),
        || peer(fixed()),
    );
    let rate = "100/1m".parse().unwrap();
    Row::new("a rate and a month, against a rate and a fixed window", None).compare(
        report,
        || ours(month().with_quota(rate)),
        || peer(fixed().with_quota(rate)),
    );
    Row::new("a limit with a ban, against one without", 0.8).compare(
        report,
        || ours(with_bans(sliding())),
        || peer(sliding()),
    );

    let holding = || {
        let limiter = slots();
        move |client: &Client| {
            read_figures(limiter.acquire(&client.user).wait().unwrap().decision())
        }
    };
    let reserving = || {
        let limiter = sliding();
        move |client: &Client| {
            let permit = limiter.acquire(&client.user).wait().unwrap();
            permit.refund().wait().unwrap();
            read_figures(permit.decision())
        }
    };
    Row::new("a slot, against acquiring and refunding", 1.0).compare(report, holding, reserving);
}

/// Like [`Refunding`], it does not wait for its second step, as the middleware does not.
#[derive(Clone)]
struct Holding(Limiter);

impl Side for Holding {
    async fn admits(&mut self, key: &str) -> bool {
        self.0.acquire(key).await.is_ok_and(|permit| permit.holds_slot())
    }
}

#[derive(Clone)]
struct Refunding(Limiter);

impl Side for Refunding {
    async fn admits(&mut self, key: &str) -> bool {
        let Ok(permit) = self.0.acquire(key).await else { return false };
        permit.refund();
        !permit.decision().is_degraded()
    }
}

fn in_redis(report: &mut Report) {
    let redis = Redis::start();
    let shared = |limiter: Limiter| limiter.with_store(settings().open(redis.url()).unwrap());
    let name = "Redis, a month, against a fixed window";
    under_load(report, name, 0.8, &redis, shared(month()), shared(fixed()));
    let name = "Redis, a slot, against acquiring and refunding";
    under_load(report, name, 1.0, &redis, Holding(shared(slots())), Refunding(shared(sliding())));

    let name = "Redis, a limit with a ban, against one without";
    if report.wants(name) {
        let banning = with_bans(shared(sliding()));
        banning.registry().sync().wait().unwrap();
        // The load flushes Redis, which is noticed only when a ban is next written or listed.
        under_load(report, name, 0.8, &redis, banning.clone(), shared(sliding()));
        assert_eq!(banning.registry().ban_count(), 1000);
        let calls = [banning, shared(sliding())].map(|limiter| {
            assert!(check(&limiter, "first"));
            let before = redis.script_calls();
            assert!(keys(1000, 7, 0).iter().all(|key| check(&limiter, key)));
            (redis.script_calls() - before) as f64 / 1000.0
        });
        report.add(format!("{name}, one caller"), Better::Lower("calls/check"), calls, 1.0);
    }
}

pub fn under_load(
    report: &mut Report,
    name: &str,
    target: f64,
    redis: &Redis,
    ours: impl Side,
    peer: impl Side,
) {
    if !report.wants(name) {
        return;
    }
    let runtime = Runtime::new().unwrap();
    let servers = std::slice::from_ref(redis);
    let many = keys(10_000, 7, 0).into();
    let [rate, cpu] = in_turn(
        9,
        || load(&runtime, servers, &ours, &many, 200_000),
        || load(&runtime, servers, &peer, &many, 200_000),
    );
    report.add(name, RATE, rate, target);
    report.add(format!("{name}, Redis's CPU"), CPU, cpu, None);
}

pub fn home(rules: &str) -> TempDir {
    let home = TempDir::new().unwrap();
    std::fs::write(home.path().join("rules.toml"), rules).unwrap();
    home
}

fn with_overrides(report: &mut Report) {
    const KEYS: u32 = 100_000;
    let home = home(&format!("{RULES}tiers.pro.limit = '9000000/month'"));
    let application = hello(home.path());
    let upstream = format!("--upstream http://127.0.0.1:{}", application.port);
    let rows = [
        ("as a proxy", &*upstream, "a tenth of", 10 * KEYS),
        ("as a proxy", &*upstream, "all", KEYS),
        ("for forward auth", "", "all", KEYS),
    ];
    for (role, flags, share, keys) in rows {
        let name =
            format!("serve {role} with 100,000 overrides, for {share} the keys, against none");
        if !report.wants(&name) {
            continue;
        }
        let admins = [free_port(), free_port()];
        let servers = admins.map(|admin| {
            let flags =
                format!("--config rules.toml --max-keys 1100000 --admin 127.0.0.1:{admin} {flags}");
            start(&weirgate(), home.path(), &flags)
        });
        for first in (1..=KEYS).step_by(1000) {
            let item = |number| json!({"key": format!("key-{number}"), "tier": "pro"});
            let body = json!({"overrides": Vec::from_iter((first..first + 1000).map(item))});
            assert_eq!(post(admins[0], "/v1/overrides", "application/json", body).status(), 200);
        }
        servers.iter().for_each(|server| visit(server, keys));
        wrk::compare(report, &name, 0.95, Load { keys, ..Load::root(200) }, servers);
    }
}

fn with_a_state_file(report: &mut Report) {
    const KEYS: u32 = 1_000_000;
    let home = home(RULES);
    let application = hello(home.path());
    let upstream = format!("--upstream http://127.0.0.1:{}", application.port);
    let serve = |flags: &str| {
        let flags = format!("--config rules.toml --max-keys 1100000 {flags}");
        start(&weirgate(), home.path(), &flags)
    };
    let mut has_file = false;
    for (role, flags) in [("as a proxy", &*upstream), ("for forward auth", "")] {
        let name = format!("serve {role} with a state file and 1,000,000 keys, against no file");
        if report.wants(&name) {
            let servers = [serve(&format!("{flags} --state-file state")), serve(flags)];
            servers.iter().for_each(|server| visit(server, KEYS));
            // Long enough that little of the saving falls into the peer's turn.
            let load = Load { keys: KEYS, seconds: 3, ..Load::root(200) };
            wrk::compare(report, &name, 0.9, load, servers);
            has_file = true;
        }
    }
    if has_file {
        let binary = weirgate();
        // The last one was killed, and so is each of these.
        let start_up = |_| {
            let began = Instant::now();
            let flags = "--config rules.toml --max-keys 1100000 --state-file state";
            let server = start(&binary, home.path(), flags);
            let response = get(server.port, "/").header("X-Key", "key-7").send();
            assert!(!response.field("ratelimit").contains("r=999999"));
            began.elapsed().as_secs_f64()
        };
        let name = "serve starts from that state file after a kill, against 2 s";
        report.add(name, Better::Lower("s"), [median((0..5).map(start_up).collect()), 2.0], 1.0);
    }
}

/// Sends a request for each of this many keys.
pub fn visit(server: &Server, keys: u32) {
    const CONNECTIONS: u32 = 50;
    let share = keys / CONNECTIONS;
    std::thread::scope(|scope| {
        for before in (0..keys).step_by(share as usize) {
            scope.spawn(move || visit_in_turn(server.port, before + 1, before + share));
        }
    });
}

fn visit_in_turn(port: u16, first: u32, last: u32) {
    let mut stream = get(port, "/").connect();
    let mut responses = stream.try_clone().unwrap();
    let reader = std::thread::spawn(move || {
        let mut all = String::new();
        responses.read_to_string(&mut all).unwrap();
        all.matches("HTTP/1.1 200").count()
    });
    for number in first..=last {
        let closing = if number == last { "Connection: close\r\n" } else { "" };
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\nX-Key: key-{number}\r\n{closing}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
    }
    assert_eq!(reader.join().unwrap(), (first..=last).count());
}
