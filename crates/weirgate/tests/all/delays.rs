//! Delayed checks, polled by hand so that each step is certain.

use futures_util::FutureExt;
use weirgate::charge::{Delayed, Single};
use weirgate::{Bans, Charge, Limiter, Reason};

use crate::bed::*;
use crate::pacing::{ADMITTED, Waiter};

const REFUSED: Option<Reason> = Some(Reason::LimitReached);

fn delayed<'a>(
    limiter: &'a Limiter,
    key: &'a str,
    max_delay: f64,
) -> Charge<'a, Single<'a>, Delayed> {
    limiter.charge(key).delay(seconds(max_delay))
}

fn waiter(limiter: &Limiter, key: &str, max_delay: f64) -> Waiter {
    Waiter::of(delayed(limiter, key, max_delay))
}

#[test]
fn a_burst_passes_in_order_and_the_rest_is_refused_at_once() {
    // The tenth of a second in which each request passes.
    let by_window = [0, 0, 0, 0, 0, 10, 10, 10, 10, 10, 20, 20, 20, 20, 20];
    let by_bucket = [0, 0, 0, 0, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24];
    for (algorithm, expected) in
        [(SLIDING, &by_window[..]), (FIXED, &by_window), (BUCKET, &by_bucket)]
    {
        let bed = Bed::memory();
        let limiter = bed.limiter("5/1s", algorithm);
        let mut burst = [(); 20].map(|()| waiter(&limiter, "a", 2.5));
        let mut passed = Vec::new();
        let mut refused = Vec::new();
        for tenth in 0..30 {
            bed.at(f64::from(tenth) / 10.0);
            for (at, waiter) in burst.iter_mut().enumerate() {
                match waiter.poll() {
                    ADMITTED => passed.push((at, tenth)),
                    REFUSED => refused.push((at, tenth)),
                    other => assert_eq!(other, None),
                }
            }
        }
        assert_eq!(passed, Vec::from_iter(expected.iter().copied().enumerate()), "{algorithm}");
        assert_eq!(refused, Vec::from_iter((expected.len()..20).map(|at| (at, 0))), "{algorithm}");
    }
}

#[test]
fn a_refusal_gives_the_wait_behind_the_queue_even_if_the_quota_shows_room() {
    let bed = Bed::memory();
    let limiter = bed.limiter("3/10s", FIXED);
    assert_eq!(passes(&limiter, "a", 2), 2);
    let mut dear = Waiter::of(delayed(&limiter, "a", 15.0).cost(3));
    assert_eq!(dear.poll(), None);

    let cheap = delayed(&limiter, "a", 15.0);
    for decision in
        [cheap.clone().early_refusal().wait().unwrap().decision().clone(), cheap.check().wait()]
    {
        assert_eq!((decision.retry_after(), decision.remaining()), (Some(seconds(20.0)), 0));
    }
    assert_eq!(used(&limiter, "a"), [2]);
}

#[test]
fn a_waiter_that_leaves_costs_nothing_and_makes_room() {
    let bed = Bed::memory();
    let limiter = bed.limiter("1/10s", SLIDING);
    let mut line = [(); 3].map(|()| waiter(&limiter, "a", 15.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [ADMITTED, None, REFUSED]);
    drop(line);

    let mut next = waiter(&limiter, "a", 15.0);
    assert_eq!(next.poll(), None);
    bed.at(10.0);
    assert_eq!(next.poll(), ADMITTED);
}

#[test]
fn only_a_delayed_charge_waits_and_only_in_its_own_queue() {
    let bed = Bed::memory();
    let [site, users, strict] = ["100/10s", "1/10s", "2/5s"].map(|text| bed.limiter(text, SLIDING));
    let both = |user| delayed(&site, "all", 60.0).and(delayed(&users, user, 60.0));
    let mut line = ["a", "a", "b"].map(|user| Waiter::of(both(user)));
    assert_eq!(line.each_mut().map(Waiter::poll), [ADMITTED, None, ADMITTED]);

    let mut line = ["c", "d", "e"].map(|user| Waiter::of(both(user).and(strict.charge("all"))));
    assert_eq!(line.each_mut().map(Waiter::poll), [ADMITTED, ADMITTED, REFUSED]);
    assert_eq!(used(&site, "all"), [4]);
}

#[test]
fn no_key_takes_all_of_max_waiters() {
    let limiter = Bed::memory().limiter("1/1s", SLIDING).with_max_waiters(8);
    let mut greedy = [(); 6].map(|()| waiter(&limiter, "a", 60.0));
    assert_eq!(greedy.each_mut().map(Waiter::poll), [ADMITTED, None, None, None, None, REFUSED]);
    let mut other = [(); 2].map(|()| waiter(&limiter, "b", 60.0));
    assert_eq!(other.each_mut().map(Waiter::poll), [ADMITTED, None]);
}

#[test]
fn a_request_waits_for_a_slot_until_its_deadline() {
    let bed = Bed::memory();
    let limiter = bed.limiter("1 at once", SLIDING);
    let place = limiter.acquire("a").wait().unwrap();
    let hold = || delayed(&limiter, "a", 0.5).acquire();
    let [mut first, mut second] = [hold(), hold()];
    assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());

    drop(place);
    let _permit = first.now_or_never().unwrap().unwrap();
    assert!((&mut second).now_or_never().is_none());
    bed.at(0.5);
    assert_eq!(second.now_or_never().unwrap().decided().reason(), Reason::LimitReached);
}

#[test]
fn waiting_is_no_offence_and_a_refusal_is() {
    let limiter = Bed::memory().limiter("1/10s", SLIDING).with_bans(Bans::new([seconds(60.0)]));
    let mut line = [(); 3].map(|()| waiter(&limiter, "a", 15.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [ADMITTED, None, Some(Reason::Banned)]);
}

#[test]
fn giving_up_is_no_offence() {
    let limiter = Bed::memory().limiter("1/10s", SLIDING).with_bans(Bans::new([seconds(60.0)]));
    assert_eq!(passes(&limiter, "a", 1), 1);
    let leaving = delayed(&limiter, "a", 15.0).acquire_unless(std::future::ready(()));
    assert_eq!(leaving.now_or_never().unwrap().decided().reason(), Reason::LimitReached);
    assert_eq!(waiter(&limiter, "a", 15.0).poll(), None);
}

#[test]
fn a_request_that_another_limiter_refuses_does_not_queue_first() {
    let bed = Bed::memory();
    let [slow, strict] = ["1/10s", "1/1h"].map(|text| bed.limiter(text, SLIDING));
    let mut line = [(); 2].map(|()| waiter(&slow, "a", 60.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [ADMITTED, None]);
    assert_eq!(passes(&strict, "used", 1), 1);
    let both = |key| Waiter::of(delayed(&slow, "a", 60.0).and(strict.charge(key)));
    assert_eq!([both("used").poll(), both("fresh").poll()], [REFUSED, None]);
}

#[test]
fn an_early_refusal_spares_a_request_that_can_wait() {
    let limiter = Bed::memory().limiter("1/10s", SLIDING);
    assert_eq!(passes(&limiter, "a", 1), 1);
    let is_refused = |max_delay| delayed(&limiter, "a", max_delay).early_refusal().wait().is_some();
    assert_eq!([is_refused(9.0), is_refused(10.0)], [true, false]);
}

#[test]
fn a_waiter_that_changes_queues_keeps_its_rank_and_blocks_nobody() {
    let bed = Bed::memory();
    let [brief, long] = ["1/10s", "2/1h"].map(|text| bed.limiter(text, FIXED));
    assert_eq!(passes(&brief, "a", 1), 1);
    let mut older = Waiter::of(delayed(&brief, "a", 7200.0).and(delayed(&long, "a", 7200.0)));
    assert_eq!(older.poll(), None);
    assert_eq!(passes(&long, "a", 2), 2);
    let mut newer = waiter(&long, "a", 7200.0);
    assert_eq!(newer.poll(), None);

    bed.at(10.0);
    assert_eq!(older.poll(), None);
    long.reset("a").wait().unwrap();
    assert_eq!([newer.poll(), older.poll(), newer.poll()], [None, ADMITTED, ADMITTED]);
}
