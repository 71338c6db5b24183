use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::pace;
use super::receipt::Receipt;
use super::run::Run;
use super::settings::Settings;
use crate::store::{Operation, StoreError};
use crate::{Decision, Key, Pending, Quota};

/// One or more charges, to be made all or not at all. It starts with
/// [`Limiter::charge`](crate::Limiter::charge).
///
/// Shape it with [`cost`](Self::cost), [`plan`](Self::plan), [`and`](Self::and) and
/// [`pace`](Self::pace). Nothing happens until [`check`](Self::check), [`reserve`](Self::reserve),
/// [`peek`](Self::peek) or [`reset`](Self::reset).
#[derive(Clone)]
#[must_use = "nothing is charged until `check` or `reserve`"]
pub struct Charge {
    /// Never empty.
    parts: SmallVec<[Part; 2]>,
    max_wait: Option<Duration>,
}

#[derive(Clone)]
struct Part {
    limiter: Arc<Settings>,
    key: Key,
    cost: Option<u64>,
    plan: SmallVec<[Quota; 1]>,
}

impl Charge {
    pub(super) fn new(limiter: Arc<Settings>, key: Key) -> Self {
        let part = Part { limiter, key, cost: None, plan: SmallVec::new() };
        Self { parts: smallvec![part], max_wait: None }
    }

    /// Sets the cost of every charge joined so far, in place of 1. A cost of 0 always passes and
    /// stores nothing.
    pub fn cost(mut self, cost: u64) -> Self {
        self.parts.iter_mut().for_each(|part| part.cost = Some(cost));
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
    pub fn plan(mut self, quotas: impl IntoIterator<Item = Quota>) -> Self {
        let plan: SmallVec<[Quota; 1]> = quotas.into_iter().collect();
        let first = Arc::as_ptr(&self.parts[0].limiter);
        let own = self.parts.iter_mut().filter(|part| Arc::as_ptr(&part.limiter) == first);
        own.for_each(|part| part.plan = plan.clone());
        self
    }

    /// Joins `other` to this. If any quota refuses, none is charged.
    ///
    /// Charges in one store are made in one atomic step. Those in different stores, or in
    /// different slots of Redis Cluster, are made in turn and taken back on a refusal. That never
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
    pub fn and(mut self, other: Charge) -> Self {
        self.parts.extend(other.parts);
        self.max_wait = self.max_wait.into_iter().chain(other.max_wait).min();
        self
    }

    /// Makes [`check`](Self::check) and [`reserve`](Self::reserve) wait until they are admitted,
    /// for at most `max_wait`. They are refused as soon as it is clear that this is too short.
    ///
    /// Paced checks of one limiter and key (the first, if several are joined) go first come, first
    /// served within this process, from when they are first awaited. (With a distant store, those that
    /// seem to have room ask at once, so there a cheap one can pass a dear one within a round trip.)
    /// They sleep rather than poll, and one that is dropped while it
    /// waits costs nothing.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let limiter = weirgate::Limiter::new("their-api", "1/10ms".parse()?);
    /// for _ in 0..3 {
    ///     let decision = limiter.charge("us").pace(Duration::from_secs(5)).check().wait();
    ///     assert!(decision.is_allowed());
    /// }
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn pace(self, max_wait: Duration) -> Self {
        Self { max_wait: Some(max_wait), ..self }
    }

    /// Makes the charges, if every quota has room.
    pub fn check(self) -> Pending<Decision> {
        if let ([part], None) = (&*self.parts, self.max_wait)
            && part.plan.is_empty()
            && let Some(standing) = part.limiter.check_directly(&part.key, part.cost.unwrap_or(1))
        {
            return Pending::ready(Decision::single(standing));
        }
        self.make(|run| run.report())
    }

    /// Like [`check`](Self::check), with a [`Receipt`] to settle the true cost later. The receipt
    /// of a refusal holds nothing.
    pub fn reserve(self) -> Pending<(Decision, Receipt)> {
        self.make(|run| (run.report(), Receipt::new(run)))
    }

    /// Says what [`check`](Self::check) would decide now, and charges nothing. The figures are
    /// those from before the charge.
    pub fn peek(self) -> Pending<Decision> {
        self.run(Operation::Peek).finish(|run| run.decision())
    }

    /// Forgets what these keys have used of these quotas.
    pub fn reset(self) -> Pending<Result<(), StoreError>> {
        self.run(Operation::Reset).finish(|run| run.result())
    }

    fn make<T: Send + 'static>(self, answer: fn(&mut Run) -> T) -> Pending<T> {
        let Some(max_wait) = self.max_wait else {
            return self.run(Operation::Check).finish(answer);
        };
        let (limiter, key) = (self.parts[0].limiter.clone(), self.parts[0].key);
        pace::wait(limiter, key, max_wait, move |operation| self.run(operation), answer)
    }

    fn run(&self, operation: Operation) -> Run {
        let mut run = Run::new(operation);
        let any_estimate = self.parts.iter().any(|part| part.cost.is_some());
        for Part { limiter, key, cost, plan } in &self.parts {
            let estimate = cost.is_some() || !any_estimate;
            let add = |rule| run.add(limiter, rule, *key, cost.unwrap_or(1), estimate);
            if plan.is_empty() {
                limiter.with_rules(|rules| rules.iter().cloned().for_each(add));
            } else {
                limiter.rules_for(plan.iter().copied()).for_each(add);
            }
        }
        run
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts.iter().map(|p| (&p.limiter.name, p.key, p.cost.unwrap_or(1)));
        f.debug_list().entries(parts).finish()
    }
}
