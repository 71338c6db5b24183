//! Several processes on one file.

use std::process::Command;
use std::time::Duration;

use testkit::eventually;
use weirgate::{Day, Limiter, Quota};

use super::Place;
use super::worker::results;
use crate::bed::{passes, remaining, used};

#[test]
fn racing_processes_get_exactly_the_limits_of_a_file_that_they_all_create() {
    let place = Place::new();
    let workers = [(); 4].map(|()| place.worker("race"));
    workers.iter().for_each(|worker| worker.await_output("started"));
    std::fs::write(place.path.with_extension("go"), "").unwrap();

    let results = workers.map(results);
    let sums = Vec::from_iter((0..7).map(|at| results.iter().map(|it| it[at]).sum::<u64>()));
    // Three algorithms, a list and what it has charged its users, slots, and accounts for one key.
    assert_eq!(sums, [100, 100, 100, 150, 150, 7, 1]);
    let usage = place.limiter("1/1h").registry().usage().read("team", Day::MIN..=Day::MAX).wait();
    assert_eq!(usage.unwrap().iter().map(|it| it.requests).sum::<i64>(), 150);
}

#[test]
fn a_kill_at_any_moment_loses_no_confirmed_charge_and_splits_no_list() {
    let (place, mut confirmed, mut random) = (Place::new(), 0, fastrand::Rng::with_seed(2027));
    let mut survivor = place.worker("hammer");
    let count = |worker: &testkit::Process| worker.output().matches("passed").count() as u64;
    for round in 0..20 {
        let mut worker = place.worker("hammer");
        // Some are killed as they start.
        if round % 4 > 0 {
            worker.await_output("passed");
        }
        std::thread::sleep(Duration::from_micros(random.u64(..8000)));
        worker.kill();
        confirmed += count(&worker);
    }
    let before = count(&survivor);
    eventually("the survivor goes on", || count(&survivor) > before);
    survivor.kill();
    confirmed += count(&survivor);

    let store = place.open();
    let used = |name, quota: &str| {
        used(&Limiter::new(name, quota.parse().unwrap()).with_store(store.clone()), "a")[0]
    };
    let counted = used("one", "1000000000/30d");
    assert!((confirmed..=confirmed + 21).contains(&counted), "{counted} for {confirmed}");
    assert_eq!(used("other", "1000000000/month"), counted);
    let integrity =
        place.sql().query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0));
    assert_eq!(integrity.unwrap(), "ok");
}

#[test]
fn bans_overrides_and_pauses_reach_another_store() {
    let place = Place::new();
    let (one, other) = (place.limiter("5/1h"), place.limiter("5/1h"));
    assert_eq!(remaining(&other, "a"), 5);

    one.set_override("a", Quota::per_hour(9), None).wait().unwrap();
    one.ban("b", None).wait().unwrap();
    one.pause("c", Duration::from_hours(1)).wait().unwrap();
    let is_stopped = |limiter: &Limiter, key| !limiter.peek(key).wait().is_allowed();
    eventually("they arrive", || is_stopped(&other, "c"));
    assert!(is_stopped(&other, "b") && remaining(&other, "a") == 9);
    assert_eq!(passes(&place.limiter("5/1h"), "b", 1), 0, "a first check knows the bans");

    assert!(other.remove_ban("b").wait().unwrap());
    eventually("the removal arrives", || !is_stopped(&one, "b"));
}

/// The passes of three checks, and then the wait in seconds, in a process whose clock starts at `time`.
fn check_at(place: &Place, time: &str, quota: &str) -> Vec<u64> {
    let mut faketime = Command::new(testkit::program(&["faketime"]));
    faketime.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("TZ", "UTC").arg(time);
    results(place.worker_under(faketime, &format!("check {quota}")))
}

#[test]
fn a_clock_that_steps_back_admits_nothing_extra_and_prolongs_no_wait() {
    let place = Place::new();
    assert_eq!(check_at(&place, "2027-03-20 12:00:00", "2/10m")[0], 2);
    let [passed, wait] = check_at(&place, "2027-03-20 09:00:00", "2/10m")[..] else { panic!() };
    assert!(passed == 0 && (560..=601).contains(&wait), "{passed}, {wait}");
    assert_eq!(check_at(&place, "2027-03-20 09:11:00", "2/10m")[0], 2);
}

#[test]
fn a_day_lasts_until_midnight_also_after_the_clock_has_stepped_back() {
    let place = Place::new();
    assert_eq!(check_at(&place, "2027-03-20 23:00:00", "2/calendar day")[0], 2);
    check_at(&place, "2027-03-20 20:00:00", "9/1m");
    assert_eq!(check_at(&place, "2027-03-20 22:30:00", "2/calendar day")[0], 0);
    assert_eq!(check_at(&place, "2027-03-21 00:00:30", "2/calendar day")[0], 2);
}

#[test]
fn a_boot_with_no_clock_ends_no_long_quota() {
    let place = Place::new();
    for (time, passed) in [
        ("2027-03-20 23:00", 2),
        ("1971-01-01 00:00", 0),
        ("2027-03-20 20:00", 0),
        ("2027-03-21 00:00", 0),
    ] {
        assert_eq!(check_at(&place, time, "2/30d")[0], passed, "{time}");
    }
}
