//! The clients that one rule has refused the most.

use std::time::Instant;

use ahash::{AHashMap, AHashSet};
use weirgate::Key;
use weirgate_rules::top::Top;

const MAX_CLIENTS: usize = 200;

pub struct MostRefused {
    counts: Top<Key>,
    /// By a key's digest: the time of its last refusal, and its tier then, which is empty for the base
    /// limit.
    tiers: AHashMap<[u8; 16], (Instant, String)>,
}

impl Default for MostRefused {
    fn default() -> Self {
        Self { counts: Top::new(MAX_CLIENTS), tiers: AHashMap::new() }
    }
}

impl MostRefused {
    pub fn add(&mut self, key: Key) {
        self.counts.add(key);
    }

    pub fn counts(&self) -> impl Iterator<Item = (Key, u64)> {
        self.counts.counts().map(|(&key, count)| (key, count))
    }

    pub fn note_tier(&mut self, key: &Key, tier: &str) {
        if self.tiers.len() > 8 * MAX_CLIENTS {
            let counted: AHashSet<_> = self.counts().map(|(key, _)| key.digest()).collect();
            self.tiers.retain(|digest, _| counted.contains(digest));
        }
        self.tiers.insert(key.digest(), (Instant::now(), tier.into()));
    }

    pub fn tier_of(&self, key: &Key) -> Option<(Instant, String)> {
        self.tiers.get(&key.digest()).cloned()
    }
}
