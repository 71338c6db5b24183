//! Parses a token (RFC 7515). Nothing in it is verified yet.

use serde_json::Value;

use super::crypto::Algorithm;
use super::{base64, jwk};

pub(super) struct SignedToken<'a> {
    pub algorithm: Algorithm,
    pub kid: Option<String>,
    /// Always a JSON object.
    pub payload: Value,
    /// The signed bytes: the encoded header and payload.
    pub message: &'a [u8],
    pub signature: Vec<u8>,
}

/// Whether `token` has the three parts of a JWT. This quickly rules out API keys.
pub fn looks_like_jwt(token: &[u8]) -> bool {
    memchr::memchr_iter(b'.', token).take(3).count() == 2
}

impl<'a> SignedToken<'a> {
    pub fn parse(token: &'a [u8]) -> Option<Self> {
        let mut parts = token.split(|&byte| byte == b'.');
        let (header, payload, signature) = (parts.next()?, parts.next()?, parts.next()?);
        let message = &token[..header.len() + 1 + payload.len()];
        let header = object(header)?;
        // `crit` lists extensions that a reader must support, and none is supported here.
        if parts.next().is_some() || header.get("crit").is_some() {
            return None;
        }
        // Applications accept a signature with stray characters. Counting such a token by its
        // address would let its holder escape their quota.
        let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-/_".contains(byte);
        Some(Self {
            algorithm: Algorithm::named(header["alg"].as_str()?)?,
            kid: jwk::kid(&header),
            payload: object(payload)?,
            message,
            signature: base64::decode(signature.iter().copied().filter(is_letter))?,
        })
    }
}

/// Cognito's access tokens have no `aud`, and name their application in `client_id`.
pub(super) fn audience_of(payload: &Value) -> Option<&Value> {
    let present = |name| payload.get(name).filter(|value| !value.is_null());
    let is_access_token = present("token_use").is_none_or(|kind| kind == "access");
    present("aud").or(present("client_id").filter(|_| is_access_token))
}

fn object(part: &[u8]) -> Option<Value> {
    serde_json::from_slice(&base64::decode(part.iter().copied())?).ok().filter(Value::is_object)
}
