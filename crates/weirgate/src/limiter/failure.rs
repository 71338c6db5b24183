//! What becomes of a charge when its store fails.

use std::fmt;
use std::str::FromStr;

use crate::algorithm::Operation;
use crate::store::{Failure, StoreError};
use crate::{Error, Reason};

/// What a limiter does when its store fails or passes its deadline.
///
/// Where limiters are charged together, the strictest of their policies applies.
///
/// ```
/// use weirgate::store::{Batch, Reply, Store, StoreError};
/// use weirgate::{Limiter, OnStoreFailure, Quota, Registry};
///
/// #[derive(Default)]
/// struct Broken(Registry);
///
/// impl Store for Broken {
///     fn apply(&self, _: Batch<'_>) -> Reply { Reply::ready(Err(StoreError::failed("it is down"))) }
///     fn registry(&self) -> Registry { self.0.clone() }
/// }
///
/// let two_checks = |policy| {
///     let limiter = Limiter::new("api", Quota::per_minute(1));
///     let limiter = limiter.with_store(Broken::default()).on_store_failure(policy);
///     [(); 2].map(|()| limiter.check("alice").wait().is_allowed())
/// };
/// assert_eq!(two_checks(OnStoreFailure::Allow), [true, true]);
/// assert_eq!(two_checks(OnStoreFailure::Local), [true, false]);
/// assert_eq!(two_checks(OnStoreFailure::Deny), [false, false]);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnStoreFailure {
    /// The request passes, uncounted. What a [full](StoreError::full) store cannot record is counted as
    /// under [`Local`](Self::Local).
    Allow,
    /// This process enforces the whole quota by itself, in memory. A key that the store last showed to be
    /// out of quota stays refused until its wait ends. Use of a [long-term](crate::Quota::is_long_term)
    /// quota is added to the store when that works again.
    #[default]
    Local,
    /// The request is refused. Middleware responds with 503.
    Deny,
}

impl OnStoreFailure {
    fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Local => "local",
            Self::Deny => "deny",
        }
    }

    pub(super) fn strictest(policies: impl Iterator<Item = Self>) -> Option<Self> {
        policies.max_by_key(|&policy| policy as u8)
    }
}

/// Reads `allow`, `local` or `deny`, in any letter case.
impl FromStr for OnStoreFailure {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let choices = [Self::Allow, Self::Local, Self::Deny].map(|each| (each.name(), each));
        Error::choose("a failure policy", text, choices)
    }
}

impl fmt::Display for OnStoreFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// The store is broken or out of reach, so the policy applies.
    Failed,
    /// The store cannot record the charge. If such charges were allowed, a flood of new keys could
    /// switch the limiter off.
    Full,
    /// The store is healthy, and too many checks are waiting. If they were allowed, a burst could
    /// switch the limiter off.
    Overloaded,
}

impl FailureKind {
    pub fn of(error: &StoreError) -> Self {
        match error.0 {
            Failure::Failed(_)
            | Failure::Unapplied(_)
            | Failure::Invalid(_)
            | Failure::Scattered => Self::Failed,
            Failure::Full(_) => Self::Full,
            Failure::Overloaded => Self::Overloaded,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fallback {
    /// The counter stays as it is, and does not hold up the request.
    GoWithout,
    /// The same operation goes to the limiter's local store.
    CountLocally,
    /// The request is refused, unless the limiter is a shadow.
    Deny(Reason),
}

pub(super) fn fallback(
    operation: Operation,
    kind: FailureKind,
    policy: OnStoreFailure,
) -> Fallback {
    match (operation, kind, policy) {
        (Operation::Reset | Operation::Credit(_), _, OnStoreFailure::Local) => {
            Fallback::CountLocally
        }
        (Operation::Reset | Operation::Credit(_), _, _) => Fallback::GoWithout,
        // What was charged in the store cannot be settled anywhere else.
        (Operation::Settle { .. } | Operation::Raise(_) | Operation::Renew { .. }, _, _) => {
            Fallback::GoWithout
        }
        (Operation::Check(_) | Operation::Peek(_) | Operation::Explain(_), _, _) => {
            for_charge(kind, policy)
        }
    }
}

/// The fallback for an operation that decides whether a request passes.
pub(super) fn for_charge(kind: FailureKind, policy: OnStoreFailure) -> Fallback {
    match (kind, policy) {
        (FailureKind::Overloaded, _) => Fallback::Deny(Reason::Overloaded),
        (_, OnStoreFailure::Deny) => Fallback::Deny(Reason::StoreFailed),
        (FailureKind::Full, _) | (_, OnStoreFailure::Local) => Fallback::CountLocally,
        (FailureKind::Failed, OnStoreFailure::Allow) => Fallback::GoWithout,
    }
}

#[cfg(test)]
mod tests {
    use FailureKind::{Failed, Full, Overloaded};
    use Fallback::{CountLocally, GoWithout};

    use super::*;
    use crate::algorithm::{Held, Mark};

    #[test]
    fn each_policy_has_its_fallback() {
        let settle = Operation::Settle { held: Held { cost: 5, mark: Mark::default() }, cost: 0 };
        let busy = Fallback::Deny(Reason::Overloaded);
        let denied = Fallback::Deny(Reason::StoreFailed);
        let cases = [
            // Under allow, local and deny.
            (Operation::Check(1), Failed, [GoWithout, CountLocally, denied]),
            (Operation::Peek(1), Failed, [GoWithout, CountLocally, denied]),
            (Operation::Check(1), Full, [CountLocally, CountLocally, denied]),
            (Operation::Check(1), Overloaded, [busy, busy, busy]),
            (Operation::Peek(1), Overloaded, [busy, busy, busy]),
            (settle, Failed, [GoWithout, GoWithout, GoWithout]),
            (settle, Full, [GoWithout, GoWithout, GoWithout]),
            (settle, Overloaded, [GoWithout, GoWithout, GoWithout]),
            (Operation::Credit(1), Failed, [GoWithout, CountLocally, GoWithout]),
            (Operation::Reset, Failed, [GoWithout, CountLocally, GoWithout]),
            (Operation::Reset, Overloaded, [GoWithout, CountLocally, GoWithout]),
        ];
        let policies = [OnStoreFailure::Allow, OnStoreFailure::Local, OnStoreFailure::Deny];
        for (operation, kind, expected) in cases {
            let found = policies.map(|policy| fallback(operation, kind, policy));
            assert_eq!(found, expected, "{operation:?}, {kind:?}");
        }
    }
}
