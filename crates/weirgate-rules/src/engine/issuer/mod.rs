//! Verifies tokens with the keys of their issuers.

mod key_cache;

use std::sync::Arc;

use crate::jwt::{self, Claims, Policy, TokenError, Verifier};
use crate::rules::{Rules, Token};
use serde::Serialize;

use self::key_cache::KeyCache;
use super::monitor::Monitor;
use crate::log_throttle::LogThrottle;

pub struct Issuer {
    verifier: Verifier,
    /// One for each `[[jwt]]` table, in their order.
    keys: Vec<KeyCache>,
    monitor: Arc<dyn Monitor>,
    log: LogThrottle,
}

/// Describes the first key set that cannot be fetched, or else all of them.
#[derive(Serialize)]
pub struct KeyStatus {
    pub source: String,
    keys: usize,
    pub error: Option<String>,
}

impl Issuer {
    /// `before` is the issuer that a reload replaces. Its fetched keys are kept.
    pub fn new(
        policy: Policy,
        rules: &Rules,
        monitor: &Arc<dyn Monitor>,
        before: Option<&Self>,
    ) -> Self {
        let before = before.map_or(&[][..], |before| &before.keys);
        let verifier = Verifier::new(&policy, rules.claims_read.clone());
        let keys = policy.issuers.into_iter().map(|it| KeyCache::new(it.keys, before, monitor));
        Self {
            verifier,
            keys: keys.collect(),
            monitor: monitor.clone(),
            log: LogThrottle::once_a_minute(),
        }
    }

    pub fn key_count(&self) -> usize {
        self.keys.iter().map(|keys| keys.current().len()).sum()
    }

    pub fn error(&self) -> Option<String> {
        self.keys.iter().find_map(KeyCache::error)
    }

    pub fn status(&self) -> KeyStatus {
        let failing = self.keys.iter().find(|keys| keys.error().is_some());
        let described = failing.map_or(&self.keys[..], std::slice::from_ref);
        KeyStatus {
            source: Vec::from_iter(described.iter().map(|keys| keys.source.to_string())).join(", "),
            keys: described.iter().map(|keys| keys.current().len()).sum(),
            error: failing.and_then(KeyCache::error),
        }
    }

    /// Waits until the first fetch of each key set has ended.
    pub async fn fetched(&self) {
        for keys in &self.keys {
            keys.fetched().await;
        }
    }

    /// What is known of `token` without checking a signature.
    pub fn recall(&self, token: &[u8]) -> Token {
        match self.verifier.recall(token, |issuer| self.keys[issuer].current().id) {
            Some(claims) => Token::Verified(claims),
            None if jwt::looks_like_jwt(token) => Token::Unchecked,
            None => Token::Invalid(TokenError::Malformed),
        }
    }

    pub async fn verify(&self, token: &[u8]) -> Token {
        let result = self.check(token).await;
        self.report(&result);
        result.map_or_else(Token::Invalid, Token::Verified)
    }

    async fn check(&self, token: &[u8]) -> Result<Arc<Claims>, TokenError> {
        let token = self.verifier.parse(token)?;
        let keys = &self.keys[token.issuer];
        let tried = keys.current().id;
        let result = self.verifier.verify(&token, &keys.current());
        if result.as_ref().is_err_and(|error| error.may_be_stale_keys()) {
            keys.refetch().await;
            if keys.current().id != tried {
                return self.verifier.verify(&token, &keys.current());
            }
        }
        result
    }

    /// Counts the result and logs a failure. Otherwise a mistake in `[jwt]` would silently count everybody
    /// by address.
    fn report(&self, result: &Result<Arc<Claims>, TokenError>) {
        self.monitor
            .token_checked(result.as_ref().map_or_else(|error| error.code(), |_| "verified"));
        let why = match result {
            // Expired tokens are routine.
            Err(TokenError::Expired) => return,
            // The failed fetch is already in the log.
            Err(TokenError::UnknownKey) if self.key_count() == 0 => return,
            Err(error) => error.to_string(),
            Ok(claims) if claims.is_empty() => "it has no claim that the rules read".into(),
            Ok(_) => return,
        };
        if let Some(unlogged) = self.log.admit() {
            tracing::warn!(unlogged, "a token does not name its client, since {why}");
        }
    }
}
