//! What all clients of a limiter have together.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::quota::Kind;
use crate::{Error, Key, Quota};

/// What all keys of a [`Limiter`](crate::Limiter) have together, and share fairly.
///
/// | Text | Means |
/// |---|---|
/// | `auto` | as many requests at once as raise the throughput. The limiter finds that number, and follows it |
/// | `64 at once` | 64 concurrent requests |
/// | `2_000_000/1m` | so many units in any minute, spent smoothly |
///
/// While there is room, nothing waits, and one key may use it all. When there is none, requests wait,
/// and the key that has used least lately, for its [weight](crate::Charge::weight), goes next. A request that
/// cannot start in time is shed, and costs nothing.
///
/// ```
/// use weirgate::{Limiter, Reason};
///
/// # pollster::block_on(async {
/// let database = Limiter::for_capacity("database", "1 at once".parse()?);
///
/// let permit = database.acquire("alice").await?;
/// let refusal = database.acquire("bob").await.unwrap_err(); // after a second
/// assert_eq!(refusal.decision().reason(), Reason::NoCapacity);
///
/// drop(permit);
/// assert!(database.acquire("bob").await.is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// A number holds across all processes that share a store. `auto`, and the order of the queue, are
/// per process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capacity {
    quota: Option<Quota>,
    pub(crate) max_delay: Option<Duration>,
}

impl Capacity {
    /// The concurrency at which the throughput stops growing. Until the limiter is sure of an overload, it
    /// only delays requests.
    ///
    /// It learns from how long each [`Permit`](crate::Permit) is held, and from
    /// [`record_status`](crate::Permit::record_status).
    ///
    /// ```
    /// use weirgate::{Capacity, Limiter};
    ///
    /// let site = Limiter::for_capacity("site", Capacity::AUTO);
    /// assert!(site.acquire("alice").wait().is_ok());
    /// ```
    pub const AUTO: Self = Self { quota: None, max_delay: None };

    /// Sets for how long a request may wait. A charge's own [`delay`](crate::Charge::delay) or
    /// [`pace`](crate::Charge::pace) takes its place.
    ///
    /// The default is 1 s, and up to 5 s while `auto` cannot tell yet whether a long queue is a flood.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Capacity, Limiter};
    ///
    /// let capacity = "1 at once".parse::<Capacity>()?.with_max_delay(Duration::ZERO);
    /// let exports = Limiter::for_capacity("exports", capacity);
    ///
    /// let _permit = exports.acquire("alice").wait()?;
    /// assert!(exports.acquire("bob").wait().is_err()); // at once
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub const fn with_max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay: Some(max_delay), ..self }
    }

    /// For how long a request may wait.
    pub fn max_delay(&self) -> Duration {
        self.max_delay.unwrap_or(Duration::from_secs(1))
    }

    /// The number, or `None` for `auto`.
    pub fn quota(&self) -> Option<Quota> {
        self.quota
    }

    /// Whether it counts requests in progress, as `auto` and `64 at once` do.
    pub fn is_concurrency(&self) -> bool {
        self.quota.is_none_or(|quota| quota.is_concurrency())
    }
}

impl TryFrom<Quota> for Capacity {
    type Error = Error;

    fn try_from(quota: Quota) -> Result<Self, Error> {
        let cause = match quota.kind {
            _ if quota.limit == 0 => "a capacity of 0 would shed every request",
            _ if quota.is_money() => {
                "a capacity counts units, and no money; write a limit for that"
            }
            _ if quota.is_total() => "a capacity renews; write a period such as 1d or 30d",
            Kind::Sliding | Kind::Concurrency => {
                return Ok(Self { quota: Some(quota), ..Self::AUTO });
            }
            Kind::Calendar(_) => {
                "a capacity is spent evenly, so it has no calendar; write a period such as 1d or 30d"
            }
            Kind::Fixed | Kind::Bucket => {
                "a capacity is spent evenly, so it has no algorithm or burst; write only the rate"
            }
        };
        Err(Error::new(cause))
    }
}

impl FromStr for Capacity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::AUTO);
        }
        match text.parse::<Quota>() {
            Ok(quota) => quota.try_into(),
            Err(error) if text.contains(['/', ' ']) => Err(error),
            Err(_) => Err(Error::new(format!(
                "{text:?} is not a capacity; write auto, \"64 at once\" or a rate such as 1000/1m"
            ))),
        }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.quota {
            Some(quota) => write!(f, "{quota}"),
            None => f.write_str("auto"),
        }
    }
}

/// How a [`Capacity`] is being used in this process. In shadow mode, the figures of waiting and shedding say
/// what would have happened.
///
/// ```
/// let database = weirgate::Limiter::for_capacity("database", "8 at once".parse()?);
/// let _permit = database.acquire("alice").wait()?;
///
/// let status = database.capacity_status(10).unwrap();
/// assert_eq!((status.limit, status.in_flight, status.waiting), (Some(8), 1, 0));
/// assert_eq!(status.clients[0].key, "alice".into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CapacityStatus {
    /// The capacity's number, or the concurrency that `auto` has found. `None` until an overload has shown it.
    pub limit: Option<u64>,
    /// The recent use, in the unit of `limit`.
    pub used: f64,
    /// The requests that have started and not ended.
    pub in_flight: usize,
    /// The requests in the queue.
    pub waiting: usize,
    /// How many requests have had to wait so far.
    pub delayed: u64,
    /// How many were shed because their key had had its fair share.
    pub shed_over_share: u64,
    /// How many others were shed.
    pub shed_no_capacity: u64,
    /// The keys that have used most lately, and those that were shed most, by falling share.
    pub clients: Vec<ClientShare>,
}

/// What one key has had of a capacity. [`CapacityStatus`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientShare {
    /// Who it is.
    pub key: Key,
    /// Its part of the recent use, from 0 to 1.
    pub share: f64,
    /// Its requests in the queue.
    pub waiting: usize,
    /// Its requests that were shed, if any was lately.
    pub shed: u64,
}
