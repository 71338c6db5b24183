//! A store on an injected clock, and shorthands for the tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use weirgate::store::{Batch, PostgresStoreBuilder, RedisStoreBuilder, Reply, Scope, Store};
use weirgate::{
    Algorithm, Clock, Decision, Key, Limiter, ManualClock, MemoryStore, Permit, Quota, RedisStore,
    Refusal, Registry,
};

pub const SLIDING: Algorithm = Algorithm::SlidingWindow;
pub const FIXED: Algorithm = Algorithm::FixedWindow;
pub const BUCKET: Algorithm = Algorithm::TokenBucket;
pub const ALL: [Algorithm; 3] = [SLIDING, FIXED, BUCKET];
pub const WINDOWS: [Algorithm; 2] = [SLIDING, FIXED];

/// As large as Redis's own time, so that a loss of digits in Lua would show.
const START: Duration = Duration::from_micros(1_798_000_000_123_457);

pub fn quota(text: &str, algorithm: Algorithm) -> Quota {
    text.parse::<Quota>().unwrap().with_algorithm(algorithm)
}

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_micros((seconds * 1e6).round() as u64)
}

/// How many of `checks` pass, one after the other.
pub fn passes(limiter: &Limiter, key: &str, checks: usize) -> usize {
    (0..checks).filter(|_| limiter.check(key).wait().is_allowed()).count()
}

pub fn remaining(limiter: &Limiter, key: &str) -> u64 {
    limiter.peek(key).wait().remaining()
}

/// The units that remain of each quota.
pub fn used(limiter: &Limiter, key: &str) -> Vec<u64> {
    limiter.peek(key).wait().quotas().iter().map(|quota_status| quota_status.used()).collect()
}

pub fn unix_time(text: &str) -> Duration {
    text.parse::<jiff::Timestamp>().unwrap().as_duration().unsigned_abs()
}

pub fn through_bytes(permit: Permit, limiter: &Limiter) -> Permit {
    Permit::from_bytes(&permit.into_bytes(), |_| Some(limiter.clone())).unwrap()
}

pub fn renew(receipt: &[u8], limiter: &Limiter) -> bool {
    Permit::renew(receipt, |_| Some(limiter.clone())).unwrap().wait().unwrap()
}

/// The decision behind a permit or a refusal.
pub trait Decided {
    fn decided(&self) -> Decision;
}

impl Decided for Result<Permit, Refusal> {
    fn decided(&self) -> Decision {
        self.as_ref().map_or_else(Refusal::decision, Permit::decision).clone()
    }
}

#[derive(Clone)]
pub struct Bed {
    pub clock: ManualClock,
    attach: Arc<dyn Fn(Limiter) -> Limiter + Send + Sync>,
}

impl Bed {
    pub fn new<S: Store + Clone>(store: impl FnOnce(ManualClock) -> S) -> Self {
        let clock = ManualClock::new();
        clock.set(START);
        let store = store(clock.clone());
        Self { clock, attach: Arc::new(move |limiter| limiter.with_store(store.clone())) }
    }

    pub fn memory() -> Self {
        Self::new(|clock| MemoryStore::builder().clock(clock).build())
    }

    /// A memory store that a limiter does not recognise, and so sends batches to.
    pub fn memory_in_batches() -> Self {
        #[derive(Clone)]
        struct Wrapped(MemoryStore);

        impl Store for Wrapped {
            fn apply(&self, batch: Batch<'_>) -> Reply {
                self.0.apply(batch)
            }

            fn scope(&self, key: &Key) -> Scope {
                self.0.scope(key)
            }

            fn clock(&self) -> Clock {
                self.0.clock()
            }

            fn registry(&self) -> Registry {
                self.0.registry()
            }
        }

        Self::new(|clock| Wrapped(MemoryStore::builder().clock(clock).build()))
    }

    pub fn redis(url: &str) -> Self {
        Self::redis_with(RedisStore::builder(), url)
    }

    pub fn redis_with(settings: RedisStoreBuilder, url: &str) -> Self {
        Self::new(|clock| settings.timeout(testkit::TIMEOUT).clock(clock).open(url).unwrap())
    }

    /// A store with a schema of its own.
    pub fn postgres(settings: PostgresStoreBuilder, url: &str) -> Self {
        let settings =
            settings.schema(format!("test{:x}", fastrand::u64(..))).timeout(testkit::TIMEOUT);
        Self::new(|clock| settings.clock(clock).open(url).unwrap())
    }

    pub fn named(&self, name: &str, quota: Quota) -> Limiter {
        (self.attach)(Limiter::new(name, quota))
    }

    /// A limiter with counters of its own. The clock goes back to the start.
    pub fn limiter(&self, text: &str, algorithm: Algorithm) -> Limiter {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        self.at(0.0);
        self.named(&format!("limiter{}", SERIAL.fetch_add(1, Relaxed)), quota(text, algorithm))
    }

    /// Sets the clock to this many seconds after the start.
    pub fn at(&self, time: f64) {
        self.clock.set(START + seconds(time));
    }

    /// Sets the clock to a time such as `2027-01-31T23:59:58Z`.
    pub fn on(&self, time: &str) {
        self.clock.set(unix_time(time));
    }
}
