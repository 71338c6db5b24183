use std::sync::Arc;

use parking_lot::Mutex;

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
pub struct Bill(Arc<Mutex<Option<Receipt>>>);

impl Bill {
    /// Replaces the reserved cost with the true one, as [`Receipt::settle`] does. Only the first call
    /// counts. The answer need not be awaited.
    pub fn settle(&self, cost: u64) -> Pending<Result<(), StoreError>> {
        match self.take() {
            Some(receipt) => receipt.settle(cost),
            None => Pending::ready(Ok(())),
        }
    }

    /// Settles it by the response's head. [`Settlement::Keep`] leaves it open for the handler.
    pub fn apply(&self, settlement: Settlement) {
        if settlement != Settlement::Keep
            && let Some(receipt) = self.take()
        {
            settlement.apply(receipt);
        }
    }

    fn take(&self) -> Option<Receipt> {
        self.0.lock().take()
    }
}

impl From<Receipt> for Bill {
    fn from(receipt: Receipt) -> Self {
        Self(Arc::new(Mutex::new(Some(receipt))))
    }
}
