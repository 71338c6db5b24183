//! One counter of a list, on its way through a store.

use std::sync::Arc;
use std::thread::LocalKey;

use super::report::Judged;
use super::settings::Settings;
use crate::algorithm::{Held, Reading};
use crate::reused::{Reusable, Reused, Spares};
use crate::store::{Entry, Scope, Store};
use crate::{Algorithm, Standing};

pub(super) type Items = Reused<Vec<Item>>;

pub(super) struct Item {
    pub limiter: Arc<Settings>,
    /// Its operation is the one to send next.
    pub entry: Entry,
    pub cost: Cost,
    pub home: Home,
    /// Items of one scope can travel in one batch. One that has none travels alone.
    pub scope: Option<Scope>,
    pub progress: Progress,
    /// What the counter showed last.
    pub reading: Option<Reading>,
}

/// What the charges on one counter add up to.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub total: u64,
    /// How many of the charges are estimates, which settling replaces.
    pub estimates: u64,
    /// The cost of the others.
    pub flat: u64,
}

/// Where an item is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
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
    /// A shadow that was not judged, because the request was refused.
    Skipped,
}

impl Item {
    pub fn store(&self) -> &dyn Store {
        match self.home {
            Home::Store => &*self.limiter.store,
            Home::Local => self.limiter.local(),
        }
    }

    /// Sends its operation again, to the local store.
    pub fn move_to_local(&mut self) {
        self.home = Home::Local;
        self.scope = self.scope.map(|_| self.limiter.local().scope(&self.entry.key));
        self.progress = Progress::Waiting;
    }

    pub fn is_shadow(&self) -> bool {
        self.limiter.shadow
    }

    pub fn is_impossible(&self) -> bool {
        self.cost.total > self.entry.quota().burst
    }

    /// Each shadow limiter judges by itself.
    pub fn travels_with(&self, other: &Self) -> bool {
        let judge_together = match (self.is_shadow(), other.is_shadow()) {
            (false, false) => true,
            (true, true) => self.judged().is_sibling(other.judged()),
            _ => false,
        };
        self.shares_scope(other) && judge_together
    }

    pub fn shares_scope(&self, other: &Self) -> bool {
        self.scope.is_some() && self.scope == other.scope
    }

    /// For how many microseconds a unit can be taken back in full. A bucket gives back only what has
    /// not refilled.
    pub fn refundable_for(&self) -> u64 {
        match self.entry.quota().algorithm {
            Algorithm::TokenBucket => self.entry.named.meter.rate.span(1).micros,
            Algorithm::SlidingWindow | Algorithm::FixedWindow => u64::MAX,
        }
    }

    pub fn judged(&self) -> Judged<'_> {
        Judged { limiter: &self.limiter, key: &self.entry.key }
    }

    pub fn standing(&self) -> Standing {
        let name = &self.entry.named.name;
        let standing = match self.reading {
            Some(reading) => Standing::new(name, self.entry.quota(), reading),
            None => Standing::unknown(name, self.entry.quota(), self.cost.total),
        };
        standing.with_shadow(self.is_shadow())
    }
}

impl Reusable for Vec<Item> {
    fn spares() -> &'static LocalKey<Spares<Self>> {
        thread_local!(static SPARES: Spares<Vec<Item>> = const { Spares::new(None) });
        &SPARES
    }

    fn recycle(&mut self) -> usize {
        self.clear();
        self.capacity()
    }
}
