//! The bound on how many jobs wait for a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) struct Capacity {
    taken: Arc<AtomicUsize>,
    max: usize,
}

/// One job's share of the capacity, until it is dropped.
pub(super) struct CapacityGuard(Arc<AtomicUsize>);

impl Capacity {
    pub fn new(max: usize) -> Self {
        Self { taken: Arc::default(), max }
    }

    pub fn is_unused(&self) -> bool {
        self.taken.load(Ordering::Acquire) == 0
    }

    pub fn take(&self) -> Option<CapacityGuard> {
        let before = self.taken.fetch_add(1, Ordering::AcqRel);
        let guard = CapacityGuard(self.taken.clone());
        (before < self.max).then_some(guard)
    }
}

impl Drop for CapacityGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}
