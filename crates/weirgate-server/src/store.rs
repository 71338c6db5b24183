//! The store that every rule counts in.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use tokio::time::sleep_until;
use weirgate::store::{self, Batch, Reply, Scope, Store as _, StoreError};
use weirgate::{Key, Limiter, RedisStore, Registry};
use weirgate_rules::config::{Config, StoreUrl};

use super::memory::Memory;
use super::metrics::Metrics;

pub struct Store {
    /// The store itself, or where `local` counts while Redis fails.
    pub memory: Memory,
    pub registry: Registry,
    redis: Option<Measured>,
}

impl Store {
    pub fn open(config: &Config, metrics: &Arc<Metrics>) -> anyhow::Result<Self> {
        let settings = &config.settings;
        let redis = match &settings.store {
            StoreUrl::Memory => None,
            StoreUrl::Redis(url) => {
                Some(Measured(settings.redis.clone().open(url)?, metrics.clone()))
            }
        };
        let memory = Memory::open(config)?;
        let in_memory = || memory.store(false).registry();
        let registry = redis.as_ref().map_or_else(in_memory, Measured::registry);
        Ok(Self { registry: registry.expect("our own stores have one"), memory, redis })
    }

    /// Waits for the bans and overrides in Redis, for as long as they keep coming.
    pub async fn await_registry(&self) {
        const TIMEOUT: Duration = Duration::from_secs(2);
        let known = || self.registry.override_count() + self.registry.ban_count();
        let mut synced = self.registry.sync();
        loop {
            let before = known();
            if tokio::time::timeout(TIMEOUT, &mut synced).await.is_ok() {
                return;
            }
            if known() == before {
                return tracing::warn!(
                    "starting without the bans and overrides, which are slow to come"
                );
            }
        }
    }

    pub fn attach(&self, limiter: Limiter, has_state_to_keep: bool) -> Limiter {
        let memory = self.memory.store(has_state_to_keep).clone();
        match &self.redis {
            Some(redis) => limiter.with_store(redis.clone()).with_local_store(memory),
            None => limiter.with_store(memory),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.redis.is_some()
    }

    pub fn health(&self) -> Result<(), StoreError> {
        self.redis.as_ref().map_or(Ok(()), |redis| redis.0.health())
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.redis {
            Some(redis) => redis.0.fmt(f),
            None => f.write_str("memory"),
        }
    }
}

tokio::task_local! {
    static DEADLINE: tokio::time::Instant;
}

/// Past the deadline, Redis has failed for the charges that `work` makes, and their policies apply. Redis
/// still gets them, and does not count as down.
pub async fn within<F: Future>(
    deadline: Option<tokio::time::Instant>,
    work: Pin<&mut F>,
) -> F::Output {
    match deadline {
        Some(deadline) => DEADLINE.scope(deadline, work).await,
        None => work.await,
    }
}

/// Redis, with its latency and failures counted.
#[derive(Clone)]
struct Measured(RedisStore, Arc<Metrics>);

impl store::Store for Measured {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        let start = Instant::now();
        let mut reply = self.0.apply(batch);
        if let Poll::Ready(result) =
            Pin::new(&mut reply).poll(&mut Context::from_waker(Waker::noop()))
        {
            self.1.store_answered(start, result.as_ref().err());
            return Reply::ready(result);
        }
        let metrics = self.1.clone();
        let alarm = DEADLINE.try_with(|&deadline| Box::pin(sleep_until(deadline))).ok();
        Reply::later(async move {
            let result = match alarm {
                None => reply.await,
                Some(alarm) => match select(reply, alarm).await {
                    Either::Left((result, _)) => result,
                    Either::Right(_) => {
                        metrics.store_was_late();
                        return Err(StoreError::failed("it has not answered in the caller's time"));
                    }
                },
            };
            metrics.store_answered(start, result.as_ref().err());
            result
        })
    }

    fn scope(&self, key: &Key) -> Scope {
        self.0.scope(key)
    }

    fn registry(&self) -> Option<Registry> {
        self.0.registry()
    }
}
