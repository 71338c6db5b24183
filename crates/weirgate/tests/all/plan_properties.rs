//! Seeded random calls with calendar quotas, slots, bans and overrides: against the naive model, and
//! in memory against Redis.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use testkit::{Cluster, Postgres, Redis};
use weirgate::{Bans, Charge, Decision, Limiter, Permit, PostgresStore, Quota};

use crate::bed::*;
use crate::model::{CALENDARS, Model, Places};
use crate::properties::{both_agree, config, pause};

/// Zones whose clocks change by half an hour, at midnight, and by the moon.
const ZONES: [&str; 6] = [
    "UTC",
    "America/New_York",
    "Australia/Lord_Howe",
    "America/Santiago",
    "America/Havana",
    "Africa/Casablanca",
];

/// Shortly before the clocks change in one of the zones, or a year or a leap month ends.
const STARTS: [&str; 8] = [
    "2026-03-08T03:00:00Z",
    "2026-04-04T13:00:00Z",
    "2026-04-05T00:00:00Z",
    "2026-09-06T01:00:00Z",
    "2026-10-03T13:00:00Z",
    "2026-11-01T03:00:00Z",
    "2026-12-31T22:00:00Z",
    "2028-02-28T22:00:00Z",
];

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn a_calendar_decides_as_the_naive_model(
        (unit, label) in select(&CALENDARS), zone in select(&ZONES), start in select(&STARTS),
        limit in 1..20_u64, calls in vec((0..400_000_u64, 1..8_u64), 1..40),
    ) {
        let bed = Bed::memory();
        bed.on(start);
        let quota = quota(&format!("{limit}/{unit} in {zone}"), SLIDING);
        let limiter = bed.named("api", quota);
        let mut model = Model::by_calendar(quota, zone, label);
        for (millionths, cost) in calls {
            let now = pause(&bed, quota, millionths);
            model.judge(&limiter.charge("a").cost(cost).check().wait(), cost, now);
        }
    }

    #[test]
    fn concurrency_limits_decide_as_the_naive_model(
        limit in 0..20_u64, calls in vec((0..4_000_000_u64, 0..4_u8, any::<usize>()), 1..150),
    ) {
        let bed = Bed::memory();
        let limiter = bed.named("api", Quota::at_once(limit).unwrap());
        let mut model = Places::new(limit, 30_000_000);
        let mut receipts: Vec<Vec<u8>> = Vec::new();
        for (micros, call, choice) in calls {
            bed.clock.advance(Duration::from_micros(micros));
            let now = bed.clock.now().as_micros() as u64;
            let holder = choice % receipts.len().max(1);
            match (call, receipts.get(holder)) {
                (0, Some(receipt)) => {
                    prop_assert_eq!(renew(receipt, &limiter), model.renew(holder, now));
                }
                (1, Some(receipt)) => {
                    drop(Permit::from_bytes(receipt, |_| Some(limiter.clone())).unwrap());
                    model.release(holder);
                }
                _ => {
                    let acquired = limiter.acquire("a").wait();
                    prop_assert_eq!(acquired.is_ok(), model.take(now));
                    // The model numbers the refused holders too. Their receipts are empty.
                    receipts.push(acquired.map_or(vec![2], Permit::into_bytes));
                }
            }
            prop_assert_eq!(used(&limiter, "a"), [model.held(now)]);
        }
    }
}

#[derive(Clone, Debug)]
enum Call {
    /// This many identical checks, which a concurrency limit refuses.
    Check(usize),
    Reserve,
    Peek,
    Reset,
    /// A receipt, by its index among those that are open.
    Settle(usize),
    Renew(usize),
    /// The length is in milliseconds.
    Override(u64),
    Ban(u64),
    LiftBan,
}

/// A pause in microseconds, a call, its cost, its key, and which limiters or plan it uses.
type Step = (u64, Call, u64, u32, u8);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let calls = prop_oneof![
        20 => (1..4_usize).prop_map(Call::Check), 50 => Just(Call::Reserve), 8 => Just(Call::Peek),
        25 => any::<usize>().prop_map(Call::Settle), 8 => any::<usize>().prop_map(Call::Renew),
        2 => (1..9000_u64).prop_map(Call::Override), 1 => (1..900_u64).prop_map(Call::Ban),
        2 => Just(Call::LiftBan), 1 => Just(Call::Reset),
    ];
    let pauses = prop_oneof![30 => 0..400_000_u64, 1 => 0..90_000_000_u64];
    let costs = prop_oneof![20 => 0..3_u64, 1 => 0..50_u64];
    vec((pauses, calls, costs, 0..2_u32, 0..6_u8), 1..250)
}

/// For three limiters and a plan.
fn lists() -> impl Strategy<Value = [Vec<Quota>; 4]> {
    let kinds = ["/calendar second", "/calendar minute", "/month", " at once", " at once", "/7s"];
    let one = (0..25_u64, select(kinds.to_vec()), select(&ALL))
        .prop_map(|(limit, kind, algorithm)| quota(&format!("{limit}{kind}"), algorithm));
    [(); 4].map(|()| vec(one.clone(), 1..4))
}

#[derive(Debug, PartialEq)]
enum Answer {
    Decided(Decision),
    Found(bool),
}

fn play(bed: &Bed, name: &str, lists: &[Vec<Quota>; 4], steps: &[Step]) -> Vec<Answer> {
    bed.on("2027-01-31T23:59:20.123457Z");
    let limiter = |at: usize| {
        let limiter = bed.named(&format!("{name}-{at}"), lists[at][0]).with_lease(seconds(5.0));
        lists[at][1..].iter().copied().fold(limiter, Limiter::with_quota)
    };
    let bans = Bans::new([seconds(0.3), seconds(2.0)]).memory(seconds(20.0));
    let limiters = [
        limiter(0).with_bans(bans.clone()),
        limiter(1).with_bans(bans.clone().for_kept_charges()),
        limiter(2).with_bans(bans).with_shadow(true),
    ];
    let [one, other, shadow] = &limiters;
    let find = |name: &str| limiters.iter().find(|limiter| limiter.name() == name).cloned();

    let mut answers = Vec::new();
    // As bytes, since a permit is renewed at a time that nobody chooses.
    let mut receipts: Vec<Vec<u8>> = Vec::new();
    for &(micros, ref call, cost, key, shape) in steps {
        bed.clock.advance(Duration::from_micros(micros));
        let charge = Charge::all(match shape {
            0 => vec![other.charge(key), one.charge(key)],
            1 => vec![one.charge(key).plan(lists[3].clone())],
            2 => vec![shadow.charge(key), one.charge(key)],
            _ => vec![one.charge(key)],
        })
        .unwrap()
        .cost(cost);
        match *call {
            Call::Check(times) => {
                answers.extend((0..times).map(|_| Answer::Decided(charge.clone().check().wait())));
            }
            Call::Reserve => {
                let acquired = charge.acquire().wait();
                answers.push(Answer::Decided(acquired.decided()));
                receipts.extend(acquired.map(Permit::into_bytes));
            }
            Call::Peek => answers.push(Answer::Decided(charge.peek().wait())),
            Call::Reset => charge.reset().wait().unwrap(),
            Call::Settle(_) | Call::Renew(_) if receipts.is_empty() => {}
            Call::Settle(at) => {
                let receipt = receipts.swap_remove(at % receipts.len());
                let permit = Permit::from_bytes(&receipt, find).unwrap();
                answers.push(Answer::Found(permit.settle(cost).wait().is_ok()));
            }
            Call::Renew(at) => {
                let renewed = Permit::renew(&receipts[at % receipts.len()], find).unwrap();
                answers.push(Answer::Found(renewed.wait().unwrap()));
            }
            Call::Override(millis) => {
                let ttl = Duration::from_millis(millis);
                one.set_override(key, lists[3].clone(), ttl).wait().unwrap();
            }
            Call::Ban(millis) => one.ban(key, Duration::from_millis(millis)).wait().unwrap(),
            Call::LiftBan => answers.push(Answer::Found(charge.remove_ban().wait().unwrap())),
        }
    }
    answers
}

fn decides_as_memory(other: impl Fn() -> Bed, cases: u32) {
    both_agree(cases, (lists(), steps()), |name, (lists, steps)| {
        [Bed::memory(), other()].map(|bed| play(&bed, name, &lists, &steps))
    });
}

#[test]
fn redis_agrees_with_memory() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    decides_as_memory(|| bed.clone(), 70);
}

#[test]
fn cluster_agrees_with_memory() {
    let cluster = Cluster::start();
    let bed = Bed::redis(&cluster.url());
    decides_as_memory(|| bed.clone(), 20);
}

#[test]
fn postgres_agrees_with_memory() {
    let postgres = Postgres::shared();
    let bed = Bed::postgres(PostgresStore::builder(), &postgres.url());
    decides_as_memory(|| bed.clone(), 25);
}

#[test]
fn memory_decides_batches_as_its_fast_path_does() {
    decides_as_memory(Bed::memory_in_batches, 100);
}
