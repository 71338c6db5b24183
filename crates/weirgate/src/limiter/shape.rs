//! The type parameters of a [`Charge`](crate::Charge), which keep misuse from compiling.
//!
//! A charge is [`Single`] or [`Joined`], and it is [`Immediate`], [`Paced`] or [`Delayed`]. You name these
//! types only to pass a charge between functions:
//!
//! ```
//! use weirgate::{Charge, Limiter, Quota, charge::Joined};
//!
//! fn both<'a>(users: &'a Limiter, site: &'a Limiter, user: &'a str) -> Charge<'a, Joined<'a>> {
//!     users.charge(user).and(site.charge(()))
//! }
//!
//! let [users, site] = ["users", "site"].map(|name| Limiter::new(name, Quota::per_minute(10)));
//! assert!(both(&users, &site, "alice").check().wait().is_allowed());
//! ```

use std::fmt;
use std::time::Duration;

pub(super) use self::sealed::{PartsOps, Wait, WaitOps};
use super::part::{Part, PartList};

mod sealed {
    use std::time::Duration;

    use super::{Joined, Part};

    pub trait PartsOps<'a>: Sized {
        fn as_slice(&self) -> &[Part<'a>];

        fn as_mut_slice(&mut self) -> &mut [Part<'a>];

        /// The only part, or else all of them.
        #[expect(clippy::result_large_err, reason = "a box would be an allocation for each check")]
        fn into_single(self) -> Result<Part<'a>, Joined<'a>>;
    }

    /// What a charge does if a quota has no room.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Wait {
        Never,
        Pace(Duration),
        /// Each part says for how long.
        Delay,
    }

    pub trait WaitOps: Copy {
        fn wait(self) -> Wait;
    }
}

/// [`Single`] or [`Joined`].
///
/// ```
/// use weirgate::{Charge, charge::Parts};
///
/// fn has_room<'a>(charge: Charge<'a, impl Parts<'a>>) -> bool {
///     charge.peek().wait().is_allowed()
/// }
/// ```
pub trait Parts<'a>: PartsOps<'a> {}

/// A charge on one limiter. Only such a charge has a [`key`](crate::Charge::key) and a
/// [`plan`](crate::Charge::plan).
///
/// ```
/// use weirgate::{Charge, Quota, charge::Single};
///
/// // `Charge<'a>` is short for this type.
/// fn as_pro<'a>(charge: Charge<'a, Single<'a>>) -> Charge<'a> {
///     charge.plan(Quota::per_second(100))
/// }
/// ```
#[derive(Clone)]
pub struct Single<'a>(pub(super) Part<'a>);

/// Charges that are made all or not at all. Up to four take no allocation.
///
/// ```
/// use weirgate::{Charge, Limiter, charge::Joined};
///
/// fn with_site<'a>(charge: Charge<'a>, site: &'a Limiter) -> Charge<'a, Joined<'a>> {
///     charge.and(site.charge(()))
/// }
/// ```
#[derive(Clone)]
pub struct Joined<'a>(Several<'a>);

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each check")]
enum Several<'a> {
    Two([Part<'a>; 2]),
    Any(PartList<'a>),
}

impl<'a> Parts<'a> for Single<'a> {}
impl<'a> Parts<'a> for Joined<'a> {}

impl<'a> PartsOps<'a> for Single<'a> {
    #[inline(always)]
    fn as_slice(&self) -> &[Part<'a>] {
        std::slice::from_ref(&self.0)
    }

    #[inline(always)]
    fn as_mut_slice(&mut self) -> &mut [Part<'a>] {
        std::slice::from_mut(&mut self.0)
    }

    #[inline(always)]
    fn into_single(self) -> Result<Part<'a>, Joined<'a>> {
        Ok(self.0)
    }
}

impl<'a> PartsOps<'a> for Joined<'a> {
    #[inline(always)]
    fn as_slice(&self) -> &[Part<'a>] {
        match &self.0 {
            Several::Two(parts) => parts,
            Several::Any(parts) => parts,
        }
    }

    #[inline(always)]
    fn as_mut_slice(&mut self) -> &mut [Part<'a>] {
        match &mut self.0 {
            Several::Two(parts) => parts,
            Several::Any(parts) => parts,
        }
    }

    #[inline(always)]
    fn into_single(self) -> Result<Part<'a>, Joined<'a>> {
        Err(self)
    }
}

impl<'a> Joined<'a> {
    /// `parts` is not empty.
    #[inline(always)]
    pub(super) fn new(parts: PartList<'a>) -> Self {
        Self(Several::Any(parts))
    }

    #[inline(always)]
    pub(super) fn of(first: impl Parts<'a>, second: impl Parts<'a>) -> Self {
        match (first.into_single(), second.into_single()) {
            (Ok(first), Ok(second)) => Self(Several::Two([first, second])),
            (first, second) => {
                let mut parts = PartList::new();
                append(&mut parts, first);
                append(&mut parts, second);
                Self::new(parts)
            }
        }
    }
}

#[inline(always)]
pub(super) fn append<'a>(list: &mut PartList<'a>, parts: Result<Part<'a>, Joined<'a>>) {
    match parts {
        Ok(part) => list.push(part),
        Err(Joined(Several::Two(parts))) => list.extend(parts),
        Err(Joined(Several::Any(parts))) => list.extend(parts),
    }
}

/// [`Immediate`], [`Paced`] or [`Delayed`].
///
/// ```
/// use weirgate::charge::{Single, Waiting};
///
/// async fn passes<'a>(charge: weirgate::Charge<'a, Single<'a>, impl Waiting>) -> bool {
///     charge.check().await.is_allowed()
/// }
/// ```
pub trait Waiting: WaitOps {}

/// A charge that is refused if a quota has no room.
///
/// ```
/// use weirgate::charge::{Immediate, Single};
///
/// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
/// let charge: weirgate::Charge<Single, Immediate> = limiter.charge("alice");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Immediate;

/// A charge that [waits as a client does](crate::Charge::pace).
///
/// ```
/// use std::time::Duration;
/// use weirgate::{Charge, charge::{Paced, Single}};
///
/// fn patiently(charge: Charge<'_>) -> Charge<'_, Single<'_>, Paced> {
///     charge.pace(Duration::from_secs(5))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Paced(pub(super) Duration);

/// A charge that [waits as a server's request does](crate::Charge::delay).
///
/// ```
/// use std::time::Duration;
/// use weirgate::{Charge, charge::{Delayed, Single}};
///
/// fn patiently(charge: Charge<'_>) -> Charge<'_, Single<'_>, Delayed> {
///     charge.delay(Duration::from_secs(5))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Delayed;

impl Waiting for Immediate {}
impl Waiting for Paced {}
impl Waiting for Delayed {}

impl WaitOps for Immediate {
    #[inline(always)]
    fn wait(self) -> Wait {
        Wait::Never
    }
}

impl WaitOps for Paced {
    fn wait(self) -> Wait {
        Wait::Pace(self.0)
    }
}

impl WaitOps for Delayed {
    fn wait(self) -> Wait {
        Wait::Delay
    }
}

/// Ways of waiting that can be joined: any two, except [`Paced`] and [`Delayed`].
///
/// ```
/// # use weirgate::{Limiter, Quota};
/// # let [users, site] = ["users", "site"].map(|name| Limiter::new(name, Quota::per_minute(10)));
/// // It waits for the site's limit, and is refused at once by the user's.
/// let both = users.charge("alice").and(site.charge(()).delay(std::time::Duration::from_secs(5)));
/// ```
#[diagnostic::on_unimplemented(message = "a paced charge cannot be joined with a delayed one")]
pub trait JoinsWith<Other: Waiting>: Waiting {
    /// How the joined charge waits.
    type Both: Waiting;

    #[doc(hidden)]
    fn join(self, other: Other) -> Self::Both;
}

impl<Other: Waiting> JoinsWith<Other> for Immediate {
    type Both = Other;

    #[inline(always)]
    fn join(self, other: Other) -> Other {
        other
    }
}

impl JoinsWith<Immediate> for Paced {
    type Both = Self;

    fn join(self, _: Immediate) -> Self {
        self
    }
}

impl JoinsWith<Paced> for Paced {
    type Both = Self;

    fn join(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }
}

impl JoinsWith<Immediate> for Delayed {
    type Both = Self;

    fn join(self, _: Immediate) -> Self {
        self
    }
}

impl JoinsWith<Delayed> for Delayed {
    type Both = Self;

    fn join(self, _: Self) -> Self {
        self
    }
}

pub(super) fn debug(parts: &[Part<'_>], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let shown = parts.iter().map(|part| (part.limiter.quotas.name(), part.key, part.cost()));
    f.debug_list().entries(shown).finish()
}

impl fmt::Debug for Single<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        debug(self.as_slice(), f)
    }
}

impl fmt::Debug for Joined<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        debug(self.as_slice(), f)
    }
}
