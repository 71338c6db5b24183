//! An API key in a form that is no secret.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::Error;

/// The SHA-256 of an API key, written `sha256:` and 64 hex digits. An [`Account`](crate::Account) lists its
/// keys in this form.
///
/// ```
/// use weirgate::KeyDigest;
///
/// let digest = KeyDigest::of("abc");
/// assert!(digest.to_string().starts_with("sha256:ba7816bf"));
/// assert_eq!(digest.to_string().parse(), Ok(digest));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyDigest([u8; 32]);

impl KeyDigest {
    /// The digest of a key, as its client sends it.
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(key).into())
    }

    pub(crate) fn short(&self) -> u128 {
        u128::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }
}

impl FromStr for KeyDigest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.to_lowercase();
        let bytes = text.strip_prefix("sha256:").and_then(|it| hex::FromHex::from_hex(it).ok());
        let form =
            "write sha256: and the key's 64 hex digits, from: printf %s \"$KEY\" | sha256sum";
        bytes.map(Self).ok_or_else(|| Error::new(form))
    }
}

impl fmt::Display for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl fmt::Debug for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
