//! Holding a key back for a while.

use weirgate::{Bans, Reason};

use crate::bed::*;

pub fn a_pause_refuses_for_its_time_and_costs_nothing(bed: &Bed) {
    let limiter = bed.limiter("5/1h", SLIDING).with_bans(Bans::new([seconds(99.0)]));
    let other = bed.limiter("5/1h", SLIDING);
    limiter.pause("a", seconds(10.0)).wait().unwrap();
    limiter.pause("a", seconds(2.0)).wait().unwrap();

    bed.at(4.0);
    for decision in [limiter.peek("a"), other.charge("a").and(limiter.charge("a")).check()] {
        let decision = decision.wait();
        assert_eq!(
            (decision.reason(), decision.retry_after()),
            (Reason::LimitReached, Some(seconds(6.0)))
        );
    }
    assert_eq!([passes(&limiter, "b", 1), passes(&other, "a", 9)], [1, 5]);
    assert!(
        limiter
            .registry()
            .bans(None, None)
            .wait()
            .unwrap()
            .items
            .iter()
            .all(|ban| !ban.limiter().starts_with(limiter.name()))
    );

    bed.at(10.0);
    assert_eq!(passes(&limiter, "a", 5), 5);
}

pub fn the_wait_covers_both_the_pause_and_the_quota(bed: &Bed) {
    let limiter = bed.limiter("1/1m", SLIDING);
    assert_eq!(passes(&limiter, "a", 1), 1);
    for (pause, wait) in [(10.0, 60.0), (90.0, 90.0)] {
        limiter.pause("a", seconds(pause)).wait().unwrap();
        assert_eq!(limiter.check("a").wait().retry_after(), Some(seconds(wait)));
    }
    assert_eq!(limiter.charge("a").cost(2).check().wait().reason(), Reason::CostTooHigh);
}

pub fn a_pause_can_be_ended(bed: &Bed) {
    let limiter = bed.limiter("5/1s", SLIDING);
    limiter.pause("a", seconds(10.0)).wait().unwrap();
    assert_eq!([(); 2].map(|()| limiter.resume("a").wait().unwrap()), [true, false]);
    assert_eq!(passes(&limiter, "a", 9), 5);
}
