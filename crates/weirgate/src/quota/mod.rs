mod parse;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Error;

/// The largest limit, burst or debt, in units.
pub(crate) const MAX_UNITS: u64 = 1_000_000_000_000;
/// The longest period or debt, in microseconds.
pub(crate) const MAX_PERIOD: u64 = 366 * DAY;

const MILLISECOND: u64 = 1000;
const SECOND: u64 = 1000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// How use is counted against a [`Quota`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// A unit counts for one period after it was admitted, so no span of one period ever holds
    /// more than the limit.
    #[default]
    SlidingWindow,
    /// A window opens at a key's first admitted request and lasts one period. Twice the limit can
    /// pass around the moment when it ends.
    FixedWindow,
    /// A bucket starts full, holds the burst, and refills evenly. The burst plus the limit can
    /// pass in one period.
    TokenBucket,
}

impl Algorithm {
    pub(crate) const ALL: [Self; 3] = [Self::SlidingWindow, Self::FixedWindow, Self::TokenBucket];

    /// What stands for it in a counter's name and stored value.
    pub(crate) fn letter(self) -> u8 {
        match self {
            Self::SlidingWindow => b's',
            Self::FixedWindow => b'f',
            Self::TokenBucket => b'b',
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::SlidingWindow => "sliding-window",
            Self::FixedWindow => "fixed-window",
            Self::TokenBucket => "token-bucket",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads `sliding-window`, `fixed-window` or `token-bucket`, in any letter case.
impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Error::choose("an algorithm", text, Self::ALL.map(|each| (each.name(), each)))
    }
}

/// So many units per period, under one [`Algorithm`].
///
/// A quota is read as people type it: `100/1m`, `100/min`, `100 per minute`, `1_000/1h30m`,
/// `5/1.5s`. The units of time are `ms`, `s`, `m`, `h`, `d` and `w`, or their names.
///
/// ```
/// use weirgate::{Algorithm, Quota};
///
/// let quota: Quota = "100 per minute".parse()?;
/// assert_eq!(quota.to_string(), "100/1m");
///
/// let bucket = quota.with_burst(20)?;
/// assert_eq!(bucket.algorithm(), Algorithm::TokenBucket);
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota {
    pub(crate) limit: u64,
    /// The most that passes at once: a bucket's burst, a window's limit.
    pub(crate) burst: u64,
    /// In microseconds.
    pub(crate) period: u64,
    pub(crate) algorithm: Algorithm,
}

impl Quota {
    /// `limit` units per `period`, in a sliding window. A limit of 0 refuses everything.
    ///
    /// # Errors
    ///
    /// If the limit is over 10^12, the period is not whole microseconds from 1 ms to 366 days, or
    /// the rate is over 10^9 units a second.
    pub fn new(limit: u64, period: Duration) -> Result<Self, Error> {
        let micros = u64::try_from(period.as_micros()).unwrap_or(u64::MAX);
        let fault = if limit > MAX_UNITS {
            "the limit is over 1_000_000_000_000"
        } else if micros < MILLISECOND {
            "the period is shorter than 1ms"
        } else if micros > MAX_PERIOD {
            "the period is longer than 366d"
        } else if !period.subsec_nanos().is_multiple_of(1000) {
            "the period is not a whole number of microseconds"
        } else if limit > micros * 1000 {
            "the rate is over 1_000_000_000 a second"
        } else {
            return Ok(Self {
                limit,
                burst: limit,
                period: micros,
                algorithm: Algorithm::default(),
            });
        };
        Err(Error::new(fault))
    }

    /// The same limit and period under another algorithm. Windows have no burst, so they drop it.
    #[must_use]
    pub fn with_algorithm(self, algorithm: Algorithm) -> Self {
        let burst = if algorithm == Algorithm::TokenBucket { self.burst } else { self.limit };
        Self { algorithm, burst, ..self }
    }

    /// A token bucket that refills at this rate and holds `burst` units.
    ///
    /// # Errors
    ///
    /// If the burst is over 10^12, or would take more than 366 days to refill.
    pub fn with_burst(self, burst: u64) -> Result<Self, Error> {
        let wide = |a: u64, b: u64| u128::from(a) * u128::from(b);
        if burst > MAX_UNITS {
            Err(Error::new("the burst is over 1_000_000_000_000"))
        } else if wide(burst, self.period) > wide(self.limit, MAX_PERIOD) {
            Err(Error::new(format!("a burst of {burst} takes more than 366d to refill at {self}")))
        } else {
            Ok(Self { burst, algorithm: Algorithm::TokenBucket, ..self })
        }
    }

    /// The units per period.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The length of the period.
    pub fn period(&self) -> Duration {
        Duration::from_micros(self.period)
    }

    /// The most that can pass at once: a bucket's burst, or a window's limit.
    pub fn burst(&self) -> u64 {
        self.burst
    }

    /// How use is counted.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Counters are told apart by algorithm and period, so that a limit can change and keep its use.
    pub(crate) fn shares_counter(&self, other: &Self) -> bool {
        (self.algorithm, self.period) == (other.algorithm, other.period)
    }

    /// Of two quotas that share a counter, one that lets through no more than either.
    pub(crate) fn stricter(self, other: Self) -> Self {
        Self { limit: self.limit.min(other.limit), burst: self.burst.min(other.burst), ..self }
    }

    /// The period as it is written in a quota, such as `1h30m`.
    pub(crate) fn period_text(&self) -> impl fmt::Display + use<> {
        let period = self.period;
        fmt::from_fn(move |f| {
            let mut rest = period;
            for (size, unit) in [
                (DAY, "d"),
                (HOUR, "h"),
                (MINUTE, "m"),
                (SECOND, "s"),
                (MILLISECOND, "ms"),
                (1, "us"),
            ] {
                if rest >= size {
                    write!(f, "{}{unit}", rest / size)?;
                    rest %= size;
                }
            }
            Ok(())
        })
    }
}

impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse::quota(text)
    }
}

/// Writes the limit and the period, as in `100/1m`. The alternate form, `{:#}`, adds the algorithm
/// and a bucket's burst.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.limit, self.period_text())?;
        if f.alternate() {
            write!(f, " {}", self.algorithm)?;
            if self.burst != self.limit {
                write!(f, " burst {}", self.burst)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({self:#})")
    }
}

/// A quota is a list of one, so it can stand wherever several can.
impl IntoIterator for Quota {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}
