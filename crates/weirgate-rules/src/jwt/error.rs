//! Why a token's claims are not used.

use std::fmt;

use super::token::{SignedToken, audience_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenError {
    Malformed,
    UnknownKey,
    Algorithm,
    Signature,
    NoExpiry,
    Expired,
    NotYetValid,
    Issuer,
    Audience,
    /// The token names an audience, and the rules file names none.
    UnexpectedAudience,
}

impl TokenError {
    /// The error's value in a metric's label.
    pub fn code(self) -> &'static str {
        self.code_and_message().0
    }

    /// Whether the token might verify with a newer key set. An issuer may replace a key and keep its `kid`.
    pub fn may_be_stale_keys(self) -> bool {
        matches!(self, Self::UnknownKey | Self::Algorithm | Self::Signature)
    }

    /// The offending claim, as JSON. It is unverified, so use it only in messages.
    pub fn value_in(self, token: &[u8]) -> Option<String> {
        let payload = SignedToken::parse(token)?.payload;
        let claim = match self {
            Self::Issuer => payload.get("iss"),
            Self::Audience | Self::UnexpectedAudience => audience_of(&payload),
            _ => None,
        };
        Some(claim?.to_string())
    }

    fn code_and_message(self) -> (&'static str, &'static str) {
        match self {
            Self::Malformed => ("malformed", "it is not a signed JWT with a supported alg"),
            Self::UnknownKey => ("unknown_key", "the key set has no usable key with its kid"),
            Self::Algorithm => ("algorithm", "its alg is not that of the key"),
            Self::Signature => ("signature", "its signature is wrong"),
            Self::NoExpiry => ("no_expiry", "it has no exp, or its exp is not a number"),
            Self::Expired => ("expired", "it has expired"),
            Self::NotYetValid => ("not_yet_valid", "its nbf is not a time in the past"),
            Self::Issuer => ("issuer", "its iss is missing, or is not the issuer in [jwt]"),
            Self::Audience => ("audience", "its aud is missing, or is not the audience in [jwt]"),
            Self::UnexpectedAudience => {
                ("audience", "it is meant for one application, and [jwt] sets no audience")
            }
        }
    }
}

impl fmt::Display for TokenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code_and_message().1)
    }
}
