//! One lock's share of the counters.

use std::hash::Hasher;

use hashbrown::HashTable;
use siphasher::sip128::Hasher128;

use crate::Key;
use crate::algorithm::State;
use crate::store::Rule;
use crate::store::batch::Hashing;

/// A counter's identity: the key, or a long key's secret digest, mixed with the rule's salt.
///
/// Short keys of one rule never collide. Any other pair does with odds of 2^-128, which a client
/// cannot improve, since the salt is secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Id(pub u128);

impl Id {
    #[inline(always)]
    pub fn new(rule: &Rule, key: &Key, hashing: Hashing) -> Self {
        Self(
            rule.salts[hashing as usize]
                ^ key.short().unwrap_or_else(|| Self::digest(key, hashing)),
        )
    }

    #[inline(never)]
    fn digest(key: &Key, hashing: Hashing) -> u128 {
        let mut digest = hashing.hasher();
        digest.write_u8(0);
        digest.write(key.encoded());
        digest.finish128().as_u128()
    }
}

#[repr(align(32))]
pub(super) struct Slot {
    pub id: Id,
    pub state: State,
}

#[derive(Default)]
pub(super) struct Shard {
    pub slots: HashTable<Slot>,
    /// The latest time that the system clock has shown here.
    pub latest: u64,
    /// For new counters. It moves on whenever one is dropped while it still matters.
    pub generation: u16,
    /// Where the search for a key to evict goes on.
    pub cursor: u32,
}

impl Shard {
    pub fn next_generation(&mut self) {
        self.generation = (self.generation + 1) % State::GENERATIONS;
    }
}
