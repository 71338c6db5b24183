//! A memory store as the backend of its own registry.

use super::MemoryStore;
use crate::Pending;
use crate::store::StoreError;
use crate::store::registry::{Backend, Change};

impl Backend for MemoryStore {
    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>> {
        // An offence comes from a check, which must not wait for the disk.
        let must_persist = !matches!(change, Change::RecordOffence(_));
        match self.counters.cache().apply(change) {
            Ok(changed) if must_persist => self.save().map(move |saved| saved.map(|()| changed)),
            result => Pending::ready(result),
        }
    }
}
