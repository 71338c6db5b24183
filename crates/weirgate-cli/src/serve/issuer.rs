//! The issuer of the tokens: its keys, kept fresh, and the checks of what it has signed.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::metrics::Metrics;
use super::sparse::Sparse;
use crate::jwt::{self, Claims, Flaw, KeySet, KeySource, Policy, Remote, Verifier};
use crate::rules::{Rules, Token};
use crate::text::count;

/// Anyone can invent a `kid`, so that starts a fetch only so often.
const BETWEEN_ASKED_FETCHES: Duration = Duration::from_mins(5);
/// For so long after a fetch has begun, a token whose key is unknown waits for it.
const WORTH_WAITING: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

pub struct Issuer {
    pub source: KeySource,
    verifier: Verifier,
    keys: Arc<Keys>,
    fetcher: Option<AbortHandle>,
    metrics: Arc<Metrics>,
    log: Sparse,
}

struct Keys {
    set: ArcSwap<KeySet>,
    /// Why the last fetch failed.
    error: Mutex<Option<String>>,
    /// While a fetch is wanted or under way, the time until which it is waited for.
    fetching: watch::Sender<Option<Instant>>,
    last_asked: Mutex<Option<Instant>>,
}

impl Issuer {
    /// The keys of `before` hold until they have been fetched again, if they are from the same URL.
    pub fn new(
        policy: Policy,
        rules: &Rules,
        metrics: &Arc<Metrics>,
        before: Option<&Self>,
    ) -> Self {
        let set = match (&policy.keys, before.map(|before| (&before.source, &before.keys))) {
            (KeySource::File(_, set), _) => set.clone(),
            (KeySource::Remote(new), Some((KeySource::Remote(old), keys)))
                if new.url == old.url =>
            {
                keys.set.load_full()
            }
            (KeySource::Remote(_), _) => Arc::default(),
        };
        let keys = Arc::new(Keys {
            set: set.into(),
            error: Mutex::default(),
            fetching: watch::Sender::default(),
            last_asked: Mutex::default(),
        });
        let fetcher = match &policy.keys {
            KeySource::Remote(remote) => {
                keys.want_fetch(|| true);
                Some(
                    tokio::spawn(keys.clone().follow(remote.clone(), metrics.clone()))
                        .abort_handle(),
                )
            }
            KeySource::File(..) => None,
        };
        Self {
            verifier: Verifier::new(&policy, rules.claims_read.clone()),
            source: policy.keys,
            keys,
            fetcher,
            metrics: metrics.clone(),
            log: Sparse::once_a_minute(),
        }
    }

    pub fn key_count(&self) -> usize {
        self.keys.set.load().len()
    }

    pub fn error(&self) -> Option<String> {
        self.keys.error.lock().clone()
    }

    /// What is known of `token` without checking a signature.
    pub fn recall(&self, token: &[u8]) -> Token {
        match self.verifier.recall(token, &self.keys.set.load()) {
            Some(claims) => Token::Verified(claims),
            None if jwt::has_shape(token) => Token::Unchecked,
            None => Token::None,
        }
    }

    pub async fn verify(&self, token: &[u8]) -> Token {
        let verify = || self.verifier.verify(token, &self.keys.set.load());
        let mut result = verify();
        if matches!(result, Err(Flaw::UnknownKey)) && self.fetcher.is_some() {
            self.keys.ask_for_more().await;
            result = verify();
        }
        self.report(&result);
        result.map_or(Token::None, Token::Verified)
    }

    /// A mistake in the rules file would otherwise count everybody by address, unnoticed.
    fn report(&self, result: &Result<Arc<Claims>, Flaw>) {
        self.metrics.token_checked(result.as_ref().map_or_else(|flaw| flaw.code(), |_| "verified"));
        let why = match result {
            // That is an everyday thing.
            Err(Flaw::Expired) => return,
            // The fetch has failed, and that is in the log.
            Err(Flaw::UnknownKey) if self.key_count() == 0 => return,
            Err(flaw) => flaw.to_string(),
            Ok(claims) if claims.is_empty() => "it has no claim that the rules read".into(),
            Ok(_) => return,
        };
        if let Some(unlogged) = self.log.admit() {
            tracing::warn!(unlogged, "a token does not name its client, since {why}");
        }
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        self.fetcher.iter().for_each(AbortHandle::abort);
    }
}

impl Keys {
    /// `is_allowed` is asked only if no fetch is under way.
    fn want_fetch(&self, is_allowed: impl FnOnce() -> bool) {
        self.fetching.send_if_modified(|until| {
            let is_new = until.is_none() && is_allowed();
            if is_new {
                *until = Some(Instant::now() + WORTH_WAITING);
            }
            is_new
        });
    }

    async fn ask_for_more(&self) {
        self.want_fetch(|| {
            let mut last = self.last_asked.lock();
            let is_due = last.is_none_or(|last| last.elapsed() >= BETWEEN_ASKED_FETCHES);
            if is_due {
                *last = Some(Instant::now());
            }
            is_due
        });
        let Some(until) = *self.fetching.borrow() else { return };
        _ = timeout_at(until, self.fetching.subscribe().wait_for(Option::is_none)).await;
    }

    async fn follow(self: Arc<Self>, remote: Remote, metrics: Arc<Metrics>) {
        let mut wanted = self.fetching.subscribe();
        let mut retry = FIRST_RETRY;
        loop {
            self.want_fetch(|| true);
            let result = remote.fetch().await;
            metrics.keys_fetched(result.is_ok());
            let pause = if result.is_ok() { remote.refresh } else { retry.min(remote.refresh) };
            retry = if result.is_ok() { FIRST_RETRY } else { LONGEST_RETRY.min(2 * retry) };
            self.take_in(result, &remote);
            self.fetching.send_replace(None);
            _ = timeout(pause, wanted.wait_for(Option::is_some)).await;
        }
    }

    /// Logs only what has changed.
    fn take_in(&self, result: Result<KeySet, String>, remote: &Remote) {
        let had_none = self.set.load().len() == 0;
        let before = std::mem::replace(&mut *self.error.lock(), result.as_ref().err().cloned());
        match result {
            Ok(set) => {
                if had_none || before.is_some() {
                    tracing::info!("fetched {} from {remote}", count(set.len() as u64, "key"));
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
