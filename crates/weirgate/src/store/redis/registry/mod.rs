//! Bans and overrides in Redis.
//!
//! A separate thread subscribes to changes and reads them into the cache, so checks never wait for
//! a record. Redis does not announce data loss, so the thread also polls for that, and writes lost
//! records back.
//!
//! Each change has a version, and the later one wins. A removal leaves a tombstone with its version. An
//! offence is one script, so instances that race agree on it.

mod call;
mod follower;
mod loss;
mod session;
mod tombstones;
mod topic_sync;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_timer::Delay;
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::follower::{Action, Follower, Request, SharedStatus, Status};
use super::config::{Config, THREAD_NAME};
use super::connection::RedisConnection;
use super::discovery::Directory;
use super::usage::RedisBook;
use crate::store::registry::{Backend, Change, RegistryCache};
use crate::store::remote::{Client, spawn_thread};
use crate::store::{Loss, NamedQuota, Registry, StoreError, UsageRecord};
use crate::{Key, Pending};

const MAX_WAITING: usize = 10_000;
/// Reading a million records takes seconds.
const MAX_SYNC: Duration = Duration::from_secs(60);

pub(super) fn start(
    config: Arc<Config>,
    directory: Directory,
    client: Arc<Client<RedisConnection>>,
) -> Registry {
    let cache = Arc::new(RegistryCache::new(config.clock.clone()));
    let status = Arc::new(Mutex::new(Status { health: Ok(()), loss: None }));
    let (requests, inbox) = mpsc::channel(MAX_WAITING);
    let handle = Arc::new_cyclic(|this: &Weak<Handle>| Handle {
        requests,
        status: status.clone(),
        step_timeout: config.connector.step_timeout(),
        check_timeout: config.connector.timeout,
        book: Arc::new(RedisBook::new(
            config.clone(),
            directory.clone(),
            client.clone(),
            this.clone(),
        )),
        cache: cache.clone(),
        usage: OnceLock::new(),
    });
    let follower = Follower::new(config, directory, cache.clone(), status.clone(), inbox);
    let follow = async move || {
        follower.run().await;
        // The client keeps discovery running, also after the store itself has been dropped.
        drop(client);
    };
    if let Err(error) = spawn_thread(THREAD_NAME, follow) {
        status.lock().health = Err(StoreError::failed(error));
    }
    Registry::new(cache, handle)
}

/// The registry's backend. The thread ends when this is dropped.
struct Handle {
    requests: mpsc::Sender<Request>,
    status: SharedStatus,
    step_timeout: Duration,
    check_timeout: Duration,
    book: Arc<RedisBook>,
    cache: Arc<RegistryCache>,
    usage: OnceLock<UsageRecord>,
}

impl Handle {
    fn request(&self, action: Action, timeout: Duration) -> Pending<Result<bool, StoreError>> {
        let (caller, reply) = oneshot::channel();
        if self.requests.try_send(Request { action, caller }).is_err() {
            return Pending::ready(self.health().and(Err(StoreError::overloaded())));
        }
        // The thread must outlive the request, also if the store is dropped first.
        let requests = self.requests.clone();
        Pending::later(async move {
            let _keeps_thread = requests;
            match select(reply, Delay::new(timeout)).await {
                Either::Left((Ok(result), _)) => result,
                Either::Left((Err(_), _)) => Err(StoreError::failed("its thread has ended")),
                Either::Right(_) => {
                    Err(StoreError::failed(format!("no answer within {timeout:?}")))
                }
            }
        })
    }
}

impl Backend for Handle {
    fn usage(&self) -> UsageRecord {
        self.usage.get_or_init(|| UsageRecord::new(self.book.clone(), self.cache.clone())).clone()
    }

    fn counted(&self, named: &NamedQuota) -> Pending<Result<(Vec<Key>, bool), StoreError>> {
        self.book.counted(&named.name).map(|keys| Ok((keys?, true)))
    }

    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>> {
        match (&change, self.health()) {
            // A check waits for an offence to be recorded, so fail fast.
            (Change::RecordOffence(_), Err(error)) => Pending::ready(Err(error)),
            (Change::RecordOffence(_), Ok(())) => {
                self.request(Action::Write(change), self.step_timeout)
            }
            // The thread may have to connect first.
            _ => self.request(Action::Write(change), 4 * self.step_timeout).unstoppable(),
        }
    }

    fn sync(&self) -> Pending<Result<(), StoreError>> {
        self.request(Action::Sync, MAX_SYNC).map(|result| result.map(drop))
    }

    fn first_sync_timeout(&self) -> Option<Duration> {
        Some(self.check_timeout)
    }

    fn health(&self) -> Result<(), StoreError> {
        self.status.lock().health.clone()
    }

    fn loss(&self) -> Option<Loss> {
        self.status.lock().loss
    }

    fn dismiss_loss(&self) -> Pending<Result<(), StoreError>> {
        self.request(Action::DismissLoss, MAX_SYNC).map(|result| result.map(drop))
    }
}
