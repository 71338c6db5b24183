//! Earning, serving and lifting bans.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use weirgate::{Bans, Limiter, Reason};

use crate::bed::*;

const DAY: f64 = 86_400.0;

fn growing() -> Bans {
    Bans::new([Duration::from_mins(5), Duration::from_hours(1)])
}

/// The seconds that a check is told to wait for its ban.
fn banned_for(limiter: &Limiter) -> Option<f64> {
    let decision = limiter.check("a").wait();
    let wait = decision.retry_after().filter(|_| decision.reason() == Reason::Banned)?;
    assert!(!decision.is_allowed());
    Some(wait.as_secs_f64())
}

/// Uses up a limit of 2, and asks for more.
#[track_caller]
fn offend(limiter: &Limiter) -> Option<f64> {
    assert_eq!(passes(limiter, "a", 2), 2);
    banned_for(limiter)
}

fn offences(limiter: &Limiter) -> Vec<u32> {
    let page = limiter.registry().bans(Some(limiter.name()), None).wait().unwrap();
    page.items.iter().map(|ban| ban.offences()).collect()
}

pub fn a_ban_grows_and_is_forgotten(bed: &Bed) {
    let limiter = bed.limiter("2/1m", SLIDING).with_bans(growing());
    assert_eq!(offend(&limiter), Some(300.0));
    assert_eq!(passes(&limiter, "b", 1), 1);
    for time in [1.0, 100.0, 299.0] {
        bed.at(time);
        assert_eq!(banned_for(&limiter), Some(300.0 - time));
    }
    bed.at(300.0);
    assert_eq!(offend(&limiter), Some(3600.0));
    bed.at(3900.0 + DAY - 1.0);
    assert_eq!(offend(&limiter), Some(3600.0));
    assert_eq!(offences(&limiter), [3]);
    bed.at(3900.0 + 3.0 * DAY);
    assert_eq!(offend(&limiter), Some(300.0));
}

pub fn the_wait_is_true_where_the_quota_outlasts_the_ban(bed: &Bed) {
    let limiter = bed.limiter("2/1h", FIXED).with_bans(growing());
    assert_eq!(offend(&limiter), Some(3600.0));
    bed.at(3600.0);
    assert_eq!(passes(&limiter, "a", 1), 1);
}

pub fn a_ban_applies_to_the_limiter_that_refused_and_costs_nothing(bed: &Bed) {
    let strict = bed.limiter("2/1m", SLIDING).with_bans(growing());
    let lax = bed.limiter("100/1h", FIXED).with_bans(growing());
    for time in 0..200 {
        bed.at(time.into());
        _ = strict.charge("a").and(lax.charge("a")).check().wait();
    }
    assert_eq!((offences(&strict), offences(&lax)), (vec![1], vec![]));
    assert_eq!((used(&strict, "a"), used(&lax, "a")), (vec![0], vec![2]));
}

pub fn many_refusals_at_once_are_one_offence(bed: &Bed) {
    let started = Arc::new(AtomicUsize::new(0));
    let counter = started.clone();
    let bans = growing().on_ban(move |_| _ = counter.fetch_add(1, SeqCst));
    let limiter = bed.limiter("2/1m", SLIDING).with_bans(bans);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let pending: Vec<_> = (0..125).map(|_| limiter.check("a")).collect();
                pending.into_iter().for_each(|decision| _ = decision.wait());
            });
        }
    });
    assert_eq!((offences(&limiter), started.load(SeqCst)), (vec![1], 1));
}

pub fn nobody_is_banned_for_a_peek_a_full_slot_or_an_impossible_cost(bed: &Bed) {
    let limiter = bed.limiter("2/1m", SLIDING).with_quota(quota("1 at once", SLIDING));
    let limiter = limiter.with_bans(growing());
    let _place = limiter.acquire("a").wait();
    assert_eq!(limiter.acquire("a").wait().decided().reason(), Reason::LimitReached);
    assert_eq!(limiter.charge("a").cost(2).peek().wait().reason(), Reason::LimitReached);
    assert_eq!(
        limiter.charge("a").cost(3).acquire().wait().decided().reason(),
        Reason::CostTooHigh
    );
    assert_eq!(offences(&limiter), [0; 0]);
}

pub fn only_kept_charges_earn_a_ban_for_failures(bed: &Bed) {
    let logins = bed.limiter("5/15m", SLIDING).with_bans(growing().for_kept_charges());
    let attempt = || logins.charge("a").acquire().wait();
    let mut parallel: Vec<_> = (0..8).flat_map(|_| attempt()).collect();
    assert_eq!(parallel.len(), 5);
    // One attempt fails while the others fill the quota.
    drop(parallel.remove(0));
    parallel.into_iter().for_each(|permit| permit.refund().wait().unwrap());

    for _ in 0..4 {
        assert_eq!(offences(&logins), [0; 0]);
        attempt().unwrap().settle(1).wait().unwrap();
    }
    assert_eq!(offences(&logins), [1]);

    assert!(logins.remove_ban("a").wait().unwrap());
    attempt().unwrap().settle(1).wait().unwrap();
    assert_eq!(offences(&logins), [0; 0]);
}

pub fn a_dropped_permit_and_a_plain_check_are_kept(bed: &Bed) {
    let logins = bed.limiter("2/15m", SLIDING).with_bans(growing().for_kept_charges());
    drop(logins.acquire("a").wait());
    assert!(logins.check("a").wait().is_allowed());
    testkit::eventually("it is banned", || offences(&logins) == [1]);
}

pub fn a_settled_cost_earns_a_ban_only_when_nothing_is_left(bed: &Bed) {
    let tokens = bed.limiter("1000/15m", SLIDING).with_bans(growing().for_kept_charges());
    for (estimate, cost, bans) in [(800, 600, 0), (400, 399, 0), (1, 50, 1)] {
        tokens.charge("a").cost(estimate).acquire().wait().unwrap().settle(cost).wait().unwrap();
        assert_eq!(offences(&tokens).len(), bans);
    }
}

pub fn lifting_a_ban_forgets_its_offences_and_the_use(bed: &Bed) {
    let limiter = bed.limiter("2/1m", SLIDING).with_bans(growing());
    assert_eq!(passes(&limiter, "b", 1), 1);
    assert!(!limiter.remove_ban("b").wait().unwrap());
    assert_eq!(used(&limiter, "b"), [1]);
    for _ in 0..2 {
        assert_eq!(offend(&limiter), Some(300.0));
        assert!(limiter.remove_ban("a").wait().unwrap());
    }
}

pub fn a_manual_ban_holds_for_its_time(bed: &Bed) {
    let limiter = bed.limiter("2/1m", SLIDING);
    limiter.ban("a", seconds(90.0)).wait().unwrap();
    assert_eq!((banned_for(&limiter), offences(&limiter)), (Some(90.0), vec![0]));
    bed.at(90.0);
    assert_eq!((offend(&limiter), offences(&limiter)), (None, vec![]));
}

pub fn a_shadows_ban_is_reported_and_refuses_nothing(bed: &Bed) {
    let enforced = bed.limiter("2/1m", SLIDING).with_bans(growing());
    let shadow = enforced.clone().with_shadow(true);
    assert_eq!(passes(&shadow, "a", 5), 5);
    bed.at(100.0);
    let decision = shadow.check("a").wait();
    assert!(decision.is_allowed());
    assert_eq!(decision.quotas()[0].reason(), Reason::Banned);
    assert_eq!(offend(&enforced), Some(300.0));
}

pub fn lifting_a_ban_keeps_the_use_of_a_month(bed: &Bed) {
    let limiter = ["50/1d", "100/30d", "100/month"]
        .into_iter()
        .fold(bed.limiter("17/1m", SLIDING), |limiter, text| {
            limiter.with_quota(quota(text, SLIDING))
        })
        .with_bans(growing());
    assert_eq!(passes(&limiter, "a", 18), 17);
    assert!(limiter.remove_ban("a").wait().unwrap());
    assert_eq!(used(&limiter, "a"), [0, 0, 17, 17]);
}

pub fn running_out_of_a_month_earns_no_ban(bed: &Bed) {
    for (key, bans) in [("refused", growing()), ("kept", growing().for_kept_charges())] {
        let limiter = bed.limiter("3/month", SLIDING).with_quota(quota("9/1m", SLIDING));
        let limiter = limiter.with_bans(bans);
        for _ in 0..4 {
            _ = limiter.acquire(key).wait().map(|permit| permit.settle(1).wait());
        }
        assert_eq!(limiter.peek(key).wait().reason(), Reason::LimitReached);
        assert!(limiter.charge(key).plan(quota("50/month", SLIDING)).check().wait().is_allowed());
    }
}
