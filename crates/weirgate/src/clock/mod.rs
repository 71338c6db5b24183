use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

/// About the year 2200. Later times, plus the longest wait, would not be exact in Lua's doubles.
const END_OF_TIME: u64 = 7_300_000_000_000_000;

/// A duration in whole microseconds, the unit of all our arithmetic.
pub(crate) fn micros(time: Duration) -> u64 {
    time.as_micros().min(END_OF_TIME.into()) as u64
}

/// Where a store reads the time: the system's monotonic clock by default, or a [`ManualClock`].
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System(Ticks),
    Manual(ManualClock),
}

/// The processor's counter, scaled to microseconds with one multiplication.
#[derive(Clone, Debug)]
struct Ticks {
    counter: quanta::Clock,
    origin: u64,
    /// Microseconds per tick, in units of 2^-56.
    scale: u64,
}

impl Default for Clock {
    fn default() -> Self {
        static TICKS: LazyLock<Ticks> = LazyLock::new(|| {
            let counter = quanta::Clock::new();
            let scale = (u128::from(counter.delta_as_nanos(0, 1 << 46)) << 10) / 1000;
            Ticks { origin: counter.raw(), scale: scale as u64, counter }
        });
        Self(Source::System(TICKS.clone()))
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}

impl Clock {
    /// The time since this clock's origin. The system clock's origin differs in each process.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.micros())
    }

    #[inline]
    pub(crate) fn micros(&self) -> u64 {
        match &self.0 {
            Source::System(Ticks { counter, origin, scale }) => {
                let ticks = counter.raw().saturating_sub(*origin);
                ((u128::from(ticks) * u128::from(*scale)) >> 56) as u64
            }
            Source::Manual(clock) => clock.micros(),
        }
    }

    #[inline]
    pub(crate) fn is_manual(&self) -> bool {
        matches!(self.0, Source::Manual(_))
    }

    /// A future that ends when this clock shows `time`.
    pub(crate) fn alarm(&self, time: u64) -> Alarm {
        match &self.0 {
            Source::System(_) => {
                let wait = Duration::from_micros(time.saturating_sub(self.micros()));
                Alarm::System(futures_timer::Delay::new(wait))
            }
            Source::Manual(clock) => {
                let serial = clock.0.serial.fetch_add(1, Ordering::Relaxed);
                Alarm::Manual(clock.clone(), (time, serial))
            }
        }
    }
}

/// A clock that moves only when told to, for tests without sleeps. Clones show the same time.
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
pub struct ManualClock(Arc<Dial>);

#[derive(Debug, Default)]
struct Dial {
    now: AtomicU64,
    serial: AtomicU64,
    alarms: Mutex<BTreeMap<(u64, u64), Waker>>,
}

impl ManualClock {
    /// A clock that shows zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time shown.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.micros())
    }

    /// Moves the clock forward, and wakes the paced checks whose time has come.
    pub fn advance(&self, by: Duration) {
        self.turn(|now| now + micros(by));
    }

    /// Moves the clock to `time`, forward or back.
    pub fn set(&self, time: Duration) {
        self.turn(|_| micros(time));
    }

    fn micros(&self) -> u64 {
        self.0.now.load(Ordering::Acquire)
    }

    fn turn(&self, to: impl FnOnce(u64) -> u64) {
        let mut alarms = self.0.alarms.lock();
        let now = to(self.micros()).min(END_OF_TIME);
        self.0.now.store(now, Ordering::Release);
        let due: Vec<_> = alarms.extract_if(..(now + 1, 0), |_, _| true).collect();
        drop(alarms);
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

pub(crate) enum Alarm {
    System(futures_timer::Delay),
    /// The time, and a serial number that tells alarms for one time apart.
    Manual(ManualClock, (u64, u64)),
}

impl Future for Alarm {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.get_mut() {
            Self::System(delay) => Pin::new(delay).poll(cx),
            Self::Manual(clock, id) => {
                let mut alarms = clock.0.alarms.lock();
                if clock.micros() >= id.0 {
                    return Poll::Ready(());
                }
                alarms.insert(*id, cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Self::Manual(clock, id) = self {
            clock.0.alarms.lock().remove(id);
        }
    }
}
