//! The clients that one rule has refused the most.

use ahash::{AHashMap, AHashSet};
use weirgate::Key;

use crate::top::Top;

const MOST_CLIENTS: usize = 200;

pub struct MostRefused {
    counts: Top<Key>,
    /// By the key's digest, the tier at its last refusal. It is empty for the base limit.
    tiers: AHashMap<[u8; 16], String>,
}

impl MostRefused {
    pub fn new() -> Self {
        Self { counts: Top::new(MOST_CLIENTS), tiers: AHashMap::new() }
    }

    pub fn add(&mut self, key: Key) {
        self.counts.add(key);
    }

    pub fn counts(&self) -> impl Iterator<Item = (Key, u64)> {
        self.counts.counts().map(|(&key, count)| (key, count))
    }

    pub fn note_tier(&mut self, key: &Key, tier: &str) {
        if self.tiers.len() > 8 * MOST_CLIENTS {
            let counted: AHashSet<_> = self.counts().map(|(key, _)| key.digest()).collect();
            self.tiers.retain(|digest, _| counted.contains(digest));
        }
        tier.clone_into(self.tiers.entry(key.digest()).or_default());
    }

    pub fn tier_of(&self, key: &Key) -> Option<String> {
        self.tiers.get(&key.digest()).cloned()
    }
}
