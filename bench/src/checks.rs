//! Checks per second in memory, against governor's default keyed limiter.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Instant;

use governor::DefaultKeyedRateLimiter;
use weirgate::{Algorithm, Decision, Limiter, Quota};

use crate::report::{Better, Report, in_turn};

pub type Governor = DefaultKeyedRateLimiter<String>;

pub fn governor(limit: u32, per: fn(NonZeroU32) -> governor::Quota) -> Governor {
    Governor::keyed(per(limit.try_into().unwrap()))
}

pub fn limiter(quota: &str, algorithm: Algorithm) -> Limiter {
    Limiter::new("bench", quota.parse::<Quota>().unwrap().with_algorithm(algorithm))
}

/// The keys are shuffled, and laid out in memory in that order, so that reading them is not what is timed.
pub fn keys(count: usize, digits: usize, seed: u64) -> Vec<String> {
    let mut numbers: Vec<usize> = (0..count).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut numbers);
    numbers.into_iter().map(|number| format!("user-{number:0digits$}")).collect()
}

#[inline(always)]
pub fn check(limiter: &Limiter, key: &str) -> bool {
    read_figures(&limiter.check(key).wait())
}

/// Reads what a response's headers need, and returns whether the request passes.
#[inline(always)]
pub fn read_figures(decision: &Decision) -> bool {
    black_box((
        decision.limit(),
        decision.remaining(),
        decision.retry_after(),
        decision.reset_after(),
    ));
    decision.is_allowed()
}

struct Work {
    algorithm: Algorithm,
    keys: usize,
    threads: usize,
    admitted: bool,
    /// Whether a bucket has refilled each time that its key comes round.
    idle: bool,
}

pub fn compare(report: &mut Report) {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let is_log = algorithm == Algorithm::SlidingWindow;
        for (keys, label) in [(1, "1 key"), (10_000, "10,000 keys"), (1_000_000, "1,000,000 keys")]
            .into_iter()
            .skip(is_log.into())
        {
            for (threads, admitted) in [(1, true), (1, false), (2, true), (2, false)] {
                let path = if admitted { "admitted" } else { "refused" };
                let name = format!(
                    "{algorithm}, {label}, {}, {path}",
                    ["1 thread", "2 threads"][threads - 1]
                );
                let target = if is_log {
                    1.0
                } else if keys == 1 {
                    1.2
                } else {
                    2.0
                };
                Work { algorithm, keys, threads, admitted, idle: false }.compare(
                    report,
                    name,
                    Some(target),
                );
            }
        }
    }
    let bucket = |keys| Work {
        algorithm: Algorithm::TokenBucket,
        keys,
        threads: 1,
        admitted: true,
        idle: true,
    };
    bucket(10_000).compare(
        report,
        "token-bucket, 10,000 keys, 1 thread, full at each check".into(),
        Some(2.0),
    );
    bucket(1_000_000).compare(
        report,
        "token-bucket, 1,000,000 keys, 1 thread, full at each check".into(),
        Some(2.0),
    );
}

impl Work {
    fn compare(&self, report: &mut Report, name: String, target: Option<f64>) {
        if !report.wants(&name) {
            return;
        }
        let orders: Vec<_> =
            (0..=self.threads).map(|seed| keys(self.keys, 7, seed as u64)).collect();
        let (known, orders) = orders.split_first().unwrap();
        let is_log = self.algorithm == Algorithm::SlidingWindow;
        let (limit, period, per): (_, _, fn(_) -> _) = match (is_log, self.admitted) {
            (true, _) => (100, "1m", governor::Quota::per_minute),
            (false, true) if self.idle || self.keys == 1 => {
                (1_000_000_000, "1h", governor::Quota::per_hour)
            }
            (false, true) => (1000, "1h", governor::Quota::per_hour),
            (false, false) => (100, "1h", governor::Quota::per_hour),
        };
        // Every key is known before the clock starts, and used up if refusals are to be timed.
        let costs = if self.admitted { &[1][..] } else { &[25; 4] };
        let checks =
            if is_log && self.admitted { (self.keys * 98).min(4_000_000) } else { 2_000_000 };
        let [rates] = in_turn(
            if self.keys < 1_000_000 { 11 } else { 5 },
            || {
                let ours = limiter(&format!("{limit}/{period}"), self.algorithm);
                costs.iter().for_each(|&cost| {
                    known
                        .iter()
                        .for_each(|key| _ = ours.charge(key).cost(cost.into()).check().wait())
                });
                self.rate(orders, checks, true, |key| check(&ours, key))
            },
            || {
                let peer = governor(limit, per);
                costs.iter().for_each(|&cost: &u32| {
                    known.iter().for_each(|key| _ = peer.check_key_n(key, cost.try_into().unwrap()))
                });
                // At 100 a minute governor refills while it is timed, so it admits some.
                self.rate(orders, checks, !is_log, |key| black_box(peer.check_key(key)).is_ok())
            },
        );
        report.add(name, Better::Higher("M checks/s"), rates, target);
    }

    fn rate(
        &self,
        orders: &[Vec<String>],
        checks: usize,
        verify: bool,
        check: impl Fn(&String) -> bool + Sync,
    ) -> [f64; 1] {
        let start = Instant::now();
        let check = &check;
        let admitted: usize = std::thread::scope(|scope| {
            let run = |keys| {
                scope.spawn(move || {
                    <[String]>::iter(keys)
                        .cycle()
                        .take(checks / orders.len())
                        .filter(|key| check(key))
                        .count()
                })
            };
            orders
                .iter()
                .map(|keys| run(keys))
                .collect::<Vec<_>>()
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .sum()
        });
        let seconds = start.elapsed().as_secs_f64();
        assert!(
            !verify || admitted == if self.admitted { checks } else { 0 },
            "{admitted} were admitted"
        );
        [checks as f64 / seconds / 1e6]
    }
}
