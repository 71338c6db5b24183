//! The store's handle.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use super::config::Config;
use super::connection::RedisConnection;
use super::discovery::{self, Directory};
use super::{registry, slots};
use crate::store::remote::{Client, Job, Settings};
use crate::store::{Batch, Registry, Reply, Scope, Store, StoreError};
use crate::{Clock, Key};

/// A store in Redis or Valkey, so that every instance shares one exact limit. It is cheap to clone,
/// and clones share the connections.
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
/// | `ssl_cert_reqs=none`, or `#insecure` at the end | [skips verification](super::RedisStoreBuilder::skip_verification) |
/// | `family=4`, `family=6` | uses only such addresses of the host; `0` is both |
/// | `protocol=2`, `protocol=3` | nothing: the store speaks RESP2, as every server does |
///
/// The store does its I/O on a thread of its own, so it works with any runtime or none. It connects
/// and reconnects in the background. `Display` shows the URL without its passwords.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    client: Arc<Client<RedisConnection>>,
    directory: Directory,
    scopes: ahash::RandomState,
    /// The registry has a thread and connections of its own, so it starts on first use.
    registry: OnceLock<Registry>,
}

impl RedisStore {
    /// Also returns the future that does the store's I/O.
    pub(super) fn new(
        config: Config,
        max_queued: usize,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let config = Arc::new(config);
        let settings = Settings {
            url: config.connector.url.to_string(),
            prefix: config.prefix.clone(),
            timeout: config.connector.timeout,
            max_queued,
            slots: if config.is_cluster() { slots::SLOTS } else { 1 },
        };
        let (client, io) = Client::new(config.clone(), settings, config.deny_cache.clone());
        let (directory, discovery) = discovery::start(config.clone(), client.discovery());
        let store = Self(Arc::new(Shared {
            config,
            client: Arc::new(client),
            directory,
            scopes: ahash::RandomState::new(),
            registry: OnceLock::new(),
        }));
        let io = async move {
            tokio::spawn(discovery);
            io.await;
        };
        (store, io)
    }

    /// Reports the last known state of the servers, without sending them anything.
    ///
    /// ```no_run
    /// let store = weirgate::RedisStore::open("redis://127.0.0.1:6379")?;
    /// if let Err(error) = store.health() {
    ///     eprintln!("limits are not shared right now: {error}");
    /// }
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a server is failing or [full](StoreError::is_full).
    pub fn health(&self) -> Result<(), StoreError> {
        self.0.client.health()
    }

    /// The slot of the job's counters, or `None` if they may be in several.
    fn slot_of(&self, job: &Job) -> Option<u16> {
        let config = &self.0.config;
        if config.is_sharded() && job.only_key().is_none() {
            return None;
        }
        Some(if config.is_cluster() { slots::slot_of_key(&job.targets[0].name) } else { 0 })
    }
}

impl Store for RedisStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        self.0.client.apply(&batch, |job| self.slot_of(job))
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
        let Shared { config, client, directory, registry, .. } = &*self.0;
        let start = || registry::start(config.clone(), directory.clone(), client.clone());
        registry.get_or_init(start).clone()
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
