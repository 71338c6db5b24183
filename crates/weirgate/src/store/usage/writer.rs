//! Takes usage from the sheets to the store, twice a second.
//!
//! A batch is sent until the store confirms it, and the store skips a batch that it has had. So usage is
//! written once, whichever replies are lost. While the store is away, new usage adds up in the sheets, and
//! the spool has a copy of all that waits.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use futures_util::lock::Mutex as AsyncMutex;
use parking_lot::Mutex;

use super::book::{Batch, Book, Posting};
use super::day::Day;
use super::line::Sum;
use super::sheet::{Client, Row, SHARDS, Sheet};
use super::spool::{Spool, Spooled};
use crate::name::Name;
use crate::per_process::{self, PerProcess};
use crate::store::StoreError;
use crate::store::registry::RegistryCache;
use crate::timer::Delay;
use crate::{background, clock};

/// Every other tick writes. Each one spools a write that is stuck, so a crash loses under a second.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// This bounds how long one batch keeps a shared store from checks.
const MAX_POSTINGS: usize = 256;

static ALL: PerProcess<Mutex<Vec<Weak<Writer>>>> = PerProcess::new();

/// Writes the usage of every store. A failure is logged, and shows in that record's `health`.
pub(crate) async fn flush_all() {
    let writers: Vec<_> =
        ALL.get_or_init(Mutex::default).lock().iter().filter_map(Weak::upgrade).collect();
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
    unsent: Mutex<Unsent>,
    /// Held by the one task that sends batches.
    sending: AsyncMutex<()>,
    is_scheduled: AtomicBool,
    is_due: AtomicBool,
    knows_accounts: AtomicBool,
    /// The clients whose counters may lack some of their recorded usage.
    pub unfilled: Mutex<HashSet<(Name, u128)>>,
}

#[derive(Default)]
struct Unsent {
    batches: VecDeque<Arc<Batch>>,
    last_number: u64,
    /// When the store last confirmed a batch, or the first began to wait.
    progressed: u64,
    spool: Option<Spool>,
}

impl Writer {
    pub fn new(book: Arc<dyn Book>, cache: Arc<RegistryCache>) -> Arc<Self> {
        let writer = Arc::new(Self {
            book,
            cache,
            retention: 400.into(),
            max_clients: 100_000.into(),
            health: Mutex::new(Ok(())),
            id: per_process::unique_id(),
            sheets: Mutex::default(),
            unsent: Mutex::default(),
            sending: AsyncMutex::default(),
            is_scheduled: false.into(),
            is_due: false.into(),
            knows_accounts: false.into(),
            unfilled: Mutex::default(),
        });
        let mut all = ALL.get_or_init(Mutex::default).lock();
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
        let alarm = clock.alarm(clock.micros() + clock::micros(TICK));
        background::spawn(async move {
            alarm.await;
            this.is_scheduled.store(false, Relaxed);
            if let Some(_sending) = this.sending.try_lock() {
                if this.is_due.fetch_not(Relaxed) {
                    _ = this.write_all().await;
                } else {
                    this.schedule();
                }
            } else {
                this.schedule();
                let mut unsent = this.unsent.lock();
                let waited = this.cache.clock.micros().saturating_sub(unsent.progressed);
                let is_stuck = !unsent.batches.is_empty() || !this.knows_accounts.load(Relaxed);
                if is_stuck && waited >= clock::micros(TICK) {
                    this.spool(&mut unsent);
                }
            }
        });
    }

    pub fn first_kept(&self) -> Day {
        let today = Day::at(self.cache.clock.unix_micros(), None);
        // Some zones are a day behind.
        Day(today.0.saturating_sub(self.retention.load(Relaxed)).saturating_sub(1))
    }

    pub fn unwritten(&self) -> usize {
        let in_sheets: usize = self.sheets.lock().values().map(|sheet| sheet.len()).sum();
        in_sheets + self.unsent.lock().batches.iter().map(|it| it.postings.len()).sum::<usize>()
    }

    pub fn spool_to(self: &Arc<Self>, folder: &Path) {
        self.unsent.lock().spool.get_or_insert_with(|| Spool::new(folder, self.id));
        for (mut orphan, batches) in Spool::orphans(folder) {
            batches
                .iter()
                .flat_map(|batch| &batch.2)
                .for_each(|it| self.note_unfilled(&it.limiter, it.digest));
            let mut unsent = self.unsent.lock();
            if self.enqueue(&mut unsent, batches) || self.spool(&mut unsent) {
                orphan.remove();
            }
            self.schedule();
        }
    }

    pub async fn flush(self: &Arc<Self>) -> Result<(), StoreError> {
        let _sending = self.sending.lock().await;
        self.write_all().await
    }

    /// Writes `postings`, and all usage so far. After an error they are still written later.
    pub async fn post(self: &Arc<Self>, postings: Vec<Posting>) -> Result<(), StoreError> {
        self.queue(|| postings);
        self.schedule();
        self.flush().await
    }

    async fn write_all(self: &Arc<Self>) -> Result<(), StoreError> {
        let write = async {
            self.send().await?;
            self.await_accounts().await?;
            self.queue(|| self.postings(Sheet::take));
            self.send().await
        };
        let result = write.await;
        let mut unsent = self.unsent.lock();
        if result.is_err() {
            self.spool(&mut unsent);
        } else if unsent.batches.is_empty() {
            unsent.spool.iter_mut().for_each(Spool::remove);
        }
        match (std::mem::replace(&mut *self.health.lock(), result.clone()), &result) {
            (Ok(()), Err(cause)) => tracing::warn!(%cause, "usage waits until it can be recorded"),
            (Err(_), Ok(())) => tracing::info!("the usage record is up to date again"),
            _ => {}
        }
        result
    }

    /// A process that has started during an outage has counted keys by themselves, and must learn whose they are.
    async fn await_accounts(self: &Arc<Self>) -> Result<(), StoreError> {
        if self.knows_accounts.load(Relaxed) || self.unwritten() == 0 {
            return Ok(());
        }
        self.schedule();
        // Some servers can keep usage and no accounts, so this gives up while the store itself replies.
        for _ in 0..4 {
            if self.book.sync().await.is_ok() {
                break;
            }
            self.book.limiters().await?;
            Delay::new(TICK).await;
        }
        self.knows_accounts.store(true, Relaxed);
        Ok(())
    }

    fn note_unfilled(&self, limiter: &Name, digest: u128) {
        let mut unfilled = self.unfilled.lock();
        if unfilled.len() < self.max_clients.load(Relaxed) as usize {
            unfilled.insert((limiter.clone(), digest));
        }
    }

    fn postings(&self, rows: fn(&Sheet) -> Vec<Row>) -> Vec<Posting> {
        let sheets = self.sheets.lock().clone();
        let mut postings = Vec::new();
        for (limiter, sheet) in sheets {
            let first = postings.len();
            for Row { key, day, is_named, mut line } in rows(&sheet) {
                let digest = u128::from_be_bytes(key.digest());
                let is_known = key.is_account() || self.cache.knows(digest);
                let may_have_joined = is_known && !key.is_account();
                let forwarded = may_have_joined.then(|| self.cache.forwarded(digest)).flatten();
                let digest =
                    forwarded.inspect(|it| self.note_unfilled(&limiter, *it)).unwrap_or(digest);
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

    /// The postings are taken under the lock, so that the spool never lacks them.
    fn queue(&self, postings: impl FnOnce() -> Vec<Posting>) {
        let mut unsent = self.unsent.lock();
        let (mut rest, mut batches) = (postings().into_iter(), Vec::new());
        while rest.len() > 0 {
            unsent.last_number += 1;
            batches.push((self.id, unsent.last_number, rest.by_ref().take(MAX_POSTINGS).collect()));
        }
        self.enqueue(&mut unsent, batches);
    }

    /// Returns whether the batches are in the spool. If there is a file, it must have them before they are sent.
    fn enqueue(&self, unsent: &mut Unsent, batches: Vec<Spooled>) -> bool {
        if batches.is_empty() {
            return true;
        }
        if unsent.batches.is_empty() {
            unsent.progressed = self.cache.clock.micros();
        }
        let today = Day::at(self.cache.clock.unix_micros(), None);
        let first_kept = self.first_kept();
        let max_clients = self.max_clients.load(Relaxed);
        unsent.batches.extend(batches.into_iter().map(|(writer, number, postings)| {
            Arc::new(Batch { writer, number, postings, today, first_kept, max_clients })
        }));
        unsent.spool.as_ref().is_some_and(Spool::exists) && self.spool(unsent)
    }

    /// Saves the batches, and a copy of the sheets under the numbers that come next. Returns whether it could.
    fn spool(&self, unsent: &mut Unsent) -> bool {
        static LOGGED: Once = Once::new();
        let Some(spool) = &mut unsent.spool else { return false };
        let copy = self.postings(Sheet::copy);
        let queued = unsent.batches.iter().map(|it| (it.writer, it.number, &it.postings[..]));
        let next = copy.chunks(MAX_POSTINGS).zip(unsent.last_number + 1..);
        let saved = spool.save(queued.chain(next.map(|(some, number)| (self.id, number, some))));
        if let Err(cause) = &saved {
            LOGGED.call_once(|| tracing::error!(%cause, "usage that waits cannot be saved, and would not outlive this process"));
        }
        saved.is_ok()
    }

    async fn send(self: &Arc<Self>) -> Result<(), StoreError> {
        loop {
            let Some(batch) = self.unsent.lock().batches.front().cloned() else { return Ok(()) };
            // The next round takes over if this one fails, or its caller leaves.
            self.schedule();
            self.book.write(batch).await?;
            let mut unsent = self.unsent.lock();
            unsent.batches.pop_front();
            unsent.progressed = self.cache.clock.micros();
        }
    }
}
