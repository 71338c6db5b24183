//! The store that every rule counts in.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use weirgate::store::{self, Batch, Reply, Scope, StoreError};
use weirgate::{Key, Limiter, MemoryStore, RedisStore};

use super::metrics::Metrics;
use crate::config::{Settings, StoreUrl};

pub struct Store {
    /// The store itself, or where `local` counts while Redis fails.
    pub memory: MemoryStore,
    redis: Option<Measured>,
}

impl Store {
    pub fn open(settings: &Settings, metrics: &Arc<Metrics>) -> Result<Self, weirgate::Error> {
        let redis = match &settings.store {
            StoreUrl::Memory => None,
            StoreUrl::Redis(url) => {
                Some(Measured(settings.redis.clone().open(url)?, metrics.clone()))
            }
        };
        let mut memory = MemoryStore::builder().max_keys(settings.max_keys);
        if let Some(max_bytes) = settings.max_bytes {
            memory = memory.max_bytes(max_bytes);
        }
        Ok(Self { memory: memory.build(), redis })
    }

    pub fn attach(&self, limiter: Limiter) -> Limiter {
        match &self.redis {
            Some(redis) => limiter.with_store(redis.clone()).with_local_store(self.memory.clone()),
            None => limiter.with_store(self.memory.clone()),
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
        Reply::later(async move {
            let result = reply.await;
            metrics.store_answered(start, result.as_ref().err());
            result
        })
    }

    fn scope(&self, key: &Key) -> Scope {
        self.0.scope(key)
    }
}
