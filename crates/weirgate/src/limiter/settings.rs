use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::backlog::Backlog;
use super::bans::Bans;
use super::event::Observer;
use super::exhausted::Exhausted;
use super::failure::OnStoreFailure;
use super::leases::Leases;
use super::queue::WaitQueues;
use super::quotas::Quotas;
use super::watch::Watch;
use crate::name::Name;
use crate::quota::SECOND;
use crate::store::{Registry, Store};
use crate::{MemoryStore, Quota};

/// Threads beyond so many share their copies of the settings.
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
    /// The store again, if it is ours in memory.
    pub memory: Option<MemoryStore>,
    pub local: Arc<OnceLock<MemoryStore>>,
    pub on_store_failure: OnStoreFailure,
    pub exhausted: Arc<Exhausted>,
    pub shadow: bool,
    pub observers: Vec<Observer>,
    pub max_waiters: usize,
    pub queues: Arc<WaitQueues>,
    /// In microseconds.
    pub lease: u64,
    pub leases: Arc<Leases>,
    pub backlog: Arc<Backlog>,
    /// There is one if it obeys bans, overrides or pauses.
    pub watch: Option<Box<Watch>>,
}

impl Settings {
    pub fn new(name: Name, quota: Quota) -> Self {
        let memory = MemoryStore::new();
        Self {
            id: 0,
            quotas: Quotas::new(name, quota),
            store: Arc::new(memory.clone()),
            memory: Some(memory),
            local: Arc::default(),
            on_store_failure: OnStoreFailure::default(),
            exhausted: Arc::default(),
            shadow: false,
            observers: Vec::new(),
            max_waiters: 10_000,
            queues: Arc::default(),
            lease: 30 * SECOND,
            leases: Arc::default(),
            backlog: Arc::default(),
            watch: None,
        }
    }

    /// That of its store, or else a new one for this process.
    pub fn find_registry(&self) -> Registry {
        self.store.registry().unwrap_or_else(|| Registry::stand_in(self.store.clock()))
    }

    pub fn registry(&self) -> Registry {
        self.watch.as_ref().map_or_else(|| self.find_registry(), |watch| watch.registry.clone())
    }

    pub fn start_watching(&mut self) -> &mut Watch {
        let watch = self.watch.take().unwrap_or_else(|| Box::new(Watch::new(self.find_registry())));
        self.watch.insert(watch)
    }

    #[inline(always)]
    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id
    }

    #[inline(always)]
    fn bans(&self) -> Option<&Bans> {
        self.watch.as_ref()?.bans.as_ref()
    }

    #[inline(always)]
    pub fn bans_for_refusals(&self) -> bool {
        self.bans().is_some_and(Bans::are_for_refusals)
    }

    pub fn bans_for_kept_charges(&self) -> bool {
        self.bans().is_some_and(Bans::are_for_kept_charges)
    }

    /// Where it counts under [`OnStoreFailure::Local`].
    pub fn local(&self) -> &MemoryStore {
        self.local.get_or_init(|| {
            MemoryStore::builder().clock(self.store.clock()).by_digest(true).build()
        })
    }
}

/// What the clones of a limiter share.
///
/// A charge owns a reference to the settings. If all threads counted their references in one place,
/// that would take them longer than the check. So each thread has a copy.
pub(super) struct SharedSettings {
    pub settings: Settings,
    copies: [OnceLock<Arc<Settings>>; COPIES],
}

impl SharedSettings {
    pub fn new(settings: Settings) -> Self {
        static LIMITERS: AtomicU64 = AtomicU64::new(0);
        Self {
            settings: Settings {
                id: LIMITERS.fetch_add(1, Relaxed),
                leases: Arc::default(),
                backlog: Arc::default(),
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
