use weirgate::{Limiter, Permit};

use crate::bed::*;

fn reserve(limiter: &Limiter, cost: u64) -> Permit {
    limiter.charge("a").cost(cost).acquire().wait().unwrap()
}

pub fn a_lower_cost_comes_back(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("1000/1m", algorithm);
        let receipt = reserve(&limiter, 800);
        assert!(!limiter.charge("a").cost(700).check().wait().is_allowed());
        receipt.settle(300).wait().unwrap();
        assert_eq!(remaining(&limiter, "a"), 700);
        assert!(limiter.charge("a").cost(700).check().wait().is_allowed());
    }
}

pub fn a_higher_cost_is_charged_past_the_limit(bed: &Bed) {
    for (algorithm, wait) in [(SLIDING, 60.0), (FIXED, 30.0), (BUCKET, 24.06)] {
        let limiter = bed.limiter("1000/1m", algorithm);
        let receipt = reserve(&limiter, 100);
        bed.at(30.0);
        receipt.settle(1500).wait().unwrap();
        assert_eq!(limiter.check("a").wait().retry_after(), Some(seconds(wait)));
    }
}

pub fn a_refund_belongs_to_its_own_charge(bed: &Bed) {
    for (text, algorithm, first, later) in
        [("5/1s", SLIDING, 1, 1.1), ("5/1s", FIXED, 1, 1.1), ("1000/1m", BUCKET, 1000, 60.0)]
    {
        let limiter = bed.limiter(text, algorithm);
        let receipt = reserve(&limiter, first);
        bed.at(later);
        drop(reserve(&limiter, limiter.quotas()[0].limit()));
        receipt.refund().wait().unwrap();
        assert_eq!(passes(&limiter, "a", 1), 0);
    }
}

pub fn a_refund_finds_an_entry_that_was_joined(bed: &Bed) {
    let limiter = bed.limiter("1000/1h", SLIDING);
    let mut receipts = Vec::new();
    for tick in 0..200 {
        bed.at(f64::from(tick) / 1000.0);
        receipts.push(reserve(&limiter, if tick == 150 { 7 } else { 1 }));
    }
    assert_eq!(remaining(&limiter, "a"), 794);
    receipts.swap_remove(150).refund().wait().unwrap();
    assert_eq!(remaining(&limiter, "a"), 801);
}

pub fn a_refund_does_not_cross_a_reset(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("5/1m", algorithm);
        let receipt = reserve(&limiter, 3);
        limiter.reset("a").wait().unwrap();
        receipt.refund().wait().unwrap();
        assert_eq!(passes(&limiter, "a", 10), 5);
    }
}

pub fn a_debt_saturates(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("5/1d", algorithm);
        let receipts = [(); 2].map(|()| reserve(&limiter, 1));
        receipts.into_iter().for_each(|receipt| receipt.settle(u64::MAX).wait().unwrap());
        let wait = limiter.check("a").wait().retry_after().unwrap();
        assert!((seconds(86400.0)..=seconds(366.0 * 86400.0)).contains(&wait));
        bed.clock.advance(wait);
        assert_eq!(passes(&limiter, "a", 1), 1);
    }
}

pub fn only_estimates_are_settled(bed: &Bed) {
    let (tokens, requests) = (bed.limiter("1000/1m", SLIDING), bed.limiter("10/1m", FIXED));
    let reserve =
        || tokens.charge("a").cost(500).and(requests.charge("b")).acquire().wait().unwrap();
    reserve().settle(200).wait().unwrap();
    assert_eq!((remaining(&tokens, "a"), remaining(&requests, "b")), (800, 9));
    reserve().refund().wait().unwrap();
    assert_eq!((remaining(&tokens, "a"), remaining(&requests, "b")), (800, 9));

    let without_costs = tokens.charge("c").and(requests.charge("c")).acquire().wait().unwrap();
    without_costs.settle(300).wait().unwrap();
    assert_eq!((used(&tokens, "c"), used(&requests, "c")), (vec![300], vec![1]));
}

pub fn a_dropped_permit_keeps_its_recorded_use_or_else_its_cost(bed: &Bed) {
    let limiter = bed.limiter("5/1m", SLIDING);
    drop(reserve(&limiter, 4));
    assert_eq!(remaining(&limiter, "a"), 1);

    let tokens = bed.limiter("10000/1m", SLIDING);
    let permit = reserve(&tokens, 500);
    permit.clone().add_used(1400);
    permit.add_used(1500);
    assert_eq!(used(&tokens, "a"), [500]);
    drop(permit);
    assert_eq!(used(&tokens, "a"), [2900]);
}

pub fn a_permit_is_settled_once_and_later_use_is_added(bed: &Bed) {
    let tokens = bed.limiter("1000/1m", FIXED);
    let permit = reserve(&tokens, 500);
    permit.add_used(7);
    permit.settle(100).wait().unwrap();
    assert!(permit.settle(1).wait().is_err() && permit.refund().wait().is_err());
    permit.add_used(20);
    drop(permit);
    assert_eq!(used(&tokens, "a"), [120]);

    let refunded = reserve(&tokens, 500);
    refunded.refund().wait().unwrap();
    refunded.add_used(20);
    drop(refunded);
    assert_eq!(used(&tokens, "a"), [120]);
}

pub fn a_receipt_travels_as_bytes(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("1000/1m", algorithm).with_quota(quota("5000/1h", algorithm));
        let bytes = reserve(&limiter, 800).into_bytes();
        let find = |name: &str| Some(bed.named(name, quota("1/1s", FIXED)));
        assert!(Permit::from_bytes(&bytes[..bytes.len() - 1], find).is_err());
        assert!(Permit::from_bytes(&bytes, |_| None).is_err());
        Permit::from_bytes(&bytes, find).unwrap().settle(300).wait().unwrap();
        let left: Vec<_> =
            limiter.peek("a").wait().quotas().iter().map(|q| q.remaining()).collect();
        assert_eq!(left, [700, 4700]);
    }
}

pub fn paced_checks_wait_in_order(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("1/10s", algorithm);
        assert_eq!(passes(&limiter, "a", 1), 1);
        let paced = |max_wait| limiter.charge("a").pace(seconds(max_wait)).check();
        assert_eq!(paced(9.0).wait().retry_after(), Some(seconds(10.0)));
        let (pending, start) = (paced(1e6), bed.clock.now());
        let waiter = std::thread::spawn(move || pending.wait());
        testkit::eventually("the waiter is admitted", || {
            bed.clock.advance(seconds(2.5));
            waiter.is_finished()
        });
        assert!(waiter.join().unwrap().is_allowed() && bed.clock.now() >= start + seconds(10.0));
    }
}

pub fn spending_goes_past_the_limit_and_a_cost_of_0_is_then_refused(bed: &Bed) {
    let waits = [(SLIDING, 50.0), (FIXED, 50.0), (BUCKET, 2.6)];
    for (algorithm, wait) in waits {
        let limiter = bed.limiter("100/1m", algorithm);
        let spend = |cost| limiter.charge("a").cost(cost).spend().wait();
        assert_eq!(spend(60).remaining(), 40);
        bed.at(10.0);
        assert!(spend(0).is_allowed());
        assert!(!spend(60).is_allowed());
        assert_eq!(spend(0).retry_after(), Some(seconds(wait)));
        bed.at(10.0 + wait);
        assert!(spend(0).is_allowed());

        let exactly = |cost| limiter.charge("b").cost(cost).spend().wait().is_allowed();
        assert_eq!([100, 0, 1, 0].map(exactly), [true, true, false, false]);
    }
    let slow = bed.limiter("100/366d", BUCKET);
    let spend = |cost| slow.charge("a").cost(cost).spend().wait().is_allowed();
    assert_eq!([60, 60, 0].map(spend), [true, false, false]);
    assert!(!bed.limiter("0/1m", FIXED).charge("a").cost(0).spend().wait().is_allowed());
}

pub fn a_refund_without_a_permit_takes_the_newest_units_and_stops_at_none(bed: &Bed) {
    for (algorithm, left, reset) in [(SLIDING, 94, 58.0), (FIXED, 94, 58.0), (BUCKET, 97, 1.6)] {
        let limiter = bed.limiter("100/1m", algorithm);
        for second in [0.0, 1.0, 2.0] {
            bed.at(second);
            drop(reserve(&limiter, 10));
        }
        let refund = |cost| limiter.charge("a").cost(cost).refund().wait();
        let after = refund(24);
        assert_eq!((after.remaining(), after.reset_after()), (left, seconds(reset)));
        assert_eq!([500, 1].map(|cost| refund(cost).remaining()), [100, 100]);
        assert_eq!(passes(&limiter, "a", 101), 100);
    }
}
