use weirgate::charge::Parts;
use weirgate::{Charge, Limiter, Reason};

use crate::bed::*;

fn allowed<'a>(charge: Charge<'a, impl Parts<'a>>) -> bool {
    charge.check().wait().is_allowed()
}

pub fn a_refusal_charges_no_other_quota(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("10/1s", algorithm).with_quota(quota("100/1m", algorithm));
        assert_eq!(passes(&limiter, "a", 100), 10);
        let left: Vec<_> =
            limiter.peek("a").wait().quotas().iter().map(|q| q.remaining()).collect();
        assert_eq!(left, [0, 90]);
    }
}

pub fn a_refusal_charges_no_other_key(bed: &Bed) {
    for algorithm in ALL {
        let (users, site) = (bed.limiter("1/1m", algorithm), bed.limiter("10/1m", algorithm));
        let request = |user| site.charge("all").and(users.charge(user)).check().wait();
        assert_eq!((0..20).filter(|_| request("alice").is_allowed()).count(), 1);
        assert_eq!(request("alice").name(), users.name());
        assert_eq!(remaining(&site, "all"), 9);
        assert!(request("bob").is_allowed());
    }
}

pub fn the_longer_wait_is_reported(bed: &Bed) {
    for algorithm in ALL {
        let (short, long) = (bed.limiter("1/1s", algorithm), bed.limiter("1/1m", algorithm));
        assert!(allowed(short.charge("a").and(long.charge("b"))));
        for charge in
            [short.charge("a").and(long.charge("b")), long.charge("b").and(short.charge("a"))]
        {
            let refusal = charge.check().wait();
            assert_eq!((refusal.name(), refusal.retry_after()), (long.name(), Some(seconds(60.0))));
        }
    }
}

pub fn names_and_key_parts_keep_counters_apart(bed: &Bed) {
    let (one, other) = (bed.limiter("1/1m", SLIDING), bed.limiter("1/1m", SLIDING));
    assert_eq!((passes(&one, "a", 2), passes(&other, "a", 2)), (1, 1));
    assert!(allowed(one.charge(("ab", "c"))) && allowed(one.charge(("a", "bc"))));
    assert_eq!(passes(&bed.named(one.name(), quota("2/1m", SLIDING)), "a", 2), 1);
}

pub fn costs_on_one_counter_add_up(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("1/1m", algorithm);
        let twice = limiter.charge("a").and(limiter.charge("a")).check().wait();
        assert_eq!((twice.reason(), twice.retry_after()), (Reason::CostTooHigh, None));
        assert_eq!(remaining(&limiter, "a"), 1);

        let limiter = bed.limiter("10/1m", algorithm).with_quota(quota("100/60s", algorithm));
        assert_eq!(passes(&limiter, "a", 20), 10);
    }
}

pub fn opposite_orders_do_not_deadlock(bed: &Bed) {
    let limiter = &bed.limiter("1000/1h", FIXED);
    std::thread::scope(|scope| {
        for (first, second) in [("a", "b"), ("b", "a")] {
            scope.spawn(move || {
                assert!(
                    (0..500).all(|_| allowed(limiter.charge(first).and(limiter.charge(second))))
                );
            });
        }
    });
    assert_eq!((remaining(limiter, "a"), remaining(limiter, "b")), (0, 0));
}

pub fn a_rolled_back_charge_opens_no_window(bed: &Bed) {
    let (window, spent) = (bed.limiter("5/10s", FIXED), bed.limiter("1/1h", FIXED));
    assert_eq!(passes(&spent, "b", 1), 1);
    assert!(!allowed(window.charge("a").and(spent.charge("b"))));
    bed.at(4.0);
    assert_eq!(window.check("a").wait().reset_after(), seconds(10.0));
}

pub fn a_list_can_span_stores(bed: &Bed) {
    for algorithm in ALL {
        let (here, elsewhere) =
            (bed.limiter("5/1h", algorithm), Limiter::new("elsewhere", quota("2/1h", FIXED)));
        assert_eq!(
            (0..4).filter(|_| allowed(here.charge("a").and(elsewhere.charge("a")))).count(),
            2
        );
        assert_eq!(remaining(&here, "a"), 3);
    }
}

pub fn a_long_list_is_all_or_nothing(bed: &Bed) {
    let limiter = bed.limiter("1/1m", SLIDING);
    let all =
        |keys: std::ops::Range<u32>| Charge::all(keys.map(|key| limiter.charge(key))).unwrap();
    assert!(allowed(limiter.charge(150)));
    assert!(!allowed(all(0..200)));
    assert!(allowed(all(0..150)));
}

pub fn a_shadow_judges_what_the_others_admit(bed: &Bed) {
    let (enforced, shadow) =
        (bed.limiter("3/1m", SLIDING), bed.limiter("1/1m", SLIDING).with_shadow(true));
    let decisions = [(); 10].map(|()| shadow.charge("a").and(enforced.charge("a")).check().wait());
    assert_eq!(decisions.iter().filter(|decision| decision.is_allowed()).count(), 3);
    let quota_statuses = decisions.iter().flat_map(|decision| decision.quotas());
    assert_eq!(
        quota_statuses
            .filter(|quota_status| quota_status.is_shadow() && !quota_status.has_room())
            .count(),
        2
    );
}

pub fn plans_share_the_use(bed: &Bed) {
    for algorithm in WINDOWS {
        let limiter = bed.limiter("2/1m", algorithm);
        assert_eq!(passes(&limiter, "a", 3), 2);
        let pro = limiter.charge("a").plan(quota("100/1m", algorithm)).check().wait();
        assert_eq!((pro.limit(), pro.remaining()), (100, 97));
        assert!(!allowed(limiter.charge("a").plan(None)));
        let site = bed.limiter("0/1m", algorithm);
        assert!(!allowed(
            limiter.charge("a").plan(quota("100/1m", algorithm)).and(site.charge("all"))
        ));
    }
}

pub fn peek_spends_nothing_and_reset_forgets(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("2/1m", algorithm).with_quota(quota("2/1h", algorithm));
        assert_eq!([(); 3].map(|()| remaining(&limiter, "a")), [2; 3]);
        assert_eq!((passes(&limiter, "a", 3), passes(&limiter, "b", 3)), (2, 2));
        assert!(!limiter.peek("a").wait().is_allowed());
        limiter.reset("a").wait().unwrap();
        assert_eq!((passes(&limiter, "a", 3), passes(&limiter, "b", 3)), (2, 0));
    }
}

pub fn each_charge_has_its_own_outcome(bed: &Bed) {
    let users = bed.limiter("2/1m", SLIDING).with_quota(quota("3/1h", FIXED));
    let site = bed.limiter("10/1m", FIXED);
    let trial = bed.limiter("0/1m", FIXED).with_shadow(true);
    let outcomes = |charges: &[Charge]| -> Vec<Option<(Reason, u64)>> {
        let decision = Charge::all(charges.iter().cloned()).unwrap().check().wait();
        decision.charges().map(|its| its.map(|its| (its.reason(), its.remaining()))).collect()
    };
    let room = |remaining| Some((Reason::WithinLimit, remaining));
    let full = Some((Reason::LimitReached, 0));
    let hopeless = |remaining| Some((Reason::CostTooHigh, remaining));
    let [alice, bob, all, shadow] =
        [users.charge("alice"), users.charge("bob"), site.charge("all"), trial.charge("all")];

    assert_eq!(outcomes(&[site.charge("x")]), [room(9)]);
    assert_eq!(outcomes(&[site.charge("x"), site.charge("y")]), [room(8), room(9)]);
    assert_eq!(outcomes(&[site.charge("y"), site.charge("y")]), [room(7), room(7)]);
    assert_eq!(outcomes(&[alice.clone(), all.clone()]), [room(1), room(9)]);
    assert_eq!(outcomes(&[shadow.clone(), alice.clone()]), [hopeless(0), room(0)]);
    assert_eq!(outcomes(&[bob.clone(), alice.clone(), all.clone()]), [room(2), full, room(9)]);
    assert_eq!(outcomes(&[shadow, alice, all.clone()]), [None, full, room(9)]);
    assert_eq!(outcomes(&[all, bob.cost(3)]), [room(9), hopeless(2)]);
}

pub fn a_limiter_takes_any_number_of_plans(bed: &Bed) {
    let limiter = bed.limiter("1/1m", FIXED);
    for round in 1..=2 {
        for limit in 10..210 {
            let plan = [quota(&format!("{limit}/1m"), FIXED), quota("1000/1h", SLIDING)];
            let decision = limiter.charge(limit).plan(plan).check().wait();
            assert_eq!((decision.quotas().len(), decision.remaining()), (2, limit - round));
        }
    }
}

pub fn a_long_list_that_is_refused_late_is_rolled_back_and_read_to_its_end(bed: &Bed) {
    let (minutes, hours) = (bed.limiter("1/1m", FIXED), bed.limiter("1/1h", FIXED));
    assert!(allowed(minutes.charge(70)) && allowed(hours.charge("last")));
    let list = Charge::all((0..150).map(|key| minutes.charge(key))).unwrap();

    let refusal = list.and(hours.charge("last")).check().wait();
    assert_eq!(refusal.retry_after(), Some(seconds(3600.0)));
    let refusing = refusal.quotas().iter().filter(|quota_status| quota_status.remaining() == 0);
    assert_eq!(refusing.count(), 2);
}
