use std::io::{Read, Write};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use testkit::{Certificates, Postgres, assert_contains};

use super::*;

#[test]
fn the_certificate_is_verified_as_far_as_the_url_asks() {
    let (certificates, strangers) =
        (Certificates::for_names(&["localhost"]), Certificates::generate());
    let postgres = Postgres::with_tls(&certificates);
    let (ca, other_ca) = (certificates.ca.display(), strangers.ca.display());
    let by_address = |options: &str| format!("{}?{options}", postgres.url());
    let by_name = |options: &str| by_address(options).replace("127.0.0.1", "localhost");

    for (url, is_encrypted) in [
        (by_address("sslmode=disable"), "f"),
        (by_address(""), "t"),
        (by_address("sslmode=require&channel_binding=require"), "t"),
        (by_address(&format!("sslmode=verify-ca&sslrootcert={ca}")), "t"),
        (by_name(&format!("sslmode=verify-full&sslrootcert={ca}&channel_binding=require")), "t"),
    ] {
        let name = fastrand::u64(..);
        let limiter = limiter(&format!("{url}&application_name={name}"), "9/1h");
        assert!(is_admitted(limiter.check("a").wait()), "{url}");
        let sql = format!(
            "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{name}'"
        );
        assert_eq!(postgres.query(&sql), is_encrypted, "{url}");
    }
    for url in [
        by_name("sslmode=verify-full"),
        by_name("sslmode=verify-ca"),
        by_name("sslrootcert=system"),
        by_name("sslmode=require&sslaccept=strict"),
        by_name(&format!("sslmode=require&sslrootcert={other_ca}")),
        by_name(&format!("sslmode=verify-ca&sslrootcert={other_ca}")),
        by_address(&format!("sslmode=verify-full&sslrootcert={ca}")),
        by_address(&format!("sslrootcert={ca}")),
    ] {
        assert_contains!(fails(&url), "invalid peer certificate", "sslrootcert=FILE");
    }
    assert_contains!(fails(&by_name("sslmode=disable&channel_binding=require")), "channel binding");
}

#[test]
fn a_client_certificate_logs_in() {
    let certificates = Certificates::self_signed();
    let (postgres, (certificate, key)) = (Postgres::with_tls(&certificates), certificates.client());
    let url = format!("postgres://by_certificate@localhost:{}/shop", postgres.port);
    assert_contains!(fails(&url), "requires a valid client certificate");
    passes(&format!("{url}?sslcert={}&sslkey={}", certificate.display(), key.display()));
    let store =
        patient().ca_file(&certificates.ca).client_certificate(certificate, key).open(url).unwrap();
    assert!(is_admitted(limiter_in(&store, "1/1h").check("a").wait()));
}

/// Whoever intercepts a connection can show the server's certificate, which would satisfy the login's binding.
#[test]
#[allow(deprecated, reason = "only ring is compiled in")]
fn channel_binding_needs_the_key_of_the_certificate() {
    let [real, forged] = [(); 2].map(|()| Certificates::generate());
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key =
        provider.key_provider.load_private_key(PemObject::from_pem_file(&forged.key).unwrap());
    let identity =
        CertifiedKey::new(vec![PemObject::from_pem_file(&real.certificate).unwrap()], key.unwrap());
    let config =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = Postgres::url_at(listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.read_exact(&mut [0; 8]).and_then(|()| stream.write_all(b"S")).unwrap();
        _ = rustls::ServerConnection::new(config.into()).unwrap().complete_io(&mut stream);
    });
    assert_contains!(
        fails(&format!("{url}?sslmode=require&channel_binding=require")),
        "BadSignature"
    );
}
