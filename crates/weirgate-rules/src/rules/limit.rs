//! How a rule counts: its key, its quotas and its tiers.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use weirgate::{Algorithm, Bans, Capacity, Dollars, Key, Limiter, OnStoreFailure, Quota, Registry};

use super::estimate;
use super::key::Part;
use super::page::Page;
use super::prices::{MODEL_FIELD, Prices};
use super::tiers::{Tier, Tiers};
use super::usage_path::UsagePath;
use super::value::Spelling;
use super::written_quota::{shortest_text, with_default};
use crate::content::Field;
use crate::cost::Source;
use crate::text::duration;

/// The most quotas in one rule, tier or override.
pub const MAX_QUOTAS: usize = 16;
/// The most requests that wait for one rule's capacity.
const MAX_QUEUE: usize = 10_000;

#[derive(Clone)]
pub struct Limit {
    /// Never empty. A rule with only a capacity has [`Quota::UNLIMITED`].
    pub quotas: Vec<Quota>,
    pub capacity: Option<Capacity>,
    /// Never empty.
    pub key: Vec<Part>,
    pub spelling: Spelling,
    /// The cost of a request. With `cost_source`, this is only the amount to reserve.
    pub cost: u64,
    pub cost_source: Option<Source>,
    /// What a request costs in money, or with `cost_source` the amount to reserve.
    pub price: Option<Dollars>,
    /// The prices of a language model's tokens.
    pub prices: Option<Prices>,
    pub records_usage: bool,
    /// Whether a key that the operator has not named gets 401.
    pub known_only: bool,
    /// What the upstream gets in place of the client's key.
    pub upstream_key: Option<Arc<str>>,
    /// Where the accounts are. It is set when the rule comes into force.
    pub registry: Option<Registry>,
    /// Whether requests to a model pass although their tokens cannot be counted.
    pub allows_unmetered: bool,
    /// If empty, every status counts.
    pub count_on: Vec<Statuses>,
    /// The statuses that clear what a key has used.
    pub reset_on: Vec<Statuses>,
    pub on_store_failure: Option<OnStoreFailure>,
    pub shadow: bool,
    pub tiers: Tiers,
    /// The algorithm of every rate that names none, including those of tiers and overrides.
    pub algorithm: Algorithm,
    /// Whether the rule states a burst explicitly.
    pub has_burst: bool,
    pub lease: Duration,
    /// The length of the ban for each offence. If empty, keys are banned only by hand.
    pub bans: Vec<Duration>,
    pub ban_memory: Duration,
    pub usage_path: Option<UsagePath>,
    pub max_delay: Option<Duration>,
    pub page: Option<Page>,
}

impl Limit {
    pub fn is_custom(&self) -> bool {
        self.key == [Part::Custom]
    }

    /// Whether the quotas come from Envoy, with each descriptor.
    pub fn is_for_sent_limits(&self) -> bool {
        self.key == [Part::Descriptor]
    }

    pub fn is_for_model(&self) -> bool {
        self.cost_source == Some(Source::Llm)
    }

    /// Every part that the key or the tier may be taken from.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.key.iter().flat_map(Part::choices).chain(&self.tiers.named_by)
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.parts().filter_map(Part::claim)
    }

    /// The fields of the body that the key and the cost are taken from.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        let of_cost = self.is_for_model().then(estimate::fields).into_iter().flatten();
        let of_cost = of_cost.chain(self.is_for_model().then(|| &*MODEL_FIELD));
        self.parts().filter_map(Part::field).chain(of_cost.map(|field| -> &Field { field }))
    }

    pub fn counts(&self, status: u16) -> bool {
        self.count_on.is_empty()
            || self.count_on.iter().any(|statuses| statuses.0.contains(&status))
    }

    pub fn resets(&self, status: u16) -> bool {
        self.reset_on.iter().any(|statuses| statuses.0.contains(&status))
    }

    /// The rule's own quotas, and those of its tiers.
    pub fn all_quotas(&self) -> impl Iterator<Item = &Quota> {
        self.quotas.iter().chain(self.tiers.all.iter().flat_map(|tier| &tier.quotas))
    }

    /// Whether the rule has a limit for each client, beside any capacity.
    pub fn has_quotas(&self) -> bool {
        !self.quotas[0].is_unlimited()
    }

    /// The quotas that count a cost: those of the rule and its tiers, and a capacity over time.
    pub fn rates(&self) -> impl Iterator<Item = Quota> {
        let all = self.all_quotas().copied().chain(self.capacity.and_then(|it| it.quota()));
        all.filter(|quota| !quota.is_concurrency() && !quota.is_unlimited())
    }

    pub fn may_wait(&self) -> bool {
        self.max_delay.is_some() || self.capacity.is_some()
    }

    /// Whether the rule knows what a request costs in money. The caller of the JSON API says that itself.
    pub fn has_prices(&self) -> bool {
        self.price.is_some() || self.prices.is_some() || self.is_custom()
    }

    /// Whether the rule has bans, long-term quotas, usage or known keys, which a restart must not lose.
    pub fn has_state_to_keep(&self) -> bool {
        !self.bans.is_empty()
            || self.records_usage
            || self.known_only
            || self.rates().any(|quota| quota.is_long_term())
    }

    /// Whether a request costs more than `quota` can ever allow. A limit of 0 is deliberate, and a reserved
    /// cost is capped at the burst, so neither counts.
    pub fn never_passes(&self, quota: &Quota) -> bool {
        let cost =
            if quota.is_money() { self.price.unwrap_or_default().nanos() } else { self.cost };
        self.cost_source.is_none() && !quota.is_concurrency() && (1..cost).contains(&quota.burst())
    }

    /// The ban policy for the rule's limiter. Apply it after the limiter has its store.
    pub fn ban_policy(&self) -> Bans {
        let bans = Bans::new(self.bans.iter().copied()).memory(self.ban_memory);
        let bans = bans.sparing(self.tiers.shared_keys());
        if self.count_on.is_empty() { bans } else { bans.for_kept_charges() }
    }

    /// A new limiter with these quotas, in a store of its own.
    pub fn limiter(&self, name: &str) -> Limiter {
        // The engine caps waiting requests itself, by address and across all rules.
        let limiter = Limiter::new(name, self.quotas[0]).with_max_waiters(usize::MAX);
        let limiter = limiter.with_shadow(self.shadow).with_lease(self.lease);
        self.quotas[1..].iter().copied().fold(limiter, Limiter::with_quota)
    }

    /// Makes `limiter` keep the usage record, if the rule does.
    pub fn add_usage_record(&self, limiter: Limiter) -> Limiter {
        if self.records_usage {
            limiter.with_usage_record_for(self.all_quotas().copied())
        } else {
            limiter
        }
    }

    /// Gives `limiter` the rule's capacity, if it has one, with what `former` has learned about it.
    pub fn add_capacity(
        &self,
        limiter: Limiter,
        former: Option<&Limiter>,
        max_waiting: usize,
    ) -> Limiter {
        let Some(capacity) = self.capacity else { return limiter };
        let limiter = limiter.with_capacity(capacity).with_max_waiters(max_waiting.min(MAX_QUEUE));
        former.into_iter().fold(limiter, Limiter::with_queue_of)
    }

    /// Makes `limiter` interpret stored overrides as this rule does: a rate that names no algorithm gets the
    /// rule's. An override with a concurrency limit is dormant if this process cannot see requests end,
    /// and one with money if the rule has no prices.
    pub fn adapt_overrides(&self, limiter: Limiter, sees_responses: bool) -> Limiter {
        let (algorithm, sees_ends) = (self.algorithm, sees_responses || self.is_custom());
        let has_prices = self.has_prices();
        limiter.adapt_overrides(move |quotas| {
            let applies = (sees_ends || !quotas.iter().any(Quota::is_concurrency))
                && (has_prices || !quotas.iter().any(Quota::is_money));
            quotas.iter().filter(|_| applies).map(|&quota| with_default(quota, algorithm)).collect()
        })
    }

    /// Whether a reload can keep the limiter of `other` for this limit, changing only its quotas.
    pub fn counts_like(&self, other: &Self) -> bool {
        let bans_alike = self.bans == other.bans
            && self.ban_memory == other.ban_memory
            && self.count_on.is_empty() == other.count_on.is_empty()
            && self.tiers.shared_keys().eq(other.tiers.shared_keys());
        let counters = |limit: &Self| {
            let of_calendar = limit.all_quotas().filter(|it| limit.records_usage && !it.is_rate());
            Vec::from_iter(of_calendar.map(|quota| quota.with_limit(0).ok()))
        };
        self.key == other.key
            && self.records_usage == other.records_usage
            && counters(self) == counters(other)
            && self.capacity == other.capacity
            && self.has_quotas() == other.has_quotas()
            && self.cost == other.cost
            && self.algorithm == other.algorithm
            && self.shadow == other.shadow
            && self.lease == other.lease
            && bans_alike
    }

    /// Formats a key of this rule for people, without revealing a secret.
    pub fn show(&self, key: &Key) -> String {
        match self.tiers.sharing(key) {
            Some(tier) => format!("tier {}", tier.name.escape_debug()),
            None if self.key == [Part::Global] => "everyone".into(),
            None => self.account_name(key).unwrap_or_else(|| key.to_string()),
        }
    }

    pub fn account_name(&self, key: &Key) -> Option<String> {
        Some(self.registry.as_ref()?.account(key)?.name().into())
    }

    pub fn key_text(&self) -> String {
        self.key.iter().map(Part::to_string).collect::<Vec<_>>().join(" + ")
    }
}

/// Such as `5/1m and 20/1h sliding-window per ip`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.capacity {
            _ if self.is_for_sent_limits() => f.write_str("the limit that Envoy sends")?,
            Some(capacity) if !self.has_quotas() => write!(f, "capacity {capacity}, shared")?,
            _ => write_quotas(f, &self.quotas)?,
        }
        match self.key[..] {
            [Part::Global] if !self.has_quotas() => f.write_str(" in order")?,
            [Part::Global] => f.write_str(" for all together")?,
            [Part::Custom] => f.write_str(" per custom key")?,
            _ => write!(f, " per {}", self.key_text())?,
        }
        if self.spelling == Spelling::Folded {
            f.write_str(" in any case")?;
        }
        if let Some(capacity) = self.capacity.filter(|_| self.has_quotas()) {
            write!(f, ", capacity {capacity}")?;
        }
        let cost = self.price.map_or(self.cost.to_string(), |price| price.to_string());
        match &self.cost_source {
            Some(source) => write!(f, ", cost from {source}, reserve {cost}")?,
            None if cost != "1" => write!(f, ", cost {cost}")?,
            None => {}
        }
        f.write_str(if self.prices.is_some() { ", priced" } else { "" })?;
        f.write_str(if self.known_only { ", known keys only" } else { "" })?;
        f.write_str(if self.upstream_key.is_some() { ", with the upstream's key" } else { "" })?;
        f.write_str(if self.allows_unmetered { ", unmetered work allowed" } else { "" })?;
        for (verb, list) in [(", counting ", &self.count_on), (", reset by ", &self.reset_on)] {
            for (at, statuses) in list.iter().enumerate() {
                write!(f, "{}{statuses}", if at == 0 { verb } else { " and " })?;
            }
        }
        for Tier { name, quotas, shared, weight, .. } in &self.tiers.all {
            write!(f, ", tier {}", name.escape_debug())?;
            if !quotas[0].is_unlimited() {
                let texts = quotas.iter().map(|quota| shortest_text(quota, self.algorithm));
                write!(f, " {}", Vec::from_iter(texts).join(" and "))?;
            }
            if *weight != 1.0 {
                write!(f, " weight {weight}")?;
            }
            f.write_str(if shared.is_some() { " shared" } else { "" })?;
        }
        for (at, &time) in self.bans.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { ", ban " } else { " then " }, duration(time))?;
        }
        if let Some(time) = self.max_delay {
            write!(f, ", delay up to {}", duration(time))?;
        }
        if let Some(path) = &self.usage_path {
            write!(f, ", usage at {path}")?;
        }
        f.write_str(if self.shadow { ", shadow" } else { "" })
    }
}

/// Consecutive quotas with the same algorithm name it once, after the last of them.
fn write_quotas(f: &mut fmt::Formatter<'_>, quotas: &[Quota]) -> fmt::Result {
    for (at, quota) in quotas.iter().enumerate() {
        f.write_str(if at == 0 { "" } else { " and " })?;
        let next = quotas[at + 1..].iter().find(|next| next.is_rate());
        let is_like_next =
            quota.is_rate() && next.is_some_and(|next| next.algorithm() == quota.algorithm());
        if is_like_next {
            f.write_str(&shortest_text(quota, quota.algorithm().unwrap_or_default()))?;
        } else {
            write!(f, "{quota:#}")?;
        }
    }
    Ok(())
}

/// One status, or a class such as `5xx`.
#[derive(Clone)]
pub struct Statuses(RangeInclusive<u16>);

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.len() {
            1 => write!(f, "{}", self.0.start()),
            _ => write!(f, "{}xx", self.0.start() / 100),
        }
    }
}

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bound = |digits| {
            text.to_lowercase()
                .replace("xx", digits)
                .parse()
                .ok()
                .filter(|n| (100..600).contains(n))
        };
        match bound("00").zip(bound("99")) {
            Some((low, high)) if text.len() == 3 => Ok(Self(low..=high)),
            _ => Err(format!("{text:?} is not a status such as 401, or a class such as 5xx")),
        }
    }
}
