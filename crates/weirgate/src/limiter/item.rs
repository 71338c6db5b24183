//! One counter's progress through a transaction.

use std::sync::Arc;
use std::thread::LocalKey;

use super::part::Part;
use super::report::LimiterKey;
use super::settings::Settings;
use crate::algorithm::{CounterState, Held, Mark, Operation, Window, slots};
use crate::quota::Kind;
use crate::reused::{Reusable, Reused, Spares};
use crate::store::{Entry, NamedQuota, Scope, Store};
use crate::{Quota, QuotaStatus};

pub(super) type Items = Reused<Vec<Item>>;

#[derive(Clone)]
pub(super) struct Item {
    pub limiter: Arc<Settings>,
    /// The counter, with the operation to send next.
    pub entry: Entry,
    pub cost: Cost,
    pub location: Location,
    /// Items of one scope can share a batch. An item without a scope is sent alone.
    pub scope: Option<Scope>,
    pub progress: Progress,
    /// The counter's state in the last reply.
    pub state: Option<CounterState>,
    /// The current window of a calendar quota.
    pub window: Option<Window>,
    /// The microseconds left of the key's ban from this limiter.
    pub ban: Option<u64>,
    /// The microseconds left of the key's pause.
    pub pause: Option<u64>,
    /// Whether the store may have applied the charge, although the item is counted locally.
    pub is_in_doubt: bool,
}

/// What the charges on one counter add up to.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub total: u64,
    /// How many of the charges are estimates, which settling replaces.
    pub estimates: u64,
    /// The cost of the charges that are not estimates.
    pub flat: u64,
    /// Whether any of the charges was given a cost.
    pub is_given: bool,
}

impl Cost {
    #[inline(always)]
    pub fn add(&mut self, quota: Quota, part: &Part<'_>, is_estimate: bool) {
        let cost = part.amount(quota);
        if quota.is_concurrency() {
            // A request takes one slot, whatever its cost.
            self.total = 1;
        } else {
            self.total = self.total.saturating_add(cost);
            self.estimates += u64::from(is_estimate);
            self.flat += if is_estimate { 0 } else { cost };
            self.is_given |= part.is_given();
        }
    }
}

/// Where an item is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Location {
    Store,
    /// In the limiter's local store, because the real one failed.
    Local,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Waiting,
    /// In the batch that is under way.
    Sent,
    Charged(Held),
    /// Nothing is left to do, and no charge is held.
    Done,
    /// A shadow item that was not checked, because the request was refused.
    Skipped,
}

impl Item {
    /// A new item, waiting to be sent to its limiter's store.
    pub fn new(limiter: Arc<Settings>, entry: Entry, scope: Option<Scope>) -> Self {
        Self {
            limiter,
            entry,
            cost: Cost::default(),
            location: Location::Store,
            scope,
            progress: Progress::Waiting,
            state: None,
            window: None,
            ban: None,
            pause: None,
            is_in_doubt: false,
        }
    }

    /// For a calendar quota, points the item at the counter of the current window.
    pub fn enter_window(&mut self) {
        self.enter_window_if(|_| true);
    }

    pub fn enter_window_if(&mut self, is_wanted: impl FnOnce(&Window) -> bool) {
        let now = || self.limiter.store.clock().unix_micros();
        let window = self.entry.quota().is_calendar().then(|| self.entry.named.window_at(now()));
        self.window = window.flatten().filter(is_wanted);
        self.entry.term = match self.window {
            Some(window) if self.limiter.memory.is_some() => window.term_in_memory(),
            Some(window) => window.term_in_shared_store(),
            None => self.entry.term,
        };
    }

    /// Gives the item a new holder id, under which it takes a concurrency slot.
    pub fn become_holder(&mut self) {
        self.entry.term = match self.limiter.memory {
            Some(_) => slots::holder_in_memory(),
            None => slots::new_holder(self.limiter.lease),
        };
    }

    pub fn holds_slot(&self) -> bool {
        self.entry.quota().is_concurrency() && matches!(self.progress, Progress::Charged(_))
    }

    /// The operation that frees the item's slot. It is safe to send even if no slot was taken.
    pub fn release(&self) -> Operation {
        let held = match self.progress {
            Progress::Charged(held) => held,
            _ => Held { cost: 1, mark: Mark::default() },
        };
        Operation::Settle { held, cost: 0 }
    }

    /// Keeps renewing the lease of the item's slot, until the slot is freed.
    pub fn renew_while_held(&self) {
        let Settings { store, backlog, leases, .. } = &*self.limiter;
        let store = match self.location {
            Location::Store => store.clone(),
            Location::Local => Arc::new(self.limiter.local().clone()),
        };
        let release = Entry { operation: self.release(), group: 0, ..self.entry.clone() };
        leases.add(store, release, backlog);
    }

    /// Queues the item for its store again, with another operation.
    pub fn send(&mut self, operation: Operation) {
        self.entry.operation = operation;
        self.progress = Progress::Waiting;
        self.skip_if_unlimited();
    }

    /// No store is asked about a quota that is not one.
    pub fn skip_if_unlimited(&mut self) {
        if self.entry.quota() == Quota::UNLIMITED {
            self.progress = Progress::Done;
            self.state = Some(CounterState::new(self.entry.quota().burst, 0, 0));
        }
    }

    /// Turns the state into a refusal if more has been spent than the quota allows. A sliding
    /// window or a bucket recovers gradually, so the item then queues a peek for the exact wait.
    pub fn refuse_if_overdrawn(&mut self) {
        let prepared = &self.entry.named.prepared;
        let quota = prepared.quota;
        let is_overdrawn = |state: &CounterState| quota.burst == 0 || prepared.is_overdrawn(*state);
        let Some(state) = self.state.filter(is_overdrawn) else { return };
        let cost = self.cost.total.max(1);
        if cost > quota.burst {
            self.state = Some(state.cost_too_high());
        } else if !quota.is_concurrency() {
            self.state = Some(state.refused_for(state.reset));
            if matches!(quota.kind, Kind::Sliding | Kind::Bucket) && !self.is_shadow() {
                self.send(Operation::Peek(cost));
            }
        }
    }

    /// The counter of the key's kept charges, if the limiter bans for those.
    pub fn kept_counter(&self) -> Option<NamedQuota> {
        let quota = self.entry.quota();
        let is_counted = self.limiter.bans_for_kept_charges() && quota.can_earn_ban();
        let name = || format!("{}#kept", &**self.limiter.quotas.name());
        is_counted.then(|| NamedQuota::new(name().as_str().into(), quota))
    }

    pub fn look_up_ban(&mut self) {
        self.ban = self.limiter.ban_of(&self.entry.key).map(|ban| crate::clock::micros(ban.ttl()));
    }

    pub fn look_up_pause(&mut self) {
        self.pause = self.limiter.pause_of(&self.entry.key).map(crate::clock::micros);
    }

    /// The counter's state, with no room during a pause.
    pub fn state_with_pause(&self) -> Option<CounterState> {
        self.state.map(|state| self.pause.map_or(state, |pause| state.paused(pause)))
    }

    pub fn store(&self) -> &dyn Store {
        match self.location {
            Location::Store => &*self.limiter.store,
            Location::Local => self.limiter.local(),
        }
    }

    /// Sends the item's operation again, to the local store.
    pub fn move_to_local(&mut self) {
        self.location = Location::Local;
        self.scope = self.scope.map(|_| self.limiter.local().scope(&self.entry.key));
        self.progress = Progress::Waiting;
    }

    pub fn is_shadow(&self) -> bool {
        self.limiter.shadow
    }

    pub fn is_impossible(&self) -> bool {
        self.cost.total > self.entry.quota().burst
    }

    /// Whether both items belong in one group of a batch. Each shadow limiter has its own group.
    pub fn travels_with(&self, other: &Self) -> bool {
        let judge_together = match (self.is_shadow(), other.is_shadow()) {
            (false, false) => true,
            (true, true) => self.limiter_key().is_sibling(other.limiter_key()),
            _ => false,
        };
        self.shares_scope(other) && judge_together
    }

    pub fn shares_scope(&self, other: &Self) -> bool {
        self.scope.is_some() && self.scope == other.scope
    }

    /// For how many microseconds a unit can be refunded in full. A bucket gives back only what has
    /// not refilled.
    pub fn refundable_for(&self) -> u64 {
        let prepared = &self.entry.named.prepared;
        if prepared.quota.is_bucket() { prepared.rate.span(1).micros } else { u64::MAX }
    }

    pub fn limiter_key(&self) -> LimiterKey<'_> {
        LimiterKey { limiter: &self.limiter, key: &self.entry.key }
    }

    pub fn status(&self) -> QuotaStatus {
        let name = &self.entry.named.name;
        let status = match self.state {
            Some(state) => QuotaStatus::new(name, self.entry.quota(), state),
            None => QuotaStatus::unknown(name, self.entry.quota(), self.cost.total),
        };
        let status = status.with_shadow(self.is_shadow());
        let status = match self.pause {
            Some(pause) => status.paused(pause),
            None => status,
        };
        match self.ban {
            Some(ban) => status.banned(ban),
            None => status,
        }
    }
}

impl Reusable for Vec<Item> {
    fn spares() -> &'static LocalKey<Spares<Self>> {
        thread_local!(static SPARES: Spares<Vec<Item>> = const { Spares::new(Vec::new()) });
        &SPARES
    }

    fn recycle(&mut self) -> usize {
        self.clear();
        self.capacity()
    }
}
