use std::path::Path;

use testkit::{Certificates, Cluster, Logs, Redis, assert_contains};
use weirgate::store::RedisStoreBuilder;

use super::*;
use crate::bed::passes;

fn trusting(ca: &Path) -> RedisStoreBuilder {
    patient().ca_file(ca)
}

#[track_caller]
fn assert_limits(settings: RedisStoreBuilder, url: &str, key: &str) {
    let store = settings.open(url).unwrap();
    let passed = passes(&limiter_in(store.clone(), "2/1m"), key, 3);
    assert_eq!((passed, store.health()), (2, Ok(())));
}

/// The error of a store that cannot connect.
#[track_caller]
fn failure(settings: RedisStoreBuilder, url: &str) -> String {
    let store = settings.open(url).unwrap();
    assert!(limiter_in(store.clone(), "2/1m").check("a").wait().is_degraded());
    store.health().unwrap_err().to_string()
}

#[test]
fn the_ca_file_is_trusted_and_strangers_are_not() {
    let certificates = Certificates::for_names(&["localhost"]);
    let (_redis, port) = Redis::with_tls(&certificates);
    let url = format!("valkeys://localhost:{port}");
    assert_limits(trusting(&certificates.ca), &url, "a");

    for settings in [trusting(&Certificates::generate().ca), patient()] {
        assert_contains!(failure(settings, &url), "invalid peer certificate", "--store-ca");
    }
    let by_address = format!("rediss://127.0.0.1:{port}");
    assert_contains!(failure(trusting(&certificates.ca), &by_address), "not valid for name");
}

#[test]
fn a_self_signed_certificate_is_trusted_if_it_is_the_one_that_was_named() {
    let certificates = Certificates::self_signed();
    let (_redis, port) = Redis::with_tls(&certificates);
    let url = format!("rediss://localhost:{port}");
    assert_limits(trusting(&certificates.certificate), &url, "a");
    let namesake = Certificates::self_signed();
    assert_contains!(failure(trusting(&namesake.certificate), &url), "invalid peer certificate");
}

#[test]
fn a_server_that_wants_a_client_certificate_gets_one() {
    let certificates = Certificates::self_signed();
    let (redis, port) = Redis::with_tls(&certificates);
    redis.run("CONFIG SET tls-auth-clients yes");
    let url = format!("rediss://localhost:{port}");
    let settings = trusting(&certificates.ca);
    let (certificate, key) = certificates.client();
    assert_limits(settings.clone().client_certificate(certificate, key), &url, "a");

    assert_contains!(failure(settings.clone(), &url), "client certificate");
    let stranger = Certificates::generate();
    let as_stranger = settings.client_certificate(&stranger.certificate, &stranger.key);
    assert_contains!(failure(as_stranger, &url), "client certificate");
}

#[test]
fn verification_is_skipped_only_when_asked_and_with_a_warning() {
    let logs = Logs::capture();
    let (_redis, port) = Redis::with_tls(&Certificates::self_signed());
    let url = format!("rediss://127.0.0.1:{port}");
    assert_limits(patient(), &format!("{url}?ssl_cert_reqs=none"), "a");
    assert_limits(patient(), &format!("{url}/#insecure"), "b");
    assert_limits(patient().skip_verification(true), &url, "c");
    assert_contains!(failure(patient(), &format!("{url}?ssl_cert_reqs=required")), "#insecure");

    let warnings = logs.with(&url);
    assert_eq!(warnings.len(), 3, "{warnings:#?}");
    assert!(warnings.iter().all(|line| line.contains("WARN") && line.contains("not verified")));
}

#[test]
fn nodes_that_are_announced_by_address_may_have_the_name_of_the_url_or_their_own() {
    for (name, seed_is_valid) in
        [("localhost", true), ("127.0.0.1", true), ("other.example", false)]
    {
        let certificates = Certificates::for_names(&[name]);
        let (_cluster, port) = Cluster::with_tls(&certificates);
        let url = format!("rediss+cluster://localhost:{port},127.0.0.1:{port}");
        if seed_is_valid {
            let limiter = limiter_in(trusting(&certificates.ca).open(url).unwrap(), "2/1m");
            assert_eq!(admitted((0..150).map(|n| limiter.check(n % 50)).collect()), 100, "{name}");
        } else {
            assert_contains!(failure(trusting(&certificates.ca), &url), "not valid for name");
        }
    }
}

#[test]
fn settings_that_cannot_work_are_errors_at_once() {
    let Certificates { ca, certificate, key, .. } = &Certificates::generate();
    let other = Certificates::generate();
    let with_client =
        |certificate: &Path, key: &Path| patient().client_certificate(certificate, key);
    for (settings, url, fault) in [
        (trusting("missing.pem".as_ref()), "rediss://a", "missing.pem"),
        (trusting(key), "rediss://a", "none found"),
        (trusting(ca), "redis://a", "a CA file has no effect without TLS"),
        (trusting(ca), "rediss://a#insecure", "no effect if verification is skipped"),
        (patient(), "redis://a#insecure", "start the URL with rediss"),
        (with_client(certificate, key), "redis://a", "a client certificate has no effect"),
        (with_client(key, certificate), "rediss://a", "cannot read a client certificate"),
        (with_client(certificate, certificate), "rediss://a", "cannot read a client key"),
        (with_client(certificate, &other.key), "rediss://a", "is not the key of"),
    ] {
        assert_contains!(settings.validate(url).unwrap_err().to_string(), fault);
    }
}
