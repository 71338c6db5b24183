//! The rules that one request meets, and what it is charged.

use std::sync::Arc;

use smallvec::SmallVec;
use weirgate::store::StoreError;
use weirgate::{Charge, Decision, Key, Override, Pending, Place, Quota, Receipt};

use super::limit::Plan;
use super::rule::LimitingRule;

/// A rule that a request meets.
pub struct Match<'a> {
    pub rule: &'a Arc<LimitingRule>,
    pub key: Key,
    pub tier: Option<&'a Plan>,
    /// The one that applies.
    pub overridden: Option<Override>,
}

impl<'a> Match<'a> {
    pub fn new(rule: &'a Arc<LimitingRule>, key: Key, tier: Option<&'a Plan>) -> Self {
        Self { rule, key, tier, overridden: None }
    }

    /// An override beats the tier. One that names a tier which the rule lacks gives the base limit,
    /// unless it is for all the rules that have that tier.
    pub fn obey(&mut self, found: Override) {
        let tier = found.tier().map(|name| self.rule.limit.tiers.named(name.as_bytes()));
        let is_dormant = matches!(tier, Some(None));
        if !is_dormant || found.limiter().is_some() {
            self.tier = tier.flatten();
            self.overridden = Some(found).filter(|_| !is_dormant);
        }
    }

    /// The quotas of its override or its tier. There are none where the rule's own apply.
    fn plan(&self) -> impl Iterator<Item = Quota> {
        let of_override = self.overridden.iter().flat_map(Override::quotas);
        let of_tier = self.tier.iter().flat_map(|(_, quotas)| quotas.iter().copied());
        of_override.map(|quota| quota.with_algorithm(self.rule.limit.algorithm)).chain(of_tier)
    }

    pub fn takes_place(&self) -> bool {
        match self.plan().map(|quota| quota.is_in_flight()).max() {
            Some(takes_place) => takes_place,
            None => self.rule.limit.quotas.iter().any(Quota::is_in_flight),
        }
    }

    pub fn charge(&self) -> Charge {
        let charge = self.rule.limiter.charge(self.key).cost(self.rule.limit.cost);
        if self.tier.is_none() && self.overridden.is_none() {
            charge
        } else {
            charge.plan(self.plan())
        }
    }

    /// A charge on each counter that the key may have used, whatever its tier was.
    pub fn every_counter(&self) -> Charge {
        let Self { rule, key, .. } = *self;
        let tiers = rule.limit.tiers.plans.iter().map(Some).chain([None]);
        tiers.map(|tier| Self::new(rule, key, tier).charge()).fold(self.charge(), Charge::and)
    }
}

/// All the rules that one request meets, in the order of the file.
#[derive(Default)]
pub struct Matches<'a>(pub SmallVec<[Match<'a>; 2]>);

/// What a request holds besides its decision.
pub enum Charged {
    ForGood(Place),
    /// The response's status can undo a charge.
    Reserved(Receipt),
}

impl Matches<'_> {
    pub fn joined(&self) -> Option<Charge> {
        self.0.iter().map(Match::charge).reduce(Charge::and)
    }

    /// Charges them all or none.
    pub fn charge(&self) -> Option<Pending<(Decision, Charged)>> {
        let charge = self.joined()?;
        Some(if self.counting_by_status().next().is_none() {
            charge.hold().map(|(decision, place)| (decision, Charged::ForGood(place)))
        } else {
            charge.reserve().map(|(decision, receipt)| (decision, Charged::Reserved(receipt)))
        })
    }

    /// The rules that have `count_on`.
    pub fn counting_by_status(&self) -> impl Iterator<Item = &Arc<LimitingRule>> + Clone {
        self.0.iter().map(|found| found.rule).filter(|rule| !rule.limit.count_on.is_empty())
    }
}

/// Refunds those of `rules` that do not count `status`, without waiting for the store. The answer comes
/// when any ban that the others have earned has begun.
pub fn settle_by_status<'a>(
    mut receipt: Receipt,
    rules: impl Iterator<Item = &'a Arc<LimitingRule>> + Clone,
    status: u16,
) -> Pending<Result<(), StoreError>> {
    let is_free = |name: &str| {
        rules.clone().any(|rule| rule.limiter.name() == name && !rule.limit.counts(status))
    };
    drop(receipt.split_off(is_free).refund());
    receipt.keep()
}
