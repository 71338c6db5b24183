//! Other quotas for one key.

use weirgate::{Limiter, Override};

use crate::bed::*;

fn limit(limiter: &Limiter, key: &str) -> u64 {
    limiter.peek(key).wait().limit()
}

pub fn an_override_beats_a_plan_and_ends_by_itself(bed: &Bed) {
    let limiter = bed.limiter("10/1h", SLIDING);
    let raised = quota("50/1h", SLIDING);
    limiter.set_override("a", raised, seconds(2.0)).wait().unwrap();

    bed.at(1.999_999);
    let under_plan = limiter.charge("a").plan(quota("20/1h", SLIDING)).check().wait();
    assert_eq!([under_plan.limit(), limit(&limiter, "a"), limit(&limiter, "b")], [50, 50, 10]);
    bed.at(2.0);
    assert_eq!(limiter.check("a").wait().remaining(), 8);
    assert!(!limiter.remove_override("a").wait().unwrap());
}

pub fn a_downgrade_keeps_the_use(bed: &Bed) {
    for (base, lower) in [("10/1h", "5/1h"), ("10/month", "5/month")] {
        let limiter = bed.limiter(base, SLIDING);
        assert_eq!(passes(&limiter, "a", 7), 7);
        limiter.set_override("a", quota(lower, SLIDING), None).wait().unwrap();
        assert_eq!((used(&limiter, "a"), remaining(&limiter, "a")), (vec![7], 0));
        assert!(limiter.remove_override("a").wait().unwrap());
        assert_eq!(passes(&limiter, "a", 9), 3);
    }
}

pub fn an_override_keeps_every_kind_of_quota(bed: &Bed) {
    let limiter = bed.limiter("1/1h", SLIDING);
    let quotas = [
        quota("7/1500ms", BUCKET).with_burst(20).unwrap(),
        quota("9/1d", FIXED),
        quota("70/calendar week from sunday in Asia/Tokyo", SLIDING),
        quota("4 at once", SLIDING),
    ];
    limiter.set_override("a", quotas, None).wait().unwrap();
    let permit = limiter.acquire("a").wait().unwrap();
    let decision = permit.decision();
    assert!(decision.quotas().iter().map(|quota_status| quota_status.quota()).eq(quotas));
    assert!(permit.holds_slot());
}

pub fn overrides_come_in_pages_that_can_be_stored_again(bed: &Bed) {
    let limiter = bed.limiter("1/1h", SLIDING);
    let registry = limiter.registry();
    let one = |key: u32| Override::new(limiter.name(), key, quota("9/1h", SLIDING));
    assert!(registry.set_overrides((0..1001).map(one)).wait().unwrap_err().is_invalid());
    for keys in [0..1000, 900..1300] {
        registry.set_overrides(keys.map(one)).wait().unwrap();
    }
    let page = |after| registry.overrides(Some(limiter.name()), after).wait().unwrap();
    let first = page(None);
    let second = page(first.next.as_deref());
    assert_eq!((first.items.len(), second.items.len(), second.next), (1000, 300, None));

    let listed = &second.items[0];
    assert!(limiter.remove_override(listed.key()).wait().unwrap());
    let raised = || (0..1300_u32).filter(|&key| limiter.peek(key).wait().limit() == 9).count();
    assert_eq!(raised(), 1299);
    registry.set_overrides([listed.clone()]).wait().unwrap();
    assert_eq!(raised(), 1300);
}
