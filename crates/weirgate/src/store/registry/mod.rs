//! Bans, overrides, accounts and credits: what a store knows of single keys, besides their counters.
//!
//! Each process has all of them in its [`RegistryCache`], so a check never asks for them. A [`Backend`] makes
//! the changes, and brings in those of other processes.

mod accounts;
mod backend;
mod cache;
mod credits;
mod export;
mod first_sync;
mod hints;
mod items;
mod outbox;
mod pauses;
mod record;
mod record_cache;
#[cfg(any(feature = "postgres", feature = "shared-file"))]
mod replica;
mod slot;
mod stored;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::accounts::Account;
pub(super) use self::backend::Backend;
#[cfg(any(feature = "postgres", feature = "shared-file"))]
pub(super) use self::cache::Edit;
#[cfg(feature = "redis")]
pub(super) use self::cache::MAX_EARNED_BANS;
pub(crate) use self::cache::Offence;
#[cfg(feature = "redis")]
pub(super) use self::cache::too_many_bans;
pub(super) use self::cache::{Change, RecordKind, RegistryCache, Swap};
pub(crate) use self::credits::Extras;
pub use self::export::{Export, ExportLine};
use self::first_sync::FirstSync;
pub use self::items::{Ban, Loss, Override, Page};
pub use self::outbox::{Delivery, Outbox};
use self::record::Content;
pub(crate) use self::record::Credit;
#[cfg(any(feature = "redis", feature = "postgres", feature = "shared-file"))]
pub(super) use self::record::NEVER;
pub(super) use self::record::{Record, Span, Subject};
#[cfg(any(feature = "postgres", feature = "shared-file"))]
pub(super) use self::replica::{Replica, Row};
#[cfg(feature = "redis")]
pub(super) use self::slot::Origin;
pub(super) use self::slot::{LOCAL, Slot};
#[cfg(any(feature = "redis", feature = "state-file"))]
pub(super) use self::stored::warn_of_unreadable;
use super::StoreError;
use super::named_quota::NamedQuota;
use super::usage::UsageRecord;
use crate::quota::MAX_TTL;
use crate::{Key, Pending, clock};

/// The most overrides in one call, and the most items on a page.
pub(super) const PAGE: usize = 1000;
/// How often a change is planned before it gives way to those of other processes.
const MAX_ATTEMPTS: usize = 20;
/// A page looks at no more records than this, so it may be short although more follow.
const MAX_WALK: usize = 100_000;

/// The bans, overrides, accounts and [usage record](Self::usage) of a store. A cheap handle, from [`Limiter::registry`](crate::Limiter::registry)
/// or [`Store::registry`](super::Store::registry).
///
/// Every limiter obeys the registry of its store, and has shorter ways to change the records of one key.
///
/// ```
/// use weirgate::{Limiter, Override};
///
/// let limiter = Limiter::new("api", "10/1m".parse()?);
/// let registry = limiter.registry();
///
/// let pro = "500/1m".parse::<weirgate::Quota>()?;
/// registry.set_overrides(["acme", "initech"].map(|key| Override::new("api", key, pro))).wait()?;
/// assert_eq!(limiter.check("acme").wait().limit(), 500);
/// assert_eq!(registry.overrides(None, None).wait()?.items.len(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// With a shared store, each process keeps a copy and follows the changes, so they cost a check no round
/// trip, and still hold while the store is down. If Redis [loses](Self::loss) them, the copies are written
/// back. A store holds up to 1,000,000 overrides and 250,000 bans.
#[derive(Clone)]
pub struct Registry {
    cache: Arc<RegistryCache>,
    backend: Arc<dyn Backend>,
    first_sync: Option<Arc<FirstSync>>,
}

impl Registry {
    pub(super) fn new(cache: Arc<RegistryCache>, backend: Arc<dyn Backend>) -> Self {
        let first_sync = backend.first_sync_timeout().map(|timeout| FirstSync::new(timeout).into());
        Self { cache, backend, first_sync }
    }

    /// What a check has to wait for, if this process has not read the store's records yet.
    #[inline]
    pub(crate) fn first_sync(&self) -> Option<Pending<()>> {
        self.first_sync.as_ref()?.pending(&*self.backend)
    }

    /// Stores up to 1,000 overrides, all or none. Each replaces any of the same key and limiter.
    ///
    /// It is an error if there are more, if one has no quotas, or if the store would pass its cap.
    pub fn set_overrides(
        &self,
        overrides: impl IntoIterator<Item = Override>,
    ) -> Pending<Result<(), StoreError>> {
        let mut overrides = Vec::from_iter(overrides);
        if overrides.len() > PAGE {
            return invalid(format!("one call takes at most {PAGE} overrides"));
        }
        if overrides.iter().any(|one| one.tier().is_none() && one.quotas().is_empty()) {
            return invalid("an override must have a quota");
        }
        let mut seen = HashSet::new();
        overrides.reverse();
        overrides.retain(|one| seen.insert(one.record.subject.clone()));
        let records = overrides.into_iter().map(|one| (one.record, one.ttl.map(lifetime)));
        self.put(RecordKind::Overrides, records.collect())
    }

    /// Ends the override of `key` in the limiters of this name, or with `None` its override for all
    /// limiters. The result says whether there was one.
    pub fn remove_override(
        &self,
        limiter: Option<&str>,
        key: impl Into<Key>,
    ) -> Pending<Result<bool, StoreError>> {
        let subject = Subject::new(limiter.unwrap_or_default(), &key.into());
        self.backend.write(Change::Remove(RecordKind::Overrides, subject))
    }

    /// The override that `key` has in the limiters of this name, or else the one that it has in all.
    #[inline]
    pub fn find_override(&self, limiter: &str, key: &Key) -> Option<Override> {
        if !self.cache.overrides.may_have(key) {
            return None;
        }
        self.find(
            RecordKind::Overrides,
            key,
            |name| name.is_empty() || name == limiter,
            Override::of,
        )
    }

    /// A page of the overrides: all, or those that name this limiter. `after` is the
    /// [`next`](Page::next) of the page before.
    pub fn overrides(
        &self,
        limiter: Option<&str>,
        after: Option<&str>,
    ) -> Pending<Result<Page<Override>, StoreError>> {
        self.list(RecordKind::Overrides, limiter, after, Override::of)
    }

    /// Bans `key` from the limiters of this name, replacing any ban and offences that it has there. With
    /// `None`, the ban lasts until it is lifted.
    pub fn ban(
        &self,
        limiter: &str,
        key: impl Into<Key>,
        ttl: impl Into<Option<Duration>>,
    ) -> Pending<Result<(), StoreError>> {
        let record =
            Record::new(limiter, &key.into(), Content::Ban { offences: 0, is_shadow: false });
        self.put(RecordKind::Bans, vec![(record.into(), ttl.into().map(lifetime))])
    }

    /// The ban that `key` is under.
    #[inline]
    pub fn find_ban(&self, limiter: &str, key: &Key) -> Option<Ban> {
        if !self.cache.bans.may_have(key) {
            return None;
        }
        self.find(RecordKind::Bans, key, |name| name == limiter, Ban::of)
    }

    /// A page of the bans in force, as with [`overrides`](Self::overrides).
    pub fn bans(
        &self,
        limiter: Option<&str>,
        after: Option<&str>,
    ) -> Pending<Result<Page<Ban>, StoreError>> {
        self.list(RecordKind::Bans, limiter, after, Ban::of)
    }

    /// How many overrides this process knows. An expired override may count for 10 s more.
    pub fn override_count(&self) -> usize {
        self.cache.overrides.len()
    }

    /// How many bans this process knows, with those that have ended and are remembered, and the
    /// [pauses](crate::Limiter::pause).
    pub fn ban_count(&self) -> usize {
        self.cache.bans.len()
    }

    /// Waits until this process has loaded all of the store's bans and overrides.
    ///
    /// A process's first checks wait for that by themselves, for at most the store's timeout. If
    /// loading takes longer, call this before you take requests.
    ///
    /// It is an error while the store is down. Log that and go on, since this process catches up by itself.
    pub fn sync(&self) -> Pending<Result<(), StoreError>> {
        let first_sync = self.first_sync.clone();
        self.backend.sync().map(move |synced| {
            first_sync.inspect(|first_sync| first_sync.end());
            synced
        })
    }

    /// The store's last known health. This sends nothing to the store.
    ///
    /// # Errors
    ///
    /// Why changes cannot be made or received now.
    pub fn health(&self) -> Result<(), StoreError> {
        self.backend.health()
    }

    /// The last time that the shared store lost data, until someone [dismisses](Self::dismiss_loss) it. A
    /// loss is noticed within 10 s, or by the next [`sync`](Self::sync).
    pub fn loss(&self) -> Option<Loss> {
        self.backend.loss()
    }

    /// Ends the report of a [loss](Self::loss), in every process that shares the store.
    pub fn dismiss_loss(&self) -> Pending<Result<(), StoreError>> {
        self.backend.dismiss_loss()
    }

    /// The store's usage record. [`Limiter::with_usage_record`](crate::Limiter::with_usage_record) writes it.
    pub fn usage(&self) -> UsageRecord {
        self.backend.usage()
    }

    /// The keys that may have use on a calendar quota's counters, and whether that is sure.
    pub(crate) fn counted(
        &self,
        named: &NamedQuota,
    ) -> Pending<Result<(Vec<Key>, bool), StoreError>> {
        self.backend.counted(named)
    }

    /// If this is false, `key` has no ban, override, pause, billing day or credit.
    #[inline(always)]
    pub(crate) fn may_have(&self, key: &Key) -> bool {
        self.cache.may_have(key)
    }

    /// Whether `key` has a ban, or one that has ended and still counts towards the next.
    pub(crate) fn remembers_ban(&self, limiter: &str, key: &Key) -> bool {
        let slot = self.cache.bans.get(&Subject::new(limiter, key));
        slot.is_some_and(|slot| slot.span.forgotten > self.cache.clock.unix_micros())
    }

    /// Removes a remembered ban. A ban that never reached the store can be removed while the store
    /// is down.
    pub(crate) fn forget_ban(&self, limiter: &str, key: &Key) -> Pending<Result<bool, StoreError>> {
        let subject = Subject::new(limiter, key);
        let is_local = self.cache.bans.get(&subject).is_some_and(|slot| slot.origin == LOCAL);
        let cache = self.cache.clone();
        self.backend.write(Change::Remove(RecordKind::Bans, subject.clone())).map(move |result| {
            match result {
                Err(_) if is_local && cache.bans.remove(&subject).is_some() => Ok(true),
                result => result.map(|_| true),
            }
        })
    }

    /// The result says whether a ban has begun. If the store fails, the ban applies in this
    /// process.
    pub(crate) fn record_offence(&self, offence: Offence) -> Pending<Result<bool, StoreError>> {
        let cache = self.cache.clone();
        let change = Change::RecordOffence(offence);
        self.backend
            .write(change.clone())
            .map(move |result| result.or_else(|_| cache.apply(change)))
    }

    fn put(
        &self,
        topic: RecordKind,
        records: Vec<(Arc<Record>, Option<u64>)>,
    ) -> Pending<Result<(), StoreError>> {
        if records.is_empty() {
            return Pending::ready(Ok(()));
        }
        self.backend.write(Change::Put(topic, records)).map(|result| result.map(drop))
    }

    /// Makes the swaps that `plan` asks for, and plans again if another process has come in between.
    async fn update<T>(
        &self,
        topic: RecordKind,
        mut plan: impl FnMut() -> Result<(Vec<Swap>, T), StoreError>,
    ) -> Result<T, StoreError> {
        for _ in 0..MAX_ATTEMPTS {
            self.sync().await?;
            let (swaps, result) = plan()?;
            if swaps.is_empty() || self.backend.write(Change::Swap(topic, swaps)).await? {
                return Ok(result);
            }
        }
        Err(StoreError::overloaded())
    }

    #[inline(never)]
    fn find<T>(
        &self,
        topic: RecordKind,
        key: &Key,
        matches_name: impl Fn(&str) -> bool,
        item: fn(Slot, u64) -> T,
    ) -> Option<T> {
        let now = self.cache.clock.unix_micros();
        let is_wanted = |name: &str, span: Span| span.ends > now && matches_name(name);
        let slot = self.cache.of(topic).find(u128::from_be_bytes(key.digest()), is_wanted)?;
        Some(item(slot, now))
    }

    fn list<T: Send + 'static>(
        &self,
        topic: RecordKind,
        limiter: Option<&str>,
        after: Option<&str>,
        item: fn(Slot, u64) -> T,
    ) -> Pending<Result<Page<T>, StoreError>> {
        let after = match after.map(read_cursor) {
            Some(None) => return invalid("`after` must be the `next` of a page"),
            after => after.flatten(),
        };
        let limiter: Option<Box<str>> = limiter.map(Box::from);
        let cache = self.cache.clone();
        self.sync().map(move |synced| {
            synced?;
            let now = cache.clock.unix_micros();
            let mut page = Page { items: Vec::new(), next: None };
            let mut walked = 0;
            cache.of(topic).walk(after.as_ref(), |slot| {
                let subject = &slot.record.subject;
                if slot.span.ends > now
                    && !record::is_pause(&subject.name)
                    && limiter.as_ref().is_none_or(|name| **name == *subject.name)
                {
                    page.items.push(item(slot.clone(), now));
                }
                walked += 1;
                if page.items.len() == PAGE || walked == MAX_WALK {
                    page.next = Some(hex::encode(subject.field()));
                }
                page.next.is_none()
            });
            Ok(page)
        })
    }
}

impl Offence {
    pub(crate) fn new(
        limiter: &str,
        key: &Key,
        is_shadow: bool,
        lengths: Arc<[u64]>,
        memory: u64,
    ) -> Self {
        let record = Record::new(limiter, key, Content::Ban { offences: 0, is_shadow });
        Self { record: record.into(), lengths, memory }
    }
}

/// A cursor is in hex, so that it needs no escapes in a URL.
fn read_cursor(cursor: &str) -> Option<Subject> {
    Subject::from_field(str::from_utf8(&hex::decode(cursor).ok()?).ok()?)
}

/// `ttl` in microseconds, cut to 30 years, since times must stay exact in Lua.
pub(crate) fn lifetime(ttl: Duration) -> u64 {
    clock::micros(ttl).min(MAX_TTL)
}

fn invalid<T>(cause: impl fmt::Display) -> Pending<Result<T, StoreError>> {
    Pending::ready(Err(StoreError::invalid(cause)))
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("overrides", &self.override_count())
            .field("bans", &self.ban_count())
            .finish_non_exhaustive()
    }
}
