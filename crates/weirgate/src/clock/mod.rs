mod manual;
mod micros;
mod system;
#[cfg(feature = "tokio")]
mod tokio;

use std::pin::Pin;
#[cfg(feature = "tokio")]
use std::sync::Arc;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use self::manual::ManualAlarm;
pub use self::manual::ManualClock;
pub(crate) use self::micros::micros;
use self::system::SystemClock;
#[cfg(feature = "tokio")]
use self::tokio::TokioClock;
use crate::timer::Delay;

/// A store's source of time. The default is the system's monotonic clock. Tests can use a
/// [`ManualClock`], or `Clock::tokio` with the feature `tokio`.
///
/// ```
/// use std::time::Duration;
/// use weirgate::{Clock, ManualClock};
///
/// let manual = ManualClock::new();
/// let clock = Clock::from(manual.clone());
///
/// manual.advance(Duration::from_secs(5));
/// assert_eq!(clock.now(), Duration::from_secs(5));
/// ```
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System(&'static SystemClock),
    Manual(ManualClock),
    #[cfg(feature = "tokio")]
    Tokio(Arc<TokioClock>),
}

impl Default for Clock {
    fn default() -> Self {
        static SYSTEM: LazyLock<SystemClock> =
            LazyLock::new(|| SystemClock::new(quanta::Clock::new()));
        Self(Source::System(&SYSTEM))
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}

impl Clock {
    /// The clock of the current tokio runtime, for tests that pause it. Checks and pacing then follow
    /// `tokio::time::advance`, and a wait takes no real time. Outside a runtime it is the system's clock.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Clock, Limiter, MemoryStore, Quota};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// // Under #[tokio::test(start_paused = true)]:
    /// let store = MemoryStore::builder().clock(Clock::tokio()).build();
    /// let limiter = Limiter::new("api", Quota::per_hour(1)).with_store(store);
    ///
    /// assert!(limiter.check("alice").await.is_allowed());
    /// tokio::time::advance(Duration::from_hours(1)).await;
    /// assert!(limiter.check("alice").await.is_allowed());
    /// # }
    /// ```
    ///
    /// Pacing uses the runtime's timers, so they must be enabled, and a paced check must be awaited.
    /// Redis keeps its own time.
    #[cfg(feature = "tokio")]
    pub fn tokio() -> Self {
        match ::tokio::runtime::Handle::try_current() {
            Ok(runtime) => Self(Source::Tokio(Arc::new(TokioClock::new(runtime)))),
            Err(_) => Self::default(),
        }
    }

    /// The time since this clock's origin. The system clock's origin differs in each process.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.micros())
    }

    #[inline(always)]
    pub(crate) fn micros(&self) -> u64 {
        match &self.0 {
            Source::System(clock) => clock.micros(),
            Source::Manual(clock) => clock.micros(),
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.micros(),
        }
    }

    /// Converts a `time` that has just been read to Unix time. Test clocks already show Unix time.
    #[inline(always)]
    pub(crate) fn to_unix(&self, time: u64) -> u64 {
        match &self.0 {
            Source::System(clock) => clock.to_unix(time),
            _ => time,
        }
    }

    #[inline]
    pub(crate) fn unix_micros(&self) -> u64 {
        self.to_unix(self.micros())
    }

    #[inline]
    pub(crate) fn is_manual(&self) -> bool {
        matches!(self.0, Source::Manual(_))
    }

    /// Whether the two clocks always show the same time.
    #[inline]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Source::System(_), Source::System(_)) => true,
            (Source::Manual(one), Source::Manual(other)) => one.is_same(other),
            #[cfg(feature = "tokio")]
            (Source::Tokio(one), Source::Tokio(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    /// A future that completes when this clock reaches `time`.
    pub(crate) fn alarm(&self, time: u64) -> Alarm {
        match &self.0 {
            Source::System(clock) => {
                let wait = Duration::from_micros(time.saturating_sub(clock.micros()));
                Alarm::System(Delay::new(wait))
            }
            Source::Manual(clock) => Alarm::Manual(clock.alarm(time)),
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => Alarm::Tokio(clock.alarm(time)),
        }
    }
}

pub(crate) enum Alarm {
    System(Delay),
    Manual(ManualAlarm),
    #[cfg(feature = "tokio")]
    Tokio(Pin<Box<::tokio::time::Sleep>>),
}

impl Future for Alarm {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.get_mut() {
            Self::System(delay) => Pin::new(delay).poll(cx),
            Self::Manual(alarm) => alarm.poll(cx),
            #[cfg(feature = "tokio")]
            Self::Tokio(sleep) => sleep.as_mut().poll(cx),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Limiter, MemoryStore};

    #[test]
    fn limits_keep_working_after_the_cpu_counter_jumps_back() {
        const HOUR: u64 = 3_600_000_000_000;
        // Jump to before the process began (after an hour, and at once), and to a time while it
        // ran.
        for (uptime, jump) in [(HOUR, 5 * HOUR), (0, 5 * HOUR), (HOUR, HOUR / 2)] {
            let (counter, mock) = quanta::Clock::mock();
            mock.increment(9 * HOUR);
            let clock = Clock(Source::System(Box::leak(Box::new(SystemClock::new(counter)))));
            let store = MemoryStore::builder().clock(clock).build();
            let [brief, long] = ["1/50ms", "1/1d"]
                .map(|quota| Limiter::new("api", quota.parse().unwrap()).with_store(store.clone()));
            let passes = |limiter: &Limiter| limiter.check("a").wait().is_allowed();
            mock.increment(uptime);
            assert_eq!([&brief, &brief, &long].map(passes), [true, false, true]);

            mock.decrement(jump);
            std::thread::sleep(Duration::from_millis(50));
            assert_eq!([&brief, &long].map(passes), [true, false]);
        }
    }
}
