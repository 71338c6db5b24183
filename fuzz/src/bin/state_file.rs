//! However the rows of a state file are damaged, it is refused or its store works.
//!
//! redb's checksums catch damage to the file itself, so this starts from a sound one and edits its rows.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use redb::{Database, ReadableTable, TableDefinition};
use tempfile::TempDir;
use weirgate::{Limiter, ManualClock, MemoryStore};

const COUNTERS: TableDefinition<u64, &[u8]> = TableDefinition::new("counters");
const BANS: TableDefinition<&str, &str> = TableDefinition::new("bans");

/// A folder, and the bytes of a sound file.
static BED: LazyLock<(TempDir, Vec<u8>)> = LazyLock::new(|| {
    let home = TempDir::new().unwrap();
    let path = home.path().join("sound");
    let store = open(&path).unwrap();
    assert!(limiter(&store).check("a").wait().is_allowed());
    limiter(&store).ban("b", Duration::from_secs(60)).wait().unwrap();
    store.save().wait().unwrap();
    (home, std::fs::read(path).unwrap())
});

fn open(path: &std::path::Path) -> Result<MemoryStore, weirgate::Error> {
    let clock = ManualClock::new();
    clock.set(Duration::from_secs(1_800_000_000));
    MemoryStore::builder().clock(clock).cleanup_interval(None).open(path)
}

fn limiter(store: &MemoryStore) -> Limiter {
    let quotas =
        ["9/1m", "9/1h fixed-window", "9/1s burst 20", "9/month"].map(|text| text.parse().unwrap());
    quotas
        .into_iter()
        .fold(Limiter::new("fuzz", weirgate::Quota::per_hour(9)), Limiter::with_quota)
        .with_store(store.clone())
}

fn damage(bytes: &[u8], edits: &[(u8, u8)]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for &(at, new) in edits {
        match bytes.get_mut(usize::from(at)) {
            Some(old) => *old = new,
            None => bytes.push(new),
        }
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|edits: [Vec<(u8, u8)>; 2]| {
    let (home, sound) = &*BED;
    let path = home.path().join(fastrand::u64(..).to_string());
    std::fs::write(&path, sound).unwrap();
    {
        let database = Database::open(&path).unwrap();
        let transaction = database.begin_write().unwrap();
        let mut counters = transaction.open_table(COUNTERS).unwrap();
        let (number, chunk) = counters
            .last()
            .unwrap()
            .map(|(key, value)| (key.value(), damage(value.value(), &edits[0])))
            .unwrap();
        counters.insert(number, &*chunk).unwrap();
        let mut bans = transaction.open_table(BANS).unwrap();
        let (field, ban) = bans
            .last()
            .unwrap()
            .map(|(key, value)| {
                (key.value().to_owned(), damage(value.value().as_bytes(), &edits[1]))
            })
            .unwrap();
        bans.insert(&*field, &*String::from_utf8_lossy(&ban)).unwrap();
        drop((counters, bans));
        transaction.commit().unwrap();
    }
    if let Ok(store) = open(&path) {
        let limiter = limiter(&store);
        for key in ["a", "b"] {
            let Ok(permit) = limiter.acquire(key).wait() else { continue };
            assert!(
                permit
                    .decision()
                    .quotas()
                    .iter()
                    .all(|quota_status| quota_status.remaining() <= 20)
            );
            permit.settle(3).wait().unwrap();
        }
        limiter.reset("a").wait().unwrap();
        assert!(limiter.check("a").wait().is_allowed());
    }
    std::fs::remove_file(path).unwrap();
});
