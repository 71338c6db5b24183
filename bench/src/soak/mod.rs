//! Keeps five instances under every kind of traffic, through reloads and kills.
//!
//! Three run throughout, and must end with flat memory and descriptors. Two are killed each minute, as is
//! Redis. Every request must get a response, unless its own instance was down. No concurrency slot may leak,
//! and no usage may be lost.

mod application;
mod instance;
mod traffic;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use testkit::{Redis, Response, get};

use self::instance::{Instance, Usage};
use self::traffic::{Caller, KINDS};
use crate::machine::weirgate;

const SLOTS: usize = 8;
const LEASE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_secs(10);
const TICKS_A_MINUTE: u64 = 6;

/// `crowd` has two unequal quotas, and soon more keys than the cap. A reload changes `generation`.
fn rules(generation: u64) -> String {
    let hourly = 100 + generation % 2;
    format!(
        r#"
        rule = [
            {{ name = "crowd", path = "/", limit = ["5/10s", "{hourly}/1h"] }},
            {{ name = "uploads", path = "/upload", key = "body:user", limit = "3/1s" }},
            {{ name = "streams", path = "/stream", key = "global", limit = "{SLOTS} at once" }},
            {{ name = "logins", path = "/login", limit = "2/1m", count_on = "401", ban = ["2s", "5s"], ban_memory = "20s" }},
            {{ name = "plans", path = "/plan", key = "header:X-Key", limit = "1/1m", tiers.pro.limit = "100/1s" }},
            {{ name = "overload", path = "/slow", capacity = "auto", max_delay = "200ms" }},
            {{ name = "billed", path = "/billed", key = "header:X-Key", limit = "{hourly}000000/month" }},
            {{ name = "witness", path = "/witness", key = "global", limit = "1/24h" }},
        ]"#
    )
}

pub fn run(minutes: u64) {
    assert!(minutes >= 6, "memory needs two minutes to settle, so give it at least six");
    let binary = weirgate();
    let home = TempDir::new().unwrap();
    let home = home.path();
    let mut redis = Redis::start();
    std::fs::write(home.join("rules.toml"), rules(0)).unwrap();
    std::fs::write(home.join("edge.yaml"), crate::envoy::LIMITS).unwrap();

    let serve = format!(
        "serve --config rules.toml --upstream http://127.0.0.1:{} --trusted-proxy 127.0.0.1 --lease {LEASE:?}",
        application::start()
    );
    // Only the clients that come during an outage are counted locally, so it takes a low cap to reach it.
    let in_redis = format!("--store {} --max-keys 2000", redis.url());
    let start = |name, words: String| Instance::start(name, &binary, home, &words);
    let steady = [
        start("memory", format!("{serve} --max-keys 50000 --state-file steady.redb")),
        start("Redis", format!("{serve} {in_redis}")),
    ];
    let victims = [
        start("memory, killed", format!("{serve} --max-keys 50000 --state-file killed.redb")),
        start("Redis, killed", format!("{serve} {in_redis}")),
    ];
    let envoy = start("Envoy", format!("envoy --config edge.yaml {in_redis}"));
    let gateways = || steady.iter().chain(&victims);
    let watched = || steady.iter().chain([&envoy]);
    assert_eq!(get(victims[0].port, "/witness").statuses(), [200, 429]);

    let at_start: Vec<Usage> = watched().map(Instance::usage).collect();
    let mut samples: Vec<Vec<Usage>> = Vec::new();
    let began = Instant::now();
    let is_over = AtomicBool::new(false);
    let mut responses = BTreeMap::<_, u64>::new();
    std::thread::scope(|scope| {
        let _ending = Ending(&is_over);
        let is_over = &is_over;
        let calls = scope.spawn(|| traffic::call_envoy(envoy.port, is_over));
        let callers: Vec<_> = gateways()
            .flat_map(|instance| {
                KINDS.iter().flat_map(move |kind| {
                    (0..kind.callers).map(move |_| Caller::new(instance, kind))
                })
            })
            .map(|caller| scope.spawn(move || caller.run(is_over)))
            .collect();
        for tick in 1..=minutes * TICKS_A_MINUTE {
            sleep((TICK * tick as u32).saturating_sub(began.elapsed()));
            std::fs::write(home.join("rules.toml"), rules(tick)).unwrap();
            let usages = samples.push_mut(watched().map(Instance::usage).collect());
            match tick % TICKS_A_MINUTE {
                2 => {
                    redis.process.kill();
                    sleep(Duration::from_secs(2));
                    redis.restart();
                }
                4 => {
                    victims.iter().for_each(Instance::kill_and_restart);
                    assert_eq!(
                        get(victims[0].port, "/witness").status(),
                        429,
                        "the state file has kept it"
                    );
                }
                0 => println!("minute {}: {}", tick / TICKS_A_MINUTE, list(watched(), usages)),
                _ => {}
            }
        }
        is_over.store(true, Relaxed);
        println!("Envoy's calls: {}", calls.join().unwrap());
        for (what, count) in callers.into_iter().flat_map(|caller| caller.join().unwrap()) {
            *responses.entry(what).or_default() += count;
        }
    });
    responses.iter().for_each(|((kind, status), count)| println!("{kind}, {status}: {count}"));
    for kind in KINDS {
        let has_come = |&status: &u16| responses.contains_key(&(kind.name, status));
        assert!(kind.statuses.iter().all(has_come), "{} has not had all its statuses", kind.name);
    }

    sleep(2 * LEASE);
    let at_rest: Vec<Usage> = watched().map(Instance::usage).collect();
    println!("at the start: {}", list(watched(), &at_start));
    println!("at rest: {}", list(watched(), &at_rest));
    for (at, instance) in watched().enumerate() {
        let name = instance.name;
        // Uploads make the memory swing, so only its low points tell of a leak.
        let [middle, last] = [1, 2].map(|third| {
            let part = samples.chunks(samples.len() / 3).nth(third).unwrap();
            part.iter().map(|usages| usages[at].megabytes).fold(f64::MAX, f64::min)
        });
        println!(
            "{name}: at least {middle:.0} MiB in the middle third, and {last:.0} MiB in the last"
        );
        assert!(instance.metric("weirgate_evictions_total") > 0, "{name} never reached its cap");
        assert!(last <= middle * 1.1, "the memory of {name} grows");
        assert!(
            at_rest[at].descriptors <= at_start[at].descriptors + 2,
            "{name} leaks descriptors"
        );
    }
    gateways().for_each(assert_all_slots_are_free);
    // The others have been killed, or their Redis has.
    assert_usage_is_whole(&steady[0]);
    gateways().chain([&envoy]).for_each(Instance::assert_sound);
    println!("every request got a response, and nothing has leaked");
}

/// Stops the callers also if an assertion fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn list<'a>(instances: impl Iterator<Item = &'a Instance>, usages: &[Usage]) -> String {
    let items =
        instances.zip(usages).map(|(instance, usage)| format!("{}: {usage}", instance.name));
    Vec::from_iter(items).join("; ")
}

fn assert_usage_is_whole(instance: &Instance) {
    let report =
        get(instance.admin, "/v1/usage?rule=billed&from=2020-01-01&to=2100-01-01&format=csv")
            .send()
            .body;
    let requests =
        report.lines().skip(1).map(|row| row.split(',').nth(3).unwrap().parse::<u64>().unwrap());
    let (recorded, billed) = (requests.sum::<u64>(), instance.billed.load(Relaxed));
    println!("{}: {recorded} of {billed} billed requests are in the usage record", instance.name);
    assert_eq!(recorded, billed);
}

fn assert_all_slots_are_free(instance: &Instance) {
    assert_eq!(instance.metric("weirgate_requests_in_flight"), 0, "{}", instance.name);
    let mut streams = [(); SLOTS + 1].map(|()| get(instance.port, "/stream").open());
    let statuses = streams.each_mut().map(|stream| Response::read_head(stream).status);
    let admitted = statuses.iter().filter(|&&status| status == 200).count();
    assert_eq!(admitted, SLOTS, "{}: {statuses:?}", instance.name);
    // The next instance may share these slots.
    drop(streams);
    sleep(Duration::from_secs(2));
}
