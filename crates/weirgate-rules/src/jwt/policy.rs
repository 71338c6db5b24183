//! Which issuers are trusted, and what their tokens' registered claims must say.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::error::TokenError;
use super::fetch::Remote;
use super::keys::KeySet;
use super::token::audience_of;

/// The `[jwt]` table, or all the `[[jwt]]` tables.
#[derive(Clone)]
pub struct Policy {
    /// No two issuers accept the same `iss`.
    pub issuers: Vec<IssuerPolicy>,
}

#[derive(Clone)]
pub struct IssuerPolicy {
    pub keys: KeySource,
    pub issuer: Accepted,
    /// With `None`, a token must name no audience.
    pub audience: Option<Accepted>,
    pub leeway: Duration,
    /// The prefix of this issuer's client names, such as `partner:`. It may be empty.
    pub prefix: String,
}

/// The values that a claim may have.
#[derive(Clone)]
pub enum Accepted {
    Any,
    OneOf(Vec<String>),
}

#[derive(Clone)]
pub enum KeySource {
    Remote(Remote),
    /// The file's path, and its keys.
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

impl IssuerPolicy {
    /// Returns when the token stops being valid. Times are in seconds since 1970.
    pub(super) fn check_claims(&self, payload: &Value, now: f64) -> Result<f64, TokenError> {
        let leeway = self.leeway.as_secs_f64();
        let valid_until = payload["exp"].as_f64().ok_or(TokenError::NoExpiry)? + leeway;
        if now >= valid_until {
            return Err(TokenError::Expired);
        }
        let not_before = &payload["nbf"];
        if !not_before.is_null() && not_before.as_f64().is_none_or(|time| now + leeway < time) {
            return Err(TokenError::NotYetValid);
        }
        let named = audience_of(payload);
        // Outside Cognito, a `client_id` names the caller, and may be what the rules count by.
        let is_addressed = !payload["aud"].is_null() || payload["token_use"] == "access";
        match &self.audience {
            None if named.is_some() && is_addressed => Err(TokenError::UnexpectedAudience),
            Some(audience) if !audience.accepts(named.unwrap_or(&Value::Null)) => {
                Err(TokenError::Audience)
            }
            _ => Ok(valid_until),
        }
    }
}

impl Accepted {
    /// If the claim is a list, one accepted value is enough.
    pub(super) fn accepts(&self, claim: &Value) -> bool {
        let Self::OneOf(accepted) = self else { return true };
        let values = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
        values.iter().any(|value| accepted.iter().any(|text| value == text))
    }
}
