use weirgate::{Key, Reason};

use crate::bed::*;

pub fn a_burst_gets_exactly_the_limit(bed: &Bed) {
    for algorithm in ALL {
        for (quota, checks, expected) in
            [("5/10s", 500, 5), ("1/10s", 1, 1), ("3/1s", 4, 3), ("0/1s", 3, 0)]
        {
            assert_eq!(
                passes(&bed.limiter(quota, algorithm), "a", checks),
                expected,
                "{quota} {algorithm}"
            );
        }
    }
}

pub fn each_decision_has_its_quotas_status(bed: &Bed) {
    for (algorithm, reset, wait) in [(SLIDING, 10.0, 9.0), (FIXED, 9.0, 9.0), (BUCKET, 9.0, 4.0)] {
        let limiter = bed.limiter("2/10s", algorithm);
        let first = limiter.check("a").wait();
        assert_eq!((first.limit(), first.remaining(), first.retry_after()), (2, 1, None));
        bed.at(1.0);
        let second = limiter.check("a").wait();
        assert_eq!((second.remaining(), second.reset_after()), (0, seconds(reset)));
        let third = limiter.check("a").wait();
        assert_eq!(
            (third.reason(), third.retry_after()),
            (Reason::LimitReached, Some(seconds(wait)))
        );
        assert!(!third.is_degraded());
    }
}

pub fn windows_differ_at_the_boundary(bed: &Bed) {
    for (algorithm, expected) in [(SLIDING, 1), (FIXED, 5)] {
        let limiter = bed.limiter("5/10s", algorithm);
        assert_eq!(passes(&limiter, "a", 1), 1);
        bed.at(9.9);
        assert_eq!(passes(&limiter, "a", 4), 4);
        bed.at(10.1);
        assert_eq!(passes(&limiter, "a", 5), expected);
    }
}

pub fn refusals_do_not_extend_the_wait(bed: &Bed) {
    for algorithm in WINDOWS {
        let limiter = bed.limiter("2/2s", algorithm);
        let ticks = (0..200).inspect(|&tick| bed.at(f64::from(tick) / 10.0));
        assert_eq!(ticks.map(|_| passes(&limiter, "a", 1)).sum::<usize>(), 20);
    }
}

pub fn a_bucket_keeps_partial_refill(bed: &Bed) {
    let limiter = bed.limiter("10/30s", BUCKET);
    assert_eq!(passes(&limiter, "a", 11), 10);
    for second in 1..=12 {
        bed.at(second.into());
        assert_eq!(passes(&limiter, "a", 1) == 1, second % 3 == 0);
    }

    let limiter = bed.limiter("6/1m", BUCKET);
    assert_eq!(passes(&limiter, "a", 6), 6);
    bed.at(9.999);
    assert_eq!(passes(&limiter, "a", 1), 0);
    bed.at(10.0);
    assert_eq!(passes(&limiter, "a", 2), 1);
}

pub fn a_fast_bucket_refills_at_its_rate(bed: &Bed) {
    for rate in [300_000_000, 999_999_937] {
        let limiter = bed.limiter(&format!("{rate}/1s"), BUCKET);
        let drain = || {
            let left = remaining(&limiter, "a");
            assert!(limiter.charge("a").cost(left).check().wait().is_allowed());
            left
        };
        assert_eq!(drain(), rate);
        let refilled: u64 =
            (1..=100).inspect(|&tick| bed.at(f64::from(tick) / 10.0)).map(|_| drain()).sum();
        assert!((rate * 10 - rate / 100..=rate * 10).contains(&refilled), "{refilled}");
    }
}

pub fn odd_periods_are_enforced(bed: &Bed) {
    for (text, refill) in [("3/1s", 0.333_334), ("1/10s", 10.0)] {
        let limiter = bed.limiter(text, BUCKET);
        limiter.set_quotas(quota(text, BUCKET).with_burst(1).unwrap());
        assert_eq!(passes(&limiter, "a", 2), 1);
        assert_eq!(limiter.check("a").wait().retry_after(), Some(seconds(refill)));
    }
    for algorithm in ALL {
        for (text, period) in [("5/1ms", 0.001), ("5/1500ms", 1.5), ("5/365d", 365.0 * 86400.0)] {
            let limiter = bed.limiter(text, algorithm);
            assert_eq!(passes(&limiter, "a", 1), 1);
            bed.at(period / 10.0);
            assert_eq!(passes(&limiter, "a", 6), 4, "{text} {algorithm}");
            bed.at(period * 1.1);
            assert_eq!(passes(&limiter, "a", 6), 5, "{text} {algorithm}");
        }
    }
}

pub fn costs_add_up(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("10/1m", algorithm);
        let allowed =
            [9, 1, 1].map(|cost| limiter.charge("a").cost(cost).check().wait().is_allowed());
        assert_eq!(allowed, [true, true, false]);

        let limiter = bed.limiter("100000000/1d", algorithm);
        assert_eq!(limiter.charge("a").cost(10_000_000).check().wait().remaining(), 90_000_000);
        assert_eq!(remaining(&limiter, "a"), 90_000_000);
    }
}

pub fn impossible_costs_have_no_wait(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("10/1m", algorithm);
        assert_eq!(passes(&limiter, "a", 5), 5);
        for cost in [11, 100, 200_000_000, u64::MAX] {
            let decision = limiter.charge("a").cost(cost).check().wait();
            assert_eq!((decision.reason(), decision.retry_after()), (Reason::CostTooHigh, None));
            assert_eq!(decision.remaining(), 5);
        }
        let daily = bed.limiter("1/1d", algorithm);
        assert!(!daily.charge("a").cost(200_000_000).check().wait().is_allowed());
        assert_eq!(passes(&daily, "a", 2), 1);
    }
}

pub fn a_free_check_always_passes(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("1/10s", algorithm);
        assert_eq!(limiter.charge("a").cost(0).check().wait().reset_after(), seconds(0.0));
        bed.at(5.0);
        assert_eq!(limiter.check("a").wait().reset_after(), seconds(10.0));
        assert!(limiter.charge("a").cost(0).check().wait().is_allowed());
    }
}

pub fn a_long_log_frees_units_late_but_never_early(bed: &Bed) {
    let limiter = bed.limiter("1000/128s", SLIDING);
    for tick in 0..1000 {
        bed.at(f64::from(tick) / 10.0);
        assert_eq!(passes(&limiter, "a", 1), 1);
    }
    for later in [0_u32, 10, 33, 70, 99] {
        bed.at(128.0 + f64::from(later));
        let exact = u64::from(later) * 10 + 1;
        assert!((exact.saturating_sub(10)..=exact).contains(&remaining(&limiter, "a")));
    }
}

pub fn a_clock_that_steps_back_admits_nothing_extra(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("5/10s", algorithm);
        for (time, expected) in [(20.0, 5), (10.0, 0), (20.0, 0), (21.0, 0), (30.0, 5)] {
            bed.at(time);
            assert_eq!(passes(&limiter, "a", 6), expected);
        }
    }
}

pub fn a_changed_limit_keeps_the_use(bed: &Bed) {
    for algorithm in WINDOWS {
        let limiter = bed.limiter("100/1h", algorithm);
        assert_eq!(passes(&limiter, "a", 101), 100);
        limiter.clone().set_quotas(quota("150/1h", algorithm));
        assert_eq!(passes(&limiter, "a", 60), 50);

        let limiter = bed.limiter("100/1h", algorithm);
        for second in 0..20 {
            bed.at(second.into());
            assert_eq!(passes(&limiter, "a", 1), 1);
        }
        limiter.set_quotas(quota("10/1h", algorithm));
        let refusal = limiter.check("a").wait();
        assert_eq!((refusal.is_allowed(), refusal.remaining()), (false, 0));
        bed.clock.advance(refusal.retry_after().unwrap() - seconds(1e-6));
        assert_eq!(passes(&limiter, "a", 1), 0);
        bed.clock.advance(seconds(1e-6));
        assert_eq!(passes(&limiter, "a", 1), 1);
    }
    let limiter = bed.limiter("100/1h", BUCKET);
    assert_eq!(passes(&limiter, "a", 101), 100);
    limiter.set_quotas(quota("150/1h", BUCKET));
    for (time, expected) in [(0.0, 0), (23.9, 0), (24.0, 1), (47.9, 0), (48.0, 1)] {
        bed.at(time);
        assert_eq!(passes(&limiter, "a", 2), expected);
    }
}

pub fn any_bytes_are_a_key(bed: &Bed) {
    let limiter = bed.limiter("1/1m", SLIDING).with_quota(quota("5/1h", BUCKET));
    let (long, mut other_long) = (vec![b'x'; 1 << 20], vec![b'x'; 1 << 20]);
    other_long[777] = b'y';
    let keys: [&[u8]; 8] = [b"", b"\0", b"\0\0", b"}", b"{a}b", b"\xff\xfe", &long, &other_long];
    let keys = keys.map(Key::from);
    assert_eq!(keys.map(|key| limiter.check(key).wait().reason()), [Reason::WithinLimit; 8]);
    assert_eq!(keys.map(|key| limiter.check(key).wait().reason()), [Reason::LimitReached; 8]);
}

pub fn racing_threads_get_exactly_the_limit(bed: &Bed) {
    for algorithm in ALL {
        let limiter = bed.limiter("500/1h", algorithm);
        let race = || {
            let decisions = [(); 200].map(|()| limiter.check("a")).map(|pending| pending.wait());
            decisions.into_iter().filter(|d| d.is_allowed()).map(|d| d.remaining())
        };
        let mut left: Vec<u64> = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(race))
                .into_iter()
                .flat_map(|racer| racer.join().unwrap())
                .collect()
        });
        left.sort_unstable();
        assert_eq!(left, Vec::from_iter(0..500), "each admission sees its own step");
    }
}

pub fn a_check_is_made_and_reported_also_if_its_result_is_dropped(bed: &Bed) {
    let (sender, events) = std::sync::mpsc::channel();
    let limiter = bed.limiter("500/1h", FIXED).with_observer(move |_| _ = sender.send(()));
    for _ in 0..100 {
        drop(limiter.check("a"));
        drop(limiter.charge("a").acquire());
    }
    testkit::eventually("all are charged", || remaining(&limiter, "a") == 300);
    for _ in 0..200 {
        events.recv_timeout(testkit::TIMEOUT).unwrap();
    }
}
