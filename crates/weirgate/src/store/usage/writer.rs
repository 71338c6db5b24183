//! Takes usage from the sheets to the store, four times a second.
//!
//! A batch is sent until the store confirms it, and the store skips a batch that it has had. So usage is
//! written once, whichever replies are lost. While the store is away, new usage adds up in the sheets.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::lock::Mutex as AsyncMutex;
use parking_lot::Mutex;

use super::book::{Batch, Book, Posting};
use super::day::Day;
use super::line::Sum;
use super::sheet::{Client, Row, SHARDS, Sheet};
use crate::name::Name;
use crate::store::StoreError;
use crate::store::registry::RegistryCache;
use crate::{background, clock};

pub(super) const WRITE_EVERY: Duration = Duration::from_millis(250);
/// This bounds how long one batch keeps a shared store from checks.
const MAX_POSTINGS: usize = 256;

static ALL: Mutex<Vec<Weak<Writer>>> = Mutex::new(Vec::new());

/// Writes the usage of every store. A failure is logged, and shows in that record's `health`.
pub(crate) async fn flush_all() {
    let writers: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
    for writer in writers {
        _ = writer.flush().await;
    }
}

pub(super) struct Writer {
    pub book: Arc<dyn Book>,
    pub cache: Arc<RegistryCache>,
    pub retention: AtomicU32,
    pub max_clients: AtomicU64,
    pub health: Mutex<Result<(), StoreError>>,
    id: u64,
    sheets: Mutex<HashMap<Name, Arc<Sheet>>>,
    unsent: AsyncMutex<Unsent>,
    unsent_postings: AtomicUsize,
    is_scheduled: AtomicBool,
}

#[derive(Default)]
struct Unsent {
    batches: VecDeque<Arc<Batch>>,
    last_number: u64,
}

impl Writer {
    pub fn new(book: Arc<dyn Book>, cache: Arc<RegistryCache>) -> Arc<Self> {
        let writer = Arc::new(Self {
            book,
            cache,
            retention: 400.into(),
            max_clients: 100_000.into(),
            health: Mutex::new(Ok(())),
            id: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()),
            sheets: Mutex::default(),
            unsent: AsyncMutex::default(),
            unsent_postings: 0.into(),
            is_scheduled: false.into(),
        });
        let mut all = ALL.lock();
        all.retain(|writer| writer.strong_count() > 0);
        all.push(Arc::downgrade(&writer));
        writer
    }

    pub fn sheet(&self, limiter: &Name) -> Arc<Sheet> {
        self.sheets.lock().entry(limiter.clone()).or_insert_with(|| Sheet::new().into()).clone()
    }

    #[inline]
    pub fn add(self: &Arc<Self>, sheet: &Sheet, client: &Client<'_>, day: Day, sum: Sum) {
        // With room to spare, since the shards fill unevenly.
        let max_rows = 2 * self.max_clients.load(Relaxed) as usize / SHARDS + SHARDS;
        let is_known = || self.cache.knows(u128::from_be_bytes(client.key.digest()));
        sheet.add(client, day, sum, max_rows, is_known);
        if !self.is_scheduled.load(Relaxed) {
            self.schedule();
        }
    }

    #[cold]
    fn schedule(self: &Arc<Self>) {
        if self.is_scheduled.swap(true, Relaxed) {
            return;
        }
        let (this, clock) = (self.clone(), &self.cache.clock);
        let alarm = clock.alarm(clock.micros() + clock::micros(WRITE_EVERY));
        background::spawn(async move {
            alarm.await;
            this.is_scheduled.store(false, Relaxed);
            _ = this.flush().await;
        });
    }

    pub fn unwritten(&self) -> usize {
        let in_sheets: usize = self.sheets.lock().values().map(|sheet| sheet.len()).sum();
        in_sheets + self.unsent_postings.load(Relaxed)
    }

    pub async fn flush(self: &Arc<Self>) -> Result<(), StoreError> {
        self.post(Vec::new()).await
    }

    /// Writes `postings`, and all usage so far. After an error they are still written later.
    pub async fn post(self: &Arc<Self>, postings: Vec<Posting>) -> Result<(), StoreError> {
        let mut unsent = self.unsent.lock().await;
        self.queue(&mut unsent, postings);
        let mut result = self.send(&mut unsent).await;
        if result.is_ok() {
            self.queue(&mut unsent, self.take());
            result = self.send(&mut unsent).await;
        }
        match (std::mem::replace(&mut *self.health.lock(), result.clone()), &result) {
            (Ok(()), Err(cause)) => {
                tracing::warn!(%cause, "usage waits in memory until it can be recorded");
            }
            (Err(_), Ok(())) => tracing::info!("the usage record is up to date again"),
            _ => {}
        }
        result
    }

    fn take(&self) -> Vec<Posting> {
        let sheets = self.sheets.lock().clone();
        let mut postings = Vec::new();
        for (limiter, sheet) in sheets {
            let first = postings.len();
            for Row { key, day, is_named, mut line } in sheet.take() {
                let digest = u128::from_be_bytes(key.digest());
                let is_known = self.cache.knows(digest);
                let account = is_known.then(|| self.cache.account(digest)).flatten();
                line.label = account.map(|it| it.name().into()).or(line.label);
                line.label = line.label.or_else(|| key.readable().map(Arc::from));
                let (limiter, is_named) = (limiter.clone(), is_named || is_known);
                postings.push(Posting { limiter, day, digest, is_named, line });
            }
            // Neighbours share their place in the store.
            postings[first..].sort_unstable_by_key(|it: &Posting| (it.day, it.digest));
        }
        postings
    }

    fn queue(&self, unsent: &mut Unsent, postings: Vec<Posting>) {
        self.unsent_postings.fetch_add(postings.len(), Relaxed);
        let today = Day::at(self.cache.clock.unix_micros(), None);
        // Some zones are a day behind.
        let first_kept =
            Day(today.0.saturating_sub(self.retention.load(Relaxed)).saturating_sub(1));
        let mut rest = postings.into_iter();
        while rest.len() > 0 {
            unsent.last_number += 1;
            unsent.batches.push_back(Arc::new(Batch {
                writer: self.id,
                number: unsent.last_number,
                postings: rest.by_ref().take(MAX_POSTINGS).collect(),
                today,
                first_kept,
                max_clients: self.max_clients.load(Relaxed),
            }));
        }
    }

    async fn send(self: &Arc<Self>, unsent: &mut Unsent) -> Result<(), StoreError> {
        while let Some(batch) = unsent.batches.front().cloned() {
            // The next round takes over if this one fails, or its caller leaves.
            self.schedule();
            self.book.write(batch.clone()).await?;
            self.unsent_postings.fetch_sub(batch.postings.len(), Relaxed);
            unsent.batches.pop_front();
        }
        Ok(())
    }
}
