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
        key.words().for_each(|word| digest.write_u64(word));
        digest.finish128().as_u128()
    }
}

#[repr(align(32))]
pub(super) struct Slot {
    pub id: Id,
    pub state: State,
}

/// Where the last search in a shard ended, which spares a flood from one client the next search.
#[derive(Default)]
pub(super) struct Recent {
    hash: u32,
    bucket: u32,
}

impl Recent {
    #[inline(always)]
    pub fn find<'a>(
        &mut self,
        slots: &'a mut HashTable<Slot>,
        hash: u64,
        id: Id,
    ) -> Option<&'a mut Slot> {
        let is_wanted = |slot: &Slot| slot.id == id;
        let mut bucket = self.bucket as usize;
        if self.hash != hash as u32 || !slots.get_bucket(bucket).is_some_and(is_wanted) {
            bucket = slots.find_bucket_index(hash, is_wanted)?;
            *self = Self { hash: hash as u32, bucket: bucket as u32 };
        }
        slots.get_bucket_mut(bucket)
    }
}

#[derive(Default)]
pub(super) struct Shard {
    pub slots: HashTable<Slot>,
    pub recent: Recent,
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
