//! Quotas in flight.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use testkit::eventually;
use weirgate::{Limiter, Place, Reason, Receipt};

use crate::bed::*;

#[track_caller]
fn take(limiter: &Limiter) -> Place {
    let (decision, place) = limiter.hold("a").wait();
    assert!(decision.is_allowed() && place.is_held(), "{decision:?}");
    place
}

/// The bytes of a receipt, whose place nobody renews.
#[track_caller]
fn lease(limiter: &Limiter) -> Vec<u8> {
    let (decision, receipt) = limiter.charge("a").reserve().wait();
    assert!(decision.is_allowed());
    receipt.into_bytes()
}

fn receipt(bytes: &[u8], limiter: &Limiter) -> Receipt {
    Receipt::from_bytes(bytes, |_| Some(limiter.clone())).unwrap()
}

pub fn a_place_is_held_until_its_last_guard_is_dropped(bed: &Bed) {
    let limiter = bed.limiter("2 at once", SLIDING);
    let first = take(&limiter);
    let _second = take(&limiter);
    let (refusal, none) = limiter.hold("a").wait();
    assert_eq!(refusal.reason(), Reason::LimitReached);
    assert_eq!(refusal.retry_after(), Some(seconds(1.0)));
    assert!(!none.is_held());

    let clone = first.clone();
    drop(first);
    limiter.reset("a").wait().unwrap();
    assert_eq!(used(&limiter, "a"), [2]);
    drop(clone);
    assert_eq!(used(&limiter, "a"), [1]);
    let _third = take(&limiter);
}

pub fn a_request_takes_one_place_whatever_its_cost(bed: &Bed) {
    let limiter = bed.limiter("100/1m", SLIDING).with_quota(quota("2 at once", SLIDING));
    let _dear = limiter.charge("a").cost(50).hold().wait();
    let (_, free) = limiter.charge("a").cost(0).reserve().wait();
    assert_eq!(used(&limiter, "a"), [50, 2]);
    free.settle(7).wait().unwrap();
    assert_eq!(used(&limiter, "a"), [57, 1]);
}

pub fn a_full_place_charges_nothing_else_and_a_refusal_takes_no_place(bed: &Bed) {
    let limiter = bed.limiter("10/1m", SLIDING).with_quota(quota("1 at once", SLIDING));
    let first = take(&limiter);
    assert!(!limiter.hold("a").wait().0.is_allowed());
    assert_eq!(limiter.peek("a").wait().quotas()[0].remaining(), 9);
    drop(first);

    let elsewhere = Limiter::new("closed", quota("1/1h", SLIDING));
    assert_eq!(passes(&elsewhere, "a", 1), 1);
    let (refusal, place) = limiter.charge("a").and(elsewhere.charge("a")).hold().wait();
    assert!(!refusal.is_allowed() && !place.is_held());
    assert_eq!(used(&limiter, "a"), [1, 0]);
}

pub fn a_check_that_cannot_hold_its_place_is_refused(bed: &Bed) {
    let limiter = bed.limiter("10/1m", SLIDING).with_quota(quota("4 at once", SLIDING));
    let decision = limiter.check("a").wait();
    assert_eq!((decision.is_allowed(), decision.reason()), (false, Reason::NeedsPermit));
    assert_eq!(used(&limiter, "a"), [0, 0]);

    let answer = http::Response::<bytes::Bytes>::from(decision.or_reject().unwrap_err());
    assert_eq!((answer.status().as_u16(), answer.headers().get("retry-after")), (500, None));
}

pub fn each_lease_ends_at_its_own_time(bed: &Bed) {
    let limiter = bed.limiter("3 at once", SLIDING);
    lease(&limiter);
    bed.at(10.0);
    lease(&limiter);
    for (time, held) in [(20.0, 2), (29.999_999, 2), (30.0, 1), (39.999_999, 1), (40.0, 0)] {
        bed.at(time);
        drop(take(&limiter));
        assert_eq!(used(&limiter, "a"), [held], "at {time}");
    }
}

pub fn a_late_or_repeated_release_frees_no_other_place(bed: &Bed) {
    let limiter = bed.limiter("1 at once", SLIDING);
    let late = lease(&limiter);
    bed.at(30.0);
    let repeated = lease(&limiter);
    receipt(&repeated, &limiter).keep().wait().unwrap();
    lease(&limiter);
    for bytes in [late, repeated] {
        assert!(!receipt(&bytes, &limiter).renew().wait().unwrap());
        receipt(&bytes, &limiter).refund().wait().unwrap();
        assert_eq!(used(&limiter, "a"), [1]);
    }
}

pub fn a_receipt_renews_its_lease(bed: &Bed) {
    let limiter = bed.limiter("1 at once", SLIDING).with_lease(seconds(10.0));
    let held = receipt(&lease(&limiter), &limiter);
    for time in [9.0, 18.0, 27.0] {
        bed.at(time);
        assert!(held.renew().wait().unwrap());
    }
    bed.at(36.9);
    assert_eq!(used(&limiter, "a"), [1]);
    bed.at(37.0);
    assert!(!held.renew().wait().unwrap());
    assert_eq!(used(&limiter, "a"), [0]);
}

pub fn a_guard_keeps_its_place_past_the_lease(bed: &Bed) {
    let limiter = bed.limiter("1 at once", SLIDING);
    let place = take(&limiter);
    for leases in 1..=5 {
        bed.at(30.0 * f64::from(leases));
        eventually("it is renewed", || used(&limiter, "a") == [1]);
    }
    drop(place);
    eventually("it is free", || used(&limiter, "a") == [0]);
}

pub fn racing_threads_never_hold_more_than_the_limit(bed: &Bed) {
    let limiter = bed.limiter("3 at once", SLIDING);
    let inside = AtomicUsize::new(0);
    let visit = || {
        let (_, place) = limiter.hold("a").wait();
        if place.is_held() {
            assert!(inside.fetch_add(1, SeqCst) < 3);
            std::thread::yield_now();
            inside.fetch_sub(1, SeqCst);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..200).for_each(|_| visit()));
        }
    });
    assert_eq!(used(&limiter, "a"), [0]);
}

pub fn a_shadow_reports_a_full_place(bed: &Bed) {
    let shadow = bed.limiter("1 at once", SLIDING).with_shadow(true);
    let first = take(&shadow);
    let (decision, _) = shadow.hold("a").wait();
    assert!(decision.is_allowed() && !decision.quotas()[0].has_room());
    drop(first);
    assert_eq!(used(&shadow, "a"), [0]);
}
