//! Configuring and opening a store.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::config::{Config, THREAD_NAME};
use super::connector::Connector;
use super::diagnosis;
use super::store::RedisStore;
use super::url::Url;
use crate::store::remote::{DenyCache, Diagnosis, TlsSettings, Verification, spawn_thread};
use crate::store::timeout::check_timeout;
use crate::{Clock, Error, Pending};

/// The version of the stored format, which is part of each key's name.
const FORMAT: &str = "1";

impl RedisStore {
    /// Opens a store with the default settings, and starts to connect.
    ///
    /// # Errors
    ///
    /// If the URL is malformed. An unreachable server is not an error.
    pub fn open(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().open(url)
    }

    /// Returns a builder with the default settings.
    pub fn builder() -> RedisStoreBuilder {
        RedisStoreBuilder::new()
    }
}

/// The settings of a [`RedisStore`].
///
/// ```no_run
/// use std::time::Duration;
///
/// let store = weirgate::RedisStore::builder()
///     .prefix("shop")
///     .timeout(Duration::from_millis(100))
///     .open("redis://127.0.0.1:6379")?;
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisStoreBuilder {
    prefix: String,
    timeout: Duration,
    tls: TlsSettings,
    across_slots: bool,
    max_queued: usize,
    remember_refusals: bool,
    clock: Clock,
}

impl RedisStoreBuilder {
    fn new() -> Self {
        Self {
            prefix: "weirgate".into(),
            timeout: Duration::from_millis(250),
            tls: TlsSettings::default(),
            across_slots: false,
            max_queued: 50_000,
            remember_refusals: true,
            clock: Clock::default(),
        }
    }

    /// Sets the start of each key's name: `weirgate` by default. Applications that share a Redis
    /// but not their limits need different prefixes.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets how long Redis may take over each reply: 250 ms by default. A server that stays silent
    /// for longer counts as failed, and the limiter's [failure policy](crate::OnStoreFailure)
    /// applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Trusts the certificates in this PEM file, in place of the system's. The file may hold the
    /// server's own self-signed certificate, which is then trusted under any host name.
    ///
    /// ```no_run
    /// let store = weirgate::RedisStore::builder()
    ///     .ca_file("ca.pem")
    ///     .open("rediss://cache.internal:6380")?;
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn ca_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.tls.ca_file = Some(file.into());
        self
    }

    /// Presents a client certificate to a server that asks for one. Both files are PEM, and may be
    /// the same file.
    ///
    /// ```no_run
    /// let store = weirgate::RedisStore::builder()
    ///     .ca_file("ca.pem")
    ///     .client_certificate("client.pem", "client.key")
    ///     .open("rediss://cache.internal:6380")?;
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn client_certificate(
        mut self,
        certificate_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        self.tls.identity = Some((certificate_file.into(), key_file.into()));
        self
    }

    /// Accepts any certificate from the server, as Heroku needs. Whoever can intercept the
    /// connection can then read the password and change the counters, so opening the store logs a
    /// warning.
    ///
    /// ```no_run
    /// let store = weirgate::RedisStore::builder()
    ///     .skip_verification(true)
    ///     .open("rediss://:password@cache.example.com:6380")?;
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn skip_verification(mut self, skip: bool) -> Self {
        self.tls.verification = if skip { Verification::Nothing } else { Verification::default() };
        self
    }

    /// Lets all checks that wait for one Cluster node share a call, whatever their hash slots. That
    /// saves the node's CPU time.
    ///
    /// This is off by default, since such a call does not declare its keys, and Redis does not
    /// promise to run it. If a node rejects one, as it does while a slot migrates, nothing has been
    /// written, and the checks are sent again in the usual way.
    ///
    /// ```no_run
    /// let store = weirgate::RedisStore::builder()
    ///     .across_slots(true)
    ///     .open("redis+cluster://10.0.0.1:6379,10.0.0.2:6379")?;
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn across_slots(self, across_slots: bool) -> Self {
        Self { across_slots, ..self }
    }

    /// Sets how many checks may wait for Redis at once: 50,000 by default. Further checks are
    /// refused as [overloaded](crate::Reason::Overloaded).
    ///
    /// ```no_run
    /// let store = weirgate::RedisStore::builder()
    ///     .max_queued(1000)
    ///     .open("redis://127.0.0.1:6379")?;
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn max_queued(self, max_queued: usize) -> Self {
        Self { max_queued: max_queued.max(1), ..self }
    }

    /// Turns the deny cache on or off. It is on by default: a refusal is reused for identical
    /// checks until its wait ends, for at most a second. Without the cache, another instance's
    /// reset or refund shows at once, but every check of a flood reaches Redis.
    ///
    /// ```no_run
    /// let store = weirgate::RedisStore::builder()
    ///     .remember_refusals(false)
    ///     .open("redis://127.0.0.1:6379")?;
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn remember_refusals(self, remember_refusals: bool) -> Self {
        Self { remember_refusals, ..self }
    }

    /// Reads the time from a [`ManualClock`](crate::ManualClock) in place of Redis's, for tests.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use weirgate::{Limiter, ManualClock, RedisStore};
    ///
    /// let clock = ManualClock::new();
    /// let store = RedisStore::builder().clock(clock.clone()).open("redis://127.0.0.1:6379")?;
    /// let limiter = Limiter::new("api", "1/1m".parse()?).with_store(store);
    /// assert!(limiter.check("alice").wait().is_allowed());
    /// clock.advance(Duration::from_secs(60));
    /// assert!(limiter.check("alice").wait().is_allowed());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Returns the errors that [`open`](Self::open) would, without connecting.
    #[doc(hidden)]
    pub fn validate(&self, url: impl AsRef<str>) -> Result<(), Error> {
        self.config(url.as_ref()).map(drop)
    }

    /// Tests the deployment: connects to each server, and runs the script there on a throwaway key.
    /// The report has the version, topology, round trip, missing permissions and eviction policy,
    /// and says what to change. `weirgate check FILE --connect` prints the same report.
    ///
    /// ```no_run
    /// let diagnosis = weirgate::RedisStore::builder().diagnose("redis://127.0.0.1")?.wait();
    /// assert!(diagnosis.limits_hold(), "{diagnosis}");
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The same as for [`open`](Self::open). An unreachable server is a problem in the report, and
    /// not an error.
    pub fn diagnose(&self, url: impl AsRef<str>) -> Result<Pending<Diagnosis>, Error> {
        let config = self.config(url.as_ref())?;
        Diagnosis::start(THREAD_NAME, async move || diagnosis::diagnose(&config).await)
    }

    pub(super) fn config(&self, url: &str) -> Result<Config, Error> {
        if self.prefix.contains(['{', '}']) {
            return Err(Error::new("the prefix must have no braces, which choose a Cluster slot"));
        }
        Ok(Config {
            connector: Connector::new(Url::parse(url)?, check_timeout(self.timeout)?, &self.tls)?,
            prefix: format!("{}:{FORMAT}:", self.prefix),
            clock: self.clock.clone(),
            deny_cache: self
                .remember_refusals
                .then(|| Arc::new(DenyCache::new(self.clock.clone()))),
            across_slots: self.across_slots,
            has_hidden_shards: AtomicBool::new(false),
        })
    }

    /// Opens the store, and starts to connect in the background.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, a file cannot be read, a TLS setting has no effect, the prefix has
    /// a brace, or the timeout is not from 1 ms to an hour. An unreachable server is not an error.
    pub fn open(self, url: impl AsRef<str>) -> Result<RedisStore, Error> {
        let config = self.config(url.as_ref())?;
        if config.connector.skips_verification() {
            tracing::warn!(
                store = %config.connector.url,
                "Redis's certificate is not verified, so the connection is open to interception"
            );
        }
        let (store, io) = RedisStore::new(config, self.max_queued);
        spawn_thread(THREAD_NAME, async move || io.await)?;
        Ok(store)
    }
}
