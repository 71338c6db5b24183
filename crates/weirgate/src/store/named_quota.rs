//! What identifies a counter, apart from its key.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::algorithm::{PreparedQuota, Window};
use crate::name::Name;
use crate::quota::{Kind, Quota, SECOND, Schedule};

/// A limiter's name with one of its quotas.
#[derive(Clone, Debug)]
pub(crate) struct NamedQuota {
    pub name: Name,
    pub prepared: PreparedQuota,
    pub salts: Salts,
    /// Whether a charge needs only its cost: no window, holder or price.
    pub is_plain: bool,
    last_window: LastWindow,
}

/// Caches a calendar quota's last window: the start in the high bits and the length in the low
/// bits, both in seconds.
#[derive(Debug, Default)]
struct LastWindow(AtomicU64);

const LENGTH_BITS: u32 = 26;

impl Clone for LastWindow {
    fn clone(&self) -> Self {
        Self(self.0.load(Relaxed).into())
    }
}

/// Digests of the name, the kind and the period. They are equal where counters are shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Salts {
    /// Keyed with a secret of this process.
    pub secret: u128,
    /// The same in every process and release, since a state file depends on it.
    pub repeatable: u128,
}

impl NamedQuota {
    pub fn new(name: Name, quota: Quota) -> Self {
        static SECRET: LazyLock<[u64; 2]> =
            LazyLock::new(|| [0, 1].map(|half| RandomState::new().hash_one(half)));
        let salt = |mut hasher: SipHasher13| {
            hasher.write(&[quota.kind.number()]);
            hasher.write(&quota.period.to_le_bytes());
            if let Kind::Calendar(schedule) = quota.kind {
                hasher.write(schedule.stored_name().as_bytes());
                hasher.write(b":");
            }
            if quota.is_money() {
                hasher.write(b"$");
            }
            hasher.write(name.as_bytes());
            hasher.finish128().as_u128()
        };
        let salts = Salts {
            secret: salt(SipHasher13::new_with_keys(SECRET[0], SECRET[1])),
            repeatable: salt(SipHasher13::new()),
        };
        Self {
            name,
            prepared: PreparedQuota::new(quota),
            salts,
            is_plain: quota.kind.is_algorithm() && !quota.is_money(),
            last_window: LastWindow::default(),
        }
    }

    /// The same counters under `quota`, which must have the same kind and period.
    pub fn with_limit_of(&self, quota: Quota) -> Self {
        Self { prepared: PreparedQuota::new(quota), ..self.clone() }
    }

    /// The window at a Unix time in microseconds, if this is a calendar quota.
    #[inline(always)]
    pub fn window_at(&self, time: u64) -> Option<Window> {
        let Kind::Calendar(schedule) = self.prepared.quota.kind else { return None };
        let unpack = |packed: u64| (packed >> LENGTH_BITS, packed & ((1 << LENGTH_BITS) - 1));
        let (mut start, mut length) = unpack(self.last_window.0.load(Relaxed));
        if time.wrapping_sub(start * SECOND) >= length * SECOND {
            (start, length) = unpack(self.find_window(schedule, time));
        }
        Some(Window { start, left: (start + length) * SECOND - time })
    }

    /// The start of the window that [`window_at`](Self::window_at) returned last.
    #[inline(always)]
    pub fn last_window_start(&self) -> u64 {
        self.last_window.0.load(Relaxed) >> LENGTH_BITS
    }

    #[cold]
    fn find_window(&self, schedule: Schedule, time: u64) -> u64 {
        let window = schedule.window_at(time / SECOND);
        let packed = window.start << LENGTH_BITS | (window.end - window.start);
        self.last_window.0.store(packed, Relaxed);
        packed
    }

    #[inline(always)]
    pub fn quota(&self) -> Quota {
        self.prepared.quota
    }
}
