//! A memory store as the backend of its own registry.

use super::MemoryStore;
use super::id::Naming;
use super::table::SHARDS;
use crate::algorithm::Window;
use crate::quota::SECOND;
use crate::store::registry::{Backend, Change};
use crate::store::{NamedQuota, StoreError, UsageRecord};
use crate::{Key, Pending};

impl Backend for MemoryStore {
    fn usage(&self) -> UsageRecord {
        let counters = &self.counters;
        let new = || UsageRecord::new(counters.book.clone(), counters.cache().clone());
        counters.usage.get_or_init(new).clone()
    }

    /// An id does not show whose counter it is. So this has a key for each counter that ends with the window,
    /// and is never sure.
    fn counted(&self, named: &NamedQuota) -> Pending<Result<(Vec<Key>, bool), StoreError>> {
        let (counters, mut keys) = (&self.counters, Vec::new());
        let now = counters.clock().micros();
        let window = named.window_at(counters.clock().to_unix(now));
        if let (Some(window), Naming::Digest) = (window, &counters.naming) {
            let longest = Window { left: named.quota().period / 10 * 11, ..window };
            let grace = longest.term_in_memory().lifetime - longest.left;
            let ends = (now + window.left).saturating_sub(SECOND)..now + window.left + grace;
            for at in 0..SHARDS {
                let shard = counters.table.shard(at).lock();
                let slots = shard
                    .slots
                    .iter()
                    .filter(|it| it.stored.is_calendar() && ends.contains(&it.stored.ends()));
                keys.extend(slots.map(|slot| counters.naming.key_of(slot.id, named, window.start)));
            }
        }
        Pending::ready(Ok((keys, false)))
    }

    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>> {
        // An offence comes from a check, which must not wait for the disk.
        let must_persist = !matches!(change, Change::RecordOffence(_));
        match self.counters.cache().apply(change) {
            Ok(changed) if must_persist => self.save().map(move |saved| saved.map(|()| changed)),
            result => Pending::ready(result),
        }
    }
}
