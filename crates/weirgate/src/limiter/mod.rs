mod backlog;
mod bans;
mod charge;
mod delay;
mod event;
mod exhausted;
mod failure;
mod fast_path;
mod item;
mod keys;
mod leases;
mod list;
mod next_batch;
mod offences;
mod outage;
mod pace;
mod part;
mod place;
mod queue;
mod quotas;
mod receipt;
mod receipt_bytes;
mod report;
mod settings;
mod transaction;
mod watch;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::bans::Bans;
pub use self::charge::Charge;
pub use self::event::{Event, Outcome};
pub use self::failure::OnStoreFailure;
use self::fast_path::Ask;
pub use self::place::Place;
pub use self::receipt::Receipt;
use self::settings::{Settings, SharedSettings};
use crate::aside::aside;
use crate::decision::Statuses;
use crate::quota::{MAX_PERIOD, SECOND};
use crate::reused::Reused;
use crate::store::{NamedQuota, Store, StoreError};
use crate::{Decision, Key, MemoryStore, Pending, Quota, clock};

/// A name, its quotas, and the store that counts them. A cheap handle: clones share all three.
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
/// A counter is identified by the name, the key, the algorithm and the period. So limiters of one
/// name in one store count together, and a limit can change without losing what was used.
#[derive(Clone)]
pub struct Limiter(Arc<SharedSettings>);

impl Limiter {
    /// A limiter that counts in this process's memory.
    pub fn new(name: impl AsRef<str>, quota: Quota) -> Self {
        Self::from_settings(Settings::new(name.as_ref().into(), quota))
    }

    fn from_settings(settings: Settings) -> Self {
        Self(Arc::new(SharedSettings::new(settings)))
    }

    /// Adds a quota. A request passes only if all have room, and a refusal charges none. Of two
    /// quotas with the same algorithm and period, the stricter is kept.
    #[must_use]
    pub fn with_quota(self, quota: Quota) -> Self {
        self.change(|settings| settings.quotas.add(quota))
    }

    /// Counts in `store`.
    #[must_use]
    pub fn with_store(self, store: impl Store) -> Self {
        self.change(|settings| {
            settings.memory = (&store as &dyn Any).downcast_ref::<MemoryStore>().cloned();
            settings.store = Arc::new(store);
            settings.exhausted = Arc::default();
            if let Some(mut watch) = settings.watch.take() {
                watch.registry = settings.find_registry();
                settings.watch = Some(watch);
            }
        })
    }

    /// Sets what happens when the store fails or passes its deadline. The default is to count
    /// [locally](OnStoreFailure::Local).
    #[must_use]
    pub fn on_store_failure(self, policy: OnStoreFailure) -> Self {
        self.change(|settings| settings.on_store_failure = policy)
    }

    /// Counts in `store` under [`OnStoreFailure::Local`], in place of a store with the default
    /// settings.
    #[must_use]
    pub fn with_local_store(self, store: MemoryStore) -> Self {
        self.change(|settings| settings.local = Arc::new(store.into()))
    }

    /// Turns shadow mode on or off. A shadow limiter judges the requests that the other limiters
    /// admit, and reports what it would have done, but never refuses. It does count, so give it a name
    /// of its own, or it spends the quota of its namesake in the same store.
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

    /// Sets how many [paced](Charge::pace) or [delayed](Charge::delay) checks may wait at once, over
    /// all keys: 10,000 by default. Further ones that would have to wait are refused.
    #[must_use]
    pub fn with_max_waiters(self, max_waiters: usize) -> Self {
        self.change(|settings| settings.max_waiters = max_waiters)
    }

    /// Sets for how long a [`Place`] outlives a process that has crashed: 30 s by default, and at least
    /// 100 ms. A place in a shared store is a lease of this length, which is renewed while it is held.
    #[must_use]
    pub fn with_lease(self, lease: Duration) -> Self {
        self.change(|settings| settings.lease = clock::micros(lease).clamp(SECOND / 10, MAX_PERIOD))
    }

    /// Makes it ban keys, and obey the bans in its store's [`Registry`](crate::Registry).
    #[must_use]
    pub fn with_bans(self, bans: Bans) -> Self {
        self.change(|settings| settings.start_watching().bans = Some(bans))
    }

    /// Makes it obey the [overrides](Self::set_override) in its store's [`Registry`](crate::Registry).
    #[must_use]
    pub fn with_overrides(self) -> Self {
        self.change(|settings| settings.start_watching().has_overrides = true)
    }

    /// Makes it obey the [pauses](Self::pause) in its store's [`Registry`](crate::Registry).
    #[must_use]
    pub fn with_pauses(self) -> Self {
        self.change(|settings| settings.start_watching().has_pauses = true)
    }

    fn change(self, edit: impl FnOnce(&mut Settings)) -> Self {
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
        self.0.settings.quotas.without_plan().iter().map(NamedQuota::quota).collect()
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
        self.0.settings.queues.nudge_all();
    }

    /// Charges `key` one unit, if every quota has room. With a quota such as `4 at once`, use
    /// [`hold`](Self::hold).
    #[inline(always)]
    pub fn check(&self, key: impl Into<Key>) -> Pending<Decision> {
        self.decide(key.into(), |decision| decision, Charge::check_in_transaction)
    }

    /// Like [`check`](Self::check), with the [`Place`] that the request has in flight.
    #[inline(always)]
    pub fn hold(&self, key: impl Into<Key>) -> Pending<(Decision, Place)> {
        self.decide(key.into(), |decision| (decision, Place::default()), Charge::hold_places)
    }

    #[inline(always)]
    fn decide<T>(
        &self,
        key: Key,
        fast_path: impl FnOnce(Decision) -> T,
        in_transaction: fn(Charge) -> Pending<T>,
    ) -> Pending<T> {
        let limiter = &self.0.settings;
        if let Some(status) = fast_path::try_one(limiter, &limiter.quotas.without_plan(), &key, 1) {
            return Pending::ready(fast_path(Decision::single(status)));
        }
        match self.try_fast_path(key) {
            Some(list) => Pending::ready(fast_path(Decision::of_list(list))),
            None => aside(move || in_transaction(self.charge(key))),
        }
    }

    fn try_fast_path(&self, key: Key) -> Option<Reused<Statuses>> {
        let limiter = &self.0.settings;
        let quotas = limiter.quotas.without_plan();
        fast_path::try_list(&[Ask { limiter, quotas: &quotas, key: &key, cost: 1 }])
    }

    /// Says what [`check`](Self::check) would decide, and charges nothing.
    pub fn peek(&self, key: impl Into<Key>) -> Pending<Decision> {
        self.charge(key).peek()
    }

    /// Forgets what `key` has used.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "1/1h".parse()?);
    /// _ = limiter.check("alice").wait();
    /// assert!(!limiter.peek("alice").wait().is_allowed());
    ///
    /// limiter.reset("alice").wait()?;
    /// assert!(limiter.peek("alice").wait().is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reset(&self, key: impl Into<Key>) -> Pending<Result<(), StoreError>> {
        self.charge(key).reset()
    }

    /// Describes a charge of one unit to `key`, for when a plain check is not enough: give it a
    /// cost or a plan, join it with others, reserve or pace it.
    #[inline(always)]
    pub fn charge(&self, key: impl Into<Key>) -> Charge {
        let key = key.into();
        Charge::new(self.0.for_this_thread(), key)
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.name())
            .field("quotas", &self.quotas())
            .finish_non_exhaustive()
    }
}
