//! The rules that a request matches, and the charges that follow from them.

use std::sync::Arc;

use smallvec::SmallVec;
use weirgate::charge::{Delayed, Joined};
use weirgate::http::{Head, Rejection, Settlement};
use weirgate::{
    Charge, Decision, Key, Override, Pending, Permit, Quota, QuotaStatus, Refusal, Settling,
};

use super::endpoint::Endpoint;
use super::limit::Limit;
use super::model_call::ModelCall;
use super::request::Request;
use super::rule::LimitingRule;
use super::tiers::Tier;
use super::written_quota::with_default;

/// A rule that a request matches, with the request's key and tier.
pub struct Match<'a> {
    pub rule: &'a Arc<LimitingRule>,
    /// The client's own key, even if its tier shares one counter.
    pub key: Key,
    pub tier: Option<&'a Tier>,
    /// Set if the rule counts a model's tokens. The box keeps other rules' matches small.
    pub model: Option<Box<ModelCall>>,
    /// The override that applies to the key.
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

    /// Meaningful only if the rule counts a model's tokens.
    pub fn endpoint(&self) -> Endpoint {
        self.model.as_ref().map(|call| call.endpoint).unwrap_or_default()
    }

    /// An override replaces the request's tier. If it names a tier that the rule lacks, an override for this
    /// rule gives the base limit, and an override for all rules is ignored.
    pub fn apply_override(&mut self, found: Override) {
        let tier = found.tier().map(|name| self.rule.limit.tiers.named(name.as_bytes()));
        let is_dormant = matches!(tier, Some(None));
        if !is_dormant || found.limiter().is_some() {
            self.tier = tier.flatten();
            self.overridden = Some(found).filter(|_| !is_dormant);
        }
    }

    /// The quotas that apply: the override's, the tier's or the rule's.
    fn quotas(&self) -> impl Iterator<Item = Quota> {
        let Limit { quotas: own, algorithm, .. } = &self.rule.limit;
        let of_override = self.overridden.as_ref().map_or(&[][..], Override::quotas);
        let others = match self.tier {
            _ if !of_override.is_empty() => &[][..],
            Some(tier) => &tier.quotas,
            None => own,
        };
        let of_override = of_override.iter().map(|&quota| with_default(quota, *algorithm));
        of_override.chain(others.iter().copied())
    }

    pub fn takes_slot(&self) -> bool {
        self.quotas().any(|quota| quota.is_concurrency())
            || self.rule.limit.capacity.is_some_and(|capacity| capacity.is_concurrency())
    }

    pub fn weight(&self) -> f32 {
        self.tier.map_or(1.0, |tier| tier.weight)
    }

    /// The cost to charge up front. An estimate is capped so that it can pass.
    #[inline]
    pub fn cost(&self) -> u64 {
        match &self.model {
            Some(call) => self.cap_to_burst(call.estimate.total).min(call.ceiling),
            None if self.rule.limit.cost_source.is_some() => {
                self.cap_to_burst(self.rule.limit.cost)
            }
            None => self.rule.limit.cost,
        }
    }

    fn cap_to_burst(&self, cost: u64) -> u64 {
        let quotas = self.quotas().chain(self.rule.limit.capacity.and_then(|it| it.quota()));
        let bursts = quotas.filter(|quota| !quota.is_concurrency()).map(|quota| quota.burst());
        bursts.fold(cost, u64::min).max(self.endpoint().runs_model().into())
    }

    /// The least to charge if the response does not report its cost.
    pub fn cost_if_unread(&self) -> u64 {
        let Some(call) = &self.model else { return self.cost() };
        self.cap_to_burst(call.estimate.total).max(call.estimate.prompt)
    }

    /// Lowers the guessed part of the estimate to what the key has left.
    async fn lower_estimate(&mut self) {
        let Some(call) = &self.model else { return };
        let firm = self.cap_to_burst(call.estimate.firm);
        if firm >= self.cost() {
            return;
        }
        let decision = self.charge().cost(0).peek().await;
        let rates =
            decision.quotas().iter().filter(|quota_status| !quota_status.quota().is_concurrency());
        let left = rates.map(QuotaStatus::remaining).min().unwrap_or(u64::MAX);
        // Delayed requests would all pass together if each reserved next to nothing.
        if (left >= firm || self.rule.limit.max_delay.is_none())
            && let Some(call) = &mut self.model
        {
            call.ceiling = left.max(firm);
        }
    }

    /// The key to charge, which is the tier's if that is shared. A banned client keeps its own key, so that
    /// the ban refuses it.
    #[inline]
    pub fn counter(&self) -> Key {
        let limiter = &self.rule.limiter;
        let is_banned = || {
            let ban = limiter.registry().find_ban(limiter.name(), &self.key);
            ban.is_some_and(|ban| self.rule.limit.shadow || !ban.is_shadow())
        };
        self.tier.and_then(|tier| tier.shared).filter(|_| !is_banned()).unwrap_or(self.key)
    }

    #[inline]
    pub fn charge(&self) -> Charge<'a> {
        self.charge_to(self.counter())
    }

    #[inline]
    fn charge_to(&self, key: Key) -> Charge<'a> {
        let charge = self.rule.limiter.charge(key).cost(self.cost());
        match self.tier {
            Some(tier) => charge.plan(tier.quotas.iter().copied()).weight(tier.weight),
            None => charge,
        }
    }

    /// A charge on every unshared counter that the key may have used, under any tier.
    pub fn own_counters(&self) -> Charge<'a, Joined<'a>> {
        let Self { rule, key, .. } = *self;
        let under = |tier| Self::new(rule, key, tier).charge_to(key);
        let all = self.charge_to(key).and(under(None));
        rule.limit.tiers.all.iter().fold(all, |all, tier| all.and(under(Some(tier))))
    }
}

/// All the rules that a request matches, in the order of the file.
#[derive(Default)]
pub struct Matches<'a>(pub SmallVec<[Match<'a>; 3]>);

impl<'a> Matches<'a> {
    /// Lowers estimates, so that a key with tokens left is not refused because of a guess.
    pub async fn lower_estimates(&mut self) {
        for found in &mut self.0 {
            found.lower_estimate().await;
        }
    }

    #[inline]
    pub fn joined(&self) -> Option<Charge<'a, Joined<'a>>> {
        Charge::all(self.0.iter().map(Match::charge))
    }

    /// Charges all the rules or none, without waiting. `None` if there is no rule.
    #[inline]
    pub fn acquire(&self) -> Option<Pending<Result<Permit, Refusal>>> {
        match &self.0[..] {
            [only] => Some(only.charge().acquire()),
            _ => Some(self.joined()?.acquire()),
        }
    }

    /// Like [`acquire`](Self::acquire), for rules that have nothing to settle and no concurrency limit.
    #[inline]
    pub fn check(&self) -> Option<Pending<Decision>> {
        match &self.0[..] {
            [only] => Some(only.charge().check()),
            _ => Some(self.joined()?.check()),
        }
    }

    /// The matches that are over their limits in `decision`, which must be of the joined charges.
    pub fn over_limit<'d>(
        &self,
        decision: &'d Decision,
    ) -> impl Iterator<Item = (&Match<'_>, &'d QuotaStatus)> {
        // A capacity that sheds a request is all that its decision shows.
        let is_alone = decision.charges().len() != self.0.len();
        let matches =
            self.0.iter().filter(move |it| !is_alone || it.rule.limiter.name() == decision.name());
        matches.zip(decision.charges()).filter_map(|(found, quota_status)| {
            Some((found, quota_status.filter(|its| !its.has_room())?))
        })
    }

    pub fn may_wait(&self) -> bool {
        self.0.iter().any(|found| found.rule.limit.may_wait())
    }

    /// The permit of a single rule that has only `auto`, if it has room.
    pub fn acquire_if_open(&self) -> Option<Permit> {
        let [only] = &self.0[..] else { return None };
        only.charge().acquire_if_open()
    }

    /// The joined charges, each with its rule's `max_delay`.
    pub fn delayed(&self) -> Option<Charge<'a, Joined<'a>, Delayed>> {
        let delayed = |found: &Match<'a>| {
            found.charge().delay(found.rule.limit.max_delay.unwrap_or_default())
        };
        Charge::all(self.0.iter().map(delayed))
    }

    /// The matches whose cost is read from the response.
    #[inline]
    pub fn metered(&self) -> impl Iterator<Item = &Match<'a>> {
        self.0.iter().filter(|found| found.rule.limit.cost_source.is_some())
    }

    /// Whether the response can correct a charge.
    #[inline]
    pub fn need_settlement(&self) -> bool {
        let is_open = |limit: &Limit| limit.cost_source.is_some() || !limit.count_on.is_empty();
        self.0.iter().any(|found| is_open(&found.rule.limit))
    }

    /// Refunds the rules that do not count `status`, and keeps the fixed costs of the others. Completes when
    /// any ban that the kept charges earn has begun, without waiting for the refunds.
    pub fn settle_by_status(&self, permit: &Permit, status: u16) -> Settling {
        let limit = |name: &str| {
            self.0
                .iter()
                .find(|found| found.rule.limiter.name() == name)
                .map(|found| &found.rule.limit)
        };
        permit.settle_each(|name| (!limit(name)?.counts(status)).then_some(Settlement::Refund));
        permit.settle_each(|name| limit(name)?.cost_source.is_none().then_some(Settlement::Keep))
    }
}
