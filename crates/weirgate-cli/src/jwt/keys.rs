//! The keys that tokens may be signed with.

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use serde_json::Value;

use super::Flaw;
use super::crypto::without_leading_zeros;

/// A shorter one can be guessed from any token.
const SHORTEST_SECRET: usize = 32;
/// For one token, so that one without a `kid` cannot cost many checks.
const MOST_TRIED: usize = 8;

const NOT_A_SET: &str = r#"it is not a key set, which is JSON such as {"keys": [...]}"#;
const USABLE: &str = "RSA of 2048 to 8192 bits, EC on P-256 or P-384, or Ed25519";

/// The default has no keys.
#[derive(Default)]
pub struct KeySet {
    /// The same for the same keys.
    pub(super) id: u64,
    keys: Vec<Key>,
}

struct Key {
    kid: Option<String>,
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

/// Whether a key set was published, in which case a secret in it is none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Public,
    Private,
}

impl KeySet {
    pub fn from_secret(secret: &str) -> Result<Self, String> {
        if secret.starts_with("-----BEGIN") || secret.contains("\"kty\"") {
            return Err("it has a key, and not a shared secret; use jwks_file or jwks_url".into());
        }
        let key = DecodingKey::from_secret(secret.as_bytes()).ok();
        let key = key.filter(|_| secret.len() >= SHORTEST_SECRET).ok_or(
            "the secret is shorter than 32 bytes, so it can be guessed from any token; make one \
             with: openssl rand -hex 32",
        )?;
        let algorithms = AlgorithmFamily::Hmac.algorithms().into();
        Ok(Self { id: 0, keys: vec![Key { kid: None, algorithms, key }] })
    }

    pub fn from_file(text: &str) -> Result<Self, String> {
        Self::parse(text.as_bytes(), Origin::Private)
    }

    /// Keys of other kinds are left out, as RFC 7517 asks.
    pub(super) fn parse(json: &[u8], origin: Origin) -> Result<Self, String> {
        let set: Value =
            serde_json::from_slice(json).map_err(|error| format!("{NOT_A_SET}: {error}"))?;
        let listed = match &set["keys"] {
            Value::Array(keys) => keys,
            _ if set.get("kty").is_some() => std::slice::from_ref(&set),
            _ if set.get("jwks_uri").is_some() => {
                return Err("it is OpenID's discovery document; use the URL in its jwks_uri".into());
            }
            _ => return Err(NOT_A_SET.into()),
        };
        let keys: Vec<Key> = listed.iter().filter_map(|json| Key::read(json, origin)).collect();
        if keys.is_empty() {
            return Err(format!("it has no key for signatures that is {USABLE}"));
        }
        let id = ahash::RandomState::with_seeds(0, 0, 0, 0).hash_one(set.to_string());
        Ok(Self { id, keys })
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Those that may have signed a token with this header.
    pub(super) fn candidates(
        &self,
        kid: Option<&str>,
        algorithm: Algorithm,
    ) -> Result<impl Iterator<Item = &DecodingKey>, Flaw> {
        let is_named =
            move |key: &&Key| kid.zip(key.kid.as_deref()).is_none_or(|(one, other)| one == other);
        let named = self.keys.iter().filter(is_named);
        let fitting = named.clone().filter(move |key| key.algorithms.contains(&algorithm));
        match (named.clone().next(), fitting.clone().next()) {
            (None, _) => Err(Flaw::UnknownKey),
            (_, None) => Err(Flaw::Algorithm),
            _ => Ok(fitting.take(MOST_TRIED).map(|key| &key.key)),
        }
    }
}

impl Key {
    fn read(json: &Value, origin: Origin) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
        if jwk.common.public_key_use == Some(PublicKeyUse::Encryption) {
            return None;
        }
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let bytes = match key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, .. } => without_leading_zeros(n).len(),
            DecodingKeyKind::SecretOrDer(bytes) => bytes.len(),
        };
        let possible: &[Algorithm] = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) if (256..=1024).contains(&bytes) => {
                AlgorithmFamily::Rsa.algorithms()
            }
            AlgorithmParameters::EllipticCurve(key) => match key.curve {
                EllipticCurve::P256 => &[Algorithm::ES256],
                EllipticCurve::P384 => &[Algorithm::ES384],
                _ => return None,
            },
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
                &[Algorithm::EdDSA]
            }
            AlgorithmParameters::OctetKey(_)
                if origin == Origin::Private && bytes >= SHORTEST_SECRET =>
            {
                AlgorithmFamily::Hmac.algorithms()
            }
            _ => return None,
        };
        let algorithms = match jwk.common.key_algorithm {
            Some(stated) => {
                vec![stated.try_into().ok().filter(|stated| possible.contains(stated))?]
            }
            None => possible.into(),
        };
        Some(Self { kid: jwk.common.key_id, algorithms, key })
    }
}
