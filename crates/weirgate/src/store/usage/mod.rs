//! The usage record: what each client of a limiter has used on each day.
//!
//! A counter decides, and may be reset. The record says what happened, and only age removes it. A charge is
//! added to its limiter's `sheet`, and the `writer` takes that to the store's `book`.

mod book;
mod day;
mod line;
mod read;
mod sheet;
#[cfg(test)]
mod simulation;
mod spool;
mod watch;
mod writer;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(feature = "redis")]
pub(crate) use self::book::DAYS_AT_CAP;
pub(crate) use self::book::{Batch, Book, Clients, Lines, OTHERS_DIGEST, Posting};
pub use self::day::Day;
pub(crate) use self::line::{Amounts, Line, OTHERS, Source, Sum, clean};
pub use self::read::Usage;
pub(crate) use self::sheet::{Client, Sheet};
pub use self::watch::Watched;
use self::watch::Watchlist;
pub(crate) use self::writer::flush_all;
use self::writer::{TICK, Writer};
use super::StoreError;
use super::registry::RegistryCache;
use crate::Key;
use crate::name::Name;
use crate::timer::Delay;

/// What each client of a store's limiters has used on each day. A cheap handle, from
/// [`Registry::usage`](crate::Registry::usage).
///
/// ```
/// use weirgate::{Day, Key, Limiter};
///
/// let api = Limiter::new("api", "10000/month".parse()?).with_usage_record();
/// _ = api.charge(Key::from_account("acme")).label("acme").cost(5).check().wait();
/// api.reset(Key::from_account("acme")).wait()?;
///
/// let usage = api.registry().usage().read("api", Day::MIN..=Day::MAX).wait()?;
/// assert_eq!((usage[0].client().as_str(), usage[0].requests, usage[0].units), ("acme", 1, 5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Checks never wait for the record. It is written twice a second, and each charge is in it once, also
/// after an outage of the store. Call [`flush`](crate::flush) before the process ends.
#[derive(Clone)]
pub struct UsageRecord {
    writer: Arc<Writer>,
    pub(crate) watchlist: Arc<Watchlist>,
}

impl UsageRecord {
    pub(in crate::store) fn new(book: Arc<dyn Book>, cache: Arc<RegistryCache>) -> Self {
        Self { writer: Writer::new(book, cache), watchlist: Arc::default() }
    }

    /// Sets for how many days usage is kept: 400 by default.
    pub fn set_retention(&self, days: u32) {
        self.writer.retention.store(days.min(Day::MAX.0), Relaxed);
    }

    /// Sets the record's cap: 100,000 clients of a limiter on each day by default, and 40 times as many on
    /// all days together. Further clients are summed as `(others)`, unless they are accounts, or have a plan, a
    /// label, an override or credits.
    pub fn set_max_clients(&self, max_clients: u32) {
        self.writer.max_clients.store(max_clients.into(), Relaxed);
    }

    /// Keeps usage in a file in `folder` while a shared store fails, so that it outlives this process. The call
    /// also takes over what earlier processes have left there. So each store needs a folder of its own.
    ///
    /// The folder is made when it is first needed.
    pub fn spool_to(&self, folder: impl AsRef<Path>) {
        if self.writer.book.is_shared() {
            self.writer.spool_to(folder.as_ref());
        }
    }

    /// The result of the last write.
    ///
    /// # Errors
    ///
    /// Why it failed. The usage then waits in this process, and is written later.
    pub fn health(&self) -> Result<(), StoreError> {
        self.writer.health.lock().clone()
    }

    /// How many clients' usage waits in this process to be written, with one for each limiter and day.
    pub fn unwritten(&self) -> usize {
        self.writer.unwritten()
    }

    /// Makes the limiters note the keys that have used this percentage of a quota.
    #[doc(hidden)]
    pub fn watch_from(&self, percent: Option<u32>) {
        self.watchlist.percent.store(percent.unwrap_or(0), Relaxed);
    }

    #[doc(hidden)]
    pub fn take_watched(&self) -> Vec<Watched> {
        self.watchlist.take()
    }

    /// Writes all usage so far.
    #[doc(hidden)]
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.writer.flush().await
    }

    /// Lengthens the retention to the oldest day in the store, for a process that does not know its settings.
    #[doc(hidden)]
    pub async fn keep_stored_days(&self) -> Result<(), StoreError> {
        for limiter in self.limiters().await? {
            let older = self.days(&limiter, Day::MIN..=self.first_kept()).await?;
            let more = older.first().map_or(0, |oldest| self.first_kept().0 - oldest.0);
            self.writer.retention.fetch_add(more, Relaxed);
        }
        Ok(())
    }

    /// The keys of a limiter whose usage has come by another way than their counters.
    pub(crate) fn take_unfilled(&self, limiter: &str) -> Vec<Key> {
        let mut unfilled = self.writer.unfilled.lock();
        let own = unfilled.extract_if(|it| *it.0 == *limiter);
        own.map(|it| Key::from_digest(it.1.to_be_bytes())).collect()
    }

    pub(crate) fn put_back_unfilled(&self, limiter: &str, keys: &[Key]) {
        let entry = |key: &Key| (limiter.into(), u128::from_be_bytes(key.digest()));
        self.writer.unfilled.lock().extend(keys.iter().map(entry));
    }

    pub(crate) fn first_kept(&self) -> Day {
        self.writer.first_kept()
    }

    pub(crate) fn sheet(&self, limiter: &Name) -> Arc<Sheet> {
        self.writer.sheet(limiter)
    }

    #[inline]
    pub(crate) fn add(&self, sheet: &Sheet, client: &Client<'_>, day: Day, sum: Sum) {
        self.writer.add(sheet, client, day, sum);
    }

    pub(crate) async fn post(&self, postings: Vec<Posting>) -> Result<(), StoreError> {
        self.writer.post(postings).await
    }

    /// Waits until the other processes have written the usage that they have now.
    pub(crate) async fn await_others(&self) {
        if self.writer.book.is_shared() {
            Delay::new(3 * TICK).await;
        }
    }
}

impl fmt::Debug for UsageRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UsageRecord").finish_non_exhaustive()
    }
}
