//! A memory store that outlives its process.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use testkit::assert_contains;
use weirgate::{Bans, Limiter, MemoryStore, Override, Reason};

use crate::bed::*;

/// A state file written by `fill`. Users have such files, so never change it.
const VERSION_1: &[u8] = include_bytes!("state-file-version-1.redb");

fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("weirgate.state");
    (folder, path)
}

/// This many seconds after the start.
fn open_at(path: &Path, time: f64) -> (Bed, MemoryStore) {
    let mut opened = None;
    let bed = Bed::new(|clock| {
        clock.advance(seconds(time));
        opened.insert(MemoryStore::builder().clock(clock).open(path).unwrap()).clone()
    });
    (bed, opened.unwrap())
}

fn limiters(bed: &Bed) -> [Limiter; 4] {
    [("10/2h", SLIDING), ("10/2h", FIXED), ("10/10h", BUCKET), ("10/month in Asia/Tokyo", SLIDING)]
        .map(|(text, algorithm)| bed.named("api", quota(text, algorithm)))
}

fn login(bed: &Bed) -> Limiter {
    let bans = Bans::new([Duration::from_hours(2), Duration::from_hours(9)]);
    bed.named("login", quota("1/1m", SLIDING)).with_bans(bans)
}

fn fill(path: &Path) {
    let (bed, _) = open_at(path, 0.0);
    let login = login(&bed);
    assert_eq!(passes(&login, "mallory", 2), 1);
    login.set_override("office", quota("50/1m", SLIDING), None).wait().unwrap();
    login.set_override("guest", quota("20/1m", SLIDING), seconds(600.0)).wait().unwrap();
    let pro = Override::for_tier(None, "acme", "pro").with_ttl(Duration::from_hours(24));
    login.registry().set_overrides([pro]).wait().unwrap();
    for time in [0.0, 1800.0] {
        bed.at(time);
        limiters(&bed).iter().for_each(|limiter| assert_eq!(passes(limiter, "alice", 3), 3));
    }
}

fn has_what_was_filled_in(path: &Path) {
    let (bed, _) = open_at(path, 5400.0);
    let left = || limiters(&bed).map(|limiter| remaining(&limiter, "alice"));
    assert_eq!(left(), [4, 4, 5, 4]);
    let login = login(&bed);
    let refusal = login.check("mallory").wait();
    assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::Banned, Some(seconds(1800.0))));
    assert_eq!(["office", "guest"].map(|key| remaining(&login, key)), [50, 1]);
    let pro = login.registry().find_override("api", &"acme".into()).unwrap();
    assert_eq!((pro.tier(), pro.ttl()), (Some("pro"), Some(seconds(81_000.0))));

    bed.at(7200.0);
    assert_eq!(left(), [7, 10, 6, 4]);
    assert_eq!(passes(&login, "mallory", 2), 1);
    assert_eq!(login.peek("mallory").wait().retry_after(), Some(Duration::from_hours(9)));
}

#[test]
fn a_clean_stop_loses_nothing_and_the_time_between_counts() {
    let (_folder, path) = place();
    fill(&path);
    let bytes = fs::read(&path).unwrap();
    assert!(!bytes.windows(5).any(|text| text == b"alice" || text == b"mallo"));
    has_what_was_filled_in(&path);
}

#[test]
fn version_1_is_read() {
    let (_folder, path) = place();
    fs::write(&path, VERSION_1).unwrap();
    has_what_was_filled_in(&path);
}

#[test]
fn refunds_and_removals_last_and_slots_are_free() {
    let (_folder, path) = place();
    fill(&path);
    let in_flight = |bed: &Bed| bed.named("api", quota("1 at once", SLIDING));
    {
        let (bed, store) = open_at(&path, 1800.0);
        let [sliding, fixed, ..] = limiters(&bed);
        sliding.reset("alice").wait().unwrap();
        let receipt = fixed.charge("alice").cost(4).acquire().wait().unwrap();
        store.save().wait().unwrap();
        receipt.settle(1).wait().unwrap();
        assert!(login(&bed).remove_ban("mallory").wait().unwrap());
        assert!(login(&bed).remove_override("office").wait().unwrap());
        in_flight(&bed).charge("alice").acquire().wait().unwrap().into_bytes();
    }
    let (bed, _) = open_at(&path, 1800.0);
    assert_eq!(limiters(&bed).map(|limiter| remaining(&limiter, "alice")), [10, 3, 4, 4]);
    assert_eq!(["mallory", "office"].map(|key| passes(&login(&bed), key, 2)), [1, 1]);
    assert_eq!(remaining(&in_flight(&bed), "alice"), 1);
}

#[test]
fn a_receipt_from_before_a_restart_frees_nothing_that_came_after() {
    let (_folder, path) = place();
    let limiter = |time| open_at(&path, time).0.named("api", quota("10/1m", FIXED));
    let bytes = limiter(0.0).charge("a").cost(5).acquire().wait().unwrap().into_bytes();
    let later = limiter(61.0);
    assert_eq!(passes(&later, "a", 10), 10);
    let receipt = weirgate::Permit::from_bytes(&bytes, |_| Some(later.clone())).unwrap();
    receipt.refund().wait().unwrap();
    assert_eq!(remaining(&later, "a"), 0);
}

#[test]
fn a_file_does_not_grow_with_the_changes() {
    let (_folder, path) = place();
    let limiter = |bed: &Bed| bed.named("api", quota("1000/1d", FIXED));
    {
        let (bed, store) = open_at(&path, 0.0);
        let limiter = limiter(&bed);
        for _ in 0..150 {
            (0..10_000_u32).for_each(|key| _ = limiter.check(key).wait());
            store.save().wait().unwrap();
        }
        // The changes add up to 54 MB.
        assert!(fs::metadata(&path).unwrap().len() < 30 << 20);
    }
    let limiter = limiter(&open_at(&path, 1.0).0);
    assert!((0..10_000_u32).all(|key| limiter.peek(key).wait().remaining() == 850));
}

#[test]
fn a_lower_cap_holds_from_the_start_and_keeps_the_busiest() {
    let (_folder, path) = place();
    let limiter = |store| Limiter::new("api", quota("10/1d", SLIDING)).with_store(store);
    let before = limiter(MemoryStore::builder().open(&path).unwrap());
    (0..5000).for_each(|key| _ = before.check(key).wait());
    assert_eq!(passes(&before, "busy", 9), 9);
    drop(before);

    let store = MemoryStore::builder().max_keys(100).open(&path).unwrap();
    assert_eq!(store.keys(), 100);
    assert_eq!(remaining(&limiter(store), "busy"), 1);
}

#[track_caller]
fn assert_refused(path: &Path, cause: &str) {
    let before = fs::read(path).unwrap();
    let error = MemoryStore::builder().open(path).unwrap_err().to_string();
    assert_contains!(error, "weirgate.state", cause);
    assert!(fs::read(path).unwrap() == before, "the file has changed");
}

#[test]
fn a_damaged_or_foreign_file_is_refused_and_left_as_it_is() {
    let (_folder, path) = place();
    let mut flipped = VERSION_1.to_vec();
    let tier = flipped.windows(8).position(|text| text == b"tier\tpro").unwrap();
    flipped[tier + 5] ^= 1;
    let cuts =
        [3, 100, 4096, VERSION_1.len() / 2, VERSION_1.len() - 1].map(|len| &VERSION_1[..len]);
    for bytes in cuts.into_iter().chain([&flipped[..], b"[[rule]]\nname = 'api'\n"]) {
        fs::write(&path, bytes).unwrap();
        assert_refused(&path, "damaged, or is not a state file");
    }

    for (table, cause) in [("theirs", "not a state file"), ("weirgate", "version 2")] {
        fs::remove_file(&path).unwrap();
        let database = redb::Database::create(&path).unwrap();
        let transaction = database.begin_write().unwrap();
        let definition = redb::TableDefinition::<&str, u64>::new(table);
        transaction.open_table(definition).unwrap().insert("version", 2).unwrap();
        transaction.commit().unwrap();
        drop(database);
        assert_refused(&path, cause);
    }
}

#[test]
fn a_file_that_is_in_use_is_refused() {
    let (_folder, path) = place();
    let _first = MemoryStore::builder().open(&path).unwrap();
    assert_refused(&path, "another process has it open");
}

#[test]
fn a_file_with_more_than_the_cap_loses_only_those_that_have_used_least() {
    let (_folder, path) = place();
    let open = |max_keys| {
        let store = MemoryStore::builder().max_keys(max_keys).open(&path).unwrap();
        Limiter::new("api", quota("10/1h", SLIDING)).with_store(store)
    };
    let limiter = open(100_000);
    for key in 0..30_000_u32 {
        let cost = if key < 1000 { 10 } else { 1 };
        assert!(limiter.charge(key).cost(cost).check().wait().is_allowed());
    }
    drop(limiter);

    let limiter = open(10_000);
    let forgotten = (0..1000_u32).filter(|&key| limiter.peek(key).wait().is_allowed());
    assert_eq!(forgotten.count(), 0);
}

#[test]
fn a_store_at_its_cap_has_the_same_keys_after_a_restart() {
    let (_folder, path) = place();
    let open = || {
        let store = MemoryStore::builder().max_keys(1000).open(&path).unwrap();
        (Limiter::new("api", quota("10/month", SLIDING)).with_store(store.clone()), store)
    };
    let counted = |limiter: &Limiter| {
        Vec::from_iter((0..3000_u32).filter(|&key| limiter.peek(key).wait().remaining() < 10))
    };
    let (limiter, store) = open();
    for key in 0..3000_u32 {
        assert!(limiter.check(key).wait().is_allowed());
        if key % 500 == 0 {
            store.save().wait().unwrap();
        }
    }
    let before = counted(&limiter);
    drop((limiter, store));
    assert_eq!((before.len(), counted(&open().0)), (1000, before));
}

#[test]
fn a_file_that_is_removed_or_emptied_is_written_anew_with_everything() {
    let removals: [fn(&Path) -> std::io::Result<()>; 3] = [
        |path| fs::remove_file(path),
        |path| fs::remove_dir_all(path.parent().unwrap()),
        |path| fs::write(path, ""),
    ];
    for remove in removals {
        let (_folder, path) = place();
        fill(&path);
        let (bed, store) = open_at(&path, 1800.0);
        remove(&path).unwrap();
        login(&bed).set_override("late", quota("9/1m", SLIDING), None).wait().unwrap();
        assert_refused(&path, "another process has it open");
        drop((bed, store));

        assert_eq!(remaining(&login(&open_at(&path, 1800.0).0), "late"), 9);
        has_what_was_filled_in(&path);
    }
}

#[test]
fn a_closed_file_is_free_although_other_threads_start_programs() {
    let (_folder, path) = place();
    let start_programs = || (0..300).for_each(|_| _ = std::process::Command::new("true").status());
    let starters = [(); 4].map(|()| std::thread::spawn(start_programs));
    while starters.iter().any(|starter| !starter.is_finished()) {
        drop(open_at(&path, 0.0));
    }
}

#[test]
fn a_file_that_has_replaced_the_state_file_is_left_as_it_is() {
    let (folder, path) = place();
    let (bed, store) = open_at(&path, 0.0);
    let backup = folder.path().join("backup");
    fs::write(&backup, VERSION_1).unwrap();
    fs::rename(backup, &path).unwrap();
    let error = login(&bed).set_override("late", quota("9/1m", SLIDING), None).wait().unwrap_err();
    assert_contains!(error.to_string(), "another file has taken its place");
    drop((bed, store));
    assert!(fs::read(&path).unwrap() == VERSION_1);
}

#[test]
fn what_a_crash_leaves_of_a_new_file_is_no_obstacle() {
    for len in [0, 100, VERSION_1.len() / 2, VERSION_1.len()] {
        let (folder, path) = place();
        fs::write(&path, "").unwrap();
        fs::write(path.with_added_extension("new"), &VERSION_1[..len]).unwrap();
        fill(&path);
        has_what_was_filled_in(&path);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_file_for_long_term_quotas_leaves_the_others_out_also_when_it_is_rewritten() {
    let (_folder, path) = place();
    let open = || MemoryStore::builder().save_long_term_only(true).open(&path).unwrap();
    let limiters = |store: MemoryStore| {
        ["9/23h", "9/1d", "9/month", "9/30d burst 5"]
            .map(|text| Limiter::new("api", text.parse().unwrap()).with_store(store.clone()))
    };
    for is_rewritten in [false, true] {
        for limiter in limiters(open()) {
            assert_eq!(passes(&limiter, is_rewritten.to_string().as_str(), 2), 2);
            if is_rewritten {
                _ = fs::remove_file(&path);
            }
        }
        let used = limiters(open()).map(|it| used(&it, is_rewritten.to_string().as_str())[0]);
        assert_eq!(used, [0, 2, 2, 2]);
    }
}
