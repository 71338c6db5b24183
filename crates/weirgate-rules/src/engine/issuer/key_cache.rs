//! One issuer's key set, kept fresh.

use std::sync::Arc;
use std::time::Duration;

use crate::jwt::{KeySet, KeySource, Remote};
use crate::text::count;
use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::engine::monitor::Monitor;

/// Anyone can invent a token, so tokens start a fetch only this often. With a fetch that takes all
/// of its timeout, a new key is still in use within 30 s.
const REFETCH_COOLDOWN: Duration = Duration::from_secs(15);
/// A token that no key verifies waits for a fetch in progress, until this long after the fetch began.
const MAX_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_mins(1);

pub struct KeyCache {
    pub source: KeySource,
    shared: Arc<Shared>,
    fetcher: Option<AbortHandle>,
}

#[derive(Default)]
struct Shared {
    set: ArcSwap<KeySet>,
    /// Why the last fetch failed.
    error: Mutex<Option<String>>,
    /// While a fetch is requested or in progress, the deadline until which tokens wait for it.
    fetching: watch::Sender<Option<Instant>>,
    last_refetch: Mutex<Option<Instant>>,
}

impl KeyCache {
    /// Keys that `before` has from the same URL are used until the first fetch succeeds.
    pub fn new(source: KeySource, before: &[Self], monitor: &Arc<dyn Monitor>) -> Self {
        let shared = Arc::new(Shared::default());
        let fetcher = match &source {
            KeySource::File(_, set) => {
                shared.set.store(set.clone());
                None
            }
            KeySource::Remote(remote) => {
                if let Some(same) = before.iter().find(|old| old.is_from(remote)) {
                    shared.set.store(same.shared.set.load_full());
                }
                shared.want_fetch(|| true);
                let task = shared.clone().keep_fresh(remote.clone(), monitor.clone());
                Some(tokio::spawn(task).abort_handle())
            }
        };
        Self { source, shared, fetcher }
    }

    fn is_from(&self, remote: &Remote) -> bool {
        matches!(&self.source, KeySource::Remote(own) if own.url == remote.url)
    }

    pub fn current(&self) -> Guard<Arc<KeySet>> {
        self.shared.set.load()
    }

    pub fn error(&self) -> Option<String> {
        self.shared.error.lock().clone()
    }

    pub async fn fetched(&self) {
        _ = self.shared.fetching.subscribe().wait_for(Option::is_none).await;
    }

    /// Starts a fetch unless the cooldown forbids it, and waits briefly for any that is under way.
    pub async fn refetch(&self) {
        if self.fetcher.is_none() {
            return;
        }
        let Shared { fetching, last_refetch, .. } = &*self.shared;
        self.shared.want_fetch(|| {
            let mut last = last_refetch.lock();
            let is_due = last.is_none_or(|last| last.elapsed() >= REFETCH_COOLDOWN);
            if is_due {
                *last = Some(Instant::now());
            }
            is_due
        });
        let Some(until) = *fetching.borrow() else { return };
        _ = timeout_at(until, fetching.subscribe().wait_for(Option::is_none)).await;
    }
}

impl Drop for KeyCache {
    fn drop(&mut self) {
        self.fetcher.iter().for_each(AbortHandle::abort);
    }
}

impl Shared {
    /// `is_allowed` is asked only if no fetch is under way.
    fn want_fetch(&self, is_allowed: impl FnOnce() -> bool) {
        self.fetching.send_if_modified(|until| {
            let is_new = until.is_none() && is_allowed();
            if is_new {
                *until = Some(Instant::now() + MAX_WAIT);
            }
            is_new
        });
    }

    async fn keep_fresh(self: Arc<Self>, remote: Remote, monitor: Arc<dyn Monitor>) {
        let mut wanted = self.fetching.subscribe();
        let mut retry = FIRST_RETRY;
        loop {
            self.want_fetch(|| true);
            let result = remote.fetch().await.map_err(|error| error.to_string());
            monitor.keys_fetched(result.is_ok());
            let pause = if result.is_ok() { remote.refresh } else { retry.min(remote.refresh) };
            retry = if result.is_ok() { FIRST_RETRY } else { MAX_RETRY.min(2 * retry) };
            self.store_result(result, &remote);
            self.fetching.send_replace(None);
            _ = timeout(pause, wanted.wait_for(Option::is_some)).await;
        }
    }

    /// Logs only what has changed.
    fn store_result(&self, result: Result<KeySet, String>, remote: &Remote) {
        let had_none = self.set.load().len() == 0;
        let before = std::mem::replace(&mut *self.error.lock(), result.as_ref().err().cloned());
        match result {
            Ok(set) => {
                if had_none || before.is_some() {
                    tracing::info!("fetched {} from {remote}", count(set.len() as u64, "key"));
                }
                if set.skipped != self.set.load().skipped {
                    set.skipped.iter().for_each(|why| tracing::warn!("in {remote}, {why}"));
                }
                self.set.store(set.into());
            }
            Err(cause) if before.as_ref() == Some(&cause) => {}
            Err(cause) => {
                let effect = if had_none { "no token verifies" } else { "the last keys hold" };
                tracing::warn!(
                    cause,
                    "cannot fetch the key set from {remote}, so {effect} meanwhile"
                );
            }
        }
    }
}
