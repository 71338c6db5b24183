//! Seeded random calls: against a naive model, against the promises, and in memory against Redis.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use testkit::{Cluster, Postgres, Redis};
use weirgate::{Charge, Decision, Limiter, MemoryStore, Permit, PostgresStore, Quota, RedisStore};

use crate::bed::*;
use crate::model::Model;

pub fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    }
}

fn quotas(limits: impl Strategy<Value = u64>) -> impl Strategy<Value = Quota> {
    let periods = select(vec![1000, 1_500_000, 7_000_001, 60_000_000, 20 * 86_400_000_000]);
    (limits, periods, select(&ALL), 1..4_u64).prop_map(|(limit, period, algorithm, thirds)| {
        let quota = Quota::new(limit.min(period * 1000), Duration::from_micros(period)).unwrap();
        if algorithm == BUCKET {
            quota.with_burst((quota.limit() * thirds).div_ceil(2)).unwrap()
        } else {
            quota.with_algorithm(algorithm)
        }
    })
}

/// A pause, in millionths of a period.
fn pauses() -> impl Strategy<Value = u64> {
    prop_oneof![8 => Just(0), 30 => 0..3000_u64, 3 => 0..300_000_u64, 1 => select(vec![500_000, 1_000_000])]
}

pub fn pause(bed: &Bed, quota: Quota, millionths: u64) -> u64 {
    bed.clock.advance(Duration::from_micros(
        (quota.period().unwrap().as_micros() * u128::from(millionths) / 1_000_000) as u64,
    ));
    bed.clock.now().as_micros() as u64
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn decisions_are_those_of_the_naive_model(quota in quotas(1..=128_u64), calls in vec((pauses(), 1..12_u64), 1..80)) {
        let (bed, mut model) = (Bed::memory(), Model::new(quota));
        let limiter = bed.named("api", quota);
        for (millionths, cost) in calls {
            let now = pause(&bed, quota, millionths);
            model.judge(&limiter.charge("a").cost(cost).check().wait(), cost, now);
        }
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn never_over_and_the_wait_is_true(quota in quotas(129..900_u64), calls in vec((0..1500_u64, 1..4_u64), 600..900)) {
        let (bed, mut model) = (Bed::memory(), Model::new(quota));
        let limiter = bed.named("api", quota);
        for (millionths, cost) in calls {
            pause(&bed, quota, millionths);
            let charge = limiter.charge("a").cost(cost);
            if let Some(wait) = charge.clone().check().wait().retry_after() {
                bed.clock.advance(wait - Duration::from_micros(1));
                prop_assert!(!charge.clone().check().wait().is_allowed());
                bed.clock.advance(Duration::from_micros(1));
                prop_assert!(charge.check().wait().is_allowed());
            }
            let now = pause(&bed, quota, 0);
            prop_assert!(cost <= model.remaining(now));
            model.admitted.push((now, cost));
        }
    }

    #[test]
    fn refusals_and_refunds_leave_no_trace(quotas in [quotas(1..30_u64), quotas(1..30_u64)], calls in vec((pauses(), 1..6_u64, any::<bool>()), 1..200)) {
        let bed = Bed::memory();
        // The second limiter has a store of its own, so that a refusal there rolls the first back.
        let elsewhere = MemoryStore::builder().clock(bed.clock.clone()).build();
        let (one, other) = (bed.named("one", quotas[0]), Limiter::new("other", quotas[1]).with_store(elsewhere));
        for (millionths, cost, refund) in calls {
            pause(&bed, quotas[0], millionths);
            let charge = one.charge("a").and(other.charge("b")).cost(cost);
            let before = charge.clone().peek().wait();
            let acquired = charge.clone().acquire().wait();
            let decision = acquired.decided();
            prop_assert_eq!(decision.is_allowed(), before.is_allowed());
            if let (true, Ok(permit)) = (refund, acquired) {
                permit.refund().wait().unwrap();
            }
            if refund || !decision.is_allowed() {
                prop_assert_eq!(charge.peek().wait(), before);
            }
        }
    }
}

#[derive(Clone, Debug)]
enum Call {
    /// This many identical checks at once, which Redis may fold.
    Check(usize),
    Acquire,
    Peek,
    Reset,
    Spend,
    Refund,
    /// A permit, by its position among those that are open.
    Settle(usize),
}

/// A pause, a call, its cost, its key, and which limiters or plan it uses.
type Step = (u64, Call, u64, u32, u8);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let calls = prop_oneof![
        60 => Just(Call::Check(1)), 8 => (2..20_usize).prop_map(Call::Check), 20 => Just(Call::Acquire),
        5 => Just(Call::Spend), 5 => Just(Call::Refund),
        5 => Just(Call::Peek), 16 => any::<usize>().prop_map(Call::Settle),
    ];
    let calls = prop_oneof![300 => calls, 1 => Just(Call::Reset)];
    let costs =
        prop_oneof![200 => 0..3_u64, 20 => 0..400_u64, 2 => 0..1_u64 << 36, 1 => Just(u64::MAX)];
    let pauses = prop_oneof![20 => 0..4000_u64, 1 => pauses()];
    vec((pauses, calls, costs, prop_oneof![9 => Just(0), 1 => 0..3_u32], 0..8_u8), 1..500)
}

fn play(
    bed: &Bed,
    name: &str,
    quotas: [Quota; 3],
    steps: &[Step],
    together: bool,
) -> Vec<Decision> {
    bed.at(0.0);
    let (one, other) = (bed.named(name, quotas[0]), bed.named(&format!("{name}-other"), quotas[1]));
    let shadow = bed.named(&format!("{name}-shadow"), quotas[2]).with_shadow(true);
    let (mut decisions, mut permits) = (Vec::new(), Vec::<Permit>::new());
    for &(millionths, ref call, cost, key, shape) in steps {
        pause(bed, quotas[0], millionths);
        let charge = Charge::all(match shape {
            0 => vec![one.charge(key), other.charge(if together { key + 1 } else { key })],
            1 => vec![
                one.charge(key).plan(
                    Quota::new(quotas[2].limit(), quotas[0].period().unwrap())
                        .map(|q| q.with_algorithm(quotas[0].algorithm().unwrap())),
                ),
            ],
            2 => vec![shadow.charge(key), one.charge(key)],
            _ => vec![one.charge(key)],
        })
        .unwrap()
        .cost(cost);
        match *call {
            Call::Check(times) => {
                let pending: Vec<_> = (0..times).map(|_| charge.clone().check()).collect();
                decisions.extend(pending.into_iter().map(|decision| decision.wait()));
            }
            Call::Acquire => {
                let acquired = charge.acquire().wait();
                decisions.push(acquired.decided());
                permits.extend(acquired);
            }
            Call::Peek => decisions.push(charge.peek().wait()),
            Call::Spend => decisions.push(charge.spend().wait()),
            Call::Refund => decisions.push(charge.refund().wait()),
            Call::Reset => charge.reset().wait().unwrap(),
            Call::Settle(_) if permits.is_empty() => {}
            Call::Settle(at) => {
                permits.swap_remove(at % permits.len()).settle(cost).wait().unwrap();
            }
        }
    }
    decisions
}

fn agrees_with_memory(url: &str, cases: u32, together: bool) {
    let redis = Bed::redis_with(RedisStore::builder().remember_refusals(false), url);
    decides_as_memory(&redis, cases, together);
}

pub fn decides_as_memory(other: &Bed, cases: u32, together: bool) {
    // Checks that wait for a store's first sync can be overtaken by later ones.
    _ = other.limiter("1/1m", FIXED).registry().sync().wait();
    let limits = || prop_oneof![0..10_u64, 100..2000_u64, 100..2000_u64, 1..1_u64 << 39];
    let calls = ([(); 3].map(|()| quotas(limits())), steps());
    both_agree(cases, calls, |name, (quotas, steps)| {
        [&Bed::memory(), other].map(|bed| play(bed, name, quotas, &steps, together))
    });
}

/// `play_both` gets a name that no other case has, and returns the results of two stores.
pub fn both_agree<S: Strategy, T: Debug + PartialEq>(
    cases: u32,
    calls: S,
    play_both: impl Fn(&str, S::Value) -> [Vec<T>; 2],
) {
    let serial = AtomicU32::new(0);
    let result = TestRunner::new(config(cases)).run(&calls, |calls| {
        let [ours, theirs] = play_both(&serial.fetch_add(1, Relaxed).to_string(), calls);
        ours.into_iter().zip(theirs).enumerate().try_for_each(|(at, (ours, theirs))| {
            prop_assert_eq!(ours, theirs, "answer {}", at);
            Ok(())
        })
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn redis_agrees_with_memory() {
    let redis = Redis::start();
    agrees_with_memory(&redis.url(), 60, true);
}

#[test]
fn cluster_agrees_with_memory_within_a_slot() {
    let cluster = Cluster::start();
    agrees_with_memory(&cluster.url(), 20, false);
}

#[test]
fn redis_agrees_with_memory_while_it_remembers_refusals() {
    let redis = Redis::start();
    decides_as_memory(&Bed::redis(&redis.url()), 60, true);
}

#[test]
fn postgres_agrees_with_memory() {
    let postgres = Postgres::shared();
    for remembers_refusals in [false, true] {
        let settings = PostgresStore::builder().remember_refusals(remembers_refusals);
        decides_as_memory(&Bed::postgres(settings, &postgres.url()), 30, true);
    }
}

#[test]
fn the_shared_file_agrees_with_memory() {
    decides_as_memory(&crate::file::Place::new().bed(), 30, true);
}

#[test]
fn memory_decides_batches_as_its_fast_path_does() {
    decides_as_memory(&Bed::memory_in_batches(), 60, true);
}
