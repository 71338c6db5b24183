//! Money, totals, soft quotas and credits.

use std::time::Duration;

use weirgate::{Dollars, Limiter, Quota, Reason};

use crate::bed::*;

fn dollars(text: &str) -> Dollars {
    text.parse().unwrap()
}

fn pays(limiter: &Limiter, price: &str) -> bool {
    limiter.charge("a").price(dollars(price)).check().wait().is_allowed()
}

pub fn money_is_exact_up_to_a_million_dollars(bed: &Bed) {
    for text in ["$1000000/month", "$1000000 total"] {
        let limiter = bed.limiter(text, FIXED);
        let permit = limiter.charge("a").price(dollars("$600000")).acquire().wait().unwrap();
        assert!(pays(&limiter, "$399999.999999999"));
        assert!(!pays(&limiter, "$0.000000002"));
        assert!(pays(&limiter, "$0.000000001"));
        through_bytes(permit, &limiter).settle_priced(1, dollars("$0.000000003")).wait().unwrap();
        assert_eq!(used(&limiter, "a"), [400_000_000_000_003]);
    }
    for algorithm in ALL {
        let limiter = bed.limiter("$1/1h", algorithm);
        assert_eq!([(); 3].map(|()| pays(&limiter, "$0.40")), [true, true, false]);
    }
}

pub fn money_and_units_each_count_their_own(bed: &Bed) {
    let limiter = bed.limiter("1000/month", FIXED).with_quota("$5/month".parse().unwrap());
    let acquire = || limiter.charge("a").cost(300).price(dollars("$1")).acquire().wait().unwrap();
    acquire().settle_priced(100, dollars("$2"));
    acquire().settle(50).wait().unwrap();
    acquire().refund().wait().unwrap();
    assert_eq!(used(&limiter, "a"), [150, 3_000_000_000]);
    assert_eq!(limiter.check("a").wait().reason(), Reason::NeedsPrice);
    assert_eq!(used(&limiter, "a"), [150, 3_000_000_000]);
}

pub fn a_total_and_a_ban_without_an_end_outlive_a_year(bed: &Bed) {
    let limiter = bed.limiter("50 total", FIXED);
    assert_eq!(passes(&limiter, "a", 60), 50);
    limiter.ban("b", None).wait().unwrap();
    bed.clock.advance(Duration::from_hours(24 * 366 * 12));
    for (key, reason) in [("a", Reason::LimitReached), ("b", Reason::Banned)] {
        let decision = limiter.check(key).wait();
        assert_eq!((decision.reason(), decision.retry_after()), (reason, None));
    }
    assert!(limiter.remove_ban("b").wait().unwrap());
    assert_eq!(passes(&limiter, "b", 1), 1);
}

pub fn a_soft_quota_refuses_only_at_its_cap(bed: &Bed) {
    let limiter = bed.limiter("5/month soft", FIXED);
    assert_eq!(passes(&limiter, "a", 20), 20);
    assert_eq!((used(&limiter, "a"), remaining(&limiter, "a")), (vec![20], 0));
    let capped = limiter.with_quota("22/month".parse().unwrap());
    assert_eq!(passes(&capped, "a", 5), 2);
}

pub fn a_credit_raises_the_longest_quota_once_until_its_window_ends(bed: &Bed) {
    let limiter = bed.limiter("100/1m", SLIDING).with_quota("3/month".parse().unwrap());
    bed.on("2027-03-31T23:00:00Z");
    let credit = |id| limiter.charge("a").cost(4).credit(id).wait().unwrap();
    assert_eq!([credit("one"), credit("one"), credit("two")], [true, false, true]);
    assert_eq!((passes(&limiter, "a", 20), passes(&limiter, "b", 20)), (11, 3));
    bed.on("2027-04-01T00:00:01Z");
    assert!(!credit("one"));
    assert_eq!(passes(&limiter, "a", 20), 3);
    assert!(
        limiter.charge("a").price(dollars("$1")).credit("three").wait().unwrap_err().is_invalid()
    );
}

pub fn credits_on_a_total_of_nothing_are_a_prepaid_balance(bed: &Bed) {
    let limiter = bed.limiter("$0 total", FIXED);
    assert!(!pays(&limiter, "$0.01"));
    assert!(limiter.charge("a").price(dollars("$20")).credit("inv_1").wait().unwrap());
    assert!(pays(&limiter, "$15"));
    bed.clock.advance(Duration::from_hours(24 * 800));
    assert_eq!([pays(&limiter, "$6"), pays(&limiter, "$5")], [false, true]);
}

pub fn a_credit_does_not_renew_under_a_plan_of_another_period(bed: &Bed) {
    let limiter = bed.limiter("10/month", FIXED);
    let prepaid = || limiter.charge("a").plan("0 total".parse::<Quota>().unwrap());
    assert!(prepaid().cost(50).credit("one").wait().unwrap());
    assert_eq!((prepaid().peek().wait().limit(), passes(&limiter, "a", 70)), (50, 10));
}
