//! What a limiter's charges share.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::backlog::Backlog;
use super::bans::Bans;
use super::event::Observer;
use super::exhausted::Exhausted;
use super::failure::OnStoreFailure;
use super::leases::Leases;
use super::pool::{Memory, Pool};
use super::queue::WaitQueues;
use super::quotas::{Plan, Quotas};
use super::recorder::Recorder;
use crate::name::Name;
use crate::quota::SECOND;
use crate::store::{Ban, Credit, Extras, NamedQuota, Registry, Store};
use crate::{Capacity, Key, MemoryStore, Quota};

type AdaptOverride = Arc<dyn Fn(&[Quota]) -> Vec<Quota> + Send + Sync>;

/// The number of per-thread copies of the settings. Further threads share them.
const COPIES: usize = 32;

/// How a limiter is set up. What changes while it runs is shared between the copies.
///
/// It is aligned so that no two copies have their reference counts on one cache line.
#[derive(Clone)]
#[repr(align(64))]
pub(super) struct Settings {
    /// The same in the copies of one limiter, and in no other.
    id: u64,
    pub quotas: Quotas,
    pub store: Arc<dyn Store>,
    /// The same store as `store`, if that is a `MemoryStore`.
    pub memory: Option<MemoryStore>,
    pub local: Arc<OnceLock<MemoryStore>>,
    pub on_store_failure: OnStoreFailure,
    pub exhausted: Arc<Exhausted>,
    pub shadow: bool,
    pub observers: Vec<Observer>,
    pub max_waiters: usize,
    pub queues: Arc<WaitQueues>,
    /// The length of a concurrency slot's lease, in microseconds.
    pub lease: u64,
    pub leases: Arc<Leases>,
    pub backlog: Arc<Backlog>,
    pub bans: Option<Box<Bans>>,
    /// The store's registry. A memory store makes one only when it is needed.
    pub registry: OnceLock<Registry>,
    pub adapt_override: Option<AdaptOverride>,
    pub capacity: Option<(Capacity, Arc<Memory>)>,
    /// It is made from the other settings.
    pub pool: Option<Arc<Pool>>,
    /// Whether this counts for another limiter's pool.
    pub is_for_capacity: bool,
    /// How usage is recorded, if it is: the further quotas whose counters are kept up to date.
    pub records: Option<Vec<Quota>>,
    /// It is made from the other settings.
    pub recorder: Option<Arc<Recorder>>,
    pub path: Path,
}

/// The quickest way that a limiter's charges can take, if they are in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    /// The fast path, inlined in the caller.
    Inline,
    /// The fast path, by way of the usage record.
    Recorded,
    /// As for a shadow, or for counting kept charges.
    Transaction,
}

impl Settings {
    pub fn new(name: Name, quota: Quota) -> Self {
        let memory = MemoryStore::new();
        let store: Arc<dyn Store> = Arc::new(memory.clone());
        Self {
            id: 0,
            quotas: Quotas::new(name, quota),
            memory: Some(memory),
            local: Arc::default(),
            on_store_failure: OnStoreFailure::default(),
            exhausted: Arc::new(Exhausted::new(store.clock())),
            shadow: false,
            observers: Vec::new(),
            max_waiters: 10_000,
            queues: Arc::default(),
            lease: 30 * SECOND,
            leases: Arc::default(),
            backlog: Arc::new(Backlog::new(store.clone())),
            store,
            bans: None,
            registry: OnceLock::new(),
            adapt_override: None,
            capacity: None,
            pool: None,
            is_for_capacity: false,
            records: None,
            recorder: None,
            path: Path::Inline,
        }
    }

    /// The settings for counting this limiter's capacity, in the same store and under the same name.
    pub fn for_capacity(&self, quota: Quota, queues: Arc<WaitQueues>) -> Self {
        Self {
            quotas: Quotas::new(self.quotas.name().clone(), quota),
            shadow: false,
            observers: Vec::new(),
            queues,
            bans: None,
            capacity: None,
            pool: None,
            is_for_capacity: true,
            records: None,
            ..self.clone()
        }
    }

    pub fn registry(&self) -> &Registry {
        self.registry.get_or_init(|| self.store.registry())
    }

    /// If this is false, `key` has nothing in the registry that a check needs. It takes no lock.
    #[inline(always)]
    pub fn may_have_record(&self, key: &Key) -> bool {
        match &self.memory {
            Some(memory) => memory.counters().may_have_record(key),
            None => self.registry().may_have(key),
        }
    }

    pub fn ban_of(&self, key: &Key) -> Option<Ban> {
        self.registry().find_ban(self.quotas.name(), key).filter(|ban| ban.binds(self.shadow))
    }

    pub fn pause_of(&self, key: &Key) -> Option<Duration> {
        self.registry().find_pause(self.quotas.name(), key)
    }

    /// Whether `key` is banned or paused.
    #[inline]
    pub fn is_stopped(&self, key: &Key) -> bool {
        self.may_have_record(key) && (self.ban_of(key).is_some() || self.pause_of(key).is_some())
    }

    /// The quotas of the key's override. A plain check cannot hold a slot, so unless the caller
    /// `holds_slots`, the override's concurrency limits are left out.
    pub fn override_of(&self, key: &Key, holds_slots: bool) -> Option<Vec<Quota>> {
        if !self.may_have_record(key) {
            return None;
        }
        let found = self.registry().find_override(self.quotas.name(), key)?;
        let mut quotas = match &self.adapt_override {
            Some(adapt) => adapt(found.quotas()),
            None => found.quotas().to_vec(),
        };
        quotas.retain(|quota| holds_slots || !quota.is_concurrency());
        (!quotas.is_empty()).then_some(quotas)
    }

    /// The plan that applies to `key` in place of `given`, if the registry or the usage record changes that.
    #[inline]
    pub fn plan_of(&self, key: &Key, given: &Plan, holds_slots: bool) -> Option<Plan> {
        // The limiter's own quotas can be replaced, so they too may lack a tracked counter.
        let is_whole =
            self.recorder.as_ref().is_none_or(|it| it.is_tracked_by(&self.quotas.under(given)));
        if is_whole && !self.may_have_record(key) {
            return None;
        }
        self.derive_plan(key, given, holds_slots, is_whole)
    }

    #[inline(never)]
    fn derive_plan(
        &self,
        key: &Key,
        given: &Plan,
        holds_slots: bool,
        is_whole: bool,
    ) -> Option<Plan> {
        let overriding = self.override_of(key, holds_slots);
        let extras = self.registry().extras(self.quotas.name(), key);
        if is_whole && overriding.is_none() && extras == Extras::default() {
            return None;
        }
        let given = || self.quotas.under(given).iter().map(NamedQuota::quota).collect();
        let mut quotas: Vec<Quota> = overriding.unwrap_or_else(given);
        for Credit { amount, is_money, period } in extras.credits {
            let is_raised = |it: &&mut Quota| {
                it.takes_credits() && (it.is_money(), it.period) == (is_money, period)
            };
            quotas.iter_mut().filter(is_raised).for_each(|quota| *quota = quota.raised_by(amount));
        }
        quotas.extend(self.recorder.iter().flat_map(|it| &it.tracked).map(|it| it.unlimited()));
        if let Some(day) = extras.billing_day {
            quotas.iter_mut().for_each(|quota| *quota = quota.with_billing_day(day));
        }
        Some(self.quotas.derived_plan(quotas))
    }

    #[inline(always)]
    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id
    }

    #[inline(always)]
    pub fn bans_for_refusals(&self) -> bool {
        self.bans.as_deref().is_some_and(Bans::are_for_refusals)
    }

    pub fn capacity_takes_slots(&self) -> bool {
        self.capacity.as_ref().is_some_and(|(capacity, _)| capacity.is_concurrency())
    }

    pub fn bans_for_kept_charges(&self) -> bool {
        self.bans.as_deref().is_some_and(Bans::are_for_kept_charges)
    }

    /// The store that counts under [`OnStoreFailure::Local`].
    pub fn local(&self) -> &MemoryStore {
        self.local.get_or_init(|| {
            MemoryStore::builder().clock(self.store.clock()).by_digest(true).build()
        })
    }
}

/// What the clones of a limiter share.
///
/// A permit owns a reference to the settings. One reference count for all threads would cost more
/// than the check itself, so each thread has a copy.
pub(super) struct SharedSettings {
    pub settings: Settings,
    copies: [OnceLock<Arc<Settings>>; COPIES],
}

impl SharedSettings {
    pub fn new(settings: Settings) -> Self {
        static LIMITERS: AtomicU64 = AtomicU64::new(0);
        let capacity = settings.capacity.clone();
        let pool = capacity.map(|(capacity, memory)| Pool::new(capacity, memory, &settings).into());
        let recorder = settings.records.as_ref().map(|more| {
            Recorder::new(
                settings.registry().usage(),
                &settings.quotas,
                more,
                settings.store.clock(),
            )
            .into()
        });
        let needs_transaction = settings.shadow
            || settings.bans_for_kept_charges()
            || settings.is_for_capacity
            || pool.is_some()
            || settings.quotas.without_plan()[0].quota().is_unlimited();
        let path = match recorder {
            _ if needs_transaction => Path::Transaction,
            Some(_) => Path::Recorded,
            None => Path::Inline,
        };
        Self {
            settings: Settings {
                id: LIMITERS.fetch_add(1, Relaxed),
                leases: Arc::default(),
                backlog: Arc::new(Backlog::new(settings.store.clone())),
                path,
                recorder,
                pool,
                ..settings
            },
            copies: [const { OnceLock::new() }; COPIES],
        }
    }

    #[inline(always)]
    pub fn for_this_thread(&self) -> Arc<Settings> {
        let copy = &self.copies[thread_number() % COPIES];
        copy.get_or_init(|| Arc::new(self.settings.clone())).clone()
    }
}

/// A limiter's settings, which a charge borrows until it has to outlive its caller.
#[derive(Clone)]
pub(super) enum SettingsRef<'a> {
    Borrowed(&'a SharedSettings),
    Owned(Arc<Settings>),
}

impl SettingsRef<'_> {
    #[inline(always)]
    pub fn to_arc(&self) -> Arc<Settings> {
        match self {
            Self::Borrowed(shared) => shared.for_this_thread(),
            Self::Owned(settings) => settings.clone(),
        }
    }
}

impl Deref for SettingsRef<'_> {
    type Target = Settings;

    #[inline(always)]
    fn deref(&self) -> &Settings {
        match self {
            Self::Borrowed(shared) => &shared.settings,
            Self::Owned(settings) => settings,
        }
    }
}

#[inline]
fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static NUMBER: Cell<usize> = const { Cell::new(0) };
    }
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    NUMBER.get()
}
