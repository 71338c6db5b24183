use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use weirgate::{Limiter, MemoryStore, Quota};

/// Bounds the rate of one kind of log line, so that a flood of requests is no flood of lines.
pub struct Sparse {
    limiter: Limiter,
    unlogged: AtomicU64,
}

impl Sparse {
    pub fn per_second(lines: u8) -> Self {
        Self::new(lines, Duration::from_secs(1))
    }

    pub fn once_a_minute() -> Self {
        Self::new(1, Duration::from_secs(60))
    }

    fn new(lines: u8, period: Duration) -> Self {
        let quota = Quota::new(lines.into(), period).expect("both callers give a valid period");
        let store = MemoryStore::builder().cleanup_interval(None).build();
        Self { limiter: Limiter::new("log", quota).with_store(store), unlogged: 0.into() }
    }

    /// `Some` if a line may be written now, with the number that were left out before it, if any.
    pub fn admit(&self) -> Option<Option<u64>> {
        if self.limiter.check("").wait().is_allowed() {
            return Some(Some(self.unlogged.swap(0, Relaxed)).filter(|&lines| lines > 0));
        }
        self.unlogged.fetch_add(1, Relaxed);
        None
    }
}
