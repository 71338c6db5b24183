//! How a key and a quota become the 128-bit id of their counter.
//!
//! Nothing else in the store sees a key, and a counter's position depends only on its id.

use std::hash::{BuildHasher, RandomState};

use crate::Key;
use crate::store::NamedQuota;

/// A key's fingerprint, mixed with the salt of a named quota.
///
/// Short keys under one salt never collide. Any other pair collides with a probability of at most
/// 2^-119, which a client cannot raise without knowing the secrets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(pub u128);

/// A key in 128 bits: the key itself if it fits, and else a hash of it.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint(u128);

/// How a store derives ids from keys.
pub(super) enum Naming {
    /// With this process's secrets, which are needed where clients choose the keys.
    Secret(Box<Factors>),
    /// Without secrets, so that tests and simulations are repeatable.
    Repeatable,
    /// Without secrets, and from each key's digest. So a counter can be found by that digest, and
    /// saved without its key.
    Digest,
}

impl Naming {
    pub fn secret() -> Self {
        Self::Secret(Box::new(Factors::random()))
    }

    #[inline(always)]
    pub fn fingerprint(&self, key: &Key) -> Fingerprint {
        Fingerprint(match (key.short(), self) {
            (Some(short), Self::Secret(_) | Self::Repeatable) => short,
            (None, Self::Secret(factors)) => factors.fingerprint(key),
            _ => digest(*key),
        })
    }

    /// For a calendar quota, `window` is the start of the current window.
    #[inline(always)]
    pub fn id(&self, named: &NamedQuota, window: Option<u64>, key: Fingerprint) -> Id {
        let salt = match self {
            Self::Secret(_) => named.salts.secret,
            Self::Repeatable | Self::Digest => named.salts.repeatable,
        };
        // An odd factor loses none of the salt.
        Id(key.0 ^ window.map_or(salt, |start| salt.wrapping_mul(u128::from(2 * start + 1))))
    }

    /// The key that has this id in a window of `named`, in a store that names counters by their digests.
    pub fn key_of(&self, id: Id, named: &NamedQuota, window: u64) -> Key {
        Key::from_digest(self.id(named, Some(window), Fingerprint(id.0)).0.to_le_bytes())
    }
}

/// Takes the key by value, so that the caller can keep a short key in registers.
#[inline(never)]
fn digest(key: Key) -> u128 {
    u128::from_le_bytes(key.digest())
}

/// A secret factor of 120 bits for each word of a key after its first two, as a low and a high half.
///
/// The sum of the products, modulo the prime 2^127 - 1, is Carter and Wegman's universal hash. If two keys
/// differ in such a word, at most two values of its factor make up for what else differs. If they do not,
/// their first two words tell them apart. It is safe only while no client sees a sum, and takes a fraction of
/// SipHash's time.
pub(super) struct Factors([[u64; 2]; Key::WORDS - 2]);

const HALF_BITS: u32 = 60;
const PRIME_BITS: u32 = 127;

impl Factors {
    fn random() -> Self {
        let secret = RandomState::new();
        let half = |word: usize, half: u8| secret.hash_one((word, half)) >> (64 - HALF_BITS);
        Self(std::array::from_fn(|word| [half(word, 0), half(word, 1)]))
    }

    #[inline(always)]
    fn fingerprint(&self, key: &Key) -> u128 {
        let [first, second, rest @ ..] = key.words();
        (u128::from(*first) | u128::from(*second) << 64).wrapping_add(self.dot_product(rest))
    }

    #[inline(always)]
    fn dot_product(&self, words: &[u64; Key::WORDS - 2]) -> u128 {
        // Six products of 124 bits cannot overflow.
        let (mut low, mut high) = (0, 0);
        for at in 0..words.len() {
            // A UUID and a SHA-256 end here.
            if at == 3 && words[3] | words[4] | words[5] == 0 {
                break;
            }
            low += u128::from(words[at]) * u128::from(self.0[at][0]);
            high += u128::from(words[at]) * u128::from(self.0[at][1]);
        }
        // This is `low + high * 2^60`, with what lies above 2^127 wrapped around.
        let kept = (high << HALF_BITS) & ((1 << PRIME_BITS) - 1);
        let wrapped = high >> (PRIME_BITS - HALF_BITS);
        low + kept + wrapped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRIME: u128 = (1 << PRIME_BITS) - 1;

    /// Multiplies modulo the prime by doubling and adding, which never overflows 128 bits.
    fn multiply(factor: u128, word: u64) -> u128 {
        (0..64).rev().fold(0, |product, bit| {
            (product * 2 % PRIME + factor * u128::from(word >> bit & 1)) % PRIME
        })
    }

    #[test]
    fn the_dot_product_is_right_modulo_the_prime() {
        let mut random = fastrand::Rng::with_seed(2026);
        let mut cases = vec![(Factors([[(1 << HALF_BITS) - 1; 2]; 6]), vec![0xff; 63])];
        for len in 16..=70 {
            let factors = [(); 6].map(|()| [(); 2].map(|()| random.u64(..1 << HALF_BITS)));
            cases.push((Factors(factors), (0..len).map(|_| random.u8(..)).collect()));
        }
        for (factors, bytes) in cases {
            let [_, _, words @ ..] = *Key::from(bytes).words();
            let expected = words.into_iter().zip(factors.0).fold(0, |sum, (word, [low, high])| {
                let factor = u128::from(high) << HALF_BITS | u128::from(low);
                (sum + multiply(factor, word)) % PRIME
            });
            assert_eq!(factors.dot_product(&words) % PRIME, expected);
        }
    }

    #[test]
    fn every_bit_and_every_length_of_a_key_changes_its_fingerprint() {
        let naming = Naming::secret();
        let mut seen = std::collections::HashSet::new();
        for len in 0..=70 {
            let with_bit = |bit: usize| {
                let mut bytes = vec![0; len];
                bytes[bit / 8] = 1 << (bit % 8);
                bytes
            };
            for bytes in (0..8 * len).map(with_bit).chain([vec![0; len]]) {
                assert!(seen.insert(naming.fingerprint(&Key::from(&bytes)).0), "{bytes:?}");
            }
        }
    }
}
