use std::fmt;
use std::sync::Arc;

use crate::{Decision, Key};

pub(super) type Observer = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// One limiter's verdict on a request, as an [`Event`] reports it.
///
/// ```
/// assert_eq!(weirgate::Outcome::ShadowRefused.as_str(), "shadow_refused"); // a metric's label
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The request passed.
    Allowed,
    /// This limiter refused the request.
    Refused,
    /// The request passed, but this limiter would have refused it outside shadow mode.
    ShadowRefused,
    /// The request was refused because the store failed or was overloaded, or because a plain check
    /// cannot hold a concurrency slot.
    Unavailable,
}

impl Outcome {
    /// The name in snake case, such as `shadow_refused`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::ShadowRefused => "shadow_refused",
            Self::Unavailable => "unavailable",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One limiter's part in a check, for [observers](crate::Limiter::with_observer).
///
/// A limiter that had room for a request that another one refused has no event. The name and the
/// outcome make good metric labels. The key does not: clients can invent any number of them.
///
/// Each event is also a `tracing` event at the debug level, with the target `weirgate`.
///
/// ```
/// use weirgate::{Limiter, Outcome, Quota};
///
/// let (sender, events) = std::sync::mpsc::channel();
/// let limiter = Limiter::new("api", Quota::per_minute(1))
///     .with_observer(move |event| _ = sender.send((event.name().to_owned(), event.outcome())));
///
/// _ = limiter.check("alice").wait();
/// assert_eq!(events.try_recv(), Ok(("api".to_owned(), Outcome::Allowed)));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub(super) name: &'a str,
    pub(super) key: &'a Key,
    pub(super) outcome: Outcome,
    pub(super) decision: &'a Decision,
}

impl Event<'_> {
    /// The limiter's name.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The key that was checked.
    pub fn key(&self) -> &Key {
        self.key
    }

    /// This limiter's verdict on the request.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The decision of all the limiters that were charged together.
    pub fn decision(&self) -> &Decision {
        self.decision
    }
}
