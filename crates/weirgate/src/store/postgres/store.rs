//! The store's handle.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::config::{Config, THREAD_NAME};
use super::connection::PostgresConnection;
use super::follower::Follower;
use super::usage::PostgresBook;
use crate::store::remote::{Client, LayoutEvent, Settings, Shard, spawn_thread, start_registry};
use crate::store::{Batch, Registry, Reply, Scope, Store, StoreError};
use crate::{Clock, Error, Key};

/// A store in PostgreSQL 13 or later, so that every instance shares one exact limit, and usage is in a table.
/// It is cheap to clone, and clones share the connections, of which there are at most three.
///
/// ```no_run
/// use weirgate::{Limiter, PostgresStore};
///
/// let limiter = Limiter::new("api", "100/1m".parse()?)
///     .with_store(PostgresStore::open("postgres://app:password@127.0.0.1/shop")?);
/// # Ok::<(), weirgate::Error>(())
/// ```
///
/// The URL is that of `psql`, with `sslmode`, `sslrootcert` and `channel_binding`. It may lead to PgBouncer in
/// any mode but `statement`. The store creates its tables in the schema `weirgate`.
///
/// The store does its I/O on threads of its own, so it works with any runtime or none. It connects and
/// reconnects in the background. `Display` shows the URL without its password.
#[derive(Clone)]
pub struct PostgresStore(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    client: Client<PostgresConnection>,
    /// The registry has a thread and a connection of its own, so it starts on first use.
    registry: OnceLock<Registry>,
}

impl PostgresStore {
    pub(super) fn start(config: Arc<Config>, max_queued: usize) -> Result<Self, Error> {
        let (url, timeout) = (config.url.to_string(), config.timeout);
        let settings = Settings { url, prefix: String::new(), timeout, max_queued, slots: 1 };
        let (client, io) = Client::new(config.clone(), settings, config.deny_cache.clone());
        // The driver chooses among several hosts, so the address only names the server in the log.
        (client.discovery().report)(LayoutEvent::Found(vec![Shard::whole(
            config.url.addresses[0].clone(),
        )]));
        spawn_thread(THREAD_NAME, async move || io.await)?;
        Ok(Self(Arc::new(Shared { config, client, registry: OnceLock::new() })))
    }

    /// Reports the last known state of the database, without sending it anything.
    ///
    /// ```no_run
    /// let store = weirgate::PostgresStore::open("postgres://127.0.0.1/shop")?;
    /// if let Err(error) = store.health() {
    ///     eprintln!("limits are not shared right now: {error}");
    /// }
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the database is failing or [full](StoreError::is_full).
    pub fn health(&self) -> Result<(), StoreError> {
        self.0.client.health()
    }
}

impl Store for PostgresStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        self.0.client.apply(&batch, |_| Some(0))
    }

    fn scope(&self, _: &Key) -> Scope {
        Scope::of(&*self.0)
    }

    fn clock(&self) -> Clock {
        self.0.config.clock.clone()
    }

    fn registry(&self) -> Registry {
        let start = || {
            let config = self.0.config.clone();
            let book = |registry| Arc::new(PostgresBook::new(self.0.config.clone(), registry)) as _;
            start_registry(THREAD_NAME, self.clock(), config.timeout, book, async move |feed| {
                Follower::new(config, feed).run().await;
            })
        };
        self.0.registry.get_or_init(start).clone()
    }
}

impl fmt::Display for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.config.url.fmt(f)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgresStore({self})")
    }
}
