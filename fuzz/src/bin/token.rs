//! Any key set is read or refused, and no token passes unless the secret has signed it.

#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../../crates/weirgate-cli/src/jwt/mod.rs"]
mod jwt;

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jwt::{KeySet, KeySource, Policy, Verifier};
use ring::hmac;

const SECRET: &str = "0123456789abcdef0123456789abcdef";

static BED: LazyLock<(Verifier, Arc<KeySet>)> = LazyLock::new(|| {
    let keys = Arc::new(KeySet::from_secret(SECRET).unwrap());
    let source = KeySource::File("secret".into(), keys.clone());
    let policy =
        Policy { keys: source, issuer: None, audience: Vec::new(), leeway: Default::default() };
    (Verifier::new(&policy, vec!["sub".into(), "/a/0".into()]), keys)
});

fn sign(header: &str, claims: &str, secret: &str) -> Vec<u8> {
    let message = [header, claims].map(|part| BASE64.encode(part)).join(".");
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), message.as_bytes());
    [message, BASE64.encode(signature)].join(".").into()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (verifier, keys) = &*BED;
    let header = r#"{"alg":"HS256"}"#;
    assert!(verifier.verify(text.as_bytes(), keys).is_err());
    assert!(verifier.verify(&sign(text, "{}", "another"), keys).is_err());
    assert!(verifier.verify(&sign(header, text, "another"), keys).is_err());
    _ = verifier.verify(&sign(header, text, SECRET), keys);

    let claims = serde_json::json!({"sub": text}).to_string();
    let claims = verifier.verify(&sign(header, &claims, SECRET), keys).unwrap();
    assert_eq!(claims.text("sub").unwrap_or_default(), text);

    for start in
        ["", r#"{"kty":"EC","crv":"P-256","x":"AA","#, r#"{"keys":[{"kty":"RSA","e":"AQAB","#]
    {
        if let Ok(others) = KeySet::from_file(&[start, text].concat()) {
            assert!(verifier.verify(&sign(header, "{}", SECRET), &others).is_err());
        }
    }
});
