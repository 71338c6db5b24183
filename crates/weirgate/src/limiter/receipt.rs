use std::fmt;

use super::item::{Cost, Item, Items, Progress};
use super::receipt_bytes::{self, Record, VERSION};
use super::run::Run;
use crate::algorithm::{Held, Operation};
use crate::store::{Entry, NamedQuota, StoreError};
use crate::{Error, Limiter, Pending};

/// The right to correct one [reserved](crate::Charge::reserve) charge, once. Dropping it keeps the
/// charge as it is.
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
pub struct Receipt(Items);

impl Receipt {
    pub(super) fn new(run: Run) -> Self {
        let mut items = run.into_items();
        items.retain(|item| matches!(item.progress, Progress::Charged(_)));
        Self(items)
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

    /// Narrows the receipt to the limiters whose name `wanted` accepts. The other charges stand.
    #[must_use]
    pub fn only(mut self, wanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|item| wanted(item.entry.name()));
        self
    }

    fn correct(mut self, true_cost: impl Fn(Cost) -> u64) -> Pending<Result<(), StoreError>> {
        for item in self.0.iter_mut() {
            let cost = true_cost(item.cost);
            if let Progress::Charged(held) = item.progress
                && cost != held.cost
            {
                item.entry.operation = Operation::Settle { held, cost };
                item.progress = Progress::Waiting;
            }
        }
        self.0.retain(|item| item.progress == Progress::Waiting);
        Run::settle(self.0).finish(Run::into_result)
    }

    fn charges(&self) -> impl Iterator<Item = (&Item, Held)> {
        self.0.iter().filter_map(|item| match item.progress {
            Progress::Charged(held) => Some((item, held)),
            _ => None,
        })
    }

    /// The receipt as bytes, to be settled in another process that shares the store.
    ///
    /// The bytes hold the keys, and are neither secret nor signed. It is up to you that they are
    /// settled only once. A store in memory gives back only what it was charged itself, so after a
    /// restart nothing comes back.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        for (item, held) in self.charges() {
            receipt_bytes::write(item, held, &mut bytes);
        }
        bytes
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
        let mut rest = bytes.strip_prefix(&[VERSION]).ok_or_else(damaged)?;
        let mut items = Items::default();
        while !rest.is_empty() {
            let Record { name, quota, key, held, cost, home } =
                receipt_bytes::read(&mut rest).ok_or_else(damaged)?;
            let unknown =
                || Error::new(format!("the receipt is for {name:?}, which is unknown here"));
            let named = NamedQuota::new(name.into(), quota);
            items.push(Item {
                limiter: limiter(name).ok_or_else(unknown)?.0.for_this_thread(),
                entry: Entry::new(named, key, Operation::Check(held.cost)),
                cost,
                home,
                // The bytes may name a counter twice, and a batch must not.
                scope: None,
                progress: Progress::Charged(held),
                reading: None,
            });
        }
        Ok(Self(items))
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let charges =
            self.charges().map(|(item, held)| (item.entry.name(), item.entry.key, held.cost));
        f.debug_list().entries(charges).finish()
    }
}
