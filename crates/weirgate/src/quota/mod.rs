mod algorithm;
mod billing;
#[cfg_attr(not(feature = "calendar"), path = "no_calendar.rs")]
mod calendar;
mod kind;
mod parse;

use std::fmt;
use std::time::Duration;

pub use self::algorithm::Algorithm;
pub(crate) use self::calendar::Schedule;
pub(crate) use self::kind::{Kind, Measure};
use crate::money::MAX_NANOS;
use crate::{Dollars, Error};

/// The largest limit, burst or debt, in units.
pub(crate) const MAX_UNITS: u64 = 1_000_000_000_000;
/// The longest period or debt, in microseconds.
pub(crate) const MAX_PERIOD: u64 = 366 * DAY;
/// The period of a `total` quota. Times must stay exact in Lua, so it cannot be infinite.
pub(crate) const FOREVER: u64 = 60 * MAX_PERIOD;
/// The longest time to live. A longer wait is one that never ends.
pub(crate) const MAX_TTL: u64 = 30 * MAX_PERIOD;
/// The largest concurrency limit. A store scans a counter's slots to release one.
pub(crate) const MAX_SLOTS: u64 = 10_000;

pub(crate) const MILLISECOND: u64 = 1000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
pub(crate) const DAY: u64 = 24 * HOUR;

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
/// | `1000 total` | without ever renewing, as for a trial |
/// | `10000/month soft`, `10000/month soft up to 12000` | without refusing, or only at a higher cap |
/// | `$500/month` | money: the [price](crate::Charge::price) of each charge, in place of its cost |
/// | `4 at once` | the requests that run at the same time. Each holds a slot through its [`Permit`](crate::Permit) |
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
// With the kind first, a copy splits the numbers, and reading them then stalls the processor.
#[repr(C)]
pub struct Quota {
    pub(crate) limit: u64,
    /// The most that passes at once: a bucket's burst, a window's limit, or a soft quota's cap.
    pub(crate) burst: u64,
    /// In microseconds.
    pub(crate) period: u64,
    pub(crate) kind: Kind,
    pub(crate) measure: Measure,
}

const _: () = assert!(size_of::<Quota>() == 32);

impl Quota {
    /// What a limiter has in place of a quota, if it has only a capacity. Nothing is counted for it.
    #[doc(hidden)]
    pub const UNLIMITED: Self = Self::plain(MAX_UNITS + 1, HOUR, Kind::Fixed);

    const fn plain(limit: u64, period: u64, kind: Kind) -> Self {
        Self { limit, burst: limit, period, kind, measure: Measure::UNITS }
    }

    /// Whether this limits nothing. It stands in for a quota in a limiter that has none, and keeps a counter
    /// up to date that the key's plan lacks.
    ///
    /// ```
    /// let site = weirgate::Limiter::for_capacity("site", weirgate::Capacity::AUTO);
    /// assert!(site.peek("alice").wait().quotas()[0].quota().is_unlimited());
    /// ```
    #[inline]
    pub fn is_unlimited(&self) -> bool {
        self.limit > self.max_used()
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
            return Ok(Self::plain(limit, micros, Kind::Sliding));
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
        Self::plain(limit, period, Kind::Sliding)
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
        Ok(Self::plain(limit, 0, Kind::Concurrency))
    }

    /// The same limit and period under another algorithm. Windows have no burst, so they drop it. A
    /// quota that is not a [rate](Self::is_rate) stays as it is.
    #[must_use]
    pub const fn with_algorithm(self, algorithm: Algorithm) -> Self {
        match algorithm {
            _ if !self.is_rate() => self,
            Algorithm::SlidingWindow => Self { kind: Kind::Sliding, burst: self.limit, ..self },
            Algorithm::FixedWindow => Self { kind: Kind::Fixed, burst: self.limit, ..self },
            Algorithm::TokenBucket => Self { kind: Kind::Bucket, ..self },
        }
    }

    /// A quota on the same counter, with another limit. A bucket's burst, or a soft quota's cap, becomes that
    /// limit too.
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
        let cause = match self.measure {
            _ if self.is_concurrency() => return Self::at_once(limit),
            Measure::MONEY if !self.is_rate() && limit > MAX_NANOS => "the limit is over $1000000",
            Measure::MONEY if self.is_rate() && limit > MAX_UNITS.min(self.period * 1000) => {
                "a rate holds at most $1000, and $1 a second; write a calendar quota such as $5000/month"
            }
            Measure::MONEY => return Ok(Self { limit, burst: limit, ..self }),
            _ => {
                Self::new(limit, Duration::from_micros(self.period.min(MAX_PERIOD)))?;
                return Ok(Self { limit, burst: limit, ..self });
            }
        };
        Err(Error::new(cause))
    }

    /// A token bucket that refills at this rate and holds `burst` units.
    ///
    /// # Errors
    ///
    /// If the burst is over 10^12, or would take more than 366 days to refill, or this is a
    /// calendar quota or a concurrency limit.
    pub fn with_burst(self, burst: u64) -> Result<Self, Error> {
        let wide = |a: u64, b: u64| u128::from(a) * u128::from(b);
        if !self.is_rate() {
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

    /// The units per period. For money, they are billionths of a dollar.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The length of the period. A month counts as 30 days here, and a year as 365. A concurrency limit
    /// and a `total` quota have none.
    pub fn period(&self) -> Option<Duration> {
        (!self.is_concurrency() && !self.is_total()).then(|| Duration::from_micros(self.period))
    }

    /// The most that can pass at once: a bucket's burst, a window's limit, or a soft quota's cap.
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

    /// Whether this is a rate such as `10/1s`, which has a choice of algorithm.
    #[inline]
    pub const fn is_rate(&self) -> bool {
        self.kind.is_algorithm() && !self.is_total()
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
        !self.is_concurrency() && self.cap().is_some() && self.period <= DAY
    }

    #[inline(always)]
    pub(crate) fn is_bucket(&self) -> bool {
        matches!(self.kind, Kind::Bucket)
    }

    /// Whether both count on one counter, so that a key can change between them and keep its use.
    #[doc(hidden)]
    pub fn shares_counter(&self, other: &Self) -> bool {
        self.counter() == other.counter()
    }

    /// Counters are told apart by all but the limit.
    pub(crate) fn counter(&self) -> (Kind, u64, Measure) {
        (self.kind, self.period, self.measure)
    }

    /// The same as text: the quota with a limit of 0.
    pub(crate) fn counter_text(&self) -> String {
        Self { limit: 0, burst: 0, ..*self }.to_string()
    }

    /// Of two quotas that share a counter, one that lets through no more than either.
    pub(crate) fn stricter(self, other: Self) -> Self {
        Self { limit: self.limit.min(other.limit), burst: self.burst.min(other.burst), ..self }
    }

    /// `units` of this quota as people write them, such as `500` or `$0.25`.
    #[doc(hidden)]
    pub fn amount(&self, units: u64) -> impl fmt::Display + use<> {
        let measure = self.measure;
        fmt::from_fn(move |f| match measure {
            Measure::MONEY => write!(f, "{}", Dollars::from_nanos(units)),
            _ => write!(f, "{units}"),
        })
    }

    /// The period in one word, such as `1h30m`, `month` or `at-once`.
    pub(crate) fn period_text(&self) -> impl fmt::Display + use<> {
        let Self { period, kind, .. } = *self;
        fmt::from_fn(move |f| {
            match kind {
                Kind::Calendar(schedule) => return f.write_str(schedule.unit_name()),
                Kind::Concurrency => return f.write_str("at-once"),
                _ if period == FOREVER => return f.write_str("total"),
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
        let limit = self.amount(self.limit);
        match self.kind {
            _ if self.is_unlimited() => return f.write_str("unlimited"),
            Kind::Concurrency => return write!(f, "{limit} at once"),
            Kind::Calendar(schedule) => write!(f, "{limit}/{schedule}")?,
            _ if self.is_total() => write!(f, "{limit} total")?,
            _ => write!(f, "{limit}/{}", self.period_text())?,
        }
        if self.is_soft() {
            f.write_str(" soft")?;
            return self.cap().map_or(Ok(()), |cap| write!(f, " up to {}", self.amount(cap)));
        }
        if let Some(algorithm) = self.algorithm()
            && self.is_rate()
            && (f.alternate() || algorithm != Algorithm::SlidingWindow)
        {
            write!(f, " {algorithm}")?;
            if self.burst != self.limit {
                write!(f, " burst {}", self.amount(self.burst))?;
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
