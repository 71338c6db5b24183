//! Holding a request's places in flight.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::fast_path;
use super::item::{Item, Items, Progress};
use super::part::Part;
use super::transaction::Transaction;
use crate::algorithm::{Held, Mark, Operation, Term};
use crate::store::{Entry, Store};

/// Holds a request's place in each quota such as `4 at once`, until it is dropped. It comes from
/// [`hold`](crate::Charge::hold).
///
/// ```
/// let downloads = weirgate::Limiter::new("downloads", "1 at once".parse()?);
///
/// let (decision, place) = downloads.hold("alice").wait();
/// assert!(decision.is_allowed());
/// assert!(!downloads.peek("alice").wait().is_allowed());
///
/// drop(place);
/// assert!(downloads.peek("alice").wait().is_allowed());
/// # Ok::<(), weirgate::Error>(())
/// ```
///
/// Clones hold the same place, which is free when the last is gone. In a shared store it is a
/// [lease](crate::Limiter::with_lease), which is renewed in the background.
///
/// The middleware holds it until the response's body ends, and puts a clone in the request's
/// extensions. A handler whose work goes on after that, as on a WebSocket, takes that clone along.
#[derive(Clone, Default)]
#[doc(alias("permit", "concurrency"))]
#[must_use = "the place is free again as soon as this is dropped"]
pub struct Place(Option<Arc<Holding>>);

struct Holding {
    /// They are charged, and each is in flight.
    items: Items,
    joined: Vec<Place>,
}

impl Place {
    /// Takes those of `items` that hold a place.
    pub(super) fn take_from(items: &mut Items) -> Self {
        if !items.iter().any(Item::holds_place) {
            return Self(None);
        }
        let mut held = Items::default();
        held.extend(items.extract_if(.., |item| item.holds_place()));
        for item in held.iter().filter(|item| item.limiter.memory.is_none()) {
            item.limiter.leases.add(item);
        }
        Self(Some(Arc::new(Holding { items: held, joined: Vec::new() })))
    }

    /// Those that `holder` has just taken [at once](super::fast_path).
    pub(super) fn in_memory(parts: &[Part], holder: Term) -> Self {
        let mut held = Items::default();
        for part in parts {
            let Some(memory) = &part.limiter.memory else { continue };
            let mark = Mark { store: memory.counters().id, ..Mark::default() };
            for named in part.quotas().iter().filter(|named| named.quota().is_concurrency()) {
                let entry = Entry {
                    term: holder,
                    ..Entry::new(named.clone(), part.key, Operation::Check(1))
                };
                let item = Item::new(part.limiter.clone(), entry, Some(memory.scope(&part.key)));
                held.push(Item { progress: Progress::Charged(Held { cost: 1, mark }), ..item });
            }
        }
        Self((!held.is_empty()).then(|| Arc::new(Holding { items: held, joined: Vec::new() })))
    }

    /// Says that the place stays taken when it is given up.
    pub(super) fn hand_over(&self) {
        for item in self.0.iter().flat_map(|holding| holding.items.iter()) {
            item.limiter.leases.hand_over(item);
        }
    }

    /// Adds its items to `items`, which then answer for them. It must have no clones.
    pub(super) fn give_up_to(self, items: &mut Items) {
        if let Some(mut holding) = self.0.and_then(Arc::into_inner) {
            holding.stop_renewing();
            items.append(&mut holding.items);
        }
    }

    /// Holds both. Under several layers, the place in a request's extensions is that of them all.
    pub fn and(self, other: Self) -> Self {
        match (self.is_held(), other.is_held()) {
            (true, true) => {
                Self(Some(Arc::new(Holding { items: Items::default(), joined: vec![self, other] })))
            }
            (true, false) => self,
            (false, _) => other,
        }
    }

    /// Whether it holds anything. It does not after a refusal, or if no quota is in flight.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.0.is_some()
    }
}

impl Holding {
    fn stop_renewing(&self) {
        for item in self.items.iter().filter(|item| item.limiter.memory.is_none()) {
            item.limiter.leases.remove(item);
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.items.retain(|item| fast_path::try_release(item).is_none());
        if !self.items.is_empty() {
            self.stop_renewing();
            drop(Transaction::release(std::mem::take(&mut self.items)));
        }
    }
}

// It has no state that a panic could leave half changed. The bodies that hold it must stay unwind safe.
impl UnwindSafe for Place {}
impl RefUnwindSafe for Place {}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = self.0.iter().flat_map(|holding| holding.items.iter());
        let joined = self.0.iter().flat_map(|holding| &holding.joined);
        f.debug_list()
            .entries(items.map(|item| (item.entry.name(), item.entry.key)))
            .entries(joined)
            .finish()
    }
}
