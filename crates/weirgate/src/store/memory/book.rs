//! A usage record in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Pending;
use crate::name::Name;
use crate::store::StoreError;
use crate::store::usage::{Batch, Book, Clients, Day, Line, Lines, Posting, Source};

pub(crate) struct MemoryBook(pub(super) Mutex<Contents>);

pub(super) struct Contents {
    pub source: Source,
    pub limiters: HashMap<Name, Days>,
    /// The number of each writer's last batch.
    writers: HashMap<u64, u64>,
    /// What has changed since the last save, if there is a state file.
    pub unsaved: Option<Unsaved>,
}

#[derive(Default)]
pub(super) struct Days {
    pub lines: BTreeMap<Day, BTreeMap<u128, Line>>,
    pub len: u64,
}

#[derive(Default)]
pub(super) struct Unsaved {
    pub lines: HashMap<Name, BTreeSet<(Day, u128)>>,
    /// The days before this one have been removed.
    pub first_kept: Option<Day>,
}

impl Default for MemoryBook {
    fn default() -> Self {
        let (limiters, writers) = Default::default();
        Self(Mutex::new(Contents { source: Source::random(), limiters, writers, unsaved: None }))
    }
}

impl Contents {
    fn remove_before(&mut self, first_kept: Day) {
        for days in self.limiters.values_mut() {
            while let Some(old) = days.lines.first_entry().filter(|it| *it.key() < first_kept) {
                days.len -= old.remove().len() as u64;
                self.unsaved.iter_mut().for_each(|it| it.first_kept = Some(first_kept));
            }
        }
    }

    fn post(&mut self, posting: &Posting, max_clients: u64) {
        let days = self.limiters.entry(posting.limiter.clone()).or_default();
        let lines = days.lines.entry(posting.day).or_default();
        let has_line = lines.contains_key(&posting.digest);
        let (digest, label) = posting.target(has_line, [lines.len() as u64, days.len], max_clients);
        let line = lines.entry(digest).or_insert_with(|| {
            days.len += 1;
            Line::default()
        });
        line.label = line.label.take().or(label);
        posting.line.sums.iter().for_each(|sum| line.add(sum.clone(), self.source));
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.lines.entry(posting.limiter.clone()).or_default().insert((posting.day, digest));
        }
    }
}

impl Book for MemoryBook {
    fn write(&self, batch: Arc<Batch>) -> Pending<Result<(), StoreError>> {
        let mut contents = self.0.lock();
        let last = contents.writers.entry(batch.writer).or_default();
        if batch.number > *last {
            *last = batch.number;
            contents.remove_before(batch.first_kept);
            let kept = batch.postings.iter().filter(|posting| posting.day >= batch.first_kept);
            kept.for_each(|posting| contents.post(posting, batch.max_clients));
        }
        Pending::ready(Ok(()))
    }

    fn limiters(&self) -> Pending<Result<Vec<String>, StoreError>> {
        Pending::ready(Ok(self.0.lock().limiters.keys().map(|name| name.to_string()).collect()))
    }

    fn days(&self, limiter: &str) -> Pending<Result<Vec<Day>, StoreError>> {
        let contents = self.0.lock();
        let days =
            contents.limiters.get(&limiter.into()).into_iter().flat_map(|it| it.lines.keys());
        Pending::ready(Ok(days.copied().collect()))
    }

    fn read(
        &self,
        limiter: &str,
        days: &[Day],
        clients: Clients,
    ) -> Pending<Result<Lines, StoreError>> {
        let (limiter, mut found) = (limiter.into(), Lines::new());
        for day in days {
            let contents = self.0.lock();
            let lines = contents.limiters.get(&limiter).and_then(|it| it.lines.get(day));
            let lines = lines.into_iter().flat_map(|lines| lines.range(clients.digests()));
            found.extend(lines.map(|(digest, line)| (*day, *digest, line.clone())));
        }
        Pending::ready(Ok(found))
    }

    fn is_shared(&self) -> bool {
        false
    }
}
