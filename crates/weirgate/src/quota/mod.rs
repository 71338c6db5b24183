mod algorithm;
#[cfg_attr(not(feature = "calendar"), path = "no_calendar.rs")]
mod calendar;
mod kind;
mod parse;

use std::fmt;
use std::time::Duration;

pub use self::algorithm::Algorithm;
pub(crate) use self::calendar::Schedule;
pub(crate) use self::kind::Kind;
use crate::Error;

/// The largest limit, burst or debt, in units.
pub(crate) const MAX_UNITS: u64 = 1_000_000_000_000;
/// The longest period or debt, in microseconds.
pub(crate) const MAX_PERIOD: u64 = 366 * DAY;
/// The largest concurrency limit. A store scans a counter's slots to release one.
pub(crate) const MAX_SLOTS: u64 = 10_000;

pub(crate) const MILLISECOND: u64 = 1000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// A limit on units per period, or on concurrent requests.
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
/// assert_eq!(bucket.algorithm(), Some(Algorithm::TokenBucket));
/// assert_eq!(bucket.to_string(), "100/1m token-bucket burst 20");
/// # Ok::<(), weirgate::Error>(())
/// ```
///
/// Such a text means a sliding window. The other kinds of quota are below. `Display` writes a text
/// that parses back to the same quota.
///
/// | Text | Counts |
/// |---|---|
/// | `10/1s burst 50`, `10/1s token-bucket` | in a token bucket |
/// | `10/1m fixed-window` | in a fixed window |
/// | `10000/month`, `500/calendar day in Europe/Berlin`, `70/calendar week from sunday` | in the windows of the calendar. It needs the feature `calendar` |
/// | `4 at once` | the requests that run at the same time. Each holds a slot through its [`Permit`](crate::Permit) |
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
// With the kind first, a copy splits the numbers, and reading them then stalls the processor.
#[repr(C)]
pub struct Quota {
    pub(crate) limit: u64,
    /// The most that passes at once: a bucket's burst, a window's limit.
    pub(crate) burst: u64,
    /// In microseconds.
    pub(crate) period: u64,
    pub(crate) kind: Kind,
}

impl Quota {
    /// What a limiter has in place of a quota, if it has only a capacity. Nothing is counted for it.
    #[doc(hidden)]
    pub const UNLIMITED: Self =
        Self { limit: MAX_UNITS + 1, burst: MAX_UNITS + 1, period: HOUR, kind: Kind::Fixed };

    /// Whether this only stands in for a quota, in the decisions of a limiter that has none.
    ///
    /// ```
    /// let site = weirgate::Limiter::for_capacity("site", weirgate::Capacity::AUTO);
    /// assert!(site.peek("alice").wait().quotas()[0].quota().is_unlimited());
    /// ```
    #[inline]
    pub fn is_unlimited(&self) -> bool {
        self.limit > MAX_UNITS
    }

    /// `limit` units per `period`, in a sliding window. A limit of 0 refuses everything.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::Quota;
    ///
    /// assert_eq!(Quota::new(5, Duration::from_secs(10))?, "5/10s".parse()?);
    /// assert!(Quota::new(5, Duration::ZERO).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the limit is over 10^12, the period is not whole microseconds from 1 ms to 366 days, or
    /// the rate is over 10^9 units a second.
    pub fn new(limit: u64, period: Duration) -> Result<Self, Error> {
        let micros = u64::try_from(period.as_micros()).unwrap_or(u64::MAX);
        let cause = if limit > MAX_UNITS {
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
            return Ok(Self { limit, burst: limit, period: micros, kind: Kind::Sliding });
        };
        Err(Error::new(cause))
    }

    /// `limit` units a second, in a sliding window. The limit is clamped to the bounds of
    /// [`new`](Self::new).
    ///
    /// ```
    /// use weirgate::{Algorithm, Quota};
    ///
    /// const SEARCH: Quota = Quota::per_second(10);
    /// const EXPORTS: Quota = Quota::per_hour(5).with_algorithm(Algorithm::TokenBucket);
    ///
    /// assert_eq!(SEARCH, "10/1s".parse()?);
    /// assert_eq!(EXPORTS, "5/1h token-bucket".parse()?);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub const fn per_second(limit: u64) -> Self {
        Self::per(limit, SECOND)
    }

    /// `limit` units a minute, as with [`per_second`](Self::per_second).
    pub const fn per_minute(limit: u64) -> Self {
        Self::per(limit, MINUTE)
    }

    /// `limit` units an hour, as with [`per_second`](Self::per_second).
    pub const fn per_hour(limit: u64) -> Self {
        Self::per(limit, HOUR)
    }

    /// `limit` units in any 24 hours, as with [`per_second`](Self::per_second).
    pub const fn per_day(limit: u64) -> Self {
        Self::per(limit, DAY)
    }

    const fn per(limit: u64, period: u64) -> Self {
        let highest = if period * 1000 < MAX_UNITS { period * 1000 } else { MAX_UNITS };
        let limit = if limit < highest { limit } else { highest };
        Self { limit, burst: limit, period, kind: Kind::Sliding }
    }

    /// A concurrency limit: at most `limit` requests at a time. It is written `4 at once`.
    ///
    /// ```
    /// let exports = weirgate::Limiter::new("exports", weirgate::Quota::at_once(1)?);
    ///
    /// let permit = exports.acquire("acme").wait()?;
    /// assert!(exports.acquire("acme").wait().is_err());
    /// drop(permit);
    /// assert!(exports.acquire("acme").wait().is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the limit is over 10,000.
    pub fn at_once(limit: u64) -> Result<Self, Error> {
        if limit > MAX_SLOTS {
            return Err(Error::new("a concurrency limit is at most 10,000 at once"));
        }
        Ok(Self { limit, burst: limit, period: 0, kind: Kind::Concurrency })
    }

    /// The same limit and period under another algorithm. Windows have no burst, so they drop it. A
    /// calendar quota or a concurrency limit stays as it is.
    #[must_use]
    pub const fn with_algorithm(self, algorithm: Algorithm) -> Self {
        match algorithm {
            _ if !self.kind.is_algorithm() => self,
            Algorithm::SlidingWindow => Self { kind: Kind::Sliding, burst: self.limit, ..self },
            Algorithm::FixedWindow => Self { kind: Kind::Fixed, burst: self.limit, ..self },
            Algorithm::TokenBucket => Self { kind: Kind::Bucket, ..self },
        }
    }

    /// A quota on the same counter, with another limit. A bucket's burst becomes that limit too.
    ///
    /// ```
    /// let free: weirgate::Quota = "1000/month in Europe/Berlin".parse()?;
    /// assert_eq!(free.with_limit(50_000)?.to_string(), "50000/month in Europe/Berlin");
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new) and [`at_once`](Self::at_once).
    pub fn with_limit(self, limit: u64) -> Result<Self, Error> {
        match self.kind {
            Kind::Concurrency => Self::at_once(limit),
            kind => Ok(Self { kind, ..Self::new(limit, Duration::from_micros(self.period))? }),
        }
    }

    /// A token bucket that refills at this rate and holds `burst` units.
    ///
    /// # Errors
    ///
    /// If the burst is over 10^12, or would take more than 366 days to refill, or this is a
    /// calendar quota or a concurrency limit.
    pub fn with_burst(self, burst: u64) -> Result<Self, Error> {
        let wide = |a: u64, b: u64| u128::from(a) * u128::from(b);
        if !self.kind.is_algorithm() {
            Err(Error::new(format!("{self} has no burst, which is for a rate such as 10/1s")))
        } else if burst > MAX_UNITS {
            Err(Error::new("the burst is over 1_000_000_000_000"))
        } else if wide(burst, self.period) > wide(self.limit, MAX_PERIOD) {
            Err(Error::new(format!(
                "a burst of {burst} takes more than 366d to refill at {}",
                self.with_algorithm(Algorithm::SlidingWindow)
            )))
        } else {
            Ok(Self { burst, kind: Kind::Bucket, ..self })
        }
    }

    /// The units per period.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The length of the period. A month counts as 30 days here, and a year as 365. A concurrency limit
    /// has none.
    pub fn period(&self) -> Option<Duration> {
        (!self.is_concurrency()).then(|| Duration::from_micros(self.period))
    }

    /// The most that can pass at once: a bucket's burst, or a window's limit.
    pub fn burst(&self) -> u64 {
        self.burst
    }

    /// How use is counted. A calendar quota is a kind of fixed window, and a concurrency limit has no
    /// algorithm.
    pub fn algorithm(&self) -> Option<Algorithm> {
        match self.kind {
            Kind::Sliding => Some(Algorithm::SlidingWindow),
            Kind::Fixed | Kind::Calendar(_) => Some(Algorithm::FixedWindow),
            Kind::Bucket => Some(Algorithm::TokenBucket),
            Kind::Concurrency => None,
        }
    }

    /// Whether its windows are those of the calendar, as in `10000/month`.
    #[inline]
    pub fn is_calendar(&self) -> bool {
        matches!(self.kind, Kind::Calendar(_))
    }

    /// Whether this is a concurrency limit, such as `4 at once`.
    #[inline]
    pub fn is_concurrency(&self) -> bool {
        matches!(self.kind, Kind::Concurrency)
    }

    /// Whether this quota follows the calendar, or has a period of a day or more. Its use is worth keeping
    /// through a restart or an outage.
    ///
    /// ```
    /// assert!(weirgate::Quota::per_day(1000).is_long_term());
    /// assert!(!weirgate::Quota::per_hour(1000).is_long_term());
    /// ```
    #[inline]
    pub fn is_long_term(&self) -> bool {
        self.is_calendar() || self.period >= DAY
    }

    /// Whether running out of this quota is an offence, for [`Bans`](crate::Bans). That holds for a period
    /// of up to a day. A longer quota is a plan, which a customer may use up.
    ///
    /// ```
    /// use weirgate::Quota;
    ///
    /// assert!(Quota::per_day(1000).can_earn_ban());
    /// assert!(!"1000/30d".parse::<Quota>()?.can_earn_ban());
    /// assert!(!Quota::at_once(4)?.can_earn_ban());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn can_earn_ban(&self) -> bool {
        !self.is_concurrency() && !self.is_unlimited() && self.period <= DAY
    }

    #[inline(always)]
    pub(crate) fn is_bucket(&self) -> bool {
        matches!(self.kind, Kind::Bucket)
    }

    /// Counters are told apart by kind and period, so that a limit can change and keep its use.
    pub(crate) fn shares_counter(&self, other: &Self) -> bool {
        (self.kind, self.period) == (other.kind, other.period)
    }

    /// Of two quotas that share a counter, one that lets through no more than either.
    pub(crate) fn stricter(self, other: Self) -> Self {
        Self { limit: self.limit.min(other.limit), burst: self.burst.min(other.burst), ..self }
    }

    /// The period in one word, such as `1h30m`, `month` or `at-once`.
    pub(crate) fn period_text(&self) -> impl fmt::Display + use<> {
        let Self { period, kind, .. } = *self;
        fmt::from_fn(move |f| {
            match kind {
                Kind::Calendar(schedule) => return f.write_str(schedule.unit_name()),
                Kind::Concurrency => return f.write_str("at-once"),
                Kind::Sliding | Kind::Fixed | Kind::Bucket => {}
            }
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

/// Writes a text that parses back to the same quota, such as `100/1m` or `10/1s token-bucket burst 50`.
/// The alternate form, `{:#}`, names the algorithm of a sliding window too.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            _ if self.is_unlimited() => return f.write_str("unlimited"),
            Kind::Calendar(schedule) => return write!(f, "{}/{schedule}", self.limit),
            Kind::Concurrency => return write!(f, "{} at once", self.limit),
            Kind::Sliding | Kind::Fixed | Kind::Bucket => {}
        }
        write!(f, "{}/{}", self.limit, self.period_text())?;
        if let Some(algorithm) = self.algorithm()
            && (f.alternate() || algorithm != Algorithm::SlidingWindow)
        {
            write!(f, " {algorithm}")?;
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

/// A quota is a list of one, so it can be passed wherever a list of quotas can.
impl IntoIterator for Quota {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}
