use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use smallvec::SmallVec;

use crate::Pending;
use crate::algorithm::{CounterState, Mark};

/// Lists of up to this many counters are kept off the heap.
pub(crate) const INLINE: usize = 4;

/// The result of a [`Batch`](super::Batch), as [`decide`](super::Batch::decide) returns it.
#[derive(Clone, Debug)]
pub struct CounterStates(pub(crate) SmallVec<[(CounterState, Mark); INLINE]>);

impl CounterStates {
    pub(crate) fn is_refusal(&self) -> bool {
        self.0.iter().any(|(state, _)| !state.has_room())
    }

    /// The groups in which a counter had no room. `groups` has the group of each entry.
    pub(crate) fn refused_groups(&self, groups: impl Iterator<Item = u8>) -> Groups {
        let mut refused = 0_u64;
        for (group, (state, _)) in groups.zip(&self.0) {
            refused |= u64::from(!state.has_room()) << group;
        }
        Groups(refused)
    }
}

/// Some of a batch's groups, with a bit for each.
pub(crate) struct Groups(u64);

impl Groups {
    pub fn contains(&self, group: u8) -> bool {
        self.0 & (1 << group) != 0
    }
}

/// A store's reply, now or later. It is a future, so a store can wrap another. Such a store should
/// pass on [`scope`](super::Store::scope), [`clock`](super::Store::clock) and
/// [`registry`](super::Store::registry) too.
///
/// ```
/// use weirgate::store::{Batch, Reply, Scope, Store};
/// use weirgate::{Clock, Key, Limiter, MemoryStore, Quota, Registry};
///
/// struct Logged<S>(S);
///
/// impl<S: Store> Store for Logged<S> {
///     fn apply(&self, batch: Batch<'_>) -> Reply {
///         let reply = self.0.apply(batch);
///         Reply::later(async move { reply.await.inspect_err(|error| eprintln!("{error}")) })
///     }
///
///     fn scope(&self, key: &Key) -> Scope { self.0.scope(key) }
///     fn clock(&self) -> Clock { self.0.clock() }
///     fn registry(&self) -> Registry { self.0.registry() }
/// }
///
/// let limiter = Limiter::new("api", Quota::per_minute(5)).with_store(Logged(MemoryStore::new()));
/// assert_eq!(limiter.check("alice").wait().remaining(), 4);
/// ```
#[derive(Debug)]
#[must_use]
pub struct Reply(pub(crate) Pending<Result<CounterStates, StoreError>>);

impl Reply {
    /// A reply that is ready now.
    pub fn ready(result: Result<CounterStates, StoreError>) -> Self {
        Self(Pending::ready(result))
    }

    /// A reply to wait for. The future may be polled outside any runtime, by
    /// [`wait`](Pending::wait) or after its caller has gone, so spawn any work that needs a
    /// runtime.
    pub fn later(
        future: impl Future<Output = Result<CounterStates, StoreError>> + Send + 'static,
    ) -> Self {
        Self(Pending::later(future))
    }
}

impl Future for Reply {
    type Output = Result<CounterStates, StoreError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

/// Why a store did not do what it was asked.
///
/// ```
/// let error = weirgate::store::StoreError::failed("connection refused");
///
/// assert!(error.is_outage());
/// assert_eq!(error.to_string(), "the store failed: connection refused");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreError(pub(crate) Failure);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The store may or may not have applied the batch.
    Failed(Arc<str>),
    /// The store has failed, and is known not to have applied the batch.
    #[cfg_attr(not(feature = "remote"), allow(dead_code, reason = "only a shared store can tell"))]
    Unapplied(Arc<str>),
    Full(Arc<str>),
    Overloaded,
    /// The caller asked for something that no store could do.
    Invalid(Arc<str>),
    /// Nothing was applied, and the entries must be sent in smaller batches.
    #[cfg_attr(not(feature = "remote"), expect(dead_code, reason = "only Redis scatters"))]
    Scattered,
}

impl StoreError {
    /// The store is broken or out of reach, so the limiter's failure policy applies.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self(Failure::Failed(cause.to_string().into()))
    }

    /// The store has no room to record the batch. A flood of new keys can bring that about, so the
    /// limiter counts locally, also under [`Allow`](crate::OnStoreFailure::Allow).
    pub fn full(cause: impl fmt::Display) -> Self {
        Self(Failure::Full(cause.to_string().into()))
    }

    /// The store is healthy, but too many checks are waiting. They are refused under every policy.
    pub fn overloaded() -> Self {
        Self(Failure::Overloaded)
    }

    pub(crate) fn invalid(cause: impl fmt::Display) -> Self {
        Self(Failure::Invalid(cause.to_string().into()))
    }

    /// The same error, for a batch that the store is known not to have applied.
    #[cfg(any(feature = "remote", feature = "shared-file"))]
    pub(crate) fn unapplied(&self) -> Self {
        match &self.0 {
            Failure::Failed(cause) => Self(Failure::Unapplied(cause.clone())),
            _ => self.clone(),
        }
    }

    /// Whether sending the batch again cannot apply it twice.
    pub(crate) fn is_unapplied(&self) -> bool {
        matches!(self.0, Failure::Unapplied(_) | Failure::Full(_) | Failure::Overloaded)
    }

    /// Whether the call was at fault and not the store, so that trying again does not help.
    pub fn is_invalid(&self) -> bool {
        matches!(self.0, Failure::Invalid(_))
    }

    /// Whether the store is broken or out of reach, as with [`failed`](Self::failed).
    pub fn is_outage(&self) -> bool {
        matches!(self.0, Failure::Failed(_) | Failure::Unapplied(_))
    }

    /// Whether this was made by [`full`](Self::full).
    pub fn is_full(&self) -> bool {
        matches!(self.0, Failure::Full(_))
    }

    /// Whether this was made by [`overloaded`](Self::overloaded).
    pub fn is_overloaded(&self) -> bool {
        self.0 == Failure::Overloaded
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Failure::Failed(cause) | Failure::Unapplied(cause) => {
                write!(f, "the store failed: {cause}")
            }
            Failure::Full(cause) => write!(f, "the store is full: {cause}"),
            Failure::Invalid(cause) => f.write_str(cause),
            Failure::Overloaded => f.write_str("too many checks are waiting for the store"),
            Failure::Scattered => f.write_str("the counters are moving between servers"),
        }
    }
}

impl std::error::Error for StoreError {}
