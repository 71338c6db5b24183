//! Tells millions of clients apart, in little memory.

use ahash::{AHashMap, RandomState};
use weirgate::Key;

/// Numbers keys in the order in which they appear. It keeps a 128-bit hash of each 512-bit key.
#[derive(Default)]
pub struct ClientIndex {
    hashers: [RandomState; 2],
    numbers: AHashMap<[u32; 4], u32>,
}

impl ClientIndex {
    pub fn number(&mut self, key: &Key) -> usize {
        let [first, second] = self.hashers.each_ref().map(|hasher| hasher.hash_one(key));
        let fingerprint = [first, first >> 32, second, second >> 32].map(|word| word as u32);
        let next = self.numbers.len() as u32;
        *self.numbers.entry(fingerprint).or_insert(next) as usize
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }
}
