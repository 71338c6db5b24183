//! The usage record, accounts and reports. The peer is Weirgate without them.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, stream};
use serde_json::json;
use testkit::{Redis, free_port, get, post};
use tokio::runtime::Runtime;
use weirgate::{Limiter, ManualClock, MemoryStore};

use crate::checks::{check, keys};
use crate::machine::{megabytes, weirgate};
use crate::plans::{home, month, under_load, visit};
use crate::redis::settings;
use crate::report::{Better, Report};
use crate::serve::{hello, start};
use crate::work::{Client, Row};
use crate::wrk::{self, Load};

const RULES: &str = "[[rule]]\nname = 'api'\nkey = 'header:X-Key'\nlimit = '1000000/month'\n";
/// In a report, each client has come on this many of 30 days.
const DAYS_USED: u32 = 3;

pub fn compare(report: &mut Report) {
    in_the_library(report);
    in_the_command(report);
    with_accounts(report);
    for is_shared in [false, true] {
        reports(report, is_shared);
    }
}

fn in_the_library(report: &mut Report) {
    let ours = || {
        let limiter = month().with_usage_record();
        move |client: &Client| limiter.check(&client.user).wait()
    };
    let peer = || {
        let limiter = month();
        move |client: &Client| check(&limiter, &client.user)
    };
    Row::new("the record in memory, against none", 0.9).compare(report, ours, peer);

    let name = "the record on Redis, against none";
    if report.wants(name) {
        let redis = Redis::start();
        let shared = |limiter: Limiter| limiter.with_store(settings().open(redis.url()).unwrap());
        let sides = [shared(month().with_usage_record()), shared(month())];
        under_load(report, name, 0.9, &redis, sides[0].clone(), sides[1].clone());
        let calls = sides.map(|limiter| {
            weirgate::flush().wait();
            let before = redis.script_calls();
            assert!(keys(10_000, 7, 0).iter().all(|key| check(&limiter, key)));
            weirgate::flush().wait();
            (redis.script_calls() - before) as f64 / 10_000.0
        });
        report.add(format!("{name}, one caller"), Better::Lower("calls/check"), calls, None);
    }
}

fn in_the_command(report: &mut Report) {
    let (on, off) = (home(RULES), home(&format!("{RULES}record_usage = false")));
    let application = hello(on.path());
    let stores = [Redis::start(), Redis::start()];
    for store in ["in memory", "with a state file", "on Redis"] {
        let name = format!("serve as a proxy {store}, with the record against none");
        if report.wants(&name) {
            let servers = [(&on, &stores[0]), (&off, &stores[1])].map(|(home, redis)| {
                let store = match store {
                    "on Redis" => format!("--store {} --store-timeout 20s", redis.url()),
                    "with a state file" => "--state-file state".into(),
                    _ => String::new(),
                };
                let flags = format!(
                    "--config rules.toml --upstream http://127.0.0.1:{} {store}",
                    application.port
                );
                start(&weirgate(), home.path(), &flags)
            });
            let load = Load { keys: 10_000, seconds: 3, ..Load::root(200) };
            wrk::compare(report, &name, 0.9, load, servers);
        }
    }
}

fn with_accounts(report: &mut Report) {
    const KEYS: u32 = 100_000;
    let home = home(RULES);
    let application = hello(home.path());
    let upstream = format!("--upstream http://127.0.0.1:{}", application.port);
    for (role, flags) in [("as a proxy", &*upstream), ("for forward auth", "")] {
        let name = format!("serve {role} with keys in 100,000 accounts, against plain keys");
        if !report.wants(&name) {
            continue;
        }
        let admins = [free_port(), free_port()];
        let servers = admins.map(|admin| {
            start(
                &weirgate(),
                home.path(),
                &format!("--config rules.toml --admin 127.0.0.1:{admin} {flags}"),
            )
        });
        for number in 1..=KEYS {
            let body =
                json!({"name": format!("customer {number}"), "keys": [format!("key-{number}")]});
            assert_eq!(post(admins[0], "/v1/accounts", "application/json", body).status(), 200);
        }
        servers.iter().for_each(|server| visit(server, KEYS));
        let load = Load { keys: KEYS, seconds: 3, ..Load::root(200) };
        wrk::compare(report, &name, 0.93, load, servers);
    }
}

fn reports(report: &mut Report, is_shared: bool) {
    let name = format!("a month's report {}", if is_shared { "on Redis" } else { "in memory" });
    if !report.wants(&name) {
        return;
    }
    let [small, large] = [100_000, 1_000_000].map(|clients| {
        let (home, redis) = (home(RULES), is_shared.then(Redis::start));
        let lines = f64::from(clients * DAYS_USED);
        let stored = fill(clients, home.path(), redis.as_ref()) / lines;
        let store = redis.as_ref().map_or("--state-file state".into(), |it| format!("--store {}", it.url()));
        let admin = free_port();
        let flags = format!("--config rules.toml --admin 127.0.0.1:{admin} --usage-max-clients {clients} {store}");
        let server = start(&weirgate(), home.path(), &flags);
        let resident = megabytes(server.process.id(), "VmRSS").unwrap() * 1_048_576.0 / lines;

        let began = Instant::now();
        let reader = std::thread::spawn(move || {
            let url = format!("http://127.0.0.1:{admin}/v1/usage?from=2000-01-01&format=csv");
            let csv = std::process::Command::new("curl").args(["-sf", "--noproxy", "*", &url]).output().unwrap();
            (String::from_utf8(csv.stdout).unwrap().lines().count(), began.elapsed().as_secs_f64())
        });
        let mut waits = Vec::new();
        while !reader.is_finished() {
            let sent = Instant::now();
            assert_eq!(get(server.port, "/").header("X-Key", "key-0").status(), 200);
            waits.push(sent.elapsed());
            std::thread::sleep(Duration::from_millis(2));
        }
        let (rows, seconds) = reader.join().unwrap();
        assert_eq!(rows, clients as usize + 1);
        waits.sort();
        report.note(format!(
            "{name}, {clients} clients: {seconds:.2} s; for each client and day {stored:.0} bytes stored, and \
             {resident:.0} in the process; requests meanwhile took {:.1?} at the median, and {:.1?} at most\n",
            waits[waits.len() / 2],
            waits[waits.len() - 1],
        ));
        seconds * 1e6 / f64::from(clients)
    });
    let name = format!("{name}, a million clients against 100,000");
    report.add(name, Better::Lower("µs/client"), [large, small], None);
}

/// Records the last 30 days, and returns the bytes that they take in Redis or in the state file.
fn fill(clients: u32, home: &Path, redis: Option<&Redis>) -> f64 {
    let (clock, file) = (ManualClock::new(), home.join("state"));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    clock.set(now - Duration::from_hours(30 * 24));
    // Its counters are soon gone, so that only the record is left.
    let limiter = Limiter::new("api", "10/10ms".parse().unwrap()).with_usage_record();
    let limiter = match redis {
        Some(redis) => {
            limiter.with_store(settings().clock(clock.clone()).open(redis.url()).unwrap())
        }
        None => {
            limiter.with_store(MemoryStore::builder().clock(clock.clone()).open(&file).unwrap())
        }
    };
    limiter.registry().usage().set_max_clients(clients);
    let runtime = Runtime::new().unwrap();
    for day in 0..30 {
        let today = (0..clients).filter(|client| (client + day) % (30 / DAYS_USED) == 0);
        let checks = stream::iter(today).map(|client| limiter.check(format!("key-{client}")));
        runtime
            .block_on(checks.buffer_unordered(256).for_each(async |it| assert!(it.is_allowed())));
        weirgate::flush().wait();
        clock.advance(Duration::from_hours(24));
    }
    drop(limiter);
    let Some(redis) = redis else { return file.metadata().unwrap().len() as f64 };
    // A scan removes the counters that have expired.
    redis.query::<Vec<String>>("KEYS none");
    let info: String = redis.query("INFO memory");
    info.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap().parse().unwrap()
}
