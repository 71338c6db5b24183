//! How a gate makes a charge once it has been shaped.

use std::time::Duration;

use super::{Bill, Headers, Pass, Rejection};
use crate::{Charge, Decision, Pending, Place};

pub(super) type Admission = Result<Pass, Rejection>;

#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub headers: Headers,
    pub ending: Ending,
    pub max_delay: Option<Duration>,
}

/// What a pass has to correct its charge with. Each serves the one before it too.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    #[default]
    Nothing,
    Receipt,
    Bill,
}

impl Terms {
    #[inline]
    pub fn is_plain(self) -> bool {
        self.ending == Ending::Nothing && self.max_delay.is_none()
    }

    #[inline]
    pub fn holding(self, (decision, place): (Decision, Place)) -> Admission {
        Pass::holding(decision, place, self.headers)
    }

    pub fn make(self, charge: Charge) -> Pending<Admission> {
        let charge = match self.max_delay {
            Some(max_delay) => charge.delay(max_delay),
            None => charge,
        };
        if self.ending == Ending::Nothing {
            return charge.hold().map(move |held| self.holding(held));
        }
        charge.reserve().map(move |(decision, receipt)| {
            let mut pass = Pass::new(decision, Some(receipt), self.headers)?;
            if self.ending == Ending::Bill {
                pass.bill = pass.receipt.take().map(Bill::from);
            }
            Ok(pass)
        })
    }
}
