//! Extracts the public key from a certificate. The key set vouches for it, so its chain and dates
//! are not checked.

use rustls::pki_types::alg_id;
use yasna::ASN1Result;

use super::crypto::VerifyingKey;

/// The tag of the version, which a certificate of version 1 leaves out.
const VERSION_TAG: u8 = 0xa0;
const UNCOMPRESSED_POINT: u8 = 4;

pub(super) fn public_key(certificate: &[u8]) -> Result<VerifyingKey, &'static str> {
    let (algorithm, key) =
        key_info(certificate).ok_or("its x5c does not start with an X.509 certificate")?;
    let is = |id: rustls::pki_types::AlgorithmIdentifier| algorithm == id.as_ref();
    let is_point = |size: usize| key.len() == 1 + 2 * size && key[0] == UNCOMPRESSED_POINT;
    if is(alg_id::RSA_ENCRYPTION) {
        rsa(&key).map_err(|_| "the RSA key in its x5c is damaged")
    } else if is(alg_id::ECDSA_P256) && is_point(32) {
        Ok(VerifyingKey::P256(key))
    } else if is(alg_id::ECDSA_P384) && is_point(48) {
        Ok(VerifyingKey::P384(key))
    } else if is(alg_id::ED25519) && key.len() == 32 {
        Ok(VerifyingKey::Ed25519(key))
    } else {
        Err("the key in its x5c is not RSA, Ed25519, or an uncompressed point on P-256 or P-384")
    }
}

/// The algorithm's identifier and the key, from the `SubjectPublicKeyInfo` of RFC 5280.
fn key_info(certificate: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let fields = members(members(certificate)?.first()?)?;
    let has_version = fields.first()?.starts_with(&[VERSION_TAG]);
    let info = members(fields.get(5 + usize::from(has_version))?)?;
    let (key, _) = yasna::parse_der(info.get(1)?, |bits| bits.read_bitvec_bytes()).ok()?;
    Some((members(info.first()?)?.concat(), key))
}

/// The members of a sequence, each still in DER.
fn members(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(der, |sequence| sequence.collect_sequence_of(|member| member.read_der())).ok()
}

fn rsa(der: &[u8]) -> ASN1Result<VerifyingKey> {
    yasna::parse_der(der, |key| {
        key.read_sequence(|numbers| {
            let (n, _) = numbers.next().read_bigint_bytes()?;
            let (e, _) = numbers.next().read_bigint_bytes()?;
            Ok(VerifyingKey::rsa(&n, &e))
        })
    })
}
