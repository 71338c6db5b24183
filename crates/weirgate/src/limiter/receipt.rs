use std::fmt;

use super::item::{Cost, Item, Items, Progress};
use super::offences;
use super::place::Place;
use super::receipt_bytes::{self, Record};
use super::transaction::Transaction;
use crate::algorithm::{Held, Operation};
use crate::store::{Entry, NamedQuota, StoreError};
use crate::{Decision, Error, Limiter, Pending};

/// The right to correct one [reserved](crate::Charge::reserve) charge, once. Dropping it keeps the
/// charge as it is.
///
/// It also holds the request's [`Place`], until it is settled or dropped.
///
/// ```
/// let tokens = weirgate::Limiter::new("tokens", "1000/1m".parse()?);
///
/// let (decision, receipt) = tokens.charge("alice").cost(800).reserve().wait();
/// assert_eq!(decision.remaining(), 200);
///
/// receipt.settle(300).wait()?;
/// assert_eq!(tokens.peek("alice").wait().remaining(), 700);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Receipt {
    /// They are charged. In a receipt from bytes, some may have places, which nobody renews.
    items: Items,
    place: Place,
}

impl Receipt {
    pub(super) fn new(transaction: Transaction) -> Self {
        let mut items = transaction.into_items();
        items.retain(|item| matches!(item.progress, Progress::Charged(_)));
        Self { place: Place::take_from(&mut items), items }
    }

    pub(super) fn with_decision(transaction: Transaction) -> (Decision, Self) {
        (transaction.report(), Self::new(transaction))
    }

    /// Replaces the reserved cost with the true one.
    ///
    /// What is above the estimate is charged now, even past the limit. What is below comes back,
    /// as far as the charge still holds it: a window that has passed, or tokens that have refilled,
    /// are not given twice.
    ///
    /// If only some of the joined charges were given a [`cost`](crate::Charge::cost), only those
    /// change. So one receipt can cover a limit on tokens and a limit on requests.
    pub fn settle(self, cost: u64) -> Pending<Result<(), StoreError>> {
        self.correct(|reserved| {
            reserved.estimates.saturating_mul(cost).saturating_add(reserved.flat)
        })
    }

    /// Gives back all that the charges still hold.
    pub fn refund(self) -> Pending<Result<(), StoreError>> {
        self.correct(|_| 0)
    }

    /// Says that the charges stand as they are. That differs from dropping the receipt only where
    /// [bans are for kept charges](crate::Bans::for_kept_charges).
    pub fn keep(self) -> Pending<Result<(), StoreError>> {
        self.correct(|reserved| reserved.total)
    }

    /// Takes out the place, so that it can be held for longer than the cost is open.
    pub fn take_place(&mut self) -> Place {
        std::mem::take(&mut self.place)
    }

    /// Narrows the receipt to the limiters whose name `wanted` accepts. The other charges stand. It keeps
    /// all its places.
    #[must_use]
    pub fn only(mut self, wanted: impl Fn(&str) -> bool) -> Self {
        self.items.retain(|item| item.holds_place() || wanted(item.entry.name()));
        self
    }

    /// Moves the charges of the limiters whose name `wanted` accepts to a receipt of their own.
    #[must_use]
    pub fn split_off(&mut self, wanted: impl Fn(&str) -> bool) -> Self {
        let mut items = Items::default();
        items.extend(
            self.items.extract_if(.., |item| !item.holds_place() && wanted(item.entry.name())),
        );
        Self { items, place: Place::default() }
    }

    fn correct(self, true_cost: impl Fn(Cost) -> u64) -> Pending<Result<(), StoreError>> {
        let mut items = self.into_items();
        let mut kept: Option<Items> = None;
        for item in items.iter_mut() {
            let Progress::Charged(held) = item.progress else { continue };
            let cost = if item.holds_place() { 0 } else { true_cost(item.cost) };
            if let Some(keeping) = offences::keeping(item, cost) {
                kept.get_or_insert_default().push(keeping);
            }
            // What is above the estimate is charged now, and a refund belongs to its own window.
            if cost > held.cost {
                item.enter_window();
            }
            if cost != held.cost {
                item.send(Operation::Settle { held, cost });
            }
        }
        items.retain(|item| item.progress == Progress::Waiting);
        let settled = Transaction::settle(items).finish(Transaction::into_result);
        let Some(kept) = kept else { return settled };
        offences::count_kept(kept).then(|counted| settled.map(|settled| settled.and(counted)))
    }

    /// With those of its place, which is then no longer held for it.
    fn into_items(self) -> Items {
        let Self { mut items, place } = self;
        place.give_up_to(&mut items);
        items
    }

    /// Starts the lease of its places afresh, if it comes [from bytes](Self::from_bytes). It says whether
    /// it has places, and all were still held. One whose lease has run out is not taken again.
    pub fn renew(&self) -> Pending<Result<bool, StoreError>> {
        if self.place.is_held() {
            return Pending::ready(Ok(true));
        }
        renew(self.items.iter())
    }

    /// The receipt as bytes, to be settled in another process that shares the store.
    ///
    /// The bytes hold the keys, and are neither secret nor signed. It is up to you that they are
    /// settled only once. A store in memory gives back only what it was charged itself, so after a
    /// restart nothing comes back.
    ///
    /// Its places are then held only until their [lease](Limiter::with_lease) ends, unless it is
    /// [renewed](Self::renew). If you have held it for a while, as little as half a lease may be left.
    pub fn into_bytes(self) -> Vec<u8> {
        self.place.hand_over();
        let items = self.into_items();
        // In memory a place has had no end so far.
        drop(renew(items.iter().filter(|item| item.limiter.memory.is_some())));
        receipt_bytes::write(charges(&items))
    }

    /// Reads what [`into_bytes`](Self::into_bytes) wrote. `limiter` finds a limiter by its name.
    ///
    /// # Errors
    ///
    /// If the bytes are not a receipt, or a limiter is not found.
    pub fn from_bytes(
        bytes: &[u8],
        limiter: impl Fn(&str) -> Option<Limiter>,
    ) -> Result<Self, Error> {
        let damaged = || Error::new("this is not a receipt, or it is damaged");
        let mut rest = receipt_bytes::records(bytes).ok_or_else(damaged)?;
        let mut items = Items::default();
        while !rest.is_empty() {
            let Record { name, quota, key, held, cost, home, term } =
                receipt_bytes::read(&mut rest).ok_or_else(damaged)?;
            let unknown =
                || Error::new(format!("the receipt is for {name:?}, which is unknown here"));
            let limiter = limiter(name).ok_or_else(unknown)?.0.for_this_thread();
            let entry =
                Entry::new(NamedQuota::new(name.into(), quota), key, Operation::Check(held.cost));
            // The bytes may name a counter twice, and a batch must not.
            let item = Item::new(limiter, Entry { term, ..entry }, None);
            items.push(Item { cost, home, progress: Progress::Charged(held), ..item });
        }
        Ok(Self { items, place: Place::default() })
    }
}

fn charges(items: &[Item]) -> impl Iterator<Item = (&Item, Held)> + Clone {
    items.iter().filter_map(|item| match item.progress {
        Progress::Charged(held) => Some((item, held)),
        _ => None,
    })
}

fn renew<'a>(items: impl Iterator<Item = &'a Item>) -> Pending<Result<bool, StoreError>> {
    let mut renewals = Items::default();
    renewals.extend(items.filter(|item| item.holds_place()).cloned());
    for item in renewals.iter_mut() {
        item.entry.term.lifetime = item.limiter.lease;
        item.send(Operation::Renew { revives: false });
    }
    Transaction::settle(renewals).finish(|transaction| {
        let is_held = |item: &Item| item.state.is_some_and(|state| state.has_room());
        let all_held = !transaction.items().is_empty() && transaction.items().iter().all(is_held);
        transaction.into_result().map(|()| all_held)
    })
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let charges =
            charges(&self.items).map(|(item, held)| (item.entry.name(), item.entry.key, held.cost));
        f.debug_list().entries(charges).finish()
    }
}
