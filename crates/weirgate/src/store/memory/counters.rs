//! What the handles of a memory store share.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::cleanup::Cleanup;
use super::evict::{Caps, Evictor};
use super::id::{Fingerprint, Naming};
use super::ranking::Candidate;
use super::table::Table;
use crate::algorithm::StoreId;
use crate::{Clock, Key};

pub(crate) struct Counters {
    pub(super) table: Table,
    pub(super) evictor: Evictor,
    pub(super) cleanup: Cleanup,
    pub(super) naming: Naming,
    pub(super) id: StoreId,
}

impl Counters {
    pub(super) fn new(clock: Clock, caps: Caps, cleanup_interval: Option<Duration>) -> Self {
        let (naming, hasher) = if clock.is_manual() {
            (Naming::Repeatable, ahash::RandomState::with_seeds(1, 2, 3, 4))
        } else {
            (Naming::secret(), ahash::RandomState::new())
        };
        Self {
            table: Table::new(clock, hasher),
            evictor: Evictor::new(caps),
            cleanup: Cleanup::new(cleanup_interval),
            naming,
            id: random_id(),
        }
    }

    #[inline(always)]
    pub fn fingerprint(&self, key: &Key) -> Fingerprint {
        self.naming.fingerprint(key)
    }

    pub(super) fn sweep(&self) {
        self.table.sweep();
        self.evictor.free_ranking(&self.table);
    }

    /// Follows the insertion or growth of counters, once no shard is locked.
    #[inline(never)]
    pub(super) fn grown(self: &Arc<Self>, newcomers: &[Candidate]) {
        self.cleanup.start(|| {
            let counters = Arc::downgrade(self);
            move || {
                if let Some(counters) = counters.upgrade() {
                    counters.sweep();
                }
            }
        });
        self.evictor.make_room(&self.table, newcomers);
    }
}

fn random_id() -> StoreId {
    let random = RandomState::new().hash_one(());
    StoreId((random as u32).max(StoreId::SHARED.0 + 1))
}
