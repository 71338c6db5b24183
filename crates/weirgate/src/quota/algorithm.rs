use std::fmt;
use std::str::FromStr;

use crate::Error;

/// How use is counted against a [`Quota`](crate::Quota).
///
/// ```
/// use weirgate::{Algorithm, Quota};
///
/// let quota = Quota::per_minute(100).with_algorithm(Algorithm::FixedWindow);
/// assert_eq!(quota.to_string(), "100/1m fixed-window");
/// assert_eq!("token-bucket".parse(), Ok(Algorithm::TokenBucket));
/// ```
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
