//! The usage record.

use std::collections::BTreeMap;
use std::time::Duration;

use weirgate::{Day, Dollars, Key, Limiter, Permit, Quota, Usage};

use crate::bed::*;

pub fn recording(bed: &Bed, quota: &str) -> Limiter {
    let limiter = bed.limiter(quota, FIXED).with_usage_record();
    bed.on("2027-03-20T12:00:00Z");
    limiter.reconcile_usage().wait().unwrap();
    limiter
}

pub fn record(limiter: &Limiter) -> Vec<Usage> {
    let mut all =
        limiter.registry().usage().read(limiter.name(), Day::MIN..=Day::MAX).wait().unwrap();
    all.sort_by_key(|it| (it.day, it.client(), it.model.clone()));
    all
}

/// Each item's day, requests and units.
fn days(limiter: &Limiter) -> Vec<String> {
    record(limiter).iter().map(|it| format!("{} {} {}", it.day, it.requests, it.units)).collect()
}

fn quotas(text: &str) -> Vec<Quota> {
    text.split(", ").map(|it| it.parse().unwrap()).collect()
}

pub fn a_new_window_keeps_the_use_that_falls_in_it(bed: &Bed) {
    let limiter = recording(bed, "100/month");
    bed.on("2027-03-10T12:00:00Z");
    assert_eq!(passes(&limiter, "a", 5), 5);
    bed.on("2027-03-20T12:00:00Z");
    assert_eq!(passes(&limiter, "a", 8), 8);
    for (quota, expected) in [
        ("100/month in Etc/UTC", 13),
        ("100/month in America/New_York", 13),
        ("100/month from 17", 8),
    ] {
        limiter.set_override("a", quotas(quota), None).wait().unwrap();
        assert_eq!(used(&limiter, "a")[0], expected, "{quota}");
    }
    // The same use is carried into the same counter twice here, and counts once.
    limiter.remove_override("a").wait().unwrap();
    limiter.set_override("a", quotas("100/month from 17"), None).wait().unwrap();
    assert_eq!(used(&limiter, "a")[0], 8);
}

pub fn use_under_an_override_or_a_plan_counts_in_the_month(bed: &Bed) {
    let limiter = recording(bed, "200/month");
    assert_eq!(passes(&limiter, "a", 10), 10);
    limiter.set_override("a", quotas("500/1m"), Duration::from_hours(1)).wait().unwrap();
    assert_eq!(passes(&limiter, "a", 120), 120);
    bed.clock.advance(Duration::from_hours(2));
    assert_eq!(
        (used(&limiter, "a"), days(&limiter)),
        (vec![130], vec!["2027-03-20 130 130".into()])
    );

    assert!(
        limiter
            .charge("a")
            .plan(quotas("900/month in Asia/Tokyo"))
            .cost(500)
            .check()
            .wait()
            .is_allowed()
    );
    assert_eq!(limiter.charge("a").peek().wait().quotas()[0].used(), 630);
}

pub fn a_charge_is_in_the_day_of_its_admission(bed: &Bed) {
    let month = "9000/month in Europe/Berlin".parse().unwrap();
    let limiter = recording(bed, "9000/calendar day in Asia/Tokyo").with_quota(month);
    bed.on("2027-03-31T21:59:59Z");
    let acquire = || limiter.charge("a").cost(100).acquire().wait().unwrap();
    let (stream, refunded, receipt) = (acquire(), acquire(), acquire().into_bytes());
    bed.on("2027-03-31T22:00:01Z");
    stream.add_used(700);
    drop(stream);
    refunded.refund();
    Permit::from_bytes(&receipt, |_| Some(limiter.clone())).unwrap().settle(30);
    assert_eq!(passes(&limiter, "a", 1), 1);
    assert_eq!(days(&limiter), ["2027-03-31 2 730", "2027-04-01 1 1"]);
}

pub fn small_prices_add_up_by_model(bed: &Bed) {
    let limiter = recording(bed, "$500/month");
    let charge = |model: &str| {
        limiter.charge("a").label("team\t=1").model(model).price("$0.0000004".parse().unwrap())
    };
    ["small", "large", "small"]
        .into_iter()
        .for_each(|model| _ = charge(model).cost(7).check().wait());
    let shown = |it: &Usage| {
        format!("{} {:?} {} {}", it.client(), it.model.as_deref(), it.units, it.nanodollars)
    };
    let expected = [r#"team?=1 Some("large") 7 400"#, r#"team?=1 Some("small") 14 800"#];
    assert_eq!(Vec::from_iter(record(&limiter).iter().map(shown)), expected);

    (0..100).for_each(|model| _ = charge(&model.to_string()).check().wait());
    let record = record(&limiter);
    assert_eq!((record.len(), record.iter().map(|it| it.requests).sum::<i64>()), (65, 103));
}

pub fn unnamed_clients_past_the_cap_are_summed_and_old_days_go(bed: &Bed) {
    let limiter = recording(bed, "100/month");
    let usage = limiter.registry().usage();
    usage.set_max_clients(10);
    (0..30).for_each(|key| _ = limiter.check(key).wait());
    assert_eq!(record(&limiter).len(), 11);
    _ = limiter.charge("late").label("zeta").check().wait();
    let last = Vec::from_iter(record(&limiter)[10..].iter().map(|it| (it.client(), it.requests)));
    assert_eq!(last, [("(others)".into(), 20), ("zeta".into(), 1)]);
    usage.set_max_clients(100_000);

    for (day, expected) in [("2028-04-23", 13), ("2028-04-25", 2)] {
        bed.on(&format!("{day}T12:00:00Z"));
        _ = limiter.check("a").wait();
        assert_eq!(record(&limiter).len(), expected, "{day}");
    }
}

/// The model is a sum of what has been admitted and settled.
pub fn the_record_equals_the_settled_charges_whatever_else_happens(bed: &Bed) {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut limiter = recording(bed, "3000/month").with_quota("$4/month".parse().unwrap());
        let mut model: BTreeMap<([u8; 16], Day), [i64; 3]> = BTreeMap::new();
        let mut open: Vec<(Permit, Key, Day, [u64; 2])> = Vec::new();
        let mut add = |key: Key, day, [units, nanos]: [u64; 2]| {
            let sums = model.entry((key.digest(), day)).or_default();
            *sums = [sums[0] + 1, sums[1] + units as i64, sums[2] + nanos as i64];
        };
        for _ in 0..250 {
            let (key, today) = (Key::from(random.u8(..4)), limiter.today().unwrap());
            let amounts = [random.u64(1..200), random.u64(..200_000_000)];
            let price = Dollars::from_nanos(amounts[1]);
            let charge = limiter.charge(key).cost(amounts[0]).price(price);
            match random.u8(..16) {
                0..3 => {
                    if charge.check().wait().is_allowed() {
                        add(key, today, amounts);
                    }
                }
                3..7 => {
                    open.extend(
                        charge.acquire().wait().map(|permit| (permit, key, today, amounts)),
                    );
                }
                7..11 if !open.is_empty() => {
                    let (mut permit, key, day, reserved) =
                        open.swap_remove(random.usize(..open.len()));
                    if random.bool() {
                        permit = through_bytes(permit, &limiter);
                    }
                    match random.u8(..4) {
                        0 => _ = permit.refund().wait(),
                        1 => add(key, day, reserved),
                        2 => {
                            permit.add_used(amounts[0]);
                            add(key, day, [amounts[0], reserved[1]]);
                        }
                        _ => {
                            permit.settle_priced(amounts[0], price);
                            add(key, day, amounts);
                        }
                    }
                }
                11 => limiter.reset(key).wait().unwrap(),
                12 => limiter
                    .set_override(key, quotas("500/1m"), Duration::from_hours(30))
                    .wait()
                    .unwrap(),
                13 if random.bool() => limiter.ban(key, None).wait().unwrap(),
                13 | 14 => {
                    limiter.remove_ban(key).wait().unwrap();
                    limiter = limiter.with_max_waiters(random.usize(..));
                }
                _ => bed.clock.advance(Duration::from_hours(random.u64(..90))),
            }
        }
        open.drain(..).for_each(|(_, key, day, reserved)| add(key, day, reserved));
        let found = record(&limiter)
            .into_iter()
            .map(|it| ((it.id, it.day), [it.requests, it.units, it.nanodollars]));
        assert!(model.len() > 20);
        assert_eq!(BTreeMap::from_iter(found), model, "seed {seed}");
    }
}
