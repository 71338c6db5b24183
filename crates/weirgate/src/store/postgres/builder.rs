//! Configuring and opening a store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres_rustls::MakeRustlsConnect;

use super::config::{Config, THREAD_NAME};
use super::diagnosis;
use super::store::PostgresStore;
use super::url::{self, Url};
use crate::store::remote::{DenyCache, Diagnosis, Tls, TlsSettings};
use crate::store::timeout::check_timeout;
use crate::{Clock, Error, Pending, per_process};

/// PostgreSQL would cut a longer name short.
const MAX_SCHEMA_BYTES: usize = 63;

impl PostgresStore {
    /// Opens a store with the default settings, and starts to connect.
    ///
    /// # Errors
    ///
    /// If the URL is malformed. An unreachable database is not an error.
    pub fn open(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().open(url)
    }

    /// Returns a builder with the default settings.
    pub fn builder() -> PostgresStoreBuilder {
        PostgresStoreBuilder {
            schema: "weirgate".into(),
            creates_tables: true,
            timeout: Duration::from_millis(250),
            tls: TlsSettings::default(),
            max_queued: 50_000,
            remember_refusals: true,
            clock: Clock::default(),
        }
    }

    /// Whether the URL's scheme is PostgreSQL's.
    #[doc(hidden)]
    pub fn takes(url: &str) -> bool {
        url::strip_scheme(url).is_some()
    }
}

/// The settings of a [`PostgresStore`].
///
/// ```no_run
/// use std::time::Duration;
///
/// let store = weirgate::PostgresStore::builder()
///     .schema("limits")
///     .timeout(Duration::from_millis(500))
///     .ca_file("ca.pem")
///     .open("postgres://app:password@db.internal/shop")?;
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PostgresStoreBuilder {
    schema: String,
    creates_tables: bool,
    timeout: Duration,
    tls: TlsSettings,
    max_queued: usize,
    remember_refusals: bool,
    clock: Clock,
}

impl PostgresStoreBuilder {
    /// Sets the schema of the tables: `weirgate` by default. Applications that share a database but not their
    /// limits need different schemas.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: schema.into(), ..self }
    }

    /// Sets how long the database may take over each reply: 250 ms by default. A check takes two replies. A
    /// database that stays silent for longer counts as failed, and the limiter's
    /// [failure policy](crate::OnStoreFailure) applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Requires TLS with a certificate from an authority in this PEM file, as `sslrootcert` does.
    pub fn ca_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.tls.ca_file = Some(file.into());
        self
    }

    /// Presents a client certificate, as `sslcert` and `sslkey` do. Both files are PEM.
    pub fn client_certificate(
        mut self,
        certificate_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        self.tls.identity = Some((certificate_file.into(), key_file.into()));
        self
    }

    /// Sets how many checks may wait for the database at once: 50,000 by default. Further checks are refused
    /// as [overloaded](crate::Reason::Overloaded).
    pub fn max_queued(self, max_queued: usize) -> Self {
        Self { max_queued: max_queued.max(1), ..self }
    }

    /// Turns the deny cache on or off. It is on by default, so a flood from a refused key reaches the database
    /// about once a second. Without it, another instance's reset or refund shows at once.
    pub fn remember_refusals(self, remember_refusals: bool) -> Self {
        Self { remember_refusals, ..self }
    }

    /// Reads the time from a [`ManualClock`](crate::ManualClock) in place of the database's, for tests.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Makes a database without the tables an error, for a command that only reads.
    #[doc(hidden)]
    pub fn only_existing(self) -> Self {
        Self { creates_tables: false, ..self }
    }

    /// Returns the errors that [`open`](Self::open) would, without connecting.
    #[doc(hidden)]
    pub fn validate(&self, url: impl AsRef<str>) -> Result<(), Error> {
        self.config(url.as_ref()).map(drop)
    }

    /// Tests the database, and creates the tables if there are none. The report says what to change, and has
    /// the SQL for an administrator if the role lacks a right. `weirgate check --connect` prints the same.
    ///
    /// ```no_run
    /// let diagnosis = weirgate::PostgresStore::builder().diagnose("postgres://127.0.0.1/shop")?.wait();
    /// assert!(diagnosis.limits_hold(), "{diagnosis}");
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The same as for [`open`](Self::open). An unreachable database is a problem in the report.
    pub fn diagnose(&self, url: impl AsRef<str>) -> Result<Pending<Diagnosis>, Error> {
        let config = self.config(url.as_ref())?;
        Diagnosis::start(THREAD_NAME, async move || diagnosis::diagnose(config).await)
    }

    /// Opens the store, and starts to connect in the background.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, a file cannot be read, the schema's name is not possible, or the timeout is
    /// not from 1 ms to an hour. An unreachable database is not an error.
    pub fn open(self, url: impl AsRef<str>) -> Result<PostgresStore, Error> {
        PostgresStore::start(self.config(url.as_ref())?, self.max_queued)
    }

    fn config(&self, url: &str) -> Result<Arc<Config>, Error> {
        let schema = self.schema.clone();
        if !(1..=MAX_SCHEMA_BYTES).contains(&schema.len())
            || schema.contains(char::is_control)
            || schema.starts_with("pg_")
        {
            return Err(Error::new(
                "the schema's name must have 1 to 63 bytes, and not start with pg_",
            ));
        }
        let url = Url::parse(url, &self.tls)?;
        let mut tls = Tls::new(&url.tls)?.client_config(Vec::new());
        // `sslnegotiation=direct` needs it.
        tls.alpn_protocols = vec![b"postgresql".into()];
        Ok(Arc::new(Config {
            url,
            tls: MakeRustlsConnect::new(tls),
            schema,
            creates_tables: self.creates_tables,
            timeout: check_timeout(self.timeout)?,
            clock: self.clock.clone(),
            deny_cache: self
                .remember_refusals
                .then(|| Arc::new(DenyCache::new(self.clock.clone()))),
            own_lock: per_process::unique_id().cast_signed(),
            refusal: None.into(),
        }))
    }
}
