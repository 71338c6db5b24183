mod call;
mod connection;
mod dispatcher;
mod health;
mod job;
mod layout;
mod level;
mod link;
mod node;
mod refusals;
mod script;
mod url;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tokio::sync::{Semaphore, mpsc, oneshot};

use self::dispatcher::{Dispatcher, Message};
use self::health::Failures;
use self::job::{Job, Retries, Target};
use self::link::Connector;
use self::refusals::{Refusals, Stamp};
use self::url::{Topology, Url};
use super::{Batch, Failure, Readings, Reply, Scope, Store, StoreError};
use crate::{Clock, Error, Key};

/// The version of the stored format, which is part of each key's name.
const FORMAT: &str = "1";

/// Counters in Redis or Valkey, so that every instance shares one exact limit. A cheap handle:
/// clones share the connections.
///
/// ```
/// use weirgate::{Limiter, OnStoreFailure, RedisStore};
///
/// let limiter = Limiter::new("api", "100/1m".parse()?)
///     .with_store(RedisStore::open("redis://127.0.0.1:6379")?)
///     .on_store_failure(OnStoreFailure::Local);
/// # Ok::<(), weirgate::Error>(())
/// ```
///
/// | URL | Connects to |
/// |---|---|
/// | `redis://[user:password@]host[:port][/db]` | one server |
/// | `redis+cluster://[user:password@]host:port,host:port` | Cluster |
/// | `redis+sentinel://[user:password@]host:port,host:port/NAME[/db]` | the primary that Sentinel calls NAME |
///
/// Write `rediss` in place of `redis` for TLS. If the sentinels need a login of their own, add
/// `?sentinel_user=…&sentinel_password=…`.
///
/// The store runs on a thread of its own, so it serves any runtime or none. It connects, and
/// reconnects, in the background. `Display` shows the URL without its passwords.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    url: Url,
    /// The start of each key's name.
    prefix: String,
    timeout: Duration,
    clock: Clock,
    refusals: Option<Arc<Refusals>>,
    questions: Arc<Semaphore>,
    /// Apart, so that a burst of checks cannot crowd out the take-backs that it causes.
    corrections: Arc<Semaphore>,
    dispatcher: mpsc::UnboundedSender<Message>,
    failures: Failures,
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
        RedisStoreBuilder {
            prefix: "weirgate".into(),
            timeout: Duration::from_millis(250),
            ca_file: None,
            max_queued: 50_000,
            remember_refusals: true,
            clock: Clock::default(),
        }
    }

    /// What is known of the servers, without asking them.
    ///
    /// # Errors
    ///
    /// The failure of one that is failing now.
    pub fn health(&self) -> Result<(), StoreError> {
        self.0.failures.lock().values().next().cloned().map_or(Ok(()), Err)
    }

    fn is_cluster(&self) -> bool {
        self.0.url.topology == Topology::Cluster
    }

    /// Queues the batch. `stamps` is empty if refusals are not remembered.
    fn send(&self, batch: &Batch<'_>, stamps: &[Stamp]) -> Result<Answer, Failure> {
        let (targets, slot) = self.targets(batch, stamps)?;
        let deadline = batch.began() + self.0.timeout;
        let is_question = batch.entries().all(|entry| entry.operation.is_question());
        let is_late = || deadline < Instant::now() + self.0.timeout / 5;
        if is_question && batch.follows_another() && is_late() {
            return Err(Failure::Late);
        }
        let queue = if is_question { &self.0.questions } else { &self.0.corrections };
        let permit = queue.clone().try_acquire_owned().map_err(|_| Failure::Overloaded)?;
        let (caller, answer) = oneshot::channel();
        let job = Job {
            targets,
            slot,
            deadline,
            retries: Retries::default(),
            caller: Some(caller),
            unfinished: None,
            _permit: permit,
        };
        _ = self.0.dispatcher.send(Message::Job(Box::new(job)));
        Ok(answer)
    }

    /// The entries with their keys in Redis, and the slot that all of those are in.
    fn targets(
        &self,
        batch: &Batch<'_>,
        stamps: &[Stamp],
    ) -> Result<(SmallVec<[Target; 1]>, u16), Failure> {
        let mut targets: SmallVec<[Target; 1]> = SmallVec::with_capacity(batch.entries().len());
        let mut digest = [0; 32];
        let mut slot = 0;
        for (at, entry) in batch.entries().enumerate() {
            // The quotas of one key follow each other, and share its digest.
            if targets.last().is_none_or(|last| last.entry.key != entry.key) {
                digest = entry.key.digest_hex();
                let its_slot = if self.is_cluster() { layout::slot_of(&digest) } else { 0 };
                if at > 0 && its_slot != slot {
                    return Err(Failure::Scattered);
                }
                slot = its_slot;
            }
            let name = entry.id_from(&self.0.prefix, &digest);
            targets.push(Target { entry: entry.clone(), name, stamp: stamps.get(at).copied() });
        }
        Ok((targets, slot))
    }
}

type Answer = oneshot::Receiver<Result<Readings, StoreError>>;

impl Store for RedisStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        let refusals = self.0.refusals.as_deref();
        let stamps = refusals.map(|refusals| refusals.stamps(&batch)).unwrap_or_default();
        if let Some(readings) = refusals.and_then(|refusals| refusals.recall(&batch, &stamps)) {
            return Reply::ready(Ok(readings));
        }
        let answer = match self.send(&batch, &stamps) {
            Ok(answer) => answer,
            Err(failure) => return Reply::ready(Err(StoreError(failure))),
        };
        if let Some(refusals) = refusals {
            refusals.forget(&batch, &stamps);
        }
        Reply::later(async {
            answer.await.map_err(|_| StoreError::failed("its thread has ended"))?
        })
    }

    fn scope(&self, key: &Key) -> Scope {
        let slot = if self.is_cluster() { layout::slot_of(&key.digest_hex()) } else { 0 };
        Scope::of(&*self.0).part(slot.into())
    }

    fn clock(&self) -> Clock {
        self.0.clock.clone()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        _ = self.dispatcher.send(Message::Stop);
    }
}

impl fmt::Display for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.url.fmt(f)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RedisStore({self})")
    }
}

/// The settings of a [`RedisStore`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisStoreBuilder {
    prefix: String,
    timeout: Duration,
    ca_file: Option<PathBuf>,
    max_queued: usize,
    remember_refusals: bool,
    clock: Clock,
}

impl RedisStoreBuilder {
    /// What each key's name starts with: `weirgate` by default.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The deadline of each check: 250 ms by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Trusts the certificates in this PEM file, in place of the system's.
    pub fn ca_file(self, file: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(file.into()), ..self }
    }

    /// How many checks may wait for Redis at once: 50,000 by default. Further ones are refused as
    /// [overloaded](crate::Reason::Overloaded).
    pub fn max_queued(self, max_queued: usize) -> Self {
        Self { max_queued: max_queued.clamp(1, Semaphore::MAX_PERMITS), ..self }
    }

    /// Whether a refusal may answer identical checks until its wait ends, for at most a second,
    /// without asking Redis. It does by default. Without it, a reset or refund on another instance
    /// shows at once, and a flood reaches Redis.
    pub fn remember_refusals(self, remember_refusals: bool) -> Self {
        Self { remember_refusals, ..self }
    }

    /// Reads the time from a [`ManualClock`](crate::ManualClock) in place of Redis's, for tests.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Finds the errors that [`open`](Self::open) would, without connecting.
    pub fn validate(&self, url: impl AsRef<str>) -> Result<(), Error> {
        self.connector(url.as_ref()).map(drop)
    }

    fn connector(&self, url: &str) -> Result<Connector, Error> {
        if self.prefix.contains(['{', '}']) {
            return Err(Error::new("the prefix must have no braces, which choose a Cluster slot"));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.timeout) {
            return Err(Error::new("the store's timeout must be from 1ms to 1h"));
        }
        Connector::new(Url::parse(url)?, self.timeout, self.ca_file.as_deref())
    }

    /// Makes the store, and starts to connect.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, the CA file cannot be read, the prefix has a brace, or the timeout
    /// is not from 1 ms to an hour. A server that cannot be reached is no error.
    pub fn open(self, url: impl AsRef<str>) -> Result<RedisStore, Error> {
        let connector = self.connector(url.as_ref())?;
        let Self { prefix, timeout, clock, .. } = self;
        let url = connector.url.clone();
        let (outbox, inbox) = mpsc::unbounded_channel();
        let failures = Failures::default();
        let refusals = self.remember_refusals.then(|| Arc::new(Refusals::new(clock.clone())));
        let injected = clock.is_manual().then(|| clock.clone());
        let dispatcher = Dispatcher::new(
            connector,
            injected,
            refusals.clone(),
            outbox.clone(),
            failures.clone(),
        );
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new().name("weirgate-redis".into()).spawn(move || {
                runtime.block_on(dispatcher.run(inbox));
                runtime.shutdown_background();
            })
        };
        start().map_err(|error| {
            Error::new(format!("cannot start the Redis store's thread: {error}"))
        })?;
        Ok(RedisStore(Arc::new(Shared {
            url,
            prefix: format!("{prefix}:{FORMAT}:"),
            timeout,
            clock,
            refusals,
            questions: Arc::new(Semaphore::new(self.max_queued)),
            corrections: Arc::new(Semaphore::new(self.max_queued)),
            dispatcher: outbox,
            failures,
        })))
    }
}
