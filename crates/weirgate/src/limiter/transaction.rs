//! Sends a list of charges through its stores, one batch after another.
//!
//! The enforced items go first. If one of them refuses, those that were charged are rolled back,
//! and the rest are still read, so that the wait is true. Shadows are checked last, and only if the
//! request has passed.

use std::sync::Once;
use std::time::Instant;

use smallvec::SmallVec;

use super::failure::{self, FailureKind, Fallback, OnStoreFailure};
use super::item::{Cost, Item, Items, Location, Progress};
use super::list::List;
use super::next_batch::{self, Positions};
use super::outage;
use super::part::Part;
use super::report;
use super::settings::Settings;
use crate::algorithm::{Held, Operation};
use crate::background::Unstoppable;
use crate::store::{Batch, CounterStates, Entry, Failure, INLINE, Reply, StoreError};
use crate::{Decision, Pending, Quota, Reason};

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Check,
    Peek,
    /// Reading the figures for a paced check that found the queue full, or timed out in it.
    RefuseWaiter,
    /// Charging past the limit. It has the failure policy of a check.
    Spend,
    /// Settling, refunding or resetting.
    Correct,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    /// Nothing has refused the request so far.
    Open,
    /// An enforced quota has no room.
    Refused,
    /// The key is banned from an enforced limiter.
    Banned,
    /// The key is paused in an enforced limiter. Unlike a ban, a pause can be waited out.
    Paused,
    /// The request is refused for a reason that is not a quota's, such as a store's failure.
    Denied(Reason),
}

/// Whether the caller of a check can hold a concurrency slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    CanHoldSlot,
    CannotHoldSlot,
}

pub(super) struct Transaction {
    list: List,
    /// The items of the batch that is under way.
    sent: Positions,
    purpose: Purpose,
    verdict: Verdict,
    first_error: Option<StoreError>,
    /// When the caller began to wait for a store, if it has had to.
    began: Option<Instant>,
}

impl Transaction {
    pub fn check(parts: &[Part<'_>], caller: Caller) -> Self {
        let mut transaction = Self::ask(parts, caller, Operation::Check, Purpose::Check);
        transaction.require_prices(parts);
        if transaction.list.enforced().any(Item::is_impossible) {
            transaction.stop(Verdict::Refused);
        }
        if caller == Caller::CannotHoldSlot {
            transaction.take_no_slot(parts);
        }
        transaction.obey_pauses()
    }

    pub fn peek(parts: &[Part<'_>]) -> Self {
        Self::ask(parts, Caller::CanHoldSlot, Operation::Peek, Purpose::Peek).obey_pauses()
    }

    pub fn refuse_waiter(parts: &[Part<'_>]) -> Self {
        Self::ask(parts, Caller::CanHoldSlot, Operation::Peek, Purpose::RefuseWaiter).obey_pauses()
    }

    pub fn reset(parts: &[Part<'_>], wanted: impl Fn(&Quota) -> bool) -> Self {
        Self::new(List::to_reset(parts, wanted), Purpose::Correct)
    }

    /// Frees the concurrency slot of each of `items`.
    pub fn release(mut items: Items) -> Pending<Result<(), StoreError>> {
        for item in items.iter_mut() {
            item.send(item.release());
        }
        Self::settle(items).finish(Self::into_result)
    }

    pub fn spend(parts: &[Part<'_>]) -> Self {
        Self::new(List::unconditional(parts, Operation::spend), Purpose::Spend)
    }

    pub fn refund(parts: &[Part<'_>]) -> Self {
        Self::new(List::unconditional(parts, Operation::Credit), Purpose::Correct)
    }

    /// The counters of a banned key are still read, so that the wait is true.
    fn ask(
        parts: &[Part<'_>],
        caller: Caller,
        operation: fn(u64) -> Operation,
        purpose: Purpose,
    ) -> Self {
        let mut transaction =
            Self::new(List::merge(parts, caller == Caller::CanHoldSlot, operation), purpose);
        if transaction.list.enforced().any(|item| item.ban.is_some()) {
            transaction.stop(Verdict::Banned);
        }
        let is_stopped = |item: &Item| item.ban.is_some() || item.pause.is_some();
        for shadow in
            transaction.list.items.iter_mut().filter(|item| item.is_shadow() && is_stopped(item))
        {
            shadow.entry.operation = Operation::Peek(shadow.cost.total);
        }
        transaction
    }

    /// Call this last, since the first verdict wins, and only a pause can be waited out.
    fn obey_pauses(mut self) -> Self {
        if self.list.enforced().any(|item| item.pause.is_some()) {
            self.stop(Verdict::Paused);
        }
        self
    }

    /// Refuses a charge without a price under a quota of money, which would silently limit nothing.
    fn require_prices(&mut self, parts: &[Part<'_>]) {
        static LOGGED: Once = Once::new();
        let lacks_price = |item: &&Item| {
            let is_its = |part: &&Part<'_>| {
                part.limiter.is_same(&item.limiter) && part.key == item.entry.key
            };
            item.entry.quota().is_money()
                && !item.entry.quota().is_unlimited()
                && parts.iter().filter(is_its).any(|part| part.price().is_none() && part.cost() > 0)
        };
        let Some(Item { entry, .. }) = self.list.enforced().find(lacks_price) else { return };
        LOGGED.call_once(|| {
            tracing::error!(
                limiter = entry.name(),
                "{} refuses a charge that has no `price`",
                entry.quota()
            );
        });
        self.stop(Verdict::Denied(Reason::NeedsPrice));
    }

    /// Refuses a plain check of a concurrency limit. A slot that nobody holds would silently limit
    /// nothing.
    fn take_no_slot(&mut self, parts: &[Part<'_>]) {
        static LOGGED: Once = Once::new();
        let mut is_enforced = false;
        for item in self.list.items.iter_mut().filter(|item| item.entry.quota().is_concurrency()) {
            LOGGED.call_once(|| {
                tracing::error!(
                    limiter = item.entry.name(),
                    "`check` cannot hold a slot of {}, so it refuses; call `acquire`",
                    item.entry.quota()
                );
            });
            item.entry.operation = Operation::Peek(1);
            is_enforced |= !item.is_shadow();
        }
        for Part { limiter, .. } in parts.iter().filter(|part| part.limiter.capacity_takes_slots())
        {
            LOGGED.call_once(|| {
                tracing::error!(
                    limiter = &**limiter.quotas.name(),
                    "`check` cannot hold a slot of a capacity, so it refuses; call `acquire`"
                );
            });
            is_enforced |= !limiter.shadow;
        }
        if is_enforced {
            self.stop(Verdict::Denied(Reason::NeedsPermit));
        }
    }

    /// Each of `items` is waiting, with its settlement as its operation.
    pub fn settle(items: Items) -> Self {
        Self::new(List::of(items), Purpose::Correct)
    }

    fn new(list: List, purpose: Purpose) -> Self {
        Self {
            list,
            sent: Positions::new(),
            purpose,
            verdict: Verdict::Open,
            first_error: None,
            began: None,
        }
    }

    /// Runs the transaction to its end, and passes it to `into_output`. The result is ready at once
    /// if every store replies at once.
    pub fn finish<T: Send + 'static>(mut self, into_output: fn(Self) -> T) -> Pending<T> {
        let Some(mut reply) = self.advance() else { return Pending::ready(into_output(self)) };
        let changes_counters =
            matches!(self.purpose, Purpose::Check | Purpose::Spend | Purpose::Correct);
        let rest = async move {
            // The deadline counts from the first poll, since a caller may do other work before it
            // waits.
            self.began = Some(Instant::now());
            loop {
                self.absorb(reply.await);
                match self.advance() {
                    Some(next) => reply = next,
                    None => return into_output(self),
                }
            }
        };
        // A memory store applies changes even if the caller drops the result, so every store must.
        if changes_counters {
            Pending::later(Unstoppable::new(rest, drop))
        } else {
            Pending::later(rest)
        }
    }

    /// Sends batches until one has to be waited for, or none is left.
    fn advance(&mut self) -> Option<Reply> {
        loop {
            match self.send_next()?.0.now() {
                Ok(result) => self.absorb(result),
                Err(later) => return Some(Reply(later)),
            }
        }
    }

    fn send_next(&mut self) -> Option<Reply> {
        self.sent = next_batch::take(&mut self.list.items);
        let items = &self.list.items;
        let store = items[*self.sent.first()?].store();
        let entries: SmallVec<[&Entry; INLINE]> =
            self.sent.iter().map(|&at| &items[at].entry).collect();
        Some(store.apply(Batch::new(&entries, self.began)))
    }

    fn absorb(&mut self, result: Result<CounterStates, StoreError>) {
        match result {
            Ok(states) if states.0.len() == self.sent.len() => self.record(&states),
            Ok(_) => self.fail(StoreError::failed("it decided the wrong number of counters")),
            Err(StoreError(Failure::Scattered)) if self.sent.len() > 1 => self.scatter(),
            Err(error) => self.fail(error),
        }
    }

    /// Sends the batch again in parts: by scope if the store now has several for it, or else one
    /// item at a time.
    fn scatter(&mut self) {
        let items = &mut self.list.items;
        let scope = |item: &Item| item.store().scope(&item.entry.key);
        let first = scope(&items[self.sent[0]]);
        let has_several = self.sent.iter().any(|&at| scope(&items[at]) != first);
        for &at in &self.sent {
            let item = &mut items[at];
            item.scope = has_several.then(|| scope(item));
            item.progress = Progress::Waiting;
        }
    }

    fn record(&mut self, states: &CounterStates) {
        let items = &mut self.list.items;
        let refused = states.refused_groups(self.sent.iter().map(|&at| items[at].entry.group));
        let may_free_room = self.purpose == Purpose::Correct;
        let can_stop = !matches!(self.purpose, Purpose::Spend | Purpose::Correct);
        let mut refuses_request = false;
        for (&at, &(state, mark)) in self.sent.iter().zip(&states.0) {
            let item = &mut items[at];
            let is_refusal = refused.contains(item.entry.group);
            item.state = Some(item.window.map_or(state, |window| window.correct(state)));
            item.progress = match item.entry.operation {
                Operation::Check(cost) if !is_refusal => Progress::Charged(Held { cost, mark }),
                _ => Progress::Done,
            };
            refuses_request |= !state.has_room() && !item.is_shadow() && can_stop;
            if may_free_room {
                item.limiter.queues.wake(&item.entry.key);
            }
            if item.limiter.memory.is_none() {
                outage::after_reply(item);
            }
        }
        if refuses_request {
            self.stop(Verdict::Refused);
        }
    }

    fn fail(&mut self, error: StoreError) {
        let kind = FailureKind::of(&error);
        let policies = self.list.enforced().map(|item| item.limiter.on_store_failure);
        let strictest = OnStoreFailure::strictest(policies);

        let mut denial = None;
        let mut is_refused = false;
        for &at in &self.sent {
            let item = &mut self.list.items[at];
            let own = item.limiter.on_store_failure;
            let policy = if item.is_shadow() { own } else { strictest.unwrap_or(own) };
            item.progress = Progress::Done;
            outage::after_failure(item, &error, self.purpose == Purpose::Spend);
            let fallback = match self.purpose {
                // The cost has been spent and found overdrawn, and only the exact wait is missing.
                Purpose::Spend if item.state.is_some() => Fallback::GoWithout,
                Purpose::Spend => failure::for_charge(kind, policy),
                _ => failure::fallback(item.entry.operation, kind, policy),
            };
            match fallback {
                Fallback::CountLocally if item.location == Location::Store => {
                    match item.limiter.exhausted.recall(&item.entry) {
                        Some(state) => {
                            item.state = Some(state);
                            is_refused |= !state.has_room() && !item.is_shadow();
                        }
                        None => item.move_to_local(),
                    }
                }
                Fallback::Deny(reason) if !item.is_shadow() => denial = Some(reason),
                _ => {}
            }
        }
        self.first_error.get_or_insert(error);
        if let Some(reason) = denial {
            self.stop(Verdict::Denied(reason));
        } else if is_refused {
            self.stop(Verdict::Refused);
        }
    }

    /// Refuses the request: rolls back what was charged, and charges nothing more.
    fn stop(&mut self, verdict: Verdict) {
        if self.verdict != Verdict::Open {
            return;
        }
        self.verdict = verdict;
        for item in self.list.items.iter_mut() {
            match item.progress {
                _ if item.is_shadow() => item.progress = Progress::Skipped,
                Progress::Charged(held) => item.send(Operation::Settle { held, cost: 0 }),
                Progress::Waiting if matches!(verdict, Verdict::Denied(_)) => {
                    item.progress = Progress::Done;
                }
                Progress::Waiting if self.purpose == Purpose::Check => {
                    item.entry.operation = Operation::Explain(item.cost.total);
                }
                _ => {}
            }
        }
    }

    /// Whether no wait could change the decision.
    pub fn is_final(&self) -> bool {
        match self.verdict {
            Verdict::Open => self.list.enforced().all(|item| item.cost.total == 0),
            Verdict::Paused => false,
            Verdict::Refused | Verdict::Banned | Verdict::Denied(_) => true,
        }
    }

    /// How many more identical requests the quotas had room for.
    pub fn repeats_that_fit(&self) -> u64 {
        if self.verdict == Verdict::Paused {
            return 0;
        }
        let fitting = |item: &Item| item.state?.remaining().checked_div(item.cost.total);
        self.list.enforced().filter_map(fitting).min().unwrap_or(0)
    }

    pub fn items(&self) -> &[Item] {
        &self.list.items
    }

    /// Whether the verdict is that of a quota or a pause, which a wait can change.
    pub fn is_refused(&self) -> bool {
        matches!(self.verdict, Verdict::Refused | Verdict::Paused)
    }

    /// Turns a peek into a refusal, since the items that `is_awaited` accepts have a queue that
    /// takes `wait` microseconds.
    pub fn refused_for(mut self, wait: u64, is_awaited: impl Fn(&Item) -> bool) -> Self {
        let mut is_found = false;
        for item in self.list.items.iter_mut().filter(|item| is_awaited(item)) {
            item.state = item.state.map(|state| state.refused_for(wait));
            is_found |= item.state.is_some();
        }
        // The quotas may have changed since the queue formed, or the store may be down.
        self.stop(if is_found { Verdict::Refused } else { Verdict::Denied(Reason::Overloaded) });
        self
    }

    /// After spending, marks overdrawn counters as refused. Some then have a peek to send, for the
    /// exact wait.
    pub fn refusing_overdrafts(mut self) -> Self {
        self.list.items.iter_mut().for_each(Item::refuse_if_overdrawn);
        self
    }

    /// Whether nothing has refused the request.
    pub fn is_admitted(&self) -> bool {
        self.verdict == Verdict::Open && self.purpose == Purpose::Check
    }

    /// Reports that the shadow `limiter` would have refused the request, for `wait` microseconds.
    pub fn refuse_in_shadow(&mut self, limiter: &Settings, wait: u64) {
        if let Some(item) = self.list.items.iter_mut().find(|item| item.limiter.is_same(limiter)) {
            item.state = item.state.map(|state| state.refused_for(wait));
        }
    }

    /// Makes a settlement treat the charges like those of the request that they were made for.
    pub fn settle_like(&mut self, is_estimate: bool, is_given: bool) {
        for Item { cost, .. } in self.list.items.iter_mut() {
            let flat = if is_estimate { 0 } else { cost.total };
            *cost = Cost { estimates: is_estimate.into(), flat, is_given, ..*cost };
        }
    }

    pub fn is_banned(&self) -> bool {
        self.verdict == Verdict::Banned
    }

    /// Adds the bans that this transaction's refusal has started.
    pub fn with_new_bans(mut self) -> Self {
        self.list.items.iter_mut().for_each(Item::look_up_ban);
        if self.verdict == Verdict::Refused && self.list.enforced().any(|item| item.ban.is_some()) {
            self.verdict = Verdict::Banned;
        }
        self
    }

    pub fn decision(&self) -> Decision {
        let mut decision = Decision::of_list(self.list.statuses());
        if self.first_error.is_some() {
            decision = decision.degraded();
        }
        match self.verdict {
            Verdict::Denied(reason) => decision.denied(reason),
            Verdict::Open if self.purpose == Purpose::RefuseWaiter => {
                decision.denied(Reason::Overloaded)
            }
            Verdict::Banned => decision.banned(),
            Verdict::Open | Verdict::Refused | Verdict::Paused => decision,
        }
    }

    /// Reports to each limiter's observers, and returns the decision.
    pub fn report(&self) -> Decision {
        let decision = self.decision();
        report::list(&decision, self.list.limiter_key());
        decision
    }

    pub fn into_result(self) -> Result<(), StoreError> {
        self.first_error.map_or(Ok(()), Err)
    }
}
