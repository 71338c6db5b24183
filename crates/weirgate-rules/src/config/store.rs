//! Which store the settings name, and how to open it.

use std::path::Path;
use std::sync::Arc;

#[cfg(feature = "shared-file")]
use weirgate::store::FileStoreBuilder;
use weirgate::store::{Diagnosis, PostgresStoreBuilder, RedisStoreBuilder, Store, StoreError};
use weirgate::{Error, Pending, PostgresStore, RedisStore};

use super::catalog::{Purpose, SETTINGS};
use super::error::{ConfigError, UserError};
use super::files::Files;
use super::table::{Assignment, Table};
use super::values::{Switch, Time};

const SCHEMES: &str = "write memory, the path of a file such as limits.db, or a URL; it must start with \
    redis://, postgres://, redis+cluster://, redis+sentinel:// or unix://";

/// The URL may hold a password, so this has no `Display` or `Debug`.
#[derive(Clone)]
pub struct SharedStoreSettings {
    /// For a shared file, its absolute path.
    pub(super) url: String,
    builder: Builder,
}

#[derive(Clone)]
enum Builder {
    Redis(RedisStoreBuilder),
    Postgres(PostgresStoreBuilder),
    #[cfg(feature = "shared-file")]
    File(FileStoreBuilder),
}

/// A mistyped word or a host must not become a file, or each host would count by itself.
fn is_path(text: &str) -> bool {
    let extension = Path::new(text).extension().unwrap_or_default().to_ascii_lowercase();
    let looks_so =
        text.contains('/') || ["db", "sqlite", "sqlite3"].iter().any(|it| extension == *it);
    text.starts_with(['/', '.']) && text.contains('/')
        || looks_so && !text.contains([':', '@', '='])
}

/// A store that instances share.
pub struct SharedStore {
    pub store: Arc<dyn Store>,
    /// The URL without its password.
    pub name: String,
    pub health: Box<dyn Fn() -> Result<(), StoreError> + Send + Sync>,
}

impl SharedStoreSettings {
    /// Reads a program's arguments in place of a rules file. Each has a setting's key, its own name, and its value.
    pub fn from_arguments(given: &[(&str, &str, String)]) -> Result<Option<Self>, UserError> {
        let assignments = SETTINGS.iter().filter_map(|setting| {
            match given.iter().find(|it| it.0 == setting.key) {
                Some((key, name, text)) => {
                    Some(Assignment::given(key, name, std::slice::from_ref(text)))
                }
                None => Some(Assignment::default(setting.key, setting.default(Purpose::Layer)?)),
            }
        });
        let table = Table::of(assignments.collect());
        let read = |url| Self::read(url, &table, &Files::default());
        table.required("store").and_then(read).map_err(|error| error.explain(None))
    }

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
        if is_path(&url) {
            table.forbid(&["store_prefix", "store_ca", "store_cert"], "with a shared file")?;
            let path = std::path::absolute(files.start_of(table, key).join(&url));
            let url = path.map_err(|error| table.error(key, error))?.to_string_lossy().into();
            return Ok(Some(Self { url, builder: file_builder(table, key)? }));
        }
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

    /// The path of a shared file.
    pub fn path(&self) -> Option<&str> {
        is_path(&self.url).then_some(&self.url)
    }

    /// Makes a store that has never been used an error, where that can be told.
    pub fn require_existing(&mut self) -> Result<(), UserError> {
        if let Builder::Postgres(builder) = &mut self.builder {
            *builder = builder.clone().only_existing();
        }
        match self.path().filter(|path| !Path::new(path).exists()) {
            Some(path) => Err(UserError(format!("there is no file {path}"))),
            None => Ok(()),
        }
    }

    /// Makes sure that a shared file can be used. A server that is down may come back, so that is no error.
    pub fn verify(&self) -> Result<(), Error> {
        #[cfg(feature = "shared-file")]
        if let Builder::File(builder) = &self.builder {
            builder.validate(&self.url)?;
        }
        Ok(())
    }

    /// Does not wait for the store.
    pub fn open(&self) -> Result<SharedStore, Error> {
        Ok(match self.builder.clone() {
            Builder::Redis(builder) => {
                SharedStore::new(builder.open(&self.url)?, RedisStore::health)
            }
            Builder::Postgres(builder) => {
                SharedStore::new(builder.open(&self.url)?, PostgresStore::health)
            }
            #[cfg(feature = "shared-file")]
            Builder::File(builder) => {
                SharedStore::new(builder.open_lazily(&self.url)?, weirgate::FileStore::health)
            }
        })
    }

    /// `None` for a shared file, which has no server to test.
    pub fn diagnose(&self) -> Result<Option<Pending<Diagnosis>>, Error> {
        match &self.builder {
            Builder::Redis(builder) => builder.diagnose(&self.url).map(Some),
            Builder::Postgres(builder) => builder.diagnose(&self.url).map(Some),
            #[cfg(feature = "shared-file")]
            Builder::File(_) => Ok(None),
        }
    }
}

/// A file has defaults of its own for its timeout and its size.
#[cfg(feature = "shared-file")]
fn file_builder(table: &Table, _: &str) -> Result<Builder, ConfigError> {
    use super::values::Size;

    let mut builder = weirgate::FileStore::builder();
    if table.has("store_timeout") {
        builder = builder.timeout(table.required::<Time>("store_timeout")?.0);
    }
    if table.has("max_bytes") {
        builder =
            builder.max_bytes(table.required::<Size<{ 1 << 20 }, { 1 << 40 }>>("max_bytes")?.0);
    }
    Ok(Builder::File(builder))
}

#[cfg(not(feature = "shared-file"))]
fn file_builder(table: &Table, key: &str) -> Result<Builder, ConfigError> {
    let advice = "this build has no shared file; use the command that comes with the Python package, or \
        build with --features shared-file";
    Err(table.error(key, advice).secret())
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
