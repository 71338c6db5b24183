//! The keys that one issuer's tokens may be signed with.

use serde_json::Value;

use super::crypto::VerifyingKey;
use super::error::TokenError;
use super::jwk::{self, Jwk, MIN_SECRET_BYTES, Visibility};
use super::token::SignedToken;

/// The most keys to try for one token, so that a token without a `kid` cannot cost many checks.
const MAX_KEYS_TRIED: usize = 8;
/// The most skipped keys to report one by one, so that a broken set cannot flood the log.
const MAX_REPORTS: usize = 100;
pub(super) const MAX_BYTES: usize = 1 << 20;

const NOT_A_SET: &str = r#"it is not a key set, which is JSON such as {"keys": [...]}"#;

/// The default has no keys.
#[derive(Default)]
pub struct KeySet {
    /// A hash of the set's JSON, which changes when the keys do.
    pub id: u64,
    keys: Vec<Jwk>,
    /// A message for each key that is skipped, with the cause.
    pub skipped: Vec<String>,
}

impl KeySet {
    pub fn from_secret(secret: &str) -> Result<Self, String> {
        if secret.starts_with("-----BEGIN") || secret.contains("\"kty\"") {
            return Err("it has a key, and not a shared secret; use jwks_file or jwks_url".into());
        }
        if secret.len() < MIN_SECRET_BYTES {
            return Err(format!(
                "the secret is shorter than {MIN_SECRET_BYTES} bytes, so it can be guessed from \
                 any token; make one with: openssl rand -hex 32"
            ));
        }
        let key = Jwk { kid: None, algorithm: None, key: VerifyingKey::Secret(secret.into()) };
        Ok(Self { keys: vec![key], ..Self::default() })
    }

    pub fn from_file(text: &str) -> Result<Self, String> {
        Self::parse(text, Visibility::Private)
    }

    /// Keys that cannot be used are skipped, as RFC 7517 asks.
    pub(super) fn parse(text: &str, visibility: Visibility) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
        }
        if text.trim_start().starts_with("-----BEGIN") {
            return Err(format!("it is in PEM, so {NOT_A_SET}"));
        }
        let json: Value =
            serde_json::from_str(text).map_err(|error| format!("{NOT_A_SET}: {error}"))?;
        let listed = match &json["keys"] {
            Value::Array(keys) => keys,
            _ if json.get("kty").is_some() => std::slice::from_ref(&json),
            _ if json.get("jwks_uri").is_some() => {
                return Err("it is OpenID's discovery document; use the URL in its jwks_uri".into());
            }
            _ => return Err(NOT_A_SET.into()),
        };
        let id = ahash::RandomState::with_seeds(0, 0, 0, 0).hash_one(json.to_string());
        let mut set = Self { id, ..Self::default() };
        for (number, key) in (1..).zip(listed) {
            match Jwk::parse(key, visibility) {
                Ok(key) => set.keys.push(key),
                Err(_) if set.skipped.len() == MAX_REPORTS => {}
                Err(cause) => {
                    let kid = jwk::kid(key).map(|kid| format!(" (kid {})", jwk::quoted(&kid)));
                    let kid = kid.unwrap_or_default();
                    set.skipped.push(format!("key {number}{kid} is skipped: {cause}"));
                }
            }
        }
        match listed.len() - set.keys.len() - set.skipped.len() {
            0 => {}
            more => set.skipped.push(format!("{more} more are skipped")),
        }
        if set.keys.is_empty() {
            set.skipped.insert(0, "it has no key for signatures".into());
            return Err(set.skipped.join("; "));
        }
        Ok(set)
    }

    #[expect(clippy::len_without_is_empty, reason = "only the server uses this type")]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn check_signature(&self, token: &SignedToken<'_>) -> Result<(), TokenError> {
        let SignedToken { kid, algorithm, message, signature, .. } = token;
        let is_named = |key: &&Jwk| kid.is_none() || key.kid.is_none() || key.kid == *kid;
        let mut named = self.keys.iter().filter(is_named).peekable();
        named.peek().ok_or(TokenError::UnknownKey)?;
        let mut fitting = named.filter(|key| key.fits(*algorithm)).take(MAX_KEYS_TRIED).peekable();
        fitting.peek().ok_or(TokenError::Algorithm)?;
        let is_signed = fitting.any(|key| key.key.verifies(*algorithm, message, signature));
        if is_signed { Ok(()) } else { Err(TokenError::Signature) }
    }
}
