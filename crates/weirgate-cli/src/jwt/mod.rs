//! Verifying JSON Web Tokens, and remembering what they claim.

mod claims;
mod crypto;
mod fetch;
mod keys;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

pub use self::claims::Claims;
pub use self::fetch::Remote;
pub use self::keys::KeySet;

const CACHE_BYTES: u64 = 32 << 20;
/// What an entry takes besides its token and its claims.
const ENTRY_BYTES: u64 = 200;

/// The `[jwt]` table.
#[derive(Clone)]
pub struct Policy {
    pub keys: KeySource,
    pub issuer: Option<String>,
    pub audience: Vec<String>,
    pub leeway: Duration,
}

#[derive(Clone)]
pub enum KeySource {
    Remote(Remote),
    /// With the file that they are from.
    File(String, Arc<KeySet>),
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Remote(remote) => remote.fmt(f),
            Self::File(path, _) => f.write_str(path),
        }
    }
}

/// Why a token's claims are not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Malformed,
    UnknownKey,
    Algorithm,
    Signature,
    Expired,
    NotYetValid,
    Issuer,
    Audience,
}

impl Flaw {
    /// For a metric's label.
    pub fn code(self) -> &'static str {
        self.words().0
    }

    /// The claim that is wrong, as JSON. It is only to be shown.
    pub fn value_in(self, token: &[u8]) -> Option<String> {
        let name = match self {
            Self::Issuer => "iss",
            Self::Audience => "aud",
            _ => return None,
        };
        let token = jsonwebtoken::dangerous::insecure_decode::<serde_json::Value>(token).ok()?;
        Some(token.claims.get(name)?.to_string())
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Malformed => ("malformed", "it is not a signed JWT with a supported alg"),
            Self::UnknownKey => ("unknown_key", "the key set has no key with its kid"),
            Self::Algorithm => ("algorithm", "its alg is not that of the key"),
            Self::Signature => ("signature", "its signature is wrong"),
            Self::Expired => ("expired", "it has expired"),
            Self::NotYetValid => ("not_yet_valid", "it is not valid yet"),
            Self::Issuer => ("issuer", "its iss is missing, or is not the issuer in [jwt]"),
            Self::Audience => ("audience", "its aud is missing, or is not the audience in [jwt]"),
        }
    }

    fn of(error: &jsonwebtoken::errors::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidSignature => Self::Signature,
            ErrorKind::ExpiredSignature => Self::Expired,
            ErrorKind::ImmatureSignature => Self::NotYetValid,
            ErrorKind::InvalidIssuer => Self::Issuer,
            ErrorKind::InvalidAudience => Self::Audience,
            ErrorKind::MissingRequiredClaim(name) if name == "iss" => Self::Issuer,
            ErrorKind::MissingRequiredClaim(name) if name == "aud" => Self::Audience,
            _ => Self::Malformed,
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

/// Whether it is worth a try. An API key is not.
pub fn has_shape(token: &[u8]) -> bool {
    memchr::memchr_iter(b'.', token).take(3).count() == 2
}

/// Applications take a signature with padding, stray letters or unused bits set. Counting such a token by
/// address would let its holder out of their quota.
fn in_plain_spelling(token: &[u8]) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));
    let (message, signature) = token.split_at(memchr::memrchr(b'.', token)? + 1);
    let letters = signature.iter().filter_map(|&letter| match letter {
        b'+' | b'-' => Some(b'-'),
        b'/' | b'_' => Some(b'_'),
        _ => Some(letter).filter(u8::is_ascii_alphanumeric),
    });
    let signature = LENIENT.decode(Vec::from_iter(letters)).ok()?;
    Some([message, LENIENT.encode(signature).as_bytes()].concat())
}

pub struct Verifier {
    validation: Validation,
    /// The names of those that the rules read.
    claims: Vec<String>,
    cache: Cache<Box<[u8]>, Verified, Bytes, ahash::RandomState>,
}

#[derive(Clone)]
struct Verified {
    claims: Arc<Claims>,
    /// In seconds since 1970.
    ends: u64,
    /// The id of the set that verified it. A key that is withdrawn takes its tokens along.
    keys: u64,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Box<[u8]>, Verified> for Bytes {
    fn weight(&self, token: &Box<[u8]>, verified: &Verified) -> u64 {
        ENTRY_BYTES + (token.len() + verified.claims.bytes()) as u64
    }
}

impl Verifier {
    pub fn new(policy: &Policy, claims: Vec<String>) -> Self {
        crypto::install();
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = policy.leeway.as_secs();
        // The crate would let a token pass during the second of its `exp`.
        validation.reject_tokens_expiring_in_less_than = 1;
        validation.validate_nbf = true;
        validation.validate_aud = !policy.audience.is_empty();
        validation.required_spec_claims.clear();
        if let Some(issuer) = &policy.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        if !policy.audience.is_empty() {
            validation.set_audience(&policy.audience);
            validation.required_spec_claims.insert("aud".into());
        }
        let entries = (CACHE_BYTES / 1024) as usize;
        let cache =
            Cache::with(entries, CACHE_BYTES, Bytes, Default::default(), Default::default());
        Self { validation, claims, cache }
    }

    /// The claims of a token that has been verified before, and still holds.
    pub fn recall(&self, token: &[u8], keys: &KeySet) -> Option<Arc<Claims>> {
        let verified = self.cache.get(token)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs();
        (verified.keys == keys.id && now < verified.ends).then_some(verified.claims)
    }

    pub fn verify(&self, token: &[u8], keys: &KeySet) -> Result<Arc<Claims>, Flaw> {
        let plain = &in_plain_spelling(token).ok_or(Flaw::Malformed)?;
        let header = jsonwebtoken::decode_header(plain).map_err(|_| Flaw::Malformed)?;
        let validation = Validation { algorithms: vec![header.alg], ..self.validation.clone() };
        let mut result = Err(Flaw::Signature);
        for key in keys.candidates(header.kid.as_deref(), header.alg)? {
            result =
                jsonwebtoken::decode(plain, key, &validation).map_err(|error| Flaw::of(&error));
            if !matches!(result, Err(Flaw::Signature)) {
                break;
            }
        }
        let payload: serde_json::Value = result?.claims;
        let claims = Arc::new(Claims::pick(&payload, &self.claims));
        let expiry = payload["exp"].as_f64().map_or(u64::MAX, |exp| exp as u64);
        let ends = expiry.saturating_add(validation.leeway);
        self.cache.insert(token.into(), Verified { claims: claims.clone(), ends, keys: keys.id });
        Ok(claims)
    }
}
