//! The way from a registry to the thread that keeps it in step with a remote store.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::context::step_timeout;
use super::thread::spawn_thread;
use crate::store::registry::{Backend, Change, RegistryCache};
use crate::store::usage::Book;
use crate::store::{Loss, NamedQuota, Registry, StoreError, UsageRecord};
use crate::timer::Delay;
use crate::{Clock, Key, Pending};

const MAX_WAITING: usize = 10_000;
/// Reading a million records takes seconds.
const MAX_SYNC: Duration = Duration::from_secs(60);

pub(crate) type SharedStatus = Arc<Mutex<Status>>;
pub(crate) type Caller = oneshot::Sender<Result<bool, StoreError>>;

pub(crate) struct Status {
    pub health: Result<(), StoreError>,
    pub loss: Option<Loss>,
}

pub(crate) struct Request {
    pub action: Action,
    pub caller: Caller,
}

pub(crate) enum Action {
    Write(Change),
    /// Waits until the cache and the store agree.
    Sync,
    DismissLoss,
}

/// What the thread works on. The inbox closes when the last registry is dropped.
pub(crate) struct Feed {
    pub cache: Arc<RegistryCache>,
    pub status: SharedStatus,
    pub inbox: mpsc::Receiver<Request>,
}

/// The usage record of a remote store.
pub(crate) trait SharedBook: Book {
    /// The keys that have a calendar counter of this limiter.
    fn counted(self: Arc<Self>, limiter: &str) -> Pending<Result<Vec<Key>, StoreError>>;
}

/// Runs `follow` on a new thread. `timeout` is that of the store's checks.
pub(crate) fn start_registry(
    thread_name: &str,
    clock: Clock,
    timeout: Duration,
    book: impl FnOnce(Weak<dyn Backend>) -> Arc<dyn SharedBook>,
    follow: impl AsyncFnOnce(Feed) + Send + 'static,
) -> Registry {
    let cache = Arc::new(RegistryCache::new(clock));
    let status = Arc::new(Mutex::new(Status { health: Ok(()), loss: None }));
    let (requests, inbox) = mpsc::channel(MAX_WAITING);
    let handle = Arc::new_cyclic(|this: &Weak<Handle>| Handle {
        requests,
        status: status.clone(),
        step_timeout: step_timeout(timeout),
        check_timeout: timeout,
        book: book(this.clone()),
        cache: cache.clone(),
        usage: OnceLock::new(),
    });
    let feed = Feed { cache: cache.clone(), status: status.clone(), inbox };
    if let Err(error) = spawn_thread(thread_name, async move || follow(feed).await) {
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
    book: Arc<dyn SharedBook>,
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
        self.book.clone().counted(&named.name).map(|keys| Ok((keys?, true)))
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
