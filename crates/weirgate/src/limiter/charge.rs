//! A charge: what is asked of one limiter, or of several together.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::handle::Limiter;
use super::part::{self, Details, Part, PartList};
use super::permit::Permit;
use super::quotas::Plan;
use super::refusal::Refusal;
use super::settings::SettingsRef;
use super::shape::{
    self, Delayed, Immediate, Joined, JoinsWith, Paced, Parts, Single, Wait, Waiting,
};
use super::transaction::Transaction;
use super::{fast_path, start};
use crate::aside::aside;
use crate::decision::Statuses;
use crate::quota::MAX_PERIOD;
use crate::reused::Reused;
use crate::store::{INLINE, StoreError};
use crate::{Clock, Decision, Key, Pending, Quota, clock};

/// A key and a cost to charge to a limiter, or several such charges to make all or not at all. It starts
/// with [`Limiter::charge`].
///
/// ```
/// use weirgate::{Limiter, Quota};
///
/// let tokens = Limiter::new("tokens", Quota::per_minute(1000));
/// let requests = Limiter::new("requests", Quota::per_minute(10));
///
/// let charge = tokens.charge("alice").cost(800).and(requests.charge("alice"));
/// assert!(charge.clone().check().wait().is_allowed());
/// assert_eq!(charge.check().wait().name(), "tokens");
/// ```
///
/// | To | Call |
/// |---|---|
/// | shape it | [`cost`](Self::cost), [`plan`](Self::plan), [`weight`](Self::weight), [`key`](Self::key) |
/// | bill it | [`price`](Self::price), [`model`](Self::model), [`label`](Self::label) |
/// | join it with others | [`and`](Self::and), [`all`](Self::all) |
/// | let it wait for room | [`pace`](Self::pace) or [`delay`](Self::delay) |
/// | make it | [`check`](Self::check), [`acquire`](Self::acquire) |
/// | read or correct the counters | [`peek`](Self::peek), [`spend`](Self::spend), [`refund`](Self::refund), [`reset`](Self::reset) |
///
/// A charge borrows its limiter and its key. What `check` and `acquire` return borrows nothing.
/// The [type parameters](crate::charge) say whether it is joined, and how it waits.
#[derive(Clone)]
#[must_use = "nothing is charged until `check` or `acquire`"]
pub struct Charge<'a, P = Single<'a>, W = Immediate> {
    parts: P,
    waiting: W,
    borrows: PhantomData<&'a Limiter>,
}

impl Limiter {
    /// Charges `key` one unit, if every quota has room. With a concurrency limit such as `4 at once`,
    /// use [`acquire`](Self::acquire).
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(1));
    ///
    /// assert!(limiter.check("alice").wait().is_allowed());
    /// assert!(!limiter.check("alice").wait().is_allowed());
    /// ```
    #[inline(always)]
    pub fn check(&self, key: impl Into<Key>) -> Pending<Decision> {
        let key = key.into();
        let limiter = &self.0.settings;
        if let Some(status) = fast_path::check_one(limiter, &limiter.quotas.without_plan(), &key, 1)
        {
            return Pending::ready(Decision::single(status));
        }
        match self.check_quotas(key) {
            Some(list) => Pending::ready(Decision::of_list(list)),
            None => aside(move || start::check(self.charge(key).parts(), Wait::Never)),
        }
    }

    /// It takes a copy of the key, so that the caller's can stay in registers.
    fn check_quotas(&self, key: Key) -> Option<Reused<Statuses>> {
        fast_path::check_key(&self.0.settings, &key)
    }

    /// Charges `key` one unit and takes its concurrency slots, if every quota has room. Keep the
    /// [`Permit`] until the work is done.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// let exports = weirgate::Limiter::new("exports", "1 at once".parse()?);
    ///
    /// let permit = exports.acquire("acme").await?;
    /// assert!(exports.acquire("acme").await.is_err());
    ///
    /// drop(permit);
    /// assert!(exports.acquire("acme").await.is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[inline(always)]
    pub fn acquire(&self, key: impl Into<Key>) -> Pending<Result<Permit, Refusal>> {
        self.charge(key).acquire()
    }

    /// Starts a [`Charge`] of one unit to `key`, to give it a cost or a plan, join it with others, or let
    /// it wait.
    ///
    /// ```
    /// let tokens = weirgate::Limiter::new("tokens", weirgate::Quota::per_minute(1000));
    /// assert_eq!(tokens.charge("alice").cost(800).check().wait().remaining(), 200);
    /// ```
    #[inline(always)]
    pub fn charge<'a>(&'a self, key: impl Into<Key> + 'a) -> Charge<'a> {
        Charge::new(Single(Part::new(SettingsRef::Borrowed(&self.0), key.into())), Immediate)
    }
}

impl<'a, W: Waiting> Charge<'a, Single<'a>, W> {
    /// The permit of a limiter that has only `auto`, if it has room. `None` has charged nothing.
    #[doc(hidden)]
    pub fn acquire_if_open(&self) -> Option<Permit> {
        fast_path::acquire_slot(&self.parts()[0])
    }

    /// Charges `key` in place of the key that the charge was started with. It is for middleware, where a
    /// later step learns who the client is.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "1/1m".parse()?);
    /// _ = limiter.charge("some-token").key("acme").check().wait();
    /// assert_eq!(limiter.peek("acme").wait().remaining(), 0);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// A joined charge has several keys, so it lacks this method:
    ///
    /// ```compile_fail,E0599
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(1));
    /// limiter.charge("all").and(limiter.charge("some-token")).key("acme");
    /// ```
    #[inline(always)]
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.parts.0.key = key.into();
        self
    }

    /// Uses these quotas in place of the limiter's. A key that changes plans keeps its use wherever
    /// the algorithm and the period stay the same. An empty plan, such as `None`, means the limiter's own
    /// quotas.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "2/1m".parse()?);
    /// let pro: weirgate::Quota = "100/1m".parse()?;
    ///
    /// assert_eq!(limiter.check("alice").wait().remaining(), 1);
    /// assert_eq!(limiter.charge("alice").plan(pro).check().wait().remaining(), 98);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// Give each charge its plan before you join them:
    ///
    /// ```compile_fail,E0599
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(1));
    /// limiter.charge("all").and(limiter.charge("alice")).plan(weirgate::Quota::per_minute(100));
    /// ```
    #[inline(always)]
    pub fn plan(self, quotas: impl IntoIterator<Item = Quota>) -> Self {
        let mut given: SmallVec<[Quota; INLINE]> = SmallVec::new();
        quotas.into_iter().for_each(|quota| given.push(quota));
        // If the charge might be dropped in between, it could not stay in registers.
        let mut this = ManuallyDrop::new(self);
        let plan = this.parts.0.limiter.quotas.plan(&given);
        drop(std::mem::replace(&mut this.parts.0.plan, plan));
        ManuallyDrop::into_inner(this)
    }

    /// Gives the key `weight` times the usual share of the limiter's [`Capacity`](crate::Capacity), when
    /// that is short. It is kept between 0.001 and 1,000.
    ///
    /// ```
    /// let provider = weirgate::Limiter::for_capacity("provider", "2_000_000/1m".parse()?);
    /// let _permit = provider.charge("search team").weight(3.0).cost(1500).acquire().wait()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn weight(mut self, weight: f32) -> Self {
        self.parts.0.weight = if weight.is_nan() { 1.0 } else { weight.clamp(0.001, 1000.0) };
        self
    }

    /// A charge that borrows nothing, to store it or to move it into a task.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
    /// let charge = limiter.charge("alice").cost(2).into_owned();
    ///
    /// let worker = std::thread::spawn(move || charge.check().wait());
    /// assert_eq!(worker.join().unwrap().remaining(), 3);
    /// ```
    pub fn into_owned(self) -> Charge<'static, Single<'static>, W> {
        Charge::new(Single(self.parts.0.to_static()), self.waiting)
    }

    #[cfg(feature = "http")]
    pub(crate) fn current_key(&self) -> Key {
        self.parts.0.key
    }

    pub(super) fn part(&self) -> &Part<'a> {
        &self.parts.0
    }

    pub(super) fn details(&mut self) -> &mut Details {
        Arc::make_mut(self.parts.0.details.get_or_insert_default())
    }

    pub(super) fn with_plan(mut self, plan: Plan) -> Self {
        self.parts.0.plan = plan;
        self
    }
}

impl<'a, W: Waiting> Charge<'a, Joined<'a>, W> {
    /// Joins any number of charges, as [`and`](Self::and) joins two. It is `None` if there are none.
    ///
    /// ```
    /// use weirgate::{Charge, Limiter, Quota};
    ///
    /// let mail = Limiter::new("mail", Quota::per_hour(1));
    /// let send = |to: &[&str]| Charge::all(to.iter().map(|to| mail.charge(to))).unwrap().check().wait();
    ///
    /// assert!(send(&["alice", "bob"]).is_allowed());
    /// assert!(!send(&["carol", "bob"]).is_allowed());
    /// assert!(send(&["carol"]).is_allowed());
    /// ```
    #[inline]
    pub fn all<P: Parts<'a>>(charges: impl IntoIterator<Item = Charge<'a, P, W>>) -> Option<Self>
    where
        W: JoinsWith<W, Both = W>,
    {
        let mut parts = PartList::new();
        let mut waiting: Option<W> = None;
        for charge in charges {
            waiting = Some(waiting.map_or(charge.waiting, |so_far| so_far.join(charge.waiting)));
            shape::append(&mut parts, charge.parts.into_single());
        }
        Some(Charge::new(Joined::new(parts), waiting?))
    }

    /// A charge that borrows nothing, to store it or to move it into a task.
    pub fn into_owned(self) -> Charge<'static, Joined<'static>, W> {
        self.to_static()
    }
}

impl<'a, P: Parts<'a>, W: Waiting> Charge<'a, P, W> {
    #[inline(always)]
    fn new(parts: P, waiting: W) -> Self {
        Self { parts, waiting, borrows: PhantomData }
    }

    #[inline(always)]
    fn parts(&self) -> &[Part<'a>] {
        self.parts.as_slice()
    }

    /// Sets the cost of every charge that is joined so far, in place of 1. A cost of 0 always passes and
    /// stores nothing.
    ///
    /// ```
    /// use weirgate::{Limiter, Quota};
    ///
    /// let [users, teams] = ["users", "teams"].map(|name| Limiter::new(name, Quota::per_minute(100)));
    /// _ = users.charge("alice").and(teams.charge("acme")).cost(30).check().wait();
    ///
    /// assert_eq!(teams.peek("acme").wait().remaining(), 70);
    /// ```
    #[inline(always)]
    pub fn cost(mut self, cost: u64) -> Self {
        for part in self.parts.as_mut_slice() {
            (part.cost, part.has_cost) = (cost, true);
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
    pub fn and<V: Waiting>(
        self,
        other: Charge<'a, impl Parts<'a>, V>,
    ) -> Charge<'a, Joined<'a>, W::Both>
    where
        W: JoinsWith<V>,
    {
        Charge::new(Joined::of(self.parts, other.parts), self.waiting.join(other.waiting))
    }

    /// Makes the charges, if every quota has room.
    ///
    /// It cannot hold a slot. So it refuses if the limiter or the plan has a concurrency limit or such a
    /// capacity, and logs an error. A concurrency limit in a key's override is left out.
    #[inline(always)]
    pub fn check(self) -> Pending<Decision> {
        let wait = self.wait();
        if wait == Wait::Never {
            if let [part] = self.parts()
                && let Some(status) =
                    fast_path::check_one(&part.limiter, &part.quotas(), &part.key, part.cost())
            {
                return Pending::ready(Decision::single(status));
            }
            if let Some(list) = fast_path::check_parts(self.parts()) {
                return Pending::ready(Decision::of_list(list));
            }
        }
        aside(move || start::check(self.parts(), wait))
    }

    /// Makes the charges and takes their concurrency slots, if every quota has room. The [`Permit`] holds
    /// the slots, and can correct the cost.
    ///
    /// ```
    /// let tokens = weirgate::Limiter::new("tokens", weirgate::Quota::per_minute(1000));
    ///
    /// let permit = tokens.charge("alice").cost(800).acquire().wait()?;
    /// permit.settle(300);
    /// assert_eq!(tokens.peek("alice").wait().remaining(), 700);
    /// # Ok::<(), weirgate::Refusal>(())
    /// ```
    #[inline(always)]
    pub fn acquire(self) -> Pending<Result<Permit, Refusal>> {
        let wait = self.wait();
        if let ([part], Wait::Never) = (self.parts(), wait)
            && let Some(acquired) = fast_path::acquire_one(part)
        {
            return Pending::ready(acquired);
        }
        aside(move || start::acquire(self.parts(), wait))
    }

    /// A delay of zero is no wait, so such a charge can take the fast path.
    #[inline(always)]
    fn wait(&self) -> Wait {
        match self.waiting.wait() {
            Wait::Delay if self.parts().iter().all(|part| part.max_delay == 0) => Wait::Never,
            wait => wait,
        }
    }

    pub(crate) fn to_static(&self) -> Charge<'static, Joined<'static>, W> {
        Charge::new(Joined::new(part::to_static(self.parts()).into()), self.waiting)
    }

    /// The highest cost that can ever pass.
    #[cfg(feature = "tokio")]
    pub(crate) fn highest_cost(&self) -> u64 {
        let transaction = Transaction::peek(self.parts());
        let enforced = transaction.items().iter().filter(|item| !item.is_shadow());
        enforced.map(|item| item.entry.quota().burst).min().unwrap_or(u64::MAX)
    }

    pub(crate) fn clock(&self) -> Clock {
        self.parts()[0].limiter.store.clock()
    }
}

impl<'a, P: Parts<'a>> Charge<'a, P, Immediate> {
    /// Makes [`check`](Self::check) and [`acquire`](Self::acquire) wait until they are admitted,
    /// for at most `max_wait`. They are refused as soon as it is clear that this is too short.
    ///
    /// Paced checks of one limiter and key (the first, if several are joined) go first come, first
    /// served within this process, from when they are first awaited. (With a distant store, those that
    /// seem to have room ask at once, so there a cheap one can pass a costly one within a round trip.)
    /// They sleep rather than poll, and one that is dropped while it waits costs nothing. One that is
    /// not being polled when its turn comes is passed after about 20 ms, and keeps its position.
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
    ///
    /// A charge waits in one way:
    ///
    /// ```compile_fail,E0599
    /// # let (limiter, second) = (weirgate::Limiter::new("api", weirgate::Quota::per_minute(1)), std::time::Duration::from_secs(1));
    /// limiter.charge("us").pace(second).delay(second);
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # let (limiter, second) = (weirgate::Limiter::new("api", weirgate::Quota::per_minute(1)), std::time::Duration::from_secs(1));
    /// limiter.charge("us").pace(second).and(limiter.charge("them").delay(second));
    /// ```
    pub fn pace(self, max_wait: Duration) -> Charge<'a, P, Paced> {
        Charge::new(self.parts, Paced(max_wait))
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
    #[inline]
    pub fn delay(mut self, max_delay: Duration) -> Charge<'a, P, Delayed> {
        for part in self.parts.as_mut_slice() {
            part.max_delay = clock::micros(max_delay).min(MAX_PERIOD);
        }
        Charge::new(self.parts, Delayed)
    }

    /// Makes the charges whether or not there is room. It is for a cost that is known only afterwards,
    /// where no [`Permit`] can be kept.
    ///
    /// The decision is a refusal if a quota is now past its limit, or the key is banned. So a cost of 0
    /// asks just that. It takes no concurrency slot, and earns no ban.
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
        start::spend(self.parts())
    }

    /// Gives the cost back to each key, as far as it has used so much: the newest units first. The
    /// decision has the figures afterwards, and observers are not told. If the store has failed, it
    /// [is degraded](Decision::is_degraded).
    ///
    /// Prefer [`Permit::refund`], which gives back only its own charge, and only once.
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
        start::refund(self.parts())
    }

    /// Says what [`check`](Self::check) would decide now, and charges nothing. The figures are
    /// those from before the charge.
    ///
    /// ```
    /// let tokens = weirgate::Limiter::new("tokens", weirgate::Quota::per_minute(100));
    ///
    /// assert!(!tokens.charge("alice").cost(101).peek().wait().is_allowed());
    /// assert_eq!(tokens.charge("alice").cost(60).peek().wait().remaining(), 100);
    /// ```
    pub fn peek(self) -> Pending<Decision> {
        start::peek(self.parts())
    }

    /// Forgets what these keys have used of these quotas. Concurrency slots stay with their holders.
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
        Transaction::reset(self.parts(), wanted).finish(Transaction::into_result)
    }

    /// Ends the ban of the first charge's key, as [`Limiter::remove_ban`] does, and resets the quotas of
    /// these charges. Use it to name a plan that this limiter has not charged yet.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Limiter, Quota};
    ///
    /// let limiter = Limiter::new("api", Quota::per_minute(10));
    /// limiter.ban("acme", Duration::from_hours(1)).wait()?;
    ///
    /// assert!(limiter.charge("acme").plan(Quota::per_hour(500)).remove_ban().wait()?);
    /// # Ok::<(), weirgate::store::StoreError>(())
    /// ```
    pub fn remove_ban(self) -> Pending<Result<bool, StoreError>> {
        start::remove_ban(part::to_static(self.parts()))
    }
}

impl<'a, P: Parts<'a>> Charge<'a, P, Delayed> {
    /// Like [`acquire`](Self::acquire), but the request is refused as soon as `give_up` ends, and earns
    /// no ban by that. `give_up` is first polled when the request has to wait.
    #[doc(hidden)]
    pub fn acquire_unless<F: Future>(
        self,
        give_up: F,
    ) -> impl Future<Output = Result<Permit, Refusal>> + use<F, P> {
        start::acquire_unless(part::to_static(self.parts()), give_up)
    }

    /// Refuses now what [`acquire`](Self::acquire) would refuse, and charges nothing. It is asked before
    /// costly work that further charges depend on, such as reading a body.
    ///
    /// Unlike a peek, a refusal is a real one: observers are told, and it can earn a ban.
    #[doc(hidden)]
    pub fn early_refusal(self) -> Pending<Option<Refusal>> {
        start::early_refusal(part::to_static(self.parts()))
    }
}

impl<'a, P: Parts<'a>, W: Waiting> fmt::Debug for Charge<'a, P, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        shape::debug(self.parts(), f)
    }
}
