//! Takes a list of charges through its stores: batch by batch, with take-backs, failure policies
//! and shadow limiters.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::event;
use super::settings::{OnStoreFailure, Settings};
use crate::algorithm::{Meter, NEVER, Reading};
use crate::background::Unstoppable;
use crate::decision::{INLINE, Name};
use crate::store::{
    Batch, Entry, Failure, Held, MOST_ENTRIES, Operation, Readings, Reply, Rule, Store, StoreError,
};
use crate::{Algorithm, Decision, Key, Pending, Reason, Standing};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Waiting,
    /// In the batch that is under way.
    Sent,
    Charged,
    Done,
}

/// One counter of the list.
pub(super) struct Item {
    pub limiter: Arc<Settings>,
    pub entry: Entry,
    /// How many of the charges on this counter are estimates, which settling replaces.
    pub estimates: u64,
    /// The cost of the other charges on it.
    pub flat: u64,
    /// Whether it is counted in the limiter's local store, because the real one failed.
    pub local: bool,
    pub progress: Progress,
    /// Whether it must travel in a batch of its own.
    pub alone: bool,
    reading: Option<Reading>,
}

impl Item {
    pub fn new(limiter: Arc<Settings>, entry: Entry) -> Self {
        let progress = Progress::Waiting;
        Self {
            limiter,
            entry,
            estimates: 0,
            flat: 0,
            local: false,
            progress,
            alone: false,
            reading: None,
        }
    }

    fn store(&self) -> &dyn Store {
        if self.local { self.limiter.local() } else { &*self.limiter.store }
    }

    fn shares_scope(&self, other: &Self) -> bool {
        self.store().scope(&self.entry.key) == other.store().scope(&other.entry.key)
    }

    /// Whether both come from one limiter and key.
    fn is_sibling(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.limiter, &other.limiter) && self.entry.key == other.entry.key
    }

    fn is_impossible(&self) -> bool {
        self.entry.cost > self.entry.quota().burst
    }

    /// A bucket gives back only what has not refilled, so the fastest ones are charged last.
    fn refundable_for(&self) -> u64 {
        let Meter { quota, rate } = &self.entry.rule.meter;
        if quota.algorithm == Algorithm::TokenBucket { rate.span(1).micros } else { NEVER }
    }

    fn standing(&self) -> Standing {
        let (name, quota) = (Name::from(&self.entry.rule.name), self.entry.quota());
        let wait = if self.is_impossible() { NEVER } else { 0 };
        let reading = self.reading.unwrap_or(Reading { remaining: quota.burst, wait, reset: 0 });
        Standing {
            name,
            quota,
            reading,
            shadow: self.limiter.shadow,
            known: self.reading.is_some(),
        }
    }
}

pub(super) struct Run {
    pub items: SmallVec<[Item; INLINE]>,
    operation: Operation,
    /// The operation of the batch that is under way.
    step: Operation,
    refused: bool,
    /// A refusal that no quota made.
    denied: Option<Reason>,
    /// Set when a paced check ran out of room or time before its turn.
    pub crowded_out: bool,
    error: Option<StoreError>,
    began: Option<Instant>,
}

impl Run {
    pub fn new(operation: Operation) -> Self {
        Self {
            items: SmallVec::new(),
            operation,
            step: operation,
            refused: false,
            denied: None,
            crowded_out: false,
            error: None,
            began: None,
        }
    }

    /// Adds a charge. Charges on one counter add up, under the stricter quota.
    pub fn add(
        &mut self,
        limiter: &Arc<Settings>,
        rule: Rule,
        key: Key,
        cost: u64,
        estimate: bool,
    ) {
        let new = Item::new(limiter.clone(), Entry { rule, key, cost: 0, held: Held::default() });
        let same = self.items.iter().position(|item| {
            (item.entry.rule.salt(), item.entry.key) == (new.entry.rule.salt(), key)
                && item.limiter.shadow == limiter.shadow
                && item.shares_scope(&new)
        });
        let at = same.unwrap_or(self.items.len());
        match self.items.get_mut(at) {
            Some(Item { entry, .. }) => {
                entry.rule =
                    Rule::new(limiter.name.clone(), entry.quota().stricter(new.entry.quota()));
            }
            None => self.items.push(new),
        }
        let item = &mut self.items[at];
        item.entry.cost = item.entry.cost.saturating_add(cost);
        item.estimates += u64::from(estimate);
        item.flat += u64::from(!estimate);
        self.refused |=
            self.operation == Operation::Check && !limiter.shadow && item.is_impossible();
    }

    /// Whether no wait could change the decision.
    pub fn is_foregone(&self) -> bool {
        self.refused || self.items.iter().all(|item| item.limiter.shadow || item.entry.cost == 0)
    }

    /// How many more lists like this one there was room for.
    pub fn repeats_that_fit(&self) -> u64 {
        let enforced = self.items.iter().filter(|item| !item.limiter.shadow);
        enforced
            .filter_map(|item| item.reading?.remaining.checked_div(item.entry.cost))
            .min()
            .unwrap_or(0)
    }

    /// Runs to the end, without allocating if every store answers at once.
    #[inline]
    pub fn finish<T: Send + 'static>(mut self, answer: fn(&mut Self) -> T) -> Pending<T> {
        let Some(mut reply) = self.advance() else { return Pending::ready(answer(&mut self)) };
        let more_to_send = self.operation != Operation::Peek
            && (self.operation != Operation::Check
                || self.items.iter().any(|i| i.progress != Progress::Sent));
        let rest = async move {
            // Not from the call, since a caller may do other things before it waits.
            self.began = Some(Instant::now());
            loop {
                self.absorb(reply.await);
                match self.advance() {
                    Some(next) => reply = next,
                    None => return answer(&mut self),
                }
            }
        };
        // A list that stopped halfway would leave some of its charges made.
        if more_to_send {
            Pending::later(Unstoppable::new(rest, drop))
        } else {
            Pending::later(rest)
        }
    }

    /// Sends batches until one has to be waited for, or none is left.
    fn advance(&mut self) -> Option<Reply> {
        loop {
            let first = self.choose_step()?;
            self.gather(first);
            let entries: SmallVec<[&Entry; INLINE]> = self
                .items
                .iter()
                .filter(|i| i.progress == Progress::Sent)
                .map(|i| &i.entry)
                .collect();
            let mut batch = Batch::new(self.step, &entries, self.began);
            batch.explains_refusal =
                (self.operation, self.step) == (Operation::Check, Operation::Peek);
            let reply = self.items[first].store().apply(batch);
            drop(entries);
            match reply.0.now() {
                Ok(result) => self.absorb(result),
                Err(later) => return Some(Reply(later)),
            }
        }
    }

    /// Sets the next operation, and returns the first item that needs it.
    fn choose_step(&mut self) -> Option<usize> {
        let stopped = self.refused || self.denied.is_some();
        let find = |progress, shadow| {
            let fitting = self
                .items
                .iter()
                .enumerate()
                .filter(|(_, i)| (i.progress, i.limiter.shadow) == (progress, shadow));
            fitting.min_by_key(|(_, item)| Reverse(item.refundable_for())).map(|(at, _)| at)
        };
        let (step, first) = if !stopped {
            (
                self.operation,
                find(Progress::Waiting, false).or_else(|| find(Progress::Waiting, true))?,
            )
        } else if let Some(charged) = find(Progress::Charged, false) {
            (Operation::Settle, charged)
        } else {
            // The wait is true only if every quota has been asked.
            (Operation::Peek, find(Progress::Waiting, false).filter(|_| self.refused)?)
        };
        self.step = step;
        Some(first)
    }

    /// Marks `first`, and the items that can travel with it, as sent.
    fn gather(&mut self, first: usize) {
        let (earlier, [leader, later @ ..]) = self.items.split_at_mut(first) else { return };
        let fellows = earlier.iter_mut().chain(later).filter(|item| {
            let shadow = leader.limiter.shadow;
            (item.progress, item.limiter.shadow) == (leader.progress, shadow)
                && !(item.alone || leader.alone)
                // Each shadow limiter judges by itself.
                && (item.is_sibling(leader) && item.local == leader.local
                    || !shadow && item.shares_scope(leader))
        });
        let taking_back = leader.progress == Progress::Charged;
        let send = |item: &mut Item| {
            item.progress = Progress::Sent;
            if taking_back {
                item.entry.cost = 0;
            }
        };
        fellows.take(MOST_ENTRIES - 1).for_each(send);
        send(leader);
    }

    fn sent(&mut self) -> impl Iterator<Item = &mut Item> {
        self.items.iter_mut().filter(|item| item.progress == Progress::Sent)
    }

    fn absorb(&mut self, result: Result<Readings, StoreError>) {
        let readings = match result {
            Ok(readings) if readings.0.len() == self.sent().count() => readings,
            Ok(_) => {
                return self.fail(StoreError::failed("it decided the wrong number of counters"));
            }
            Err(error) => return self.fail(error),
        };
        let (step, refusal) = (self.step, readings.is_refusal());
        let charged = step == Operation::Check && !refusal;
        let freeing = !self.operation.is_question();
        let mut enforced = false;
        for (item, &(reading, mark)) in self.sent().zip(&readings.0) {
            item.reading = Some(reading);
            item.progress = if charged { Progress::Charged } else { Progress::Done };
            item.entry.held = Held { cost: item.entry.cost, mark };
            enforced |= !item.limiter.shadow;
            if freeing {
                item.limiter.lines.nudge(&item.entry.key);
            }
            if step == Operation::Reset && !item.local && item.limiter.local.get().is_some() {
                (item.local, item.progress) = (true, Progress::Waiting);
            }
        }
        self.refused |= refusal && enforced;
    }

    fn fail(&mut self, error: StoreError) {
        let taking_back = self.step == Operation::Settle && self.operation == Operation::Check;
        if error.0 == Failure::Scattered && self.sent().count() > 1 {
            let progress = if taking_back { Progress::Charged } else { Progress::Waiting };
            return self.sent().for_each(|item| (item.alone, item.progress) = (true, progress));
        }
        // A server that hung has used up the deadline, and the later batches are not to blame.
        let after_hang =
            error.0 == Failure::Late && self.error.as_ref().is_some_and(StoreError::is_failed);
        let overloaded = error.is_overloaded() && !after_hang;
        self.error.get_or_insert(error);

        let judging = self.step.is_question();
        let enforced = self.items.iter().filter(|item| !item.limiter.shadow);
        let strictest =
            enforced.map(|i| i.limiter.on_store_failure).max_by_key(OnStoreFailure::strictness);
        let resetting = self.step == Operation::Reset;
        let mut denied = None;
        for item in self.sent() {
            let own = item.limiter.on_store_failure;
            let policy = if item.limiter.shadow { own } else { strictest.unwrap_or(own) };
            item.progress = Progress::Done;
            if policy == OnStoreFailure::Local
                && !item.local
                && (resetting || judging && !overloaded)
            {
                (item.local, item.progress) = (true, Progress::Waiting);
            } else if judging && !item.limiter.shadow && overloaded {
                denied = Some(Reason::Overloaded);
            } else if judging && !item.limiter.shadow && policy == OnStoreFailure::Deny {
                denied = Some(Reason::StoreFailed);
            }
        }
        self.denied = self.denied.or(denied);
    }

    /// The items that were judged: shadow ones are not if the others refused.
    fn judged(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !item.limiter.shadow || item.progress != Progress::Waiting)
    }

    pub fn decision(&self) -> Decision {
        let standings = self.judged().map(Item::standing);
        let decision = Decision::combine(standings, self.error.is_some(), self.denied);
        if self.crowded_out { decision.overloaded() } else { decision }
    }

    /// The decision, after telling each limiter's observers.
    pub fn report(&self) -> Decision {
        let decision = self.decision();
        let judged = || self.judged().zip(decision.quotas());
        for (at, (item, standing)) in judged().enumerate() {
            if event::is_wanted(&item.limiter.observers)
                && !judged().take(at).any(|(earlier, _)| earlier.is_sibling(item))
            {
                let refusing =
                    judged().find(|(other, its)| !its.has_room() && other.is_sibling(item));
                let standing = refusing.map_or(standing, |(_, its)| its);
                event::report(&item.limiter.observers, &item.entry.key, standing, &decision);
            }
        }
        decision
    }

    pub fn result(&self) -> Result<(), StoreError> {
        self.error.clone().map_or(Ok(()), Err)
    }
}
