use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use weirgate::{Clock, Limiter, MemoryStore, Quota};

use crate::per_worker::PerWorker;

/// Bounds the rate of one kind of log line, so that a flood of requests is no flood of lines.
pub struct LogThrottle {
    limiter: Limiter,
    clock: Clock,
    /// In the clock's microseconds. Until then the limiter is skipped, so a flood takes no lock.
    quiet_until: AtomicU64,
    unlogged: PerWorker<AtomicU64>,
}

impl LogThrottle {
    pub fn per_second(lines: u8) -> Self {
        Self::new(Quota::per_second(lines.into()), Clock::default())
    }

    pub fn once_a_minute() -> Self {
        Self::new(Quota::per_minute(1), Clock::default())
    }

    fn new(quota: Quota, clock: Clock) -> Self {
        let store = MemoryStore::builder().clock(clock.clone()).cleanup_interval(None).build();
        let limiter = Limiter::new("log", quota).with_store(store);
        Self { limiter, clock, quiet_until: 0.into(), unlogged: PerWorker::default() }
    }

    /// `Some` if a line may be written now, with the number that were left out before it, if any.
    pub fn admit(&self) -> Option<Option<u64>> {
        let now = self.clock.now();
        if micros(now) >= self.quiet_until.load(Relaxed) {
            let Some(wait) = self.limiter.check("").wait().retry_after() else {
                let unlogged = self.unlogged.all().map(|lines| lines.swap(0, Relaxed)).sum();
                return Some(Some(unlogged).filter(|&lines| lines > 0));
            };
            self.quiet_until.store(micros(now + wait), Relaxed);
        }
        self.unlogged.own().fetch_add(1, Relaxed);
        None
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

#[cfg(test)]
mod tests {
    use weirgate::ManualClock;

    use super::*;

    #[test]
    fn the_next_line_tells_how_many_all_threads_left_out() {
        let clock = ManualClock::new();
        let log = LogThrottle::new(Quota::per_minute(1), clock.clone().into());
        assert_eq!(log.admit(), Some(None));
        assert_eq!(log.admit(), None);
        std::thread::scope(|scope| _ = scope.spawn(|| assert_eq!(log.admit(), None)));
        clock.advance(Duration::from_secs(59));
        assert_eq!(log.admit(), None);
        clock.advance(Duration::from_secs(2));
        assert_eq!(log.admit(), Some(Some(3)));
    }
}
