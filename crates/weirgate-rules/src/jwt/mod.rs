//! JSON Web Tokens: their issuers' keys, their verification, and their claims.
//!
//! Tokens and key sets are parsed here, because `jsonwebtoken` refuses the `Ed25519` algorithm and the
//! spellings of keys that real issuers publish.

mod base64;
mod claims;
mod crypto;
mod error;
mod fetch;
mod jwk;
mod keys;
mod policy;
mod token;
mod verifier;
mod x509;

pub use self::claims::Claims;
pub use self::error::TokenError;
pub use self::fetch::Remote;
pub use self::keys::KeySet;
pub use self::policy::{Accepted, IssuerPolicy, KeySource, Policy};
pub use self::token::looks_like_jwt;
pub use self::verifier::Verifier;
