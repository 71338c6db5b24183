//! The rules that one request meets, and what it is charged.

use std::sync::Arc;

use smallvec::SmallVec;
use weirgate::{Charge, Decision, Key, Pending, Receipt};

use super::limit::Plan;
use super::rule::LimitingRule;

/// A rule that a request meets.
pub struct Match<'a> {
    pub rule: &'a Arc<LimitingRule>,
    pub key: Key,
    pub tier: Option<&'a Plan>,
}

impl Match<'_> {
    pub fn charge(&self) -> Charge {
        let charge = self.rule.limiter.charge(self.key).cost(self.rule.limit.cost);
        match self.tier {
            Some((_, quotas)) => charge.plan(quotas.iter().copied()),
            None => charge,
        }
    }
}

/// All the rules that one request meets, in the order of the file.
#[derive(Default)]
pub struct Matches<'a>(pub SmallVec<[Match<'a>; 2]>);

impl Matches<'_> {
    /// Charges them all or none, with a receipt if the response's status can undo a charge.
    pub fn charge(&self) -> Option<Pending<(Decision, Option<Receipt>)>> {
        let charge = self.0.iter().map(Match::charge).reduce(Charge::and)?;
        Some(if self.counting_by_status().next().is_none() {
            charge.check().map(|decision| (decision, None))
        } else {
            charge.reserve().map(|(decision, receipt)| (decision, Some(receipt)))
        })
    }

    /// The rules that have `count_on`.
    pub fn counting_by_status(&self) -> impl Iterator<Item = &Arc<LimitingRule>> + Clone {
        self.0.iter().map(|found| found.rule).filter(|rule| !rule.limit.count_on.is_empty())
    }
}

/// Refunds those of `rules` that do not count `status`, without waiting for the store.
pub fn refund_uncounted<'a>(
    receipt: Receipt,
    rules: impl Iterator<Item = &'a Arc<LimitingRule>> + Clone,
    status: u16,
) {
    let is_free = |name: &str| {
        rules.clone().any(|rule| rule.limiter.name() == name && !rule.limit.counts(status))
    };
    drop(receipt.only(is_free).refund());
}
