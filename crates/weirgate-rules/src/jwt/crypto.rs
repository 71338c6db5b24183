//! Verifies signatures with ring, which is already a dependency for TLS.

use ring::hmac;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Algorithm {
    Hs(Hash),
    Rs(Hash),
    Ps(Hash),
    Es256,
    Es384,
    EdDsa,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    /// Parses an `alg`. `none` is not accepted.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "HS256" => Self::Hs(Hash::Sha256),
            "HS384" => Self::Hs(Hash::Sha384),
            "HS512" => Self::Hs(Hash::Sha512),
            "RS256" => Self::Rs(Hash::Sha256),
            "RS384" => Self::Rs(Hash::Sha384),
            "RS512" => Self::Rs(Hash::Sha512),
            "PS256" => Self::Ps(Hash::Sha256),
            "PS384" => Self::Ps(Hash::Sha384),
            "PS512" => Self::Ps(Hash::Sha512),
            "ES256" => Self::Es256,
            "ES384" => Self::Es384,
            "EdDSA" | "Ed25519" => Self::EdDsa,
            _ => return None,
        })
    }
}

pub(super) enum VerifyingKey {
    Secret(Vec<u8>),
    /// Big-endian, with no leading zeros.
    Rsa {
        n: Vec<u8>,
        e: Vec<u8>,
    },
    /// An uncompressed point.
    P256(Vec<u8>),
    P384(Vec<u8>),
    Ed25519(Vec<u8>),
}

impl VerifyingKey {
    /// Some issuers write a zero before the modulus, which ring refuses.
    pub fn rsa(n: &[u8], e: &[u8]) -> Self {
        Self::Rsa { n: without_leading_zeros(n).into(), e: without_leading_zeros(e).into() }
    }

    /// Whether the key's type suits `algorithm`. Without this check, a public key could be used as
    /// a shared secret.
    pub fn fits(&self, algorithm: Algorithm) -> bool {
        matches!(
            (self, algorithm),
            (Self::Secret(_), Algorithm::Hs(_))
                | (Self::Rsa { .. }, Algorithm::Rs(_) | Algorithm::Ps(_))
                | (Self::P256(_), Algorithm::Es256)
                | (Self::P384(_), Algorithm::Es384)
                | (Self::Ed25519(_), Algorithm::EdDsa)
        )
    }

    pub fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        let mac = |hash, secret| hmac::verify(&hmac::Key::new(hash, secret), message, signature);
        let rsa = |scheme, n, e| RsaPublicKeyComponents { n, e }.verify(scheme, message, signature);
        let curve = |scheme: &'static dyn VerificationAlgorithm, point| {
            UnparsedPublicKey::new(scheme, point).verify(message, signature)
        };
        let result = match (self, algorithm) {
            (Self::Secret(secret), Algorithm::Hs(hash)) => mac(hash.for_hmac(), secret),
            (Self::Rsa { n, e }, Algorithm::Rs(hash)) => rsa(hash.for_pkcs1(), n, e),
            (Self::Rsa { n, e }, Algorithm::Ps(hash)) => rsa(hash.for_pss(), n, e),
            (Self::P256(point), Algorithm::Es256) => {
                curve(&signature::ECDSA_P256_SHA256_FIXED, point)
            }
            (Self::P384(point), Algorithm::Es384) => {
                curve(&signature::ECDSA_P384_SHA384_FIXED, point)
            }
            (Self::Ed25519(point), Algorithm::EdDsa) => curve(&signature::ED25519, point),
            _ => return false,
        };
        result.is_ok()
    }
}

impl Hash {
    fn for_hmac(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha384 => hmac::HMAC_SHA384,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn for_pkcs1(self) -> &'static signature::RsaParameters {
        match self {
            Self::Sha256 => &signature::RSA_PKCS1_2048_8192_SHA256,
            Self::Sha384 => &signature::RSA_PKCS1_2048_8192_SHA384,
            Self::Sha512 => &signature::RSA_PKCS1_2048_8192_SHA512,
        }
    }

    fn for_pss(self) -> &'static signature::RsaParameters {
        match self {
            Self::Sha256 => &signature::RSA_PSS_2048_8192_SHA256,
            Self::Sha384 => &signature::RSA_PSS_2048_8192_SHA384,
            Self::Sha512 => &signature::RSA_PSS_2048_8192_SHA512,
        }
    }
}

pub(super) fn without_leading_zeros(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|&&byte| byte == 0).count()..]
}
