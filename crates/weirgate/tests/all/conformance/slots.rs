//! Concurrency limits.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use testkit::eventually;
use weirgate::{Limiter, Permit, Reason};

use crate::bed::*;

#[track_caller]
fn take(limiter: &Limiter) -> Permit {
    let permit = limiter.acquire("a").wait().unwrap();
    assert!(permit.holds_slot());
    permit
}

/// The bytes of a receipt, whose slot nobody renews.
#[track_caller]
fn lease(limiter: &Limiter) -> Vec<u8> {
    let receipt = limiter.charge("a").acquire().wait().unwrap();
    receipt.into_bytes()
}

fn receipt(bytes: &[u8], limiter: &Limiter) -> Permit {
    Permit::from_bytes(bytes, |_| Some(limiter.clone())).unwrap()
}

pub fn a_slot_is_held_until_the_last_clone_is_dropped(bed: &Bed) {
    let limiter = bed.limiter("2 at once", SLIDING);
    let first = take(&limiter);
    let _second = take(&limiter);
    let refusal = limiter.acquire("a").wait().decided();
    assert_eq!(refusal.reason(), Reason::LimitReached);
    assert_eq!(refusal.retry_after(), Some(seconds(1.0)));

    let clone = first.clone();
    drop(first);
    limiter.reset("a").wait().unwrap();
    assert_eq!(used(&limiter, "a"), [2]);
    drop(clone);
    assert_eq!(used(&limiter, "a"), [1]);
    let _third = take(&limiter);
}

pub fn a_request_takes_one_slot_whatever_its_cost(bed: &Bed) {
    let limiter = bed.limiter("100/1m", SLIDING).with_quota(quota("2 at once", SLIDING));
    let _dear = limiter.charge("a").cost(50).acquire().wait();
    let free = limiter.charge("a").cost(0).acquire().wait().unwrap();
    assert_eq!(used(&limiter, "a"), [50, 2]);
    free.settle(7).wait().unwrap();
    assert_eq!(used(&limiter, "a"), [57, 2], "settling frees no slot");
    drop(free);
    assert_eq!(used(&limiter, "a"), [57, 1]);
}

pub fn a_full_slot_charges_nothing_else_and_a_refusal_takes_no_slot(bed: &Bed) {
    let limiter = bed.limiter("10/1m", SLIDING).with_quota(quota("1 at once", SLIDING));
    let first = take(&limiter);
    assert!(!limiter.acquire("a").wait().decided().is_allowed());
    assert_eq!(limiter.peek("a").wait().quotas()[0].remaining(), 9);
    drop(first);

    let elsewhere = Limiter::new("closed", quota("1/1h", SLIDING));
    assert_eq!(passes(&elsewhere, "a", 1), 1);
    assert!(limiter.charge("a").and(elsewhere.charge("a")).acquire().wait().is_err());
    assert_eq!(used(&limiter, "a"), [1, 0]);
}

pub fn a_check_that_cannot_hold_its_slot_is_refused(bed: &Bed) {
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

pub fn a_late_or_repeated_release_frees_no_other_slot(bed: &Bed) {
    let limiter = bed.limiter("1 at once", SLIDING);
    let late = lease(&limiter);
    bed.at(30.0);
    let repeated = lease(&limiter);
    drop(receipt(&repeated, &limiter));
    lease(&limiter);
    for bytes in [late, repeated] {
        assert!(!renew(&bytes, &limiter));
        drop(receipt(&bytes, &limiter));
        assert_eq!(used(&limiter, "a"), [1]);
    }
}

pub fn a_receipt_renews_its_lease(bed: &Bed) {
    let limiter = bed.limiter("1 at once", SLIDING).with_lease(seconds(10.0));
    let held = lease(&limiter);
    for time in [9.0, 18.0, 27.0] {
        bed.at(time);
        assert!(renew(&held, &limiter));
    }
    bed.at(36.9);
    assert_eq!(used(&limiter, "a"), [1]);
    bed.at(37.0);
    assert!(!renew(&held, &limiter));
    assert_eq!(used(&limiter, "a"), [0]);
}

pub fn a_permit_keeps_its_slot_past_the_lease(bed: &Bed) {
    let limiter = bed.limiter("1 at once", SLIDING);
    let slot = take(&limiter);
    for leases in 1..=5 {
        bed.at(30.0 * f64::from(leases));
        eventually("it is renewed", || used(&limiter, "a") == [1]);
    }
    drop(slot);
    eventually("it is free", || used(&limiter, "a") == [0]);
}

pub fn racing_threads_never_hold_more_than_the_limit(bed: &Bed) {
    let limiter = bed.limiter("3 at once", SLIDING);
    let inside = AtomicUsize::new(0);
    let visit = || {
        if let Ok(_permit) = limiter.acquire("a").wait() {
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

pub fn a_shadow_reports_a_full_slot(bed: &Bed) {
    let shadow = bed.limiter("1 at once", SLIDING).with_shadow(true);
    let first = take(&shadow);
    let decision = shadow.acquire("a").wait().decided();
    assert!(decision.is_allowed() && !decision.quotas()[0].has_room());
    drop(first);
    assert_eq!(used(&shadow, "a"), [0]);
}
