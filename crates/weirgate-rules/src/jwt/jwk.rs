//! One key of a key set (RFC 7517). An error says why the key is skipped.
//!
//! - RSA keys have 2,048 to 8,192 bits.
//! - A key's numbers may be in either Base64 alphabet, with or without padding.
//! - A key may have only a certificate, in `x5c`. The first certificate's key is used, whatever its dates and
//!   its signer.
//!
//! Any other key is skipped, and the log says why.

use serde_json::Value;

use super::crypto::{Algorithm, VerifyingKey, without_leading_zeros};
use super::{base64, x509};

/// A shorter secret can be brute-forced from any token.
pub(super) const MIN_SECRET_BYTES: usize = 32;

pub(super) struct Jwk {
    pub kid: Option<String>,
    /// The only algorithm that the key may be used with, if the key has an `alg`.
    pub algorithm: Option<Algorithm>,
    pub key: VerifyingKey,
}

/// Whether a key set is published. A published set must not contain shared secrets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visibility {
    Public,
    Private,
}

impl Jwk {
    pub fn parse(json: &Value, visibility: Visibility) -> Result<Self, String> {
        check_purpose(json)?;
        let key = match text(json, "kty")? {
            "oct" if visibility == Visibility::Public => {
                return Err("it is a secret that is published, so anyone could sign with it".into());
            }
            "oct" => VerifyingKey::Secret(bytes(json, "k")?),
            _ if json["n"].is_null() && json["x"].is_null() && !json["x5c"].is_null() => {
                from_certificate(&json["x5c"])?
            }
            "RSA" => VerifyingKey::rsa(&bytes(json, "n")?, &bytes(json, "e")?),
            "EC" | "OKP" => on_curve(json)?,
            _ => return Err(unsupported(json, "kty")),
        };
        check_strength(&key)?;
        Ok(Self { kid: kid(json), algorithm: stated_algorithm(json, &key)?, key })
    }

    pub fn fits(&self, algorithm: Algorithm) -> bool {
        self.algorithm.is_none_or(|stated| stated == algorithm) && self.key.fits(algorithm)
    }
}

/// The `kid` of a key or of a token's header. Some issuers write it as a number.
pub(super) fn kid(json: &Value) -> Option<String> {
    match &json["kid"] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn check_purpose(json: &Value) -> Result<(), &'static str> {
    // A private key may list only `sign`, and still contains its public key.
    let is_for_signatures = |operation: &Value| operation == "verify" || operation == "sign";
    let operations = json["key_ops"].as_array().filter(|list| !list.is_empty());
    if !json.is_object() {
        Err("it is not a JSON object")
    } else if json["use"] == "enc" {
        Err("it is for encryption")
    } else if operations.is_some_and(|list| !list.iter().any(is_for_signatures)) {
        Err("its key_ops do not include verify")
    } else {
        Ok(())
    }
}

/// Rejects weak keys. ring would reject a bad RSA key at each signature, which would look like a
/// forged token.
fn check_strength(key: &VerifyingKey) -> Result<(), String> {
    let bits = |number: &[u8]| {
        8 * number.len() - number.first().map_or(0, |first| first.leading_zeros() as usize)
    };
    match key {
        VerifyingKey::Secret(secret) if secret.len() < MIN_SECRET_BYTES => {
            Err(format!("its secret is shorter than {MIN_SECRET_BYTES} bytes"))
        }
        VerifyingKey::Rsa { n, .. } if !(256..=1024).contains(&n.len()) => {
            Err(format!("its modulus has {} bits, and not 2048 to 8192", bits(n)))
        }
        VerifyingKey::Rsa { e, .. } if !(2..=33).contains(&bits(e)) || e[e.len() - 1] % 2 == 0 => {
            Err("its exponent is not an odd number of 2 to 33 bits".into())
        }
        _ => Ok(()),
    }
}

fn stated_algorithm(json: &Value, key: &VerifyingKey) -> Result<Option<Algorithm>, String> {
    match &json["alg"] {
        Value::Null => Ok(None),
        name => match name.as_str().and_then(Algorithm::named) {
            None => Err(unsupported(json, "alg")),
            Some(algorithm) if key.fits(algorithm) => Ok(Some(algorithm)),
            Some(_) => Err(format!("its alg {name} does not fit its type of key")),
        },
    }
}

fn from_certificate(chain: &Value) -> Result<VerifyingKey, &'static str> {
    let first = chain[0].as_str().ok_or("its x5c is not a list of certificates")?;
    x509::public_key(&base64::decode(first.bytes()).ok_or("its x5c is not Base64")?)
}

fn on_curve(json: &Value) -> Result<VerifyingKey, String> {
    // Issuers that treat a coordinate as a number write it with a zero too many or too few.
    let coordinate = |name, size: usize| {
        let number = bytes(json, name)?;
        let digits = without_leading_zeros(&number);
        let missing = size.checked_sub(digits.len()).filter(|_| number.len() + 2 >= size);
        let missing = missing.ok_or_else(|| format!("its {name} does not have {size} bytes"))?;
        Ok::<_, String>([&vec![0; missing], digits].concat())
    };
    let point = |size| Ok([vec![4], coordinate("x", size)?, coordinate("y", size)?].concat());
    match text(json, "crv")? {
        "P-256" => point(32).map(VerifyingKey::P256),
        "P-384" => point(48).map(VerifyingKey::P384),
        "Ed25519" => match bytes(json, "x")? {
            x if x.len() == 32 => Ok(VerifyingKey::Ed25519(x)),
            _ => Err("its x does not have 32 bytes".into()),
        },
        _ => Err(unsupported(json, "crv")),
    }
}

fn text<'a>(json: &'a Value, name: &str) -> Result<&'a str, String> {
    match &json[name] {
        Value::Null => Err(format!("it has no {name}")),
        value => value.as_str().ok_or_else(|| format!("its {name} is not a string")),
    }
}

fn bytes(json: &Value, name: &str) -> Result<Vec<u8>, String> {
    base64::decode(text(json, name)?.bytes()).ok_or_else(|| format!("its {name} is not Base64"))
}

fn unsupported(json: &Value, name: &str) -> String {
    match text(json, name) {
        Ok(value) => format!("its {name} {} is not supported", quoted(value)),
        Err(cause) => cause,
    }
}

/// Truncates and escapes `text`, for a log line.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(100)])
}
