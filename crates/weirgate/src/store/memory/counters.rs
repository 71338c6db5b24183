//! What the handles of a memory store share.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::book::MemoryBook;
use super::cleanup::Cleanup;
use super::evict::{Caps, CounterInfo, Evictor};
use super::id::{Fingerprint, Naming};
#[cfg(feature = "state-file")]
use super::journal::Journal;
use super::table::Table;
use crate::algorithm::StoreId;
use crate::store::UsageRecord;
use crate::store::registry::RegistryCache;
use crate::{Clock, Key};

pub(crate) struct Counters {
    pub(super) table: Table,
    pub(super) evictor: Evictor,
    pub(super) cleanup: Cleanup,
    pub(super) naming: Naming,
    pub id: StoreId,
    #[cfg(feature = "state-file")]
    pub(super) journal: Option<Journal>,
    cache: OnceLock<Arc<RegistryCache>>,
    pub(super) book: Arc<MemoryBook>,
    pub(super) usage: OnceLock<UsageRecord>,
}

impl Counters {
    pub(super) fn new(
        clock: Clock,
        caps: Caps,
        cleanup_interval: Option<Duration>,
        by_digest: bool,
    ) -> Self {
        let (naming, hasher) = if clock.is_manual() {
            (Naming::Repeatable, ahash::RandomState::with_seeds(1, 2, 3, 4))
        } else {
            (Naming::secret(), ahash::RandomState::new())
        };
        Self {
            table: Table::new(clock, hasher),
            evictor: Evictor::new(caps),
            cleanup: Cleanup::new(cleanup_interval),
            naming: if by_digest { Naming::Digest } else { naming },
            id: random_id(),
            #[cfg(feature = "state-file")]
            journal: None,
            cache: OnceLock::new(),
            book: Arc::default(),
            usage: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub fn clock(&self) -> &Clock {
        &self.table.clock
    }

    /// The store's bans and overrides.
    pub(super) fn cache(self: &Arc<Self>) -> &Arc<RegistryCache> {
        self.start_cleanup();
        self.cache.get_or_init(|| Arc::new(RegistryCache::new(self.clock().clone())))
    }

    /// If this is false, `key` has nothing in the registry that a check needs.
    #[inline(always)]
    pub fn may_have_record(&self, key: &Key) -> bool {
        let Some(cache) = self.cache.get() else { return false };
        cache.may_have(key)
    }

    #[inline(always)]
    pub fn fingerprint(&self, key: &Key) -> Fingerprint {
        self.naming.fingerprint(key)
    }

    pub(super) fn sweep(&self) {
        self.table.sweep();
        self.evictor.free_ranking(&self.table);
        if let Some(cache) = self.cache.get() {
            cache.sweep();
        }
    }

    /// Enforces the caps after counters were added or have grown. No shard may be locked.
    #[inline(never)]
    pub(super) fn grown(self: &Arc<Self>, added_counters: &[CounterInfo]) {
        self.start_cleanup();
        self.evictor.make_room(&self.table, added_counters, |_shard, _id, _stored| {
            #[cfg(feature = "state-file")]
            if let Some(journal) = self.journal.as_ref().filter(|journal| journal.keeps(_stored)) {
                journal.record(_shard, _id);
            }
        });
    }

    fn start_cleanup(self: &Arc<Self>) {
        self.cleanup.start(|| {
            let counters = Arc::downgrade(self);
            move || {
                if let Some(counters) = counters.upgrade() {
                    counters.sweep();
                }
            }
        });
    }
}

fn random_id() -> StoreId {
    let random = RandomState::new().hash_one(());
    StoreId((random as u32).max(StoreId::SHARED.0 + 1))
}
