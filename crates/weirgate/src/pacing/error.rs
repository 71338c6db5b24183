use std::fmt;

use crate::charge::{Joined, Paced};
use crate::{Charge, Decision, Reason};

pub(crate) type PacedCharge = Charge<'static, Joined<'static>, Paced>;

/// A paced call was not made, because waiting would take too long or cannot help.
///
/// ```
/// use weirgate::pacing::PaceError;
///
/// fn wait_in(error: &(dyn std::error::Error + 'static)) -> Option<std::time::Duration> {
///     error.downcast_ref::<PaceError>()?.decision().retry_after()
/// }
/// ```
#[derive(Clone, Debug)]
pub struct PaceError(Box<Decision>);

impl PaceError {
    pub(crate) fn new(refusal: Decision) -> Self {
        Self(Box::new(refusal))
    }

    /// The refusal, with its reason and any wait.
    pub fn decision(&self) -> &Decision {
        &self.0
    }
}

impl fmt::Display for PaceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the limiter {:?} refused: ", self.0.name())?;
        match (self.0.retry_after(), self.0.reason()) {
            (Some(wait), _) => write!(f, "it has room in {wait:.1?}, which is too long to wait"),
            (None, Reason::CostTooHigh) => {
                f.write_str("the cost is more than its quota ever allows")
            }
            (None, Reason::StoreFailed) => f.write_str("its store has failed"),
            (None, Reason::NeedsPermit) => {
                f.write_str("a plain check cannot hold a concurrency slot")
            }
            (None, _) => f.write_str("the wait queue was full, or too long for the maximum wait"),
        }
    }
}

impl std::error::Error for PaceError {}
