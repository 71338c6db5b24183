//! The file and its log stay within their caps.

use std::time::Duration;

use testkit::{assert_contains, eventually};
use weirgate::{FileStore, Limiter, ManualClock, Quota};

use super::Place;
use crate::bed::passes;

const CAP: u64 = 1 << 20;

fn small(place: &Place, clock: &ManualClock) -> FileStore {
    let builder = FileStore::builder().timeout(testkit::TIMEOUT).max_bytes(CAP);
    builder.clock(clock.clone()).open(&place.path).unwrap()
}

#[test]
fn a_flood_of_keys_leaves_room_for_known_ones_and_its_rows_go_when_they_expire() {
    let (place, clock) = (Place::new(), ManualClock::new());
    let store = small(&place, &clock);
    let known = Limiter::new("known", Quota::per_day(3)).with_store(store.clone());
    let flooded = Limiter::new("x".repeat(200), Quota::per_minute(1)).with_store(store.clone());
    assert_eq!(passes(&known, "a", 1), 1);

    let mut keys = 0..;
    eventually("new keys are turned away", || {
        keys.by_ref().take(10).for_each(|key| _ = flooded.check(key).wait());
        store.health().is_err()
    });
    assert_contains!(store.health().unwrap_err().to_string(), "takes no new keys");
    assert_eq!(passes(&flooded, "late", 2), 1, "it is counted in this process");
    assert!(!known.check("a").wait().is_degraded());
    known.ban("b", Duration::from_mins(1)).wait().unwrap();
    assert!(place.path.metadata().unwrap().len() <= CAP);

    clock.advance(Duration::from_hours(1));
    eventually("only the known key is left", || {
        (place.count("counters"), place.count("records")) == (1, 0)
    });
    eventually("new keys are taken again", || {
        !flooded.check(keys.next().unwrap()).wait().is_degraded()
    });
    assert_eq!(passes(&known, "a", 3), 1);
}

#[test]
fn the_log_is_trimmed_and_a_reader_that_stays_cannot_make_it_endless() {
    let (place, clock) = (Place::new(), ManualClock::new());
    let store = small(&place, &clock);
    let limiter = Limiter::new("api", "1000000/day".parse().unwrap()).with_store(store.clone());
    let log_bytes = || place.folder.path().join("limits.db-wal").metadata().unwrap().len();
    assert_eq!(passes(&limiter, "a", 1), 1);

    let reader = place.sql();
    reader.execute_batch("BEGIN; SELECT * FROM store").unwrap();
    eventually("writing stops", || passes(&limiter, "a", 50) == 50 && store.health().is_err());
    assert_contains!(store.health().unwrap_err().to_string(), "keeps reading");
    assert!(log_bytes() > CAP);

    drop(reader);
    eventually("the log is short again", || {
        passes(&limiter, "a", 1) == 1 && log_bytes() <= CAP / 2
    });
    eventually("checks are shared again", || !limiter.check("a").wait().is_degraded());
}
