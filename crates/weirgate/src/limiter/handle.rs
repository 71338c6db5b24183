//! A limiter, and how it is set up.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::bans::Bans;
use super::event::Event;
use super::exhausted::Exhausted;
use super::failure::OnStoreFailure;
use super::pool::Memory;
use super::settings::{Settings, SharedSettings};
use crate::quota::{MAX_PERIOD, SECOND};
use crate::store::{NamedQuota, Store};
use crate::{Capacity, CapacityStatus, MemoryStore, Quota, clock};

/// Counts each key against one or more quotas. It is a cheap handle: clones share the counters.
///
/// ```
/// use weirgate::Limiter;
///
/// # pollster::block_on(async {
/// let limiter = Limiter::new("login", "5/1m".parse()?).with_quota("20/1h".parse()?);
///
/// let decision = limiter.check("alice").await; // or .wait() in synchronous code
/// assert!(decision.is_allowed());
/// assert_eq!(decision.remaining(), 4);
/// # Ok::<(), weirgate::Error>(()) }).unwrap();
/// ```
///
/// [`check`](Self::check) is the plain, fastest call. [`acquire`](Self::acquire) returns a
/// [`Permit`](crate::Permit), for a concurrency limit or a cost that is known later.
///
/// A counter is identified by the name, the key, the algorithm and the period. So limiters of one
/// name in one store count together, and a limit can change without losing what was used.
#[derive(Clone)]
pub struct Limiter(pub(super) Arc<SharedSettings>);

impl Limiter {
    /// A limiter that counts in this process's memory.
    pub fn new(name: impl AsRef<str>, quota: Quota) -> Self {
        Self::from_settings(Settings::new(name.as_ref().into(), quota))
    }

    /// A limiter with only a [`Capacity`]: no key has a limit of its own.
    ///
    /// ```
    /// # #[cfg(feature = "tower")] {
    /// use weirgate::{Capacity, Limiter, RateLimitLayer};
    ///
    /// let layer = RateLimitLayer::new(Limiter::for_capacity("site", Capacity::AUTO));
    /// # }
    /// ```
    pub fn for_capacity(name: impl AsRef<str>, capacity: Capacity) -> Self {
        Self::new(name, Quota::UNLIMITED).with_capacity(capacity)
    }

    fn from_settings(settings: Settings) -> Self {
        Self(Arc::new(SharedSettings::new(settings)))
    }

    /// Adds a quota. A request passes only if all have room, and a refusal charges none. Of two
    /// quotas with the same algorithm and period, the stricter is kept.
    ///
    /// ```
    /// use weirgate::{Limiter, Quota};
    ///
    /// let limiter = Limiter::new("api", Quota::per_second(10)).with_quota(Quota::per_hour(500));
    /// assert_eq!(limiter.check("alice").wait().quotas().len(), 2);
    /// ```
    #[must_use]
    pub fn with_quota(self, quota: Quota) -> Self {
        self.change(|settings| settings.quotas.add(quota))
    }

    /// Makes all keys share `capacity`, beside their own quotas. A request that a quota refuses never joins
    /// the queue.
    ///
    /// ```
    /// use weirgate::{Capacity, Limiter, Quota};
    ///
    /// let api = Limiter::new("api", Quota::per_minute(600)).with_capacity(Capacity::AUTO);
    /// assert_eq!(api.acquire("alice").wait()?.decision().remaining(), 599);
    /// # Ok::<(), weirgate::Refusal>(())
    /// ```
    #[must_use]
    pub fn with_capacity(self, capacity: Capacity) -> Self {
        self.change(|it| it.capacity = Some((capacity, Memory::new(capacity, &it.store.clock()))))
    }

    /// Shares the queue of `other`'s capacity, and all that it has learned, if both are of one kind and period.
    #[doc(hidden)]
    #[must_use]
    pub fn with_queue_of(self, other: &Self) -> Self {
        let kind = |capacity: &Capacity| capacity.quota().map(|quota| quota.period());
        self.change(|settings| {
            if let (Some((capacity, own)), Some((former, memory))) =
                (&mut settings.capacity, &other.0.settings.capacity)
                && kind(capacity) == kind(former)
            {
                *own = memory.clone();
            }
        })
    }

    /// Counts in `store`, and obeys the bans and overrides in it.
    ///
    /// ```
    /// use weirgate::{Limiter, MemoryStore, Quota};
    ///
    /// let store = MemoryStore::new();
    /// let one = Limiter::new("api", Quota::per_hour(1)).with_store(store.clone());
    /// let other = Limiter::new("api", Quota::per_hour(1)).with_store(store);
    ///
    /// assert!(one.check("alice").wait().is_allowed());
    /// assert!(!other.check("alice").wait().is_allowed());
    /// ```
    #[must_use]
    pub fn with_store(self, store: impl Store) -> Self {
        self.change(|settings| {
            settings.memory = as_memory(&store).cloned();
            settings.exhausted = Arc::new(Exhausted::new(store.clock()));
            // A shared store starts to load its registry now, so that the first check finds it ready.
            settings.registry =
                if settings.memory.is_some() { OnceLock::new() } else { store.registry().into() };
            settings.store = Arc::new(store);
            // A clone that has the old store counts apart from now on.
            settings.queues = Arc::default();
            if let Some((capacity, memory)) = &mut settings.capacity {
                *memory = Memory::new(*capacity, &settings.store.clock());
            }
            settings.local = Arc::new(OnceLock::clone(&settings.local));
        })
    }

    /// Sets what happens when the store fails or passes its deadline. The default is to count
    /// [locally](OnStoreFailure::Local).
    ///
    /// ```
    /// use weirgate::{Limiter, OnStoreFailure, Quota};
    ///
    /// let logins = Limiter::new("login", Quota::per_hour(5)).on_store_failure(OnStoreFailure::Deny);
    /// ```
    #[must_use]
    pub fn on_store_failure(self, policy: OnStoreFailure) -> Self {
        self.change(|settings| settings.on_store_failure = policy)
    }

    /// Counts in `store` under [`OnStoreFailure::Local`], in place of a store with the default
    /// settings.
    ///
    /// ```
    /// use weirgate::{Limiter, MemoryStore, Quota};
    ///
    /// let small = MemoryStore::builder().max_keys(10_000).build();
    /// let limiter = Limiter::new("api", Quota::per_minute(100)).with_local_store(small);
    /// ```
    #[must_use]
    pub fn with_local_store(self, store: MemoryStore) -> Self {
        self.change(|settings| settings.local = Arc::new(store.into()))
    }

    /// Turns shadow mode on or off. A shadow limiter checks the requests that the other limiters
    /// admit, and reports what it would have done, but never refuses. It does count, so give it a
    /// name of its own, or it spends the quota of any limiter with that name in the same store.
    ///
    /// ```
    /// let trial = weirgate::Limiter::new("trial", "1/1m".parse()?).with_shadow(true);
    /// _ = trial.check("alice").wait();
    ///
    /// let decision = trial.check("alice").wait();
    /// assert!(decision.is_allowed());
    /// assert!(!decision.quotas()[0].has_room());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    #[must_use]
    pub fn with_shadow(self, shadow: bool) -> Self {
        self.change(|settings| {
            settings.shadow = shadow;
            settings.quotas.detach();
        })
    }

    /// Calls `observer` with the [`Event`] of each check that this limiter takes part in. It runs
    /// on the caller's path, so keep it short.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    /// use weirgate::{Limiter, Outcome};
    ///
    /// static REFUSED: AtomicU64 = AtomicU64::new(0);
    /// let limiter = Limiter::new("api", "1/1m".parse()?).with_observer(|event| {
    ///     if event.outcome() == Outcome::Refused {
    ///         REFUSED.fetch_add(1, Relaxed);
    ///     }
    /// });
    ///
    /// (0..3).for_each(|_| _ = limiter.check("alice").wait());
    /// assert_eq!(REFUSED.load(Relaxed), 2);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    #[must_use]
    pub fn with_observer(self, observer: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.change(|settings| settings.observers.push(Arc::new(observer)))
    }

    /// Sets how many [paced](crate::Charge::pace) or [delayed](crate::Charge::delay) checks may wait at once, over
    /// all keys, and how many for a [`Capacity`]: 10,000 by default. Further ones that would have to wait are refused.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Limiter, Quota};
    ///
    /// let limiter = Limiter::new("api", Quota::per_minute(1)).with_max_waiters(0);
    /// let check = || limiter.charge("alice").pace(Duration::from_mins(5)).check().wait();
    ///
    /// assert!(check().is_allowed());
    /// assert!(!check().is_allowed()); // at once
    /// ```
    #[must_use]
    pub fn with_max_waiters(self, max_waiters: usize) -> Self {
        self.change(|settings| settings.max_waiters = max_waiters)
    }

    /// Sets for how long a concurrency slot outlives a process that has crashed: 30 s by default, and at
    /// least 100 ms. A slot in a shared store is a lease of this length, which is renewed while it is held.
    ///
    /// ```
    /// let exports = weirgate::Limiter::new("exports", "4 at once".parse()?)
    ///     .with_lease(std::time::Duration::from_secs(10));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn with_lease(self, lease: Duration) -> Self {
        self.change(|settings| settings.lease = clock::micros(lease).clamp(SECOND / 10, MAX_PERIOD))
    }

    /// Bans the keys that exceed a quota. [`Bans`] has examples.
    #[must_use]
    pub fn with_bans(self, bans: Bans) -> Self {
        self.change(|settings| settings.bans = Some(Box::new(bans)))
    }

    /// Passes the quotas of each stored override through `adapt`. An empty result ignores the override.
    #[doc(hidden)]
    #[must_use]
    pub fn adapt_overrides(
        self,
        adapt: impl Fn(&[Quota]) -> Vec<Quota> + Send + Sync + 'static,
    ) -> Self {
        self.change(|settings| settings.adapt_override = Some(Arc::new(adapt)))
    }

    pub(super) fn change(self, edit: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.settings.clone();
        edit(&mut settings);
        Self::from_settings(settings)
    }

    /// The limiter's name.
    pub fn name(&self) -> &str {
        self.0.settings.quotas.name()
    }

    /// The quotas in force.
    pub fn quotas(&self) -> Vec<Quota> {
        let all = self.0.settings.quotas.without_plan();
        all.iter().map(NamedQuota::quota).filter(|quota| !quota.is_unlimited()).collect()
    }

    /// How the capacity is being used, if there is one. It lists up to `clients` keys that use most, and as
    /// many that are shed most. [`CapacityStatus`] has an example.
    pub fn capacity_status(&self, clients: usize) -> Option<CapacityStatus> {
        Some(self.0.settings.pool.as_ref()?.status(clients))
    }

    /// Replaces the quotas, here and in every clone. Use is kept wherever the algorithm and the
    /// period stay the same. An empty list brings back the quotas that the limiter was built with.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "100/1h".parse()?);
    /// _ = limiter.charge("alice").cost(100).check().wait();
    ///
    /// limiter.set_quotas(["150/1h".parse()?]);
    /// assert_eq!(limiter.peek("alice").wait().remaining(), 50);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn set_quotas(&self, quotas: impl IntoIterator<Item = Quota>) {
        self.0.settings.quotas.replace(&Vec::from_iter(quotas));
        self.0.settings.queues.wake_all();
    }
}

/// Recognises a `MemoryStore`, also behind an `Arc`, so that the limiter can use the fast path.
fn as_memory(store: &dyn Any) -> Option<&MemoryStore> {
    let in_arc = || store.downcast_ref::<Arc<MemoryStore>>().map(Arc::as_ref);
    let in_dyn = || as_memory(store.downcast_ref::<Arc<dyn Store>>()?.as_ref());
    store.downcast_ref().or_else(in_arc).or_else(in_dyn)
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.name())
            .field("quotas", &self.quotas())
            .finish_non_exhaustive()
    }
}
