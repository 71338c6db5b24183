//! The charges that a permit holds, and how they are settled.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use super::item::{Cost, Item, Items, Location, Progress};
use super::offences;
use super::pool::Share;
use super::settings::{Path, Settings};
use super::tally::Tally;
use super::transaction::Transaction;
use crate::algorithm::{Held, Operation, Term};
use crate::aside::push_in_place;
use crate::store::memory::{Access, Counters, SettleOf};
use crate::store::{Entry, StoreError};
use crate::{Dollars, Key, Pending, Quota};

/// What a response means for its request's charge.
///
/// ```
/// # #[cfg(feature = "tower")] {
/// use weirgate::{Limiter, Quota, RateLimitLayer, http::Settlement};
///
/// let layer = RateLimitLayer::new(Limiter::new("api", Quota::per_minute(100))).settle(|response| {
///     if response.status.is_server_error() { Settlement::Refund } else { Settlement::Keep }
/// });
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// The charge stands.
    Keep,
    /// The request was free.
    Refund,
    /// This was the request's true cost.
    Cost(u64),
    /// This was the request's true price, and its true cost unless that is `None`.
    Priced(Option<u64>, Dollars),
}

impl Settlement {
    /// The true amount of units or of money, if this says it.
    #[inline(always)]
    pub(super) fn amount(self, is_money: bool) -> Option<u64> {
        match self {
            Self::Cost(cost) | Self::Priced(Some(cost), _) if !is_money => Some(cost),
            Self::Priced(_, price) if is_money => Some(price.nanos()),
            _ => None,
        }
    }
}

/// One counter's charge, or one concurrency slot.
#[derive(Clone)]
pub(super) struct Reservation {
    pub limiter: Arc<Settings>,
    pub key: Key,
    pub quota: Quota,
    pub held: Held,
    pub cost: Cost,
    /// What the request has cost in all. A counter may have had less than that to give.
    pub settled: u64,
    pub term: Term,
    pub location: Location,
    pub phase: Phase,
}

/// A slot stays open until the permit is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    Settled,
    Refunded,
}

/// All that the clones of a permit share. Dropping it settles what is open, and frees the slots.
#[derive(Default)]
pub(super) struct Reservations {
    list: Vec<Reservation>,
    /// The use that has been recorded, and not yet charged.
    used: Option<u64>,
    /// What the request holds of capacities.
    pub shares: SmallVec<[Share; 1]>,
    /// What the usage records get when the request is settled.
    pub tallies: Vec<Tally>,
    /// Values that are dropped after the slots are freed.
    guards: Vec<Box<dyn Any + Send>>,
}

/// What settling has left to send to stores. The memory store is changed directly.
#[derive(Default)]
#[must_use]
pub(super) struct Writes {
    settlements: Option<Items>,
    kept: Option<Items>,
}

impl Reservations {
    /// Takes what a finished transaction has charged, and starts to renew its slots.
    pub fn add(&mut self, items: &[Item]) {
        for item in items {
            let Progress::Charged(held) = item.progress else { continue };
            if item.holds_slot() && item.limiter.memory.is_none() {
                item.renew_while_held();
            }
            let Item { ref entry, cost, location, .. } = *item;
            let (limiter, quota) = (item.limiter.clone(), entry.quota());
            self.list.push(Reservation::new(
                limiter, entry.key, quota, held, cost, entry.term, location,
            ));
        }
    }

    /// Settles at once what a finished transaction has charged, and frees its slots.
    pub fn settle_now(
        transaction: Transaction,
        settlement: Settlement,
    ) -> Pending<Result<(), StoreError>> {
        let mut reservations = Self::default();
        reservations.add(transaction.items());
        reservations.settle(settlement).send()
    }

    #[inline(always)]
    pub fn push(&mut self, make: impl FnOnce() -> Reservation) {
        push_in_place(&mut self.list, make);
    }

    #[inline]
    pub fn all(&self) -> &[Reservation] {
        &self.list
    }

    /// Takes the reservations out, so that they are neither settled nor freed.
    pub fn take_all(&mut self) -> Vec<Reservation> {
        self.used = None;
        self.tallies.clear();
        std::mem::take(&mut self.list)
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.list.clear();
    }

    #[inline]
    pub fn add_used(&mut self, units: u64) {
        self.used = Some(self.used.unwrap_or(0).saturating_add(units));
    }

    pub fn used(&self) -> Option<u64> {
        self.used
    }

    pub fn add_guard(&mut self, guard: Box<dyn Any + Send>) {
        self.guards.push(guard);
    }

    /// Settles every open charge, in place of the recorded use.
    pub fn settle(&mut self, settlement: Settlement) -> Writes {
        let mut writes = Writes::default();
        self.settle_into(settlement, &mut writes);
        writes
    }

    /// Like [`settle`](Self::settle). Returns whether any charge was open.
    #[inline(always)]
    pub fn settle_into(&mut self, settlement: Settlement, writes: &mut Writes) -> bool {
        let mut was_open = false;
        for reservation in self.list.iter_mut().filter(|each| each.is_open_charge()) {
            reservation.settle(settlement, writes);
            was_open = true;
        }
        for tally in &mut self.tallies {
            was_open |= tally.settle(settlement);
        }
        if was_open {
            self.used = None;
        }
        was_open
    }

    /// Settles the open charges of the limiters for whose name `choose` has a settlement.
    #[cfg(feature = "http")]
    pub fn settle_each(&mut self, choose: impl Fn(&str) -> Option<Settlement>) -> Writes {
        let mut writes = Writes::default();
        for reservation in self.list.iter_mut().filter(|each| each.is_open_charge()) {
            if let Some(settlement) = choose(reservation.limiter.quotas.name()) {
                reservation.settle(settlement, &mut writes);
            }
        }
        for tally in &mut self.tallies {
            if let Some(settlement) = choose(tally.limiter.quotas.name()) {
                tally.settle(settlement);
            }
        }
        writes
    }

    /// Settles what is open, frees the slots, and leaves the list empty. Returns its capacity.
    #[inline(always)]
    pub fn release(&mut self) -> usize {
        let needs_work = |each: &Reservation| {
            each.is_slot() || (each.phase == Phase::Open && each.limiter.path == Path::Transaction)
        };
        if self.used.is_some() || !self.tallies.is_empty() || self.list.iter().any(needs_work) {
            self.finish();
        }
        if !self.shares.is_empty() {
            self.end_shares();
        }
        self.list.clear();
        if !self.guards.is_empty() {
            self.guards.clear();
        }
        self.list.capacity()
    }

    /// Each client is held to the cost that was settled.
    #[inline(never)]
    fn end_shares(&mut self) {
        for mut share in self.shares.drain(..) {
            let charge = self.list.iter().find(|each| share.is_counted_by(&each.limiter));
            share.cost = charge.map_or(share.cost, |charge| charge.settled);
        }
    }

    #[inline(never)]
    fn finish(&mut self) {
        let (list, used) = (&mut self.list, self.used.take());
        let mut writes = Writes::default();
        for reservation in list.iter_mut().filter(|each| !each.is_slot()) {
            match (reservation.phase, used) {
                (Phase::Open, None) => reservation.settle(Settlement::Keep, &mut writes),
                (Phase::Open, Some(used)) => {
                    reservation.settle(Settlement::Cost(used), &mut writes);
                }
                (Phase::Settled, Some(more)) if !reservation.quota.is_money() => {
                    reservation.spend(more, &mut writes);
                }
                (Phase::Settled | Phase::Refunded, _) => {}
            }
        }
        self.tallies.drain(..).for_each(|tally| tally.finish(used));
        // The slots come last, so that whoever gets one finds the costs settled.
        for slot in list.iter().filter(|each| each.is_slot()) {
            if slot.limiter.memory.is_none() {
                slot.limiter.leases.remove(slot.term.id);
            }
            slot.correct(0, &mut writes);
        }
        drop(writes.send());
    }
}

impl Drop for Reservations {
    fn drop(&mut self) {
        self.release();
    }
}

impl Reservation {
    #[inline(always)]
    pub fn new(
        limiter: Arc<Settings>,
        key: Key,
        quota: Quota,
        held: Held,
        cost: Cost,
        term: Term,
        location: Location,
    ) -> Self {
        Self {
            limiter,
            key,
            quota,
            held,
            cost,
            settled: cost.total,
            term,
            location,
            phase: Phase::Open,
        }
    }

    #[inline(always)]
    pub fn is_slot(&self) -> bool {
        self.quota.is_concurrency()
    }

    #[inline(always)]
    pub fn is_open_charge(&self) -> bool {
        self.phase == Phase::Open && !self.is_slot()
    }

    #[inline(always)]
    fn settle(&mut self, settlement: Settlement, writes: &mut Writes) {
        let Cost { total, estimates, flat, .. } = self.cost;
        let (phase, cost) = match settlement.amount(self.quota.is_money()) {
            _ if settlement == Settlement::Refund => (Phase::Refunded, 0),
            Some(cost) => (Phase::Settled, estimates.saturating_mul(cost).saturating_add(flat)),
            None => (Phase::Settled, total),
        };
        (self.phase, self.settled) = (phase, cost);
        self.correct(cost, writes);
    }

    /// Charges use that was recorded after the settlement.
    fn spend(&mut self, units: u64, writes: &mut Writes) {
        self.held.cost = 0;
        let more = self.cost.estimates.saturating_mul(units);
        self.settled = self.settled.saturating_add(more);
        self.correct(more, writes);
    }

    /// Turns the charge into one of `cost`.
    #[inline(always)]
    fn correct(&self, cost: u64, writes: &mut Writes) {
        let Settings { memory, quotas, queues, path, .. } = &*self.limiter;
        let Some(memory) = memory
            .as_ref()
            .filter(|_| self.location == Location::Store && *path != Path::Transaction)
        else {
            return self.correct_in_transaction(cost, writes);
        };
        if cost == self.held.cost {
            return;
        }
        let counters = memory.counters();
        match quotas.own(self.quota).filter(|_| self.quota.kind.is_algorithm()) {
            Some(named) => {
                let task = SettleOf { held: self.held, cost };
                Access::new(counters, named, counters.fingerprint(&self.key), task).apply();
            }
            None => self.correct_any_in_memory(counters, cost),
        }
        queues.wake(&self.key);
    }

    /// For a plan's quota, a calendar quota or a slot.
    #[inline(never)]
    fn correct_any_in_memory(&self, counters: &Arc<Counters>, cost: u64) {
        let named = self.limiter.quotas.named(self.quota);
        let mut term = self.term;
        // What is above the estimate is charged now, and a refund belongs to its own window.
        if self.quota.is_calendar()
            && cost > self.held.cost
            && let Some(window) = named.window_at(counters.clock().unix_micros())
        {
            term = window.term_in_memory();
        }
        let task = (Operation::Settle { held: self.held, cost }, term);
        Access::new(counters, &named, counters.fingerprint(&self.key), task).apply();
    }

    #[inline(never)]
    fn correct_in_transaction(&self, cost: u64, writes: &mut Writes) {
        if cost == self.held.cost && !self.limiter.bans_for_kept_charges() {
            return;
        }
        let mut item = self.to_item();
        if let Some(kept) = offences::kept_item(&item, cost) {
            push(&mut writes.kept, kept);
        }
        if cost != self.held.cost {
            item.enter_window_if(|window| cost > self.held.cost || window.start == self.term.id);
            // A capacity's bucket only spreads its use. What an estimate took too much is room for others,
            // although it has refilled since.
            let spreads = self.limiter.is_for_capacity && self.quota.is_bucket();
            item.send(match self.held.cost.checked_sub(cost).filter(|_| spreads) {
                Some(unused) => Operation::Credit(unused),
                None => Operation::Settle { held: self.held, cost },
            });
            push(&mut writes.settlements, item);
        }
    }

    pub fn to_item(&self) -> Item {
        let named = self.limiter.quotas.named(self.quota).into_owned();
        let entry = Entry::new(named, self.key, Operation::Check(self.held.cost));
        let item = Item::new(self.limiter.clone(), Entry { term: self.term, ..entry }, None);
        Item {
            cost: self.cost,
            location: self.location,
            progress: Progress::Charged(self.held),
            ..item
        }
    }
}

/// A batch must not name a counter twice, so a repeated one gets no scope, and travels alone.
fn push(items: &mut Option<Items>, mut item: Item) {
    let items = items.get_or_insert_default();
    let Entry { named, key, .. } = &item.entry;
    let is_repeated = items.iter().any(|other| other.entry.is_counter(named, key));
    item.scope = (!is_repeated).then(|| item.store().scope(key));
    items.push(item);
}

impl Writes {
    #[inline(always)]
    pub fn send(self) -> Pending<Result<(), StoreError>> {
        match self {
            Self { settlements: None, kept: None } => Pending::ready(Ok(())),
            writes => writes.send_to_stores(),
        }
    }

    fn send_to_stores(self) -> Pending<Result<(), StoreError>> {
        let settlements = self.settlements.unwrap_or_default();
        let settled = Transaction::settle(settlements).finish(Transaction::into_result);
        let Some(kept) = self.kept else { return settled };
        offences::count_kept(kept).then(|counted| settled.map(|settled| settled.and(counted)))
    }
}
