//! What identifies a counter, apart from its key.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::algorithm::Meter;
use crate::name::Name;
use crate::quota::Quota;

/// A limiter's name with one of its quotas.
#[derive(Clone, Debug)]
pub(crate) struct NamedQuota {
    pub name: Name,
    pub meter: Meter,
    pub salts: Salts,
}

/// Digests of the name, the algorithm and the period. They are equal where counters are shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Salts {
    /// Keyed with a secret of this process.
    pub secret: u128,
    /// The same in every run.
    pub repeatable: u128,
}

impl NamedQuota {
    pub fn new(name: Name, quota: Quota) -> Self {
        static SECRET: LazyLock<[u64; 2]> =
            LazyLock::new(|| [0, 1].map(|half| RandomState::new().hash_one(half)));
        let salt = |mut hasher: SipHasher13| {
            hasher.write_u8(quota.algorithm as u8);
            hasher.write_u64(quota.period);
            hasher.write(name.as_bytes());
            hasher.finish128().as_u128()
        };
        let salts = Salts {
            secret: salt(SipHasher13::new_with_keys(SECRET[0], SECRET[1])),
            repeatable: salt(SipHasher13::new()),
        };
        Self { name, meter: Meter::new(quota), salts }
    }

    /// The same counters, judged by `quota`. It has the same algorithm and period.
    pub fn with_limit_of(&self, quota: Quota) -> Self {
        Self { name: self.name.clone(), meter: Meter::new(quota), salts: self.salts }
    }

    #[inline(always)]
    pub fn quota(&self) -> Quota {
        self.meter.quota
    }
}
