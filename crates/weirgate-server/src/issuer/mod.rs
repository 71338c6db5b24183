//! The issuers of tokens: their keys, and the checks of what they have signed.

mod key_cache;

use std::sync::Arc;

use serde::Serialize;
use weirgate_rules::jwt::{self, Claims, Policy, TokenError, Verifier};
use weirgate_rules::rules::{Rules, Token};

use self::key_cache::KeyCache;
use super::log_throttle::LogThrottle;
use super::metrics::Metrics;

pub struct Issuer {
    verifier: Verifier,
    /// One for each `[[jwt]]` table, in their order.
    keys: Vec<KeyCache>,
    metrics: Arc<Metrics>,
    log: LogThrottle,
}

/// Describes the first key set that cannot be fetched, or else all of them.
#[derive(Serialize)]
pub struct KeyStatus {
    source: String,
    keys: usize,
    error: Option<String>,
}

impl Issuer {
    /// `before` is the one that a reload replaces.
    pub fn new(
        policy: Policy,
        rules: &Rules,
        metrics: &Arc<Metrics>,
        before: Option<&Self>,
    ) -> Self {
        let before = before.map_or(&[][..], |before| &before.keys);
        let verifier = Verifier::new(&policy, rules.claims_read.clone());
        let keys = policy.issuers.into_iter().map(|it| KeyCache::new(it.keys, before, metrics));
        Self {
            verifier,
            keys: keys.collect(),
            metrics: metrics.clone(),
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

    /// What is known of `token` without checking a signature.
    pub fn recall(&self, token: &[u8]) -> Token {
        match self.verifier.recall(token, |issuer| self.keys[issuer].current().id) {
            Some(claims) => Token::Verified(claims),
            None if jwt::has_shape(token) => Token::Unchecked,
            None => Token::None,
        }
    }

    pub async fn verify(&self, token: &[u8]) -> Token {
        let result = self.check(token).await;
        self.report(&result);
        result.map_or(Token::None, Token::Verified)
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

    /// A mistake in the rules file would otherwise count everybody by address, unnoticed.
    fn report(&self, result: &Result<Arc<Claims>, TokenError>) {
        self.metrics
            .token_checked(result.as_ref().map_or_else(|error| error.code(), |_| "verified"));
        let why = match result {
            // That is an everyday thing.
            Err(TokenError::Expired) => return,
            // The fetch has failed, and that is in the log.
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
