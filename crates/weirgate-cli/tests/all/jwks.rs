//! Reading and fetching the keys that verify JWTs.

use std::io::Write;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::json;
use testkit::{Certificates, Response, assert_contains, eventually, get};

use crate::admin::call;
use crate::application::Application;
use crate::command::*;
use crate::issuer::*;
use crate::jwt::{BY_SUB, fetching, is_accepted, rules, with_keys};

#[test]
fn a_key_may_be_in_any_base64_or_only_in_a_certificate() {
    let respelled = |alg, member: &str, start: &[u8], is_padded| {
        let mut signer = Signer::new(alg, &format!("{member}{}{is_padded}", start.len()));
        let number = BASE64_URL_SAFE_NO_PAD.decode(signer.public[member].as_str().unwrap());
        let text = BASE64_STANDARD.encode([start, &number.unwrap()].concat());
        signer.public[member] = if is_padded { &text } else { text.trim_end_matches('=') }.into();
        signer
    };
    let signers = [
        respelled("RS256", "n", &[], true),
        respelled("RS256", "n", &[], false),
        respelled("RS256", "n", &[0], true),
        respelled("ES256", "x", &[0], true),
        respelled("EdDSA", "x", &[], true),
        Signer::certified("RS256", "RSA", "RSA -pkeyopt rsa_keygen_bits:2048"),
        Signer::certified("ES256", "EC", "EC -pkeyopt ec_paramgen_curve:P-256"),
        Signer::certified("EdDSA", "OKP", "ED25519"),
    ];
    let server = with_keys(&Vec::from_iter(&signers), BY_SUB);
    for signer in &signers {
        assert!(is_accepted(&server, signer), "{}", signer.kid);
    }
}

#[test]
fn each_key_that_is_skipped_is_reported_with_its_cause() {
    let small = Signer::certified("RS256", "RSA", "RSA -pkeyopt rsa_keygen_bits:1024").public;
    let cases = [
        (json!({"use": "enc"}), "it is for encryption"),
        (json!({"key_ops": ["wrapKey"]}), "its key_ops do not include verify"),
        (json!({"alg": "RSA-OAEP"}), r#"its alg "RSA-OAEP" is not supported"#),
        (json!({"alg": "ES256"}), r#"its alg "ES256" does not fit"#),
        (json!({"n": "not base64!"}), "its n is not Base64"),
        (json!({"n": "AQAB"}), "its modulus has 17 bits"),
        (json!({"e": null}), "it has no e"),
        (json!({"e": "Ag"}), "its exponent is not"),
        (json!({"kty": "AKP"}), r#"its kty "AKP" is not supported"#),
        (json!({"kty": "EC", "crv": "P-521", "x": "AA"}), r#"its crv "P-521" is not supported"#),
        (json!({"kty": "OKP", "crv": "Ed25519", "x": "AA"}), "its x does not have 32 bytes"),
        (json!({"n": null, "x5c": ["AAAA"]}), "its x5c does not start with an X.509 certificate"),
        (json!({"n": null, "x5c": small["x5c"]}), "its modulus has 1024 bits"),
    ];
    let mut signers = vec![Signer::new("RS256", "good")];
    let mut reports = Vec::new();
    for (at, (changes, cause)) in cases.iter().enumerate() {
        let mut signer = Signer::new("RS256", &format!("k{at}"));
        signer.public.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        reports.push(format!(r#"key {} (kid "k{at}") is skipped: {cause}"#, at + 2));
        signers.push(signer);
    }
    let signers = Vec::from_iter(&signers);
    let keys = KeyServer::start(&signers);
    let servers = [fetching(&keys, ""), with_keys(&signers, BY_SUB)];
    let checks = servers
        .each_ref()
        .map(|server| finish(weirgate("check rules.toml --connect").current_dir(&server.folder)))
        .map(|run| run.out + &run.err);
    for report in &reports {
        servers.iter().for_each(|server| server.process.await_output(report));
        checks.iter().for_each(|out| assert_contains!(out, report));
    }

    let unusable = key_set(&signers[5..6]);
    let run = check(&rules("jwks_file = 'k'", BY_SUB), &[("k", unusable.as_bytes())], &[]);
    assert_contains!(run.err, "it has no key for signatures", "its n is not Base64");
}

#[test]
fn a_new_key_is_fetched_and_invented_ones_cause_no_more_fetches() {
    let [old, new] = ["old", "new"].map(|kid| Signer::new("ES256", kid));
    let keys = KeyServer::start(&[&old]);
    let server = fetching(&keys, "");
    eventually("the keys are fetched", || server.metric("jwt_keys") == 1.0);
    keys.publish(&[&old, &new]);
    let began = Instant::now();
    eventually("the new key is picked up", || is_accepted(&server, &new));
    assert_eq!(keys.fetches(), 2);

    let mut inventor = Signer::new("HS256", "");
    let mut connection = server.connect("127.0.0.2");
    let mut requests = connection.try_clone().unwrap();
    std::thread::spawn(move || {
        for kid in 0..10_000 {
            inventor.kid = kid.to_string();
            let head = format!(
                "GET / HTTP/1.1\r\nHost: a\r\nAuthorization: {}\r\n\r\n",
                inventor.bearer(json!({}))
            );
            requests.write_all(head.as_bytes()).unwrap();
        }
        write!(requests, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").unwrap();
    });
    assert_eq!(Response::read_head(&mut connection).status, 200);
    std::io::copy(&mut connection, &mut std::io::sink()).unwrap();
    assert!(server.metric(r#"jwt_checks_total{result="unknown_key"}"#) >= 10_000.0);
    assert!(keys.fetches() as u64 <= 2 + began.elapsed().as_secs() / 15);
}

#[test]
fn a_key_that_is_replaced_under_its_kid_is_fetched() {
    for alg in ["ES256", "EdDSA"] {
        let [old, new] = ["ES256", alg].map(|alg| Signer::new(alg, "same"));
        let keys = KeyServer::start(&[&old]);
        let server = fetching(&keys, "");
        eventually("the keys are fetched", || server.metric("jwt_keys") == 1.0);
        keys.publish(&[&new]);
        eventually("the new key is picked up", || is_accepted(&server, &new));
        assert_eq!([(); 5].map(|()| is_accepted(&server, &old)), [false; 5]);
        assert_eq!(keys.fetches(), 2);
    }
}

#[test]
fn a_rotation_just_after_a_foreign_kid_takes_one_fetch_within_30_seconds() {
    let [old, foreign, new] = ["old", "foreign", "new"].map(|kid| Signer::new("EdDSA", kid));
    let keys = KeyServer::start(&[&old]);
    let server = fetching(&keys, "");
    eventually("the keys are fetched", || server.metric("jwt_keys") == 1.0);
    eventually("the foreign kid costs a fetch", || {
        !is_accepted(&server, &foreign) && keys.fetches() == 2
    });
    keys.publish(&[&new]);
    let rotated = Instant::now();
    eventually("the new key is picked up", || {
        // Requests that are counted by address would use up its quota.
        call(&server, "/v1/reset", json!({"rule": "api", "key": {"ip": "127.0.0.1"}}));
        is_accepted(&server, &new)
    });
    assert!(rotated.elapsed() < Duration::from_secs(30));
    assert_eq!(keys.fetches(), 3);
}

#[test]
fn a_key_set_may_redirect_on_its_own_origin() {
    let signer = Signer::new("EdDSA", "a");
    let [keys, other] = [(); 2].map(|()| KeyServer::start(&[&signer]));
    let moved = |location| rules(&format!("jwks_url = '{}'", keys.moved_to(location)), BY_SUB);
    for location in ["/jwks.json", "../jwks.json", &keys.url, "moved?moved?jwks.json"] {
        let server = Server::with_rules(&moved(location), "");
        eventually("the keys are fetched", || server.metric("jwt_keys") == 1.0);
        assert!(is_accepted(&server, &signer));
    }
    let elsewhere = format!("{}?token=hunter2", other.url);
    for (location, expected) in
        [(&*elsewhere, "it redirects to another origin"), ("", "it redirects more than 5 times")]
    {
        let out = check(&moved(location), &[], &["--connect"]).out;
        assert_contains!(out, expected);
        assert!(!out.contains("hunter2"));
    }
    assert_eq!(other.fetches(), 0);
}

#[test]
fn a_key_set_that_is_down_shows_and_the_last_keys_hold() {
    let signer = Signer::new("EdDSA", "a");
    let keys = KeyServer::start(&[]);
    let server = fetching(&keys, "refresh = '1s'");
    let status = || get(server.admin, "/v1/status").send().json()["jwt"].clone();
    assert!(!is_accepted(&server, &signer));
    eventually("it is logged", || {
        server.process.output().contains("so no token verifies meanwhile")
    });
    assert_eq!([server.metric("jwks_up"), server.metric("jwt_keys")], [0.0, 0.0]);
    assert_eq!(
        status(),
        json!({"source": keys.url, "keys": 0, "error": "it responds with 503 Service Unavailable"})
    );
    let connect =
        || finish(weirgate("check rules.toml --connect").current_dir(server.folder.path()));
    let failed = connect();
    assert_eq!(failed.code, 1);
    assert_contains!(failed.out, "PROBLEM     no token would verify: it responds with 503");

    keys.publish(&[&signer]);
    eventually("it is fetched again", || server.metric("jwks_up") == 1.0);
    assert!(is_accepted(&server, &signer));
    assert!(!server.process.output().contains("a token does not name its client"));
    assert_contains!(connect().out, "usable      1 key");

    keys.publish(&[]);
    eventually("a refresh has failed", || server.metric("jwks_up") == 0.0);
    server.reload(&rules(&format!("jwks_url = '{}'", keys.url), BY_SUB));
    assert!(is_accepted(&server, &signer));
}

#[test]
fn a_secret_that_is_published_verifies_nothing() {
    let keys = KeyServer::start(&[&Signer::new("HS256", "a")]);
    let run = check(&rules(&format!("jwks_url = '{}'", keys.url), BY_SUB), &[], &["--connect"]);
    assert_contains!(run.out, "it has no key for signatures", "a secret that is published");
}

#[test]
fn the_key_sets_certificate_is_checked() {
    let certificates = Certificates::generate();
    let url = format!(
        "jwks_url = 'https://localhost:{}/keys'",
        Application::with_tls(&certificates).port
    );
    let connect = |source: &str| check(&rules(source, BY_SUB), &[], &["--connect"]).out;
    assert_contains!(connect(&url), "trust its authority with ca_file");
    let trusted = format!("{url}\nca_file = {:?}", certificates.ca);
    assert_contains!(connect(&trusted), "it is not a key set");
}
