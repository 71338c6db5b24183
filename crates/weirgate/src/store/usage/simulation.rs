//! Several writers on one store that fails in every way, in simulated time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Amounts, Batch, Book, Client, Clients, Day, Lines, Sum, UsageRecord};
use crate::store::StoreError;
use crate::store::memory::MemoryBook;
use crate::store::registry::RegistryCache;
use crate::{Key, ManualClock, Pending};

#[derive(Default)]
struct Network {
    /// `None` while the network works.
    faults: Option<fastrand::Rng>,
    /// Batches that will arrive long after their writers have given up on them.
    late: Vec<Arc<Batch>>,
    lost_replies: usize,
}

#[derive(Default)]
struct Unreliable(MemoryBook, Mutex<Network>);

impl Book for Unreliable {
    fn write(&self, batch: Arc<Batch>) -> Pending<Result<(), StoreError>> {
        let mut network = self.1.lock();
        match network.faults.as_mut().map(|random| random.u8(..6)) {
            Some(0) => {}
            Some(1) => {
                network.lost_replies += 1;
                _ = self.0.write(batch);
            }
            Some(2) => network.late.push(batch),
            Some(3) => {
                std::mem::take(&mut network.late)
                    .into_iter()
                    .rev()
                    .for_each(|late| _ = self.0.write(late));
                return self.0.write(batch);
            }
            _ => return self.0.write(batch),
        }
        Pending::ready(Err(StoreError::failed("no answer")))
    }

    fn limiters(&self) -> Pending<Result<Vec<String>, StoreError>> {
        self.0.limiters()
    }

    fn days(&self, limiter: &str) -> Pending<Result<Vec<Day>, StoreError>> {
        self.0.days(limiter)
    }

    fn read(
        &self,
        limiter: &str,
        days: &[Day],
        clients: Clients,
    ) -> Pending<Result<Lines, StoreError>> {
        self.0.read(limiter, days, clients)
    }

    fn is_shared(&self) -> bool {
        true
    }
}

#[test]
fn the_record_has_each_charge_once_whichever_calls_and_replies_are_lost_or_late() {
    let mut lost_replies = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (book, clock) = (Arc::new(Unreliable::default()), ManualClock::new());
        book.1.lock().faults = Some(random.fork());
        let cache = Arc::new(RegistryCache::new(clock.clone().into()));
        let records = [(); 3].map(|()| UsageRecord::new(book.clone(), cache.clone()));
        let mut expected: BTreeMap<([u8; 16], Day), (i64, i64)> = BTreeMap::new();
        for step in 0..60 {
            let (record, day) = (&records[random.usize(..3)], Day(step / 25));
            let sheet = record.sheet(&"api".into());
            // Some rounds take several batches.
            for _ in 0..if random.u8(..30) == 0 { 600 } else { 5 } {
                let (key, units) = (Key::from(random.u16(..400)), random.u64(..1000));
                let sum = Sum::new(Amounts { requests: 1, units, money: 0 }, false, None);
                record.add(&sheet, &Client { key: &key, label: None, is_named: false }, day, sum);
                let totals = expected.entry((key.digest(), day)).or_default();
                *totals = (totals.0 + 1, totals.1 + units as i64);
            }
            clock.advance(Duration::from_millis(random.u64(..200)));
            _ = pollster::block_on(records[random.usize(..3)].flush());
        }
        book.1.lock().faults = None;
        records.iter().for_each(|record| pollster::block_on(record.flush()).unwrap());
        let mut network = book.1.lock();
        network.late.drain(..).for_each(|late| _ = book.0.write(late));
        lost_replies += network.lost_replies;
        drop(network);

        let found = records[0].read("api", Day::MIN..=Day::MAX).wait().unwrap();
        let found = found.iter().map(|it| ((it.id, it.day), (it.requests, it.units)));
        assert_eq!(BTreeMap::from_iter(found), expected, "seed {seed}");
        assert!(records.iter().all(|record| record.unwritten() == 0));
    }
    assert!(lost_replies > 100);
}

#[test]
fn a_spool_hands_each_charge_over_once_wherever_its_process_has_stopped() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (book, folder) = (Arc::new(Unreliable::default()), tempfile::tempdir().unwrap());
        book.1.lock().faults = Some(random.fork());
        // Its alarms never ring, so a process does only what the test asks of it.
        let cache = Arc::new(RegistryCache::new(ManualClock::new().into()));
        let mut expected = 0;
        let start = |number: usize| {
            // A copy of the files has no lock, as after a kill.
            let [old, new] = [number, number + 1].map(|it| folder.path().join(it.to_string()));
            std::fs::create_dir(&new).unwrap();
            for file in std::fs::read_dir(old).into_iter().flatten().flatten() {
                std::fs::copy(file.path(), new.join(file.file_name())).unwrap();
            }
            let record = UsageRecord::new(book.clone(), cache.clone());
            record.spool_to(new);
            record
        };
        for process in 0..6 {
            let record = start(process);
            for _ in 0..random.u8(..5) {
                for _ in 0..random.usize(..700) {
                    let (key, units) = (Key::from(random.u16(..900)), random.u64(..1000));
                    let client = Client { key: &key, label: None, is_named: false };
                    let sum = Sum::new(Amounts { requests: 1, units, money: 0 }, false, None);
                    record.add(&record.sheet(&"api".into()), &client, Day(0), sum);
                    expected += units as i64;
                }
                _ = pollster::block_on(record.flush());
            }
        }
        book.1.lock().faults = None;
        let found = start(6).read("api", Day::MIN..=Day::MAX).wait().unwrap();
        assert_eq!(found.iter().map(|it| it.units).sum::<i64>(), expected, "seed {seed}");
        assert_eq!(std::fs::read_dir(folder.path().join("7")).unwrap().count(), 0);
    }
}
