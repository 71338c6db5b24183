use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::micros::{MAX_TIME, micros};

/// A clock that moves only when told to, for tests without sleeps. Clones show the same time.
/// Calendar quotas treat that time as Unix time.
///
/// ```
/// use std::time::Duration;
/// use weirgate::{Limiter, ManualClock, MemoryStore};
///
/// let clock = ManualClock::new();
/// let store = MemoryStore::builder().clock(clock.clone()).build();
/// let limiter = Limiter::new("api", "1/1h".parse()?).with_store(store);
///
/// assert!(limiter.check("alice").wait().is_allowed());
/// assert!(!limiter.check("alice").wait().is_allowed());
/// clock.advance(Duration::from_secs(3600));
/// assert!(limiter.check("alice").wait().is_allowed());
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    now: AtomicU64,
    serial: AtomicU64,
    alarms: Mutex<BTreeMap<(u64, u64), Waker>>,
}

impl ManualClock {
    /// Creates a clock that shows zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The current time on this clock.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.micros())
    }

    /// Moves the clock forward, and wakes the paced checks whose time has come.
    pub fn advance(&self, by: Duration) {
        self.update(|now| now + micros(by));
    }

    /// Moves the clock to `time`, forward or back.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let clock = weirgate::ManualClock::new();
    /// clock.set(Duration::from_secs(60));
    /// clock.set(Duration::from_secs(10));
    /// assert_eq!(clock.now(), Duration::from_secs(10));
    /// ```
    pub fn set(&self, time: Duration) {
        self.update(|_| micros(time));
    }

    pub(super) fn micros(&self) -> u64 {
        self.0.now.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn alarm(&self, time: u64) -> ManualAlarm {
        let serial = self.0.serial.fetch_add(1, Ordering::Relaxed);
        ManualAlarm { clock: self.clone(), time, serial }
    }

    fn update(&self, to: impl FnOnce(u64) -> u64) {
        let mut alarms = self.0.alarms.lock();
        let now = to(self.micros()).min(MAX_TIME);
        self.0.now.store(now, Ordering::Release);
        let due: Vec<_> = alarms.extract_if(..(now + 1, 0), |_, _| true).collect();
        drop(alarms);
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

pub(crate) struct ManualAlarm {
    clock: ManualClock,
    time: u64,
    /// Distinguishes alarms that are set for the same time.
    serial: u64,
}

impl ManualAlarm {
    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        let mut alarms = self.clock.0.alarms.lock();
        if self.clock.micros() >= self.time {
            return Poll::Ready(());
        }
        alarms.insert((self.time, self.serial), cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for ManualAlarm {
    fn drop(&mut self) {
        self.clock.0.alarms.lock().remove(&(self.time, self.serial));
    }
}
