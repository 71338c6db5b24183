use super::{Bill, Headers, Rejection, ResponseHeaders};
use crate::{Decision, Place, Receipt};

/// A request that may go on, and what it holds. It borrows nothing, so it can be kept until the
/// response has ended.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Pass {
    /// For handlers to read. `None` if the request was skipped.
    pub decision: Option<Decision>,
    /// To put on the response.
    pub fields: ResponseHeaders,
    /// To settle from the response, if the gate [reserves](super::Gate::reserve).
    pub receipt: Option<Receipt>,
    /// In place of the receipt, to put in the request's extensions, if the gate
    /// [settles later](super::Gate::settle_later).
    pub bill: Option<Bill>,
    /// To hold until the response's body has ended, and to put in the request's extensions.
    pub place: Place,
}

impl Pass {
    /// Lets a request go on, or refuses it.
    #[inline]
    pub(super) fn new(
        decision: Decision,
        mut receipt: Option<Receipt>,
        headers: Headers,
    ) -> Result<Self, Rejection> {
        if !decision.is_allowed() {
            return Err(Rejection::refusal(&decision, headers));
        }
        let place = receipt.as_mut().map(Receipt::take_place).unwrap_or_default();
        let fields = headers.fields(&decision);
        Ok(Self { fields, decision: Some(decision), receipt, bill: None, place })
    }

    #[inline]
    pub(super) fn holding(
        decision: Decision,
        place: Place,
        headers: Headers,
    ) -> Result<Self, Rejection> {
        Ok(Self { place, ..Self::new(decision, None, headers)? })
    }
}

/// What a response means for its request's charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// The charge stands.
    Keep,
    /// The request was free.
    Refund,
    /// This was its true cost.
    Cost(u64),
}

impl Settlement {
    /// Settles `receipt`, without waiting for the store.
    pub fn apply(self, receipt: Receipt) {
        match self {
            Self::Keep => drop(receipt.keep()),
            Self::Refund => drop(receipt.refund()),
            Self::Cost(cost) => drop(receipt.settle(cost)),
        }
    }
}
