//! Which store the settings name, and how to open it.

use std::sync::Arc;

use weirgate::store::{Diagnosis, PostgresStoreBuilder, RedisStoreBuilder, Store, StoreError};
use weirgate::{Error, Pending, PostgresStore, RedisStore};

use super::error::ConfigError;
use super::files::Files;
use super::table::Table;
use super::values::{Switch, Time};

const SCHEMES: &str = "write memory, or a URL; it must start with redis://, postgres://, redis+cluster://, \
    redis+sentinel:// or unix://";

/// The URL may hold a password, so this has no `Display` or `Debug`.
#[derive(Clone)]
pub struct SharedStoreSettings {
    pub(super) url: String,
    builder: Builder,
}

#[derive(Clone)]
enum Builder {
    Redis(RedisStoreBuilder),
    Postgres(PostgresStoreBuilder),
}

/// A store that instances share.
pub struct SharedStore {
    pub store: Arc<dyn Store>,
    /// The URL without its password.
    pub name: String,
    pub health: Box<dyn Fn() -> Result<(), StoreError> + Send + Sync>,
}

impl SharedStoreSettings {
    /// `None` for the memory store.
    pub(super) fn read(
        url: String,
        table: &Table,
        files: &Files<'_>,
    ) -> Result<Option<Self>, ConfigError> {
        let prefix = table.required::<String>("store_prefix")?;
        let timeout = table.required::<Time>("store_timeout")?.0;
        let across_slots = table.required::<Switch>("store_across_slots")?.0;
        let ca_file = files.path(table, "store_ca")?;
        let identity = match files.path(table, "store_cert")? {
            Some(file) => Some((file.clone(), files.path(table, "store_key")?.unwrap_or(file))),
            None => table.forbid(&["store_key"], "without store_cert").map(|()| None)?,
        };
        if url.eq_ignore_ascii_case("memory") {
            return table
                .forbid(&["store_ca", "store_cert"], "without a store that has TLS")
                .map(|()| None);
        }
        let key = if table.has("store_file") { "store_file" } else { "store" };
        let scheme = url.split_once("://").unwrap_or_default().0.to_ascii_lowercase();
        let is_redis = ["redis", "valkey", "unix"].iter().any(|start| scheme.contains(start));
        if !is_redis && !PostgresStore::takes(&url) {
            return Err(table.error(key, SCHEMES).secret());
        }
        let (builder, validity) = if !is_redis {
            if across_slots {
                table.forbid(&["store_across_slots"], "with PostgreSQL")?;
            }
            let mut builder = PostgresStore::builder().schema(prefix).timeout(timeout);
            builder = ca_file.into_iter().fold(builder, PostgresStoreBuilder::ca_file);
            builder = identity
                .into_iter()
                .fold(builder, |it, (file, key)| it.client_certificate(file, key));
            let validity = builder.validate(&url);
            (Builder::Postgres(builder), validity)
        } else {
            let mut builder =
                RedisStore::builder().prefix(prefix).timeout(timeout).across_slots(across_slots);
            builder = ca_file.into_iter().fold(builder, RedisStoreBuilder::ca_file);
            builder = identity
                .into_iter()
                .fold(builder, |it, (file, key)| it.client_certificate(file, key));
            let validity = builder.validate(&url);
            (Builder::Redis(builder), validity)
        };
        validity.map_err(|error| table.error(key, error).secret())?;
        Ok(Some(Self { url, builder }))
    }

    /// Makes a store that has never been used an error, where that can be told.
    pub fn require_existing(&mut self) {
        if let Builder::Postgres(builder) = &mut self.builder {
            *builder = builder.clone().only_existing();
        }
    }

    pub fn open(&self) -> Result<SharedStore, Error> {
        Ok(match self.builder.clone() {
            Builder::Redis(builder) => {
                SharedStore::new(builder.open(&self.url)?, RedisStore::health)
            }
            Builder::Postgres(builder) => {
                SharedStore::new(builder.open(&self.url)?, PostgresStore::health)
            }
        })
    }

    pub fn diagnose(&self) -> Result<Pending<Diagnosis>, Error> {
        match &self.builder {
            Builder::Redis(builder) => builder.diagnose(&self.url),
            Builder::Postgres(builder) => builder.diagnose(&self.url),
        }
    }
}

impl SharedStore {
    fn new<S: Store + Clone + ToString>(
        store: S,
        health: fn(&S) -> Result<(), StoreError>,
    ) -> Self {
        Self {
            name: store.to_string(),
            store: Arc::new(store.clone()),
            health: Box::new(move || health(&store)),
        }
    }
}
