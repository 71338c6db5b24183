//! The rules that a request matches, and the charges that follow from them.

use std::sync::Arc;

use smallvec::SmallVec;
use weirgate::charge::{Delayed, Joined};
use weirgate::http::{Head, Rejection, Settlement};
use weirgate::store::StoreError;
use weirgate::{
    Account, Charge, Decision, Key, Override, Pending, Permit, Quota, QuotaStatus, Refusal,
    Settling,
};

use super::endpoint::Endpoint;
use super::identity::{Identity, Newcomer};
use super::key::Part;
use super::limit::Limit;
use super::match_mode::MatchMode;
use super::model_call::ModelCall;
use super::request::{Client, Request};
use super::rule::LimitingRule;
use super::tiers::Tier;
use super::value::Value;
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
    pub identity: Option<Box<Identity>>,
    /// Whether the key is in an account, an override, a tier's list or a verified token.
    pub is_known: bool,
    /// Whether the rule has `reset_on`, and the request has named an account that it could reset.
    pub may_reset: bool,
}

impl<'a> Match<'a> {
    pub fn new(rule: &'a Arc<LimitingRule>, key: Key, tier: Option<&'a Tier>) -> Self {
        Self {
            rule,
            key,
            tier,
            model: None,
            overridden: None,
            identity: None,
            is_known: false,
            may_reset: false,
        }
    }

    #[inline]
    pub(super) fn of(
        rule: &'a Arc<LimitingRule>,
        request: &Request<'_, impl Head>,
    ) -> Result<Self, Rejection> {
        let (limit, client) = (&rule.limit, &request.client);
        let value = |part: &Part| part.value(request, &rule.conditions, limit.spelling);
        let first = value(&limit.key[0])?;
        let mut found = Self::new(rule, limit.key[0].key(&first, client), None);
        found.key = found.identify(&limit.key[0], &first, found.key, client);
        for part in &limit.key[1..] {
            let value = value(part)?;
            let before = found.take_label();
            let next = found.identify(part, &value, part.key(&value, client), client);
            found.join(before, next);
        }
        // An application may redirect a path that it does not know, so a reset takes a match beyond doubt.
        found.may_reset = found.may_reset
            && rule.conditions.hold(request, MatchMode::All)
            && rule.conditions.hold_on_body(request, MatchMode::All);
        if !limit.tiers.all.is_empty() {
            let listed = limit.tiers.listing(&limit.key[0], &first, client);
            let named = limit.tiers.named_in(request)?;
            found.is_known |= listed.is_some();
            found.tier =
                found.tier.or(named).or(listed).or_else(|| limit.tiers.at(client.address?));
        }
        found.model = limit.is_for_model().then(|| ModelCall::read(rule, request)).transpose()?;
        Ok(found)
    }

    /// The key of one part: that of its value's account, or else `own`.
    #[inline]
    fn identify(&mut self, part: &Part, value: &Value<'_>, own: Key, client: &Client) -> Key {
        let limit = &self.rule.limit;
        self.may_reset |= !limit.reset_on.is_empty() && part.names_account(value);
        if let Some((account, digest, is_new)) =
            part.account_of(value, Some(client), limit.registry.as_ref())
        {
            let (key, newcomer) =
                (account.key(), is_new.then(|| Newcomer { digest, own, account: account.clone() }));
            let identity = self.set_account(account);
            identity.newcomer = newcomer;
            return key;
        }
        if let Value::Claimed(claim) = value {
            self.is_known = true;
            self.identity.get_or_insert_default().label =
                Some(String::from_utf8_lossy(claim).into());
        }
        own
    }

    /// Takes the label of the key so far, to make room for that of its next part.
    fn take_label(&mut self) -> Option<String> {
        self.identity.as_mut()?.label.take()
    }

    /// Adds a part to the key. `before` is the label of the earlier ones.
    fn join(&mut self, before: Option<String>, next: Key) {
        let own = self.take_label();
        if let Some(identity) = self.identity.as_mut().filter(|_| before.is_some() || own.is_some())
        {
            let shown = |label: Option<String>, key: Key| label.unwrap_or_else(|| key.to_string());
            identity.label = Some(format!("{} {}", shown(before, self.key), shown(own, next)));
        }
        self.key = self.key.join(next);
    }

    /// Notes the client's account, and puts the client in that account's tier, if the rule has it.
    pub fn set_account(&mut self, account: Account) -> &mut Identity {
        let limit = &self.rule.limit;
        self.tier =
            account.tier().and_then(|name| limit.tiers.named(name.as_bytes())).or(self.tier);
        self.is_known = true;
        let identity = self.identity.get_or_insert_default();
        // The record finds the name itself if the account is the whole key.
        identity.label = (limit.key.len() > 1).then(|| account.name().into());
        identity.account = Some(account);
        identity
    }

    /// Like [`set_account`](Self::set_account), if the key is that of an account.
    #[must_use]
    pub fn with_account_of_key(mut self) -> Self {
        if let Some(account) =
            self.rule.limit.registry.as_ref().and_then(|it| it.account(&self.key))
        {
            self.set_account(account);
        }
        self
    }

    /// Whether the rule serves only known keys, and this is not one.
    #[inline]
    pub fn is_stranger(&self) -> bool {
        self.rule.limit.known_only && !self.is_known
    }

    #[inline]
    pub fn is_unpriced(&self) -> bool {
        self.model.as_ref().is_some_and(|call| call.is_unpriced(&self.rule.limit))
    }

    #[inline]
    pub fn newcomer(&self) -> Option<&Newcomer> {
        self.identity.as_ref()?.newcomer.as_ref()
    }

    /// A name that the key itself does not show, such as a claim.
    pub fn label(&self) -> Option<&str> {
        self.identity.as_ref()?.label.as_deref()
    }

    /// The client as the usage record shows it.
    pub fn client(&self) -> String {
        self.label().map_or_else(|| self.rule.limit.show(&self.counter()), str::to_owned)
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
    pub fn quotas(&self) -> impl Iterator<Item = Quota> {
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
        let charge = self.under_plan(key).cost(self.cost());
        if self.rule.limit.price.is_none() && self.identity.is_none() && self.model.is_none() {
            return charge;
        }
        self.add_details(charge, key)
    }

    /// A charge of one unit, under the client's tier.
    #[inline]
    pub fn under_plan(&self, key: Key) -> Charge<'a> {
        let charge = self.rule.limiter.charge(key);
        match self.tier {
            Some(tier) => charge.plan(tier.quotas.iter().copied()).weight(tier.weight),
            None => charge,
        }
    }

    fn add_details(&self, mut charge: Charge<'a>, key: Key) -> Charge<'a> {
        if let Some(price) = self.price() {
            charge = charge.price(price);
        }
        if let Some(model) = self.model.as_ref().and_then(|call| call.model.as_ref()) {
            charge = charge.model(model);
        }
        let Some(identity) = self.identity.as_ref().filter(|_| key == self.key) else {
            return charge;
        };
        if let Some(label) = identity.label.as_ref().filter(|_| self.rule.limit.records_usage) {
            charge = charge.label(label);
        }
        // The limiter finds the billing day itself if the account is the whole key.
        match identity.account.as_ref().and_then(Account::billing_day) {
            Some(day) if self.rule.limit.key.len() > 1 => {
                charge.plan(self.quotas().map(|it| it.with_billing_day(day)))
            }
            _ => charge,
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

    /// Clears the failures of the keys for which `status` is a success. `None` if there is no such key. A counter
    /// that a tier shares has the failures of others too, so it stays.
    pub fn reset_by_status(&self, status: u16) -> Option<Pending<Result<(), StoreError>>> {
        let resets = |found: &&Match<'_>| found.may_reset && found.rule.limit.resets(status);
        let own = self.0.iter().filter(resets).map(|found| found.charge_to(found.key));
        Some(Charge::all(own)?.reset())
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
