use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Settlement;
use crate::store::StoreError;
use crate::{Pending, Receipt};

/// A request's open charge, which its handler settles once the true cost is known.
///
/// Middleware that [settles later](super::Gate::settle_later) puts it in the request's extensions.
/// In axum and actix-web it is an extractor.
/// Clones share the charge, so a stream can take one along. If all are dropped unsettled, as when the
/// client leaves, the reserved cost stands.
///
/// ```
/// use weirgate::http::Bill;
///
/// let tokens = weirgate::Limiter::new("tokens", "1000/1m".parse()?);
/// let (_, receipt) = tokens.charge("alice").cost(800).reserve().wait();
///
/// let bill = Bill::from(receipt);
/// bill.settle(300).wait()?;
/// assert_eq!(tokens.peek("alice").wait().remaining(), 700);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Bill(SmallVec<[Arc<Mutex<OpenCharge>>; 1]>);

#[derive(Debug)]
struct OpenCharge {
    receipt: Option<Receipt>,
    /// Whether the response's head has said that it counts.
    is_kept: bool,
}

impl Bill {
    /// Replaces the reserved cost with the true one, as [`Receipt::settle`] does. Only the first call
    /// of this or [`refund`](Self::refund) counts. The answer need not be awaited.
    pub fn settle(&self, cost: u64) -> Pending<Result<(), StoreError>> {
        self.close(|receipt| receipt.settle(cost))
    }

    /// Makes the request free, as [`Receipt::refund`] does.
    pub fn refund(&self) -> Pending<Result<(), StoreError>> {
        self.close(Receipt::refund)
    }

    /// One bill for both. Under several layers that settle later, a handler's bill is for them all.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Settles it by the response's head, as middleware does. [`Settlement::Keep`] leaves it open for
    /// the handler, and [keeps](Receipt::keep) the charge if the handler does not settle it.
    pub fn apply(&self, settlement: Settlement) {
        match settlement {
            Settlement::Keep => self.0.iter().for_each(|charge| charge.lock().is_kept = true),
            Settlement::Refund => drop(self.refund()),
            Settlement::Cost(cost) => drop(self.settle(cost)),
        }
    }

    fn close(
        &self,
        close: impl Fn(Receipt) -> Pending<Result<(), StoreError>>,
    ) -> Pending<Result<(), StoreError>> {
        let receipts = self.0.iter().filter_map(|charge| charge.lock().receipt.take());
        receipts.map(close).fold(Pending::ready(Ok(())), |earlier, later| {
            earlier.then(|earlier| later.map(|later| earlier.and(later)))
        })
    }
}

impl From<Receipt> for Bill {
    fn from(receipt: Receipt) -> Self {
        let charge = OpenCharge { receipt: Some(receipt), is_kept: false };
        Self([Arc::new(Mutex::new(charge))].into())
    }
}

impl Drop for OpenCharge {
    fn drop(&mut self) {
        if let Some(receipt) = self.receipt.take_if(|_| self.is_kept) {
            drop(receipt.keep());
        }
    }
}
