use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::fast_path::{self, Ask};
use super::part::{Part, Parts};
use super::place::Place;
use super::quotas::Plan;
use super::receipt::Receipt;
use super::settings::Settings;
use super::transaction::{Caller, Transaction};
use super::{delay, offences, pace};
use crate::algorithm::slots;
use crate::aside::aside;
use crate::decision::Statuses;
use crate::quota::MAX_PERIOD;
use crate::reused::Reused;
use crate::store::{INLINE, NamedQuota, StoreError};
use crate::{Clock, Decision, Key, Pending, Quota, clock};

/// One or more charges, to be made all or not at all. It starts with
/// [`Limiter::charge`](crate::Limiter::charge).
///
/// Shape it with [`cost`](Self::cost), [`plan`](Self::plan), [`and`](Self::and), [`pace`](Self::pace)
/// and [`delay`](Self::delay). Nothing happens until [`check`](Self::check), [`hold`](Self::hold),
/// [`reserve`](Self::reserve), [`spend`](Self::spend), [`refund`](Self::refund),
/// [`peek`](Self::peek) or [`reset`](Self::reset).
#[derive(Clone)]
#[must_use = "nothing is charged until `check` or `reserve`"]
pub struct Charge {
    parts: Parts,
    wait: Wait,
}

/// What a check does if a quota has no room.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    Never,
    Pace(Duration),
    /// Each part says for how long.
    Delay,
}

impl Charge {
    #[inline(always)]
    pub(super) fn new(limiter: Arc<Settings>, key: Key) -> Self {
        let part = Part { limiter, key, cost: None, plan: Plan::None, max_delay: 0 };
        Self { parts: Parts::One(part), wait: Wait::Never }
    }

    /// Charges `key` in place of the key that it was started with: the first charge's, if several are
    /// joined. It is for middleware, where a later step learns who the client is.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "1/1m".parse()?);
    /// _ = limiter.charge("some-token").key("acme").check().wait();
    /// assert_eq!(limiter.peek("acme").wait().remaining(), 0);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.parts.as_mut_slice()[0].key = key.into();
        self
    }

    #[cfg(feature = "http")]
    pub(crate) fn first_key(&self) -> Key {
        self.parts.as_slice()[0].key
    }

    /// The highest cost that can ever pass.
    #[cfg(feature = "tokio")]
    pub(crate) fn highest_cost(&self) -> u64 {
        let transaction = Transaction::peek(self.parts.as_slice());
        let enforced = transaction.items().iter().filter(|item| !item.is_shadow());
        enforced.map(|item| item.entry.quota().burst).min().unwrap_or(u64::MAX)
    }

    pub(crate) fn clock(&self) -> Clock {
        self.parts.as_slice()[0].limiter.store.clock()
    }

    /// Sets the cost of every charge joined so far, in place of 1. A cost of 0 always passes and
    /// stores nothing.
    #[inline(always)]
    pub fn cost(mut self, cost: u64) -> Self {
        for part in self.parts.as_mut_slice() {
            part.cost = Some(cost);
        }
        self
    }

    /// Judges by these quotas in place of the limiter's: the first limiter's, if several are joined. A
    /// key that changes plans keeps its use wherever the algorithm and the period stay the same. An empty
    /// plan, such as `None`, means the limiter's own quotas.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "2/1m".parse()?);
    /// let pro: weirgate::Quota = "100/1m".parse()?;
    ///
    /// assert_eq!(limiter.check("alice").wait().remaining(), 1);
    /// assert_eq!(limiter.charge("alice").plan(pro).check().wait().remaining(), 98);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    #[inline(always)]
    pub fn plan(mut self, quotas: impl IntoIterator<Item = Quota>) -> Self {
        let mut given: SmallVec<[Quota; INLINE]> = SmallVec::new();
        quotas.into_iter().for_each(|quota| given.push(quota));
        if let [first, others @ ..] = self.parts.as_mut_slice() {
            first.plan = first.limiter.quotas.plan(&given);
            for other in others.iter_mut().filter(|other| other.limiter.is_same(&first.limiter)) {
                other.plan = first.plan.clone();
            }
        }
        self
    }

    /// Joins `other` to this. If any quota refuses, none is charged.
    ///
    /// Charges in one store are made in one atomic step. Those in different stores, or in
    /// different slots of Redis Cluster, may be made in turn and taken back on a refusal. That never
    /// admits too much, though another request may be refused in between, so put the narrowest
    /// limit first. Token buckets go last by themselves, since they give back only what has not
    /// refilled.
    ///
    /// ```
    /// use weirgate::Limiter;
    ///
    /// let users = Limiter::new("users", "1/1m".parse()?);
    /// let site = Limiter::new("site", "10/1m".parse()?);
    /// let request = || users.charge("alice").and(site.charge("all")).check().wait();
    ///
    /// assert!(request().is_allowed());
    /// assert_eq!(request().name(), "users");
    /// assert_eq!(site.peek("all").wait().remaining(), 9);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    #[inline(always)]
    pub fn and(self, other: Charge) -> Self {
        let wait = match (self.wait, other.wait) {
            (Wait::Pace(one), Wait::Pace(other)) => Wait::Pace(one.min(other)),
            (wait @ Wait::Pace(_), _) | (wait, Wait::Never) | (_, wait) => wait,
        };
        Self { parts: self.parts.join(other.parts), wait }
    }

    /// Makes [`check`](Self::check) and [`reserve`](Self::reserve) wait until they are admitted,
    /// for at most `max_wait`. They are refused as soon as it is clear that this is too short.
    ///
    /// Paced checks of one limiter and key (the first, if several are joined) go first come, first
    /// served within this process, from when they are first awaited. (With a distant store, those that
    /// seem to have room ask at once, so there a cheap one can pass a dear one within a round trip.)
    /// They sleep rather than poll, and one that is dropped while it waits costs nothing. One that is
    /// not being polled when its turn comes is passed after about 20 ms, and keeps its rank.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::Limiter;
    ///
    /// let limiter = Limiter::new("their-api", "1/10ms".parse()?);
    /// for _ in 0..3 {
    ///     let decision = limiter.charge("us").pace(Duration::from_secs(5)).check().wait();
    ///     assert!(decision.is_allowed());
    /// }
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// A timer wakes a little late, and a full bucket stores nothing of that time. So give a fast bucket
    /// a burst of at least 5 ms of its rate, as in `2000/1s burst 10`.
    pub fn pace(self, max_wait: Duration) -> Self {
        Self { wait: Wait::Pace(max_wait), ..self }
    }

    /// Lets the quotas of every charge joined so far hold the request back for up to `max_delay`, in
    /// place of refusing it. It is for servers, as [`pace`](Self::pace) is for clients.
    ///
    /// - The requests of one key pass in the order in which they came to this process.
    /// - One that would not pass in time, if those ahead of it stay, is refused at once.
    /// - A charge that is joined later refuses as usual, or has a delay of its own.
    /// - No key has more [waiters](crate::Limiter::with_max_waiters) than there is room left for.
    /// - It starts when it is awaited. One that is dropped while it waits costs nothing.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let limiter = weirgate::Limiter::new("crawlers", "1/50ms".parse()?);
    /// let request = || limiter.charge("bot").delay(Duration::from_secs(1)).check().wait();
    ///
    /// assert!(request().is_allowed());
    /// assert!(request().is_allowed()); // after 50 ms
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn delay(mut self, max_delay: Duration) -> Self {
        for part in self.parts.as_mut_slice() {
            part.max_delay = clock::micros(max_delay).min(MAX_PERIOD);
        }
        if self.wait == Wait::Never {
            self.wait = Wait::Delay;
        }
        self
    }

    /// Makes the charges, if every quota has room.
    ///
    /// It cannot hold a place, so with a quota such as `4 at once` it refuses, and logs an error.
    #[inline(always)]
    pub fn check(self) -> Pending<Decision> {
        self.decide(|decision| decision, Self::check_in_transaction)
    }

    /// Like [`check`](Self::check), with the [`Place`] that the request has in each quota such as
    /// `4 at once`. Keep it until the work is done.
    #[inline(always)]
    pub fn hold(self) -> Pending<(Decision, Place)> {
        self.decide(|decision| (decision, Place::default()), Self::hold_places)
    }

    #[inline(always)]
    fn decide<T>(
        self,
        fast_path: impl FnOnce(Decision) -> T,
        in_transaction: fn(Self) -> Pending<T>,
    ) -> Pending<T> {
        if let (Parts::One(part), Wait::Never) = (&self.parts, self.wait)
            && let Some(status) =
                fast_path::try_one(&part.limiter, &part.quotas(), &part.key, part.cost())
        {
            return Pending::ready(fast_path(Decision::single(status)));
        }
        match self.try_fast_path() {
            Some(list) => Pending::ready(fast_path(Decision::of_list(list))),
            None => aside(move || in_transaction(self)),
        }
    }

    pub(super) fn check_in_transaction(self) -> Pending<Decision> {
        self.transaction(Caller::CannotHold, |transaction| transaction.report())
    }

    /// For a list that a plain check could not make at once.
    pub(super) fn hold_places(self) -> Pending<(Decision, Place)> {
        if let Some(held) = self.try_hold_at_once() {
            return Pending::ready(held);
        }
        self.transaction(Caller::Holds, |transaction| {
            let (decision, mut receipt) = Receipt::with_decision(transaction);
            (decision, receipt.take_place())
        })
    }

    fn try_hold_at_once(&self) -> Option<(Decision, Place)> {
        let parts = self.parts.as_slice();
        if self.wait != Wait::Never || parts.iter().any(|part| part.limiter.memory.is_none()) {
            return None;
        }
        let holder = slots::holder_in_memory();
        let decision =
            Decision::of_list(with_asks(parts, |asks| fast_path::try_holding(asks, holder))?);
        let place =
            if decision.is_allowed() { Place::in_memory(parts, holder) } else { Place::default() };
        Some((decision, place))
    }

    fn try_fast_path(&self) -> Option<Reused<Statuses>> {
        match self.parts.as_slice() {
            _ if self.wait != Wait::Never => None,
            [first, second] => {
                fast_path::try_list(&[ask(first, &first.quotas()), ask(second, &second.quotas())])
            }
            [part] => fast_path::try_list(&[ask(part, &part.quotas())]),
            parts => with_asks(parts, fast_path::try_list),
        }
    }

    /// Like [`check`](Self::check), with a [`Receipt`] to settle the true cost later. The receipt
    /// of a refusal holds nothing. That of an admission also holds the [`Place`].
    pub fn reserve(self) -> Pending<(Decision, Receipt)> {
        self.transaction(Caller::Holds, Receipt::with_decision)
    }

    /// Like [`reserve`](Self::reserve), but a [delayed](Self::delay) request is refused as soon as
    /// `give_up` ends, and earns no ban by that. `give_up` is first polled when the request has to wait.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # pollster::block_on(async {
    /// let limiter = weirgate::Limiter::new("crawlers", "1/1m".parse()?);
    /// let charge = limiter.charge("bot").delay(Duration::from_mins(5));
    /// let shutting_down = || std::future::ready(());
    ///
    /// assert!(charge.clone().reserve_unless(shutting_down()).await.0.is_allowed());
    /// assert!(!charge.reserve_unless(shutting_down()).await.0.is_allowed());
    /// # Ok::<(), weirgate::Error>(()) }).unwrap();
    /// ```
    #[expect(clippy::manual_async_fn, reason = "each waiting request would hold the charge twice")]
    pub fn reserve_unless(self, give_up: impl Future) -> impl Future<Output = (Decision, Receipt)> {
        async move {
            if self.wait != Wait::Delay {
                return self.reserve().await;
            }
            let mut has_given_up = false;
            let give_up = async {
                give_up.await;
                has_given_up = true;
            };
            let transaction = delay::wait(self.parts.as_slice(), Caller::Holds, give_up).await;
            if has_given_up {
                return Receipt::with_decision(transaction);
            }
            conclude(transaction, Receipt::with_decision).await
        }
    }

    /// Refuses now what [`check`](Self::check) would refuse, and charges nothing. Ask it before costly
    /// work that further charges depend on, such as reading a body, and then check them all together.
    ///
    /// Unlike a [`peek`](Self::peek), a refusal is a real one: observers are told, and it can earn a ban.
    ///
    /// ```
    /// let addresses = weirgate::Limiter::new("addresses", "1/1m".parse()?);
    /// assert!(addresses.charge("a").early_refusal().wait().is_none());
    ///
    /// assert!(addresses.check("a").wait().is_allowed());
    /// assert!(addresses.charge("a").early_refusal().wait().is_some());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn early_refusal(self) -> Pending<Option<Decision>> {
        Pending::later(async move {
            let transaction = delay::refusal(self.parts.as_slice()).await?;
            Some(conclude(transaction, |transaction| transaction.report()).await)
        })
    }

    /// Makes the charges whether or not there is room. It is for a cost that is known only afterwards,
    /// where no [`Receipt`] can be kept.
    ///
    /// The decision is a refusal if a quota is now past its limit, or the key is banned. So a cost of 0
    /// asks just that. It takes no place in flight, and earns no ban.
    ///
    /// ```
    /// let tokens = weirgate::Limiter::new("tokens", "100/1h".parse()?);
    /// let spend = |cost| tokens.charge("alice").cost(cost).spend().wait();
    ///
    /// assert_eq!(spend(60).remaining(), 40);
    /// assert!(spend(0).is_allowed());
    /// assert_eq!(spend(60).quotas()[0].used(), 120);
    /// assert!(!spend(0).is_allowed());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn spend(self) -> Pending<Decision> {
        let spent =
            Transaction::spend(self.parts.as_slice()).finish(Transaction::refusing_overdrafts);
        spent
            .then(|transaction| transaction.finish(|transaction| transaction.report()))
            .unstoppable()
    }

    /// Gives the cost back to each key, as far as it has used so much: the newest units first. The
    /// decision has the figures afterwards, and observers are not told. If the store has failed, it
    /// [is degraded](Decision::is_degraded).
    ///
    /// Prefer a [`Receipt`], which gives back only its own charge, and only once.
    ///
    /// ```
    /// let tokens = weirgate::Limiter::new("tokens", "100/1h".parse()?);
    /// _ = tokens.charge("alice").cost(60).check().wait();
    ///
    /// assert_eq!(tokens.charge("alice").cost(50).refund().wait().remaining(), 90);
    /// assert_eq!(tokens.charge("alice").cost(50).refund().wait().remaining(), 100);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn refund(self) -> Pending<Decision> {
        Transaction::refund(self.parts.as_slice()).finish(|transaction| transaction.decision())
    }

    /// Says what [`check`](Self::check) would decide now, and charges nothing. The figures are
    /// those from before the charge.
    pub fn peek(self) -> Pending<Decision> {
        Transaction::peek(self.parts.as_slice()).finish(|transaction| transaction.decision())
    }

    /// Forgets what these keys have used of these quotas. Places in flight stay with their holders.
    pub fn reset(self) -> Pending<Result<(), StoreError>> {
        self.reset_only(|_| true)
    }

    /// Like [`reset`](Self::reset), for only the quotas that `wanted` accepts.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "5/1m".parse()?).with_quota("100/30d".parse()?);
    /// _ = limiter.check("alice").wait();
    ///
    /// limiter.charge("alice").reset_only(|quota| !quota.is_long_term()).wait()?;
    /// let decision = limiter.peek("alice").wait();
    /// assert_eq!([0, 1].map(|at| decision.quotas()[at].used()), [0, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reset_only(self, wanted: impl Fn(&Quota) -> bool) -> Pending<Result<(), StoreError>> {
        Transaction::reset(self.parts.as_slice(), wanted).finish(Transaction::into_result)
    }

    /// Ends the ban of the first charge's key from its limiter, and forgets its offences. It says whether
    /// there were any, and if so [resets](Self::reset) the quotas of up to a day. Use of a longer one
    /// stays. Join a charge for each plan that the key may have used.
    pub fn remove_ban(self) -> Pending<Result<bool, StoreError>> {
        let Part { limiter, key, .. } = self.parts.as_slice()[0].clone();
        let registry = limiter.registry();
        let lifted = registry.sync().then(move |synced| {
            if !registry.remembers_ban(limiter.quotas.name(), &key) {
                return Pending::ready(synced.map(|()| false));
            }
            // In this order, or a request in between would earn a new ban.
            self.reset_only(Quota::can_earn_ban).then(move |reset| match reset {
                Ok(()) => registry.forget_ban(limiter.quotas.name(), &key),
                Err(error) => Pending::ready(Err(error)),
            })
        });
        lifted.unstoppable()
    }

    /// Makes the charges through their stores, and gives the finished run to `answer`.
    fn transaction<T: Send + 'static>(
        self,
        caller: Caller,
        answer: fn(Transaction) -> T,
    ) -> Pending<T> {
        let parts = self.parts.as_slice();
        let may_ban = |part: &Part| part.limiter.bans_for_refusals();
        match self.wait {
            Wait::Never if parts.iter().any(may_ban) => {
                let transaction =
                    Transaction::check(parts, caller).finish(|transaction| transaction);
                transaction.then(offences::punish_refused).map(answer).unstoppable()
            }
            Wait::Never => Transaction::check(parts, caller).finish(answer),
            Wait::Pace(max_wait) => Pending::later(async move {
                conclude(pace::wait(self.parts.as_slice(), caller, max_wait).await, answer).await
            }),
            Wait::Delay => Pending::later(async move {
                let never = std::future::pending::<()>();
                conclude(delay::wait(self.parts.as_slice(), caller, never).await, answer).await
            }),
        }
    }
}

/// Starts any ban that a finished run has earned, and gives the run to `answer`.
fn conclude<T: Send + 'static>(
    transaction: Transaction,
    answer: fn(Transaction) -> T,
) -> Pending<T> {
    offences::punish_refused(transaction).map(answer).unstoppable()
}

#[inline(always)]
fn with_asks<T>(parts: &[Part], decide: impl FnOnce(&[Ask<'_>]) -> T) -> T {
    let quotas: SmallVec<[_; INLINE]> = parts.iter().map(Part::quotas).collect();
    let mut asks: SmallVec<[_; INLINE]> = SmallVec::new();
    parts.iter().zip(&quotas).for_each(|(part, quotas)| asks.push(ask(part, quotas)));
    decide(&asks)
}

#[inline(always)]
fn ask<'a>(part: &'a Part, quotas: &'a [NamedQuota]) -> Ask<'a> {
    Ask { limiter: &part.limiter, quotas, key: &part.key, cost: part.cost() }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts.as_slice().iter();
        let shown = parts.map(|part| (part.limiter.quotas.name(), part.key, part.cost()));
        f.debug_list().entries(shown).finish()
    }
}
