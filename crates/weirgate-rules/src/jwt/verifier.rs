//! Verifies tokens, and caches their claims.

use std::sync::Arc;
use std::time::SystemTime;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::claims::{Claims, Namespace};
use super::error::TokenError;
use super::keys::KeySet;
use super::policy::{IssuerPolicy, Policy};
use super::token::SignedToken;

const CACHE_BYTES: u64 = 32 << 20;
/// The size of a cache entry, without its token and its claims.
const ENTRY_BYTES: u64 = 200;

pub struct Verifier {
    issuers: Vec<(IssuerPolicy, Arc<Namespace>)>,
    /// The names of the claims that the rules read.
    claims: Vec<String>,
    cache: Cache<Box<[u8]>, Verified, ByteWeighter, ahash::RandomState>,
}

/// A parsed token whose issuer is known, and whose signature has not been checked.
pub struct Unverified<'a> {
    /// An index into the policy's issuers.
    pub issuer: usize,
    text: &'a [u8],
    token: SignedToken<'a>,
}

#[derive(Clone)]
struct Verified {
    claims: Arc<Claims>,
    /// In seconds since 1970.
    valid_until: f64,
    issuer: usize,
    /// The id of the key set that verified the token, so that a change of keys invalidates this
    /// entry.
    keys: u64,
}

#[derive(Clone)]
struct ByteWeighter;

impl Weighter<Box<[u8]>, Verified> for ByteWeighter {
    fn weight(&self, token: &Box<[u8]>, verified: &Verified) -> u64 {
        ENTRY_BYTES + (token.len() + verified.claims.bytes()) as u64
    }
}

impl Verifier {
    pub fn new(policy: &Policy, claims: Vec<String>) -> Self {
        let prefixes = policy.issuers.iter().map(|issuer| &*issuer.prefix);
        let issuers = policy.issuers.iter().map(|issuer| {
            (issuer.clone(), Arc::new(Namespace::new(&issuer.prefix, prefixes.clone())))
        });
        let entries = (CACHE_BYTES / 1024) as usize;
        let cache =
            Cache::with(entries, CACHE_BYTES, ByteWeighter, Default::default(), Default::default());
        Self { issuers: issuers.collect(), claims, cache }
    }

    /// The cached claims of a token that has been verified before, and is still valid. `keys_of`
    /// gives the id of an issuer's current key set.
    pub fn recall(&self, token: &[u8], keys_of: impl Fn(usize) -> u64) -> Option<Arc<Claims>> {
        let Verified { claims, valid_until, issuer, keys } = self.cache.get(token)?;
        (keys == keys_of(issuer) && now() < valid_until).then_some(claims)
    }

    pub fn parse<'a>(&self, text: &'a [u8]) -> Result<Unverified<'a>, TokenError> {
        let token = SignedToken::parse(text).ok_or(TokenError::Malformed)?;
        let iss = &token.payload["iss"];
        let issuer = self.issuers.iter().position(|(policy, _)| policy.issuer.accepts(iss));
        Ok(Unverified { issuer: issuer.ok_or(TokenError::Issuer)?, text, token })
    }

    /// `keys` must be the key set of the token's issuer.
    pub fn verify(&self, token: &Unverified<'_>, keys: &KeySet) -> Result<Arc<Claims>, TokenError> {
        let &Unverified { issuer, text, ref token } = token;
        let (policy, namespace) = &self.issuers[issuer];
        keys.check_signature(token)?;
        let valid_until = policy.check_claims(&token.payload, now())?;
        let claims = Arc::new(Claims::pick(&token.payload, &self.claims, namespace.clone()));
        let verified = Verified { claims: claims.clone(), valid_until, issuer, keys: keys.id };
        self.cache.insert(text.into(), verified);
        Ok(claims)
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
