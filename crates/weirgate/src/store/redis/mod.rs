mod address;
mod builder;
mod call;
mod command;
mod complete;
mod config;
mod connector;
mod deny_cache;
mod diagnosis;
mod dispatcher;
mod driver;
mod error;
mod handshake;
mod health;
mod heartbeat;
mod in_flight;
mod inbox;
mod job;
mod layout;
mod node;
mod probe;
mod registry;
mod reply;
mod resp;
mod script;
mod slots;
mod snapshot;
mod stopwatch;
mod timeout;
mod tls;
mod url;

use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

pub use self::builder::RedisStoreBuilder;
use self::config::Config;
use self::deny_cache::Stamp;
pub use self::diagnosis::Diagnosis;
use self::driver::Driver;
use self::health::Failures;
use self::job::{Capacity, Job, Target};
use super::{Batch, Failure, Registry, Reply, Scope, Store, StoreError};
use crate::{Clock, Error, Key};

/// Counters in Redis or Valkey, so that every instance shares one exact limit. A cheap handle:
/// clones share the connections.
///
/// ```
/// use weirgate::{Limiter, RedisStore};
///
/// let limiter = Limiter::new("api", "100/1m".parse()?)
///     .with_store(RedisStore::open("redis://127.0.0.1:6379")?);
/// # Ok::<(), weirgate::Error>(())
/// ```
///
/// | URL | Connects to |
/// |---|---|
/// | `redis://[user:password@]host[:port][/db]` | one server |
/// | `redis+cluster://[user:password@]host:port,host:port` | Cluster |
/// | `redis+sentinel://[user:password@]host:port,host:port/NAME[/db]` | the primary that Sentinel calls NAME |
/// | `unix://[user:password@]/path` | one server, by its socket |
///
/// Write `rediss` in place of `redis` for TLS. `valkey` and `valkeys` mean the same.
///
/// | After the `?` | Does |
/// |---|---|
/// | `db=2`, `user=…`, `password=…` | the same as in the rest of the URL |
/// | `sentinel_user=…`, `sentinel_password=…` | logs in to the sentinels |
/// | `ssl=true` | the same as `rediss` |
/// | `ssl_cert_reqs=none`, or `#insecure` at the end | [skips verification](RedisStoreBuilder::skip_verification) |
/// | `family=4`, `family=6` | uses only such addresses of the host; `0` is both |
/// | `protocol=2`, `protocol=3` | nothing: the store speaks RESP2, as every server does |
///
/// The store runs on a thread of its own, so it serves any runtime or none. It connects, and
/// reconnects, in the background. `Display` shows the URL without its passwords.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    driver: Arc<Driver>,
    questions: Capacity,
    /// Apart, so that a burst of checks cannot crowd out the take-backs that it causes.
    corrections: Capacity,
    failures: Failures,
    scopes: ahash::RandomState,
    /// It has a thread and connections of its own, so it starts only when it is asked for.
    registry: OnceLock<Registry>,
}

impl RedisStore {
    /// A store with the default settings.
    ///
    /// # Errors
    ///
    /// If the URL is malformed. A server that cannot be reached is no error.
    pub fn open(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().open(url)
    }

    /// Starts from the default settings.
    pub fn builder() -> RedisStoreBuilder {
        RedisStoreBuilder::new()
    }

    fn start(config: Config, max_queued: usize) -> Result<Self, Error> {
        let config = Arc::new(config);
        let failures = Failures::default();
        let driver = Arc::new(Driver::start(config.clone(), failures.clone())?);
        Ok(Self(Arc::new(Shared {
            config,
            driver,
            questions: Capacity::new(max_queued),
            corrections: Capacity::new(max_queued),
            failures,
            scopes: ahash::RandomState::new(),
            registry: OnceLock::new(),
        })))
    }

    /// What is known of the servers, without asking them.
    ///
    /// # Errors
    ///
    /// The failure of one that is failing now, or is [full](StoreError::is_full).
    pub fn health(&self) -> Result<(), StoreError> {
        let failures = self.0.failures.lock();
        failures.values().min_by_key(|error| error.is_full()).cloned().map_or(Ok(()), Err)
    }

    /// `stamps` is empty if refusals are not remembered.
    fn send(&self, batch: &Batch<'_>, stamps: &[Stamp]) -> Result<Reply, Failure> {
        let Shared { driver, questions, corrections, .. } = &*self.0;
        let is_question = batch.entries().all(|entry| entry.operation.is_question());
        let is_lone = questions.taken() + corrections.taken() == 0;
        let permit = if is_question { questions } else { corrections }.take();
        let permit = permit.ok_or(Failure::Overloaded)?;
        let (targets, slot) = self.targets(batch, stamps)?;
        let (job, answer) = Job::new(targets, slot, Some(permit));
        if is_lone {
            driver.send_lone(job);
        } else {
            driver.send(job);
        }
        Ok(Reply::later(async move {
            answer.await.map_err(|_| StoreError::failed("its thread has ended"))?
        }))
    }

    /// The entries with their keys in Redis, and the slot that all of those are in.
    fn targets(
        &self,
        batch: &Batch<'_>,
        stamps: &[Stamp],
    ) -> Result<(SmallVec<[Target; 1]>, u16), Failure> {
        let config = &self.0.config;
        let mut targets: SmallVec<[Target; 1]> = SmallVec::with_capacity(batch.entries().len());
        let mut digest = [0; 32];
        for (at, entry) in batch.entries().enumerate() {
            // The quotas of one key follow each other, and share its digest.
            if targets.last().is_none_or(|last| last.entry.key != entry.key) {
                if at > 0 && config.is_sharded() {
                    return Err(Failure::Scattered);
                }
                digest = entry.key.digest_hex();
            }
            let name = entry.id_from(&config.prefix, &digest);
            targets.push(Target { entry: entry.clone(), name, stamp: stamps.get(at).copied() });
        }
        Ok((targets, if config.is_cluster() { slots::slot_of(&digest) } else { 0 }))
    }
}

impl Store for RedisStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        let deny_cache = self.0.config.deny_cache.as_ref();
        let stamps = deny_cache.map(|deny_cache| deny_cache.stamps(&batch)).unwrap_or_default();
        if let Some(states) = deny_cache.and_then(|deny_cache| deny_cache.get(&batch, &stamps)) {
            return Reply::ready(Ok(states));
        }
        let reply = match self.send(&batch, &stamps) {
            Ok(reply) => reply,
            Err(failure) => return Reply::ready(Err(StoreError(failure))),
        };
        if let Some(deny_cache) = deny_cache {
            deny_cache.invalidate(&batch, &stamps);
        }
        reply
    }

    fn scope(&self, key: &Key) -> Scope {
        let Shared { config, scopes, .. } = &*self.0;
        let part = if config.is_sharded() { BuildHasher::hash_one(scopes, key) } else { 0 };
        Scope::of(&*self.0).part(part)
    }

    fn clock(&self) -> Clock {
        self.0.config.clock.clone()
    }

    fn registry(&self) -> Registry {
        let Shared { config, driver, registry, .. } = &*self.0;
        registry.get_or_init(|| registry::start(config.clone(), driver.clone())).clone()
    }
}

impl fmt::Display for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.config.connector.url.fmt(f)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RedisStore({self})")
    }
}
