//! Any key set is read or refused, and no token passes unless the secret has signed it.

#![no_main]

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;
use weirgate_rules::jwt::{
    Accepted, Claims, IssuerPolicy, KeySet, KeySource, Policy, TokenError, Verifier,
};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

static BED: LazyLock<(Verifier, Arc<KeySet>)> = LazyLock::new(|| {
    let keys = Arc::new(KeySet::from_secret(SECRET).unwrap());
    let issuer = IssuerPolicy {
        keys: KeySource::File("secret".into(), keys.clone()),
        issuer: Accepted::Any,
        audience: None,
        leeway: Default::default(),
        prefix: String::new(),
    };
    (Verifier::new(&Policy { issuers: vec![issuer] }, vec!["sub".into(), "/a/0".into()]), keys)
});

fn verify(token: &[u8], keys: &KeySet) -> Result<Arc<Claims>, TokenError> {
    BED.0.verify(&BED.0.parse(token)?, keys)
}

fn sign(header: &[u8], claims: &[u8], secret: &str) -> Vec<u8> {
    let message = [header, claims].map(|part| BASE64.encode(part)).join(".");
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), message.as_bytes());
    [message, BASE64.encode(signature)].join(".").into()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let keys = &*BED.1;
    let (header, valid) = (br#"{"alg":"HS256"}"#, br#"{"exp":1e12}"#);
    assert!(verify(bytes, keys).is_err());
    assert!(verify(&sign(bytes, valid, "another"), keys).is_err());
    assert!(verify(&sign(header, bytes, "another"), keys).is_err());
    if verify(&sign(header, bytes, SECRET), keys).is_ok() {
        let claims: serde_json::Value = serde_json::from_slice(bytes).unwrap();
        assert!(claims["exp"].is_number() && claims["aud"].is_null());
    }

    let text = &*String::from_utf8_lossy(bytes);
    let claims = serde_json::json!({"sub": text, "exp": 1e12}).to_string();
    let claims = verify(&sign(header, claims.as_bytes(), SECRET), keys).unwrap();
    assert_eq!(claims.text("sub").unwrap_or_default(), text);

    let encoded = BASE64.encode(bytes);
    for set in [
        text.into(),
        format!(r#"{{"kty":"EC","crv":"P-256","x":"AA",{text}"#),
        format!(r#"{{"keys":[{{"kty":"RSA","e":"AQAB",{text}"#),
        format!(r#"{{"kty":"RSA","n":"{encoded}","e":"{encoded:.6}"}}"#),
        format!(r#"{{"kty":"EC","crv":"P-256","x":"{encoded}","y":"{encoded}"}}"#),
        format!(r#"{{"kty":"RSA","x5c":["{encoded}"]}}"#),
    ] {
        if let Ok(others) = KeySet::from_file(&set) {
            assert!(verify(&sign(header, valid, SECRET), &others).is_err());
        }
    }
});
