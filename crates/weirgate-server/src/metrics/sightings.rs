//! What only a client's requests show, and its id does not: its tier, and a name such as a claim.

use std::sync::Arc;

use quick_cache::sync::Cache;
use weirgate::Key;
use weirgate_rules::rules::{LimitingRule, Match};

const MAX_CLIENTS: usize = 50_000;

/// By a hash of the rule's name, and the key's digest.
pub struct Sightings {
    clients: Cache<(u64, [u8; 16]), Arc<Sighting>>,
    hasher: ahash::RandomState,
}

pub struct Sighting {
    /// Empty for the base limit. `None` if an override has hidden it.
    pub tier: Option<Box<str>>,
    pub label: Option<Box<str>>,
}

impl Sightings {
    pub fn new() -> Self {
        Self { clients: Cache::new(MAX_CLIENTS), hasher: ahash::RandomState::new() }
    }

    fn id(&self, rule: &LimitingRule, key: &Key) -> (u64, [u8; 16]) {
        (self.hasher.hash_one(rule.limiter.name()), key.digest())
    }

    #[inline]
    pub fn note(&self, found: &Match<'_>) {
        if found.rule.limit.tiers.all.is_empty() && found.label().is_none() {
            return;
        }
        let id = self.id(found.rule, &found.key);
        let tier = found.overridden.is_none().then(|| found.tier.map_or("", |tier| &tier.name));
        let is_same =
            |it: Arc<Sighting>| (it.tier.as_deref(), it.label.as_deref()) == (tier, found.label());
        if !self.clients.get(&id).is_some_and(is_same) {
            let (tier, label) = (tier.map(Box::from), found.label().map(|it| shortened(it).into()));
            self.clients.insert(id, Sighting { tier, label }.into());
        }
    }

    pub fn of(&self, rule: &LimitingRule, key: &Key) -> Option<Arc<Sighting>> {
        self.clients.get(&self.id(rule, key))
    }
}

fn shortened(label: &str) -> &str {
    &label[..label.floor_char_boundary(200)]
}
