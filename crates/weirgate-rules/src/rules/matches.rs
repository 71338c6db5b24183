//! The rules that one request meets, and what it is charged.

use std::sync::Arc;

use weirgate::http::{Head, Rejection};
use weirgate::store::StoreError;
use weirgate::{Charge, Decision, Key, Override, Pending, Quota, QuotaStatus, Receipt};

use super::endpoint::Endpoint;
use super::model_call::ModelCall;
use super::request::Request;
use super::rule::LimitingRule;
use super::tiers::Tier;
use super::written_quota::with_default;

/// A rule that a request meets.
pub struct Match<'a> {
    pub rule: &'a Arc<LimitingRule>,
    /// The client's own, even where it shares a counter.
    pub key: Key,
    pub tier: Option<&'a Tier>,
    /// If the rule counts a model's tokens. The box keeps other rules' matches small.
    pub model: Option<Box<ModelCall>>,
    /// The one that applies.
    pub overridden: Option<Override>,
}

impl<'a> Match<'a> {
    pub fn new(rule: &'a Arc<LimitingRule>, key: Key, tier: Option<&'a Tier>) -> Self {
        Self { rule, key, tier, model: None, overridden: None }
    }

    #[inline]
    pub(super) fn of(
        rule: &'a Arc<LimitingRule>,
        request: &Request<'_, impl Head>,
    ) -> Result<Self, Rejection> {
        let (key, tier) = rule.limit.identify(request, &rule.conditions)?;
        let model = rule.limit.is_for_model().then(|| ModelCall::read(rule, request));
        Ok(Self { rule, key, tier, model: model.transpose()?, overridden: None })
    }

    /// It means something only if the rule counts a model's tokens.
    pub fn endpoint(&self) -> Endpoint {
        self.model.as_ref().map(|call| call.endpoint).unwrap_or_default()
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
        let of_tier = self.tier.iter().flat_map(|tier| tier.quotas.iter().copied());
        of_override.map(|&quota| with_default(quota, self.rule.limit.algorithm)).chain(of_tier)
    }

    /// Those that it is judged by.
    fn quotas(&self) -> impl Iterator<Item = Quota> {
        let own = self.plan().next().is_none().then_some(&self.rule.limit.quotas);
        self.plan().chain(own.into_iter().flatten().copied())
    }

    pub fn takes_place(&self) -> bool {
        self.quotas().any(|quota| quota.is_concurrency())
    }

    /// What it is charged first. An estimate never asks for more than could pass.
    #[inline]
    pub fn cost(&self) -> u64 {
        match &self.model {
            Some(call) => self.cut_to_fit(call.estimate.total).min(call.ceiling),
            None if self.rule.limit.cost_source.is_some() => self.cut_to_fit(self.rule.limit.cost),
            None => self.rule.limit.cost,
        }
    }

    fn cut_to_fit(&self, cost: u64) -> u64 {
        let bursts =
            self.quotas().filter(|quota| !quota.is_concurrency()).map(|quota| quota.burst());
        bursts.fold(cost, u64::min).max(self.endpoint().runs_model().into())
    }

    /// What it costs at least if the response does not tell.
    pub fn cost_if_unread(&self) -> u64 {
        let Some(call) = &self.model else { return self.cost() };
        self.cut_to_fit(call.estimate.total).max(call.estimate.prompt)
    }

    /// Lowers the part of its estimate that is a guess to what the key has left.
    async fn fit_guess(&mut self) {
        let Some(call) = &self.model else { return };
        let firm = self.cut_to_fit(call.estimate.firm);
        if firm >= self.cost() {
            return;
        }
        let decision = self.charge().cost(0).peek().await;
        let rates =
            decision.quotas().iter().filter(|quota_status| !quota_status.quota().is_concurrency());
        let left = rates.map(QuotaStatus::remaining).min().unwrap_or(u64::MAX);
        // Requests that wait for room would all pass together if each asked for next to nothing.
        if (left >= firm || self.rule.limit.max_delay.is_none())
            && let Some(call) = &mut self.model
        {
            call.ceiling = left.max(firm);
        }
    }

    /// The key that is counted. One that is banned stays itself, and so is refused.
    #[inline]
    pub fn counter(&self) -> Key {
        let limiter = &self.rule.limiter;
        let is_banned = || {
            let ban = limiter.registry().find_ban(limiter.name(), &self.key);
            ban.is_some_and(|ban| self.rule.limit.shadow || !ban.is_shadow())
        };
        self.tier.and_then(|tier| tier.shared).filter(|_| !is_banned()).unwrap_or(self.key)
    }

    pub fn charge(&self) -> Charge {
        self.charge_to(self.counter())
    }

    #[inline]
    fn charge_to(&self, key: Key) -> Charge {
        let charge = self.rule.limiter.charge(key).cost(self.cost());
        if self.tier.is_none() && self.overridden.is_none() {
            charge
        } else {
            charge.plan(self.plan())
        }
    }

    /// A charge on each counter of its own that the key may have used, whatever its tier was.
    pub fn own_counters(&self) -> Charge {
        let Self { rule, key, .. } = *self;
        let tiers = rule.limit.tiers.all.iter().map(Some).chain([None]);
        let charges = tiers.map(|tier| Self::new(rule, key, tier).charge_to(key));
        charges.fold(self.charge_to(key), Charge::and)
    }
}

/// All the rules that one request meets, in the order of the file.
#[derive(Default)]
pub struct Matches<'a>(pub Vec<Match<'a>>);

impl Matches<'_> {
    /// So that no key with room is refused for a guess.
    pub async fn fit_guesses(&mut self) {
        for found in &mut self.0 {
            found.fit_guess().await;
        }
    }

    pub fn joined(&self) -> Option<Charge> {
        self.0.iter().map(Match::charge).reduce(Charge::and)
    }

    /// Those that had no room in `decision`, which is on their joined charges.
    pub fn without_room<'d>(
        &self,
        decision: &'d Decision,
    ) -> impl Iterator<Item = (&Match<'_>, &'d QuotaStatus)> {
        let all = self.0.iter().zip(decision.charges());
        all.filter_map(|(found, quota_status)| {
            Some((found, quota_status.filter(|its| !its.has_room())?))
        })
    }

    pub fn may_wait(&self) -> bool {
        self.0.iter().any(|found| found.rule.limit.max_delay.is_some())
    }

    /// Each rule with its `max_delay`.
    pub fn joined_with_delays(&self) -> Option<Charge> {
        let charges = self.0.iter().map(|found| match found.rule.limit.max_delay {
            Some(max_delay) => found.charge().delay(max_delay),
            None => found.charge(),
        });
        charges.reduce(Charge::and)
    }

    /// Those whose cost is from the answer.
    pub fn metered(&self) -> impl Iterator<Item = &Match<'_>> {
        self.0.iter().filter(|found| found.rule.limit.cost_source.is_some())
    }

    /// Whether the response can correct a charge.
    pub fn need_receipt(&self) -> bool {
        self.counting_by_status().next().is_some() || self.metered().next().is_some()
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
