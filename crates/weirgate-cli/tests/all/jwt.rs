//! Keys and tiers from JWTs.

use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testkit::{Certificates, Request, Response, assert_contains, eventually, get};

use crate::admin::call;
use crate::application::Application;
use crate::command::*;
use crate::issuer::*;

const BY_SUB: &str = "key = 'jwt:sub'\ntier = 'jwt:plan'\ntiers.pro = { limit = '1000/1h' }";

fn rules(source: &str, rule: &str) -> String {
    format!(
        "[jwt]\n{source}\nissuer = '{ISSUER}'\naudience = 'api'\n[[rule]]\nname = 'api'\nlimit = '100/1h'\n{rule}\n"
    )
}

fn with_keys(signers: &[&Signer], rule: &str) -> Server {
    let set = key_set(signers);
    Server::with_files(
        &rules("jwks_file = 'keys.json'", rule),
        "",
        &[("keys.json", set.as_bytes())],
    )
}

fn fetching(keys: &KeyServer, more: &str) -> Server {
    Server::with_rules(&rules(&format!("jwks_url = '{}'\n{more}", keys.url), BY_SUB), "")
}

fn with_token(server: &Server, bearer: &str) -> Request {
    server.get("/").header("Authorization", bearer)
}

fn limit_of(request: Request) -> String {
    request.send().field("ratelimit-policy").split(['=', ';']).nth(2).unwrap().into()
}

/// Whether its claims are used.
fn is_believed(server: &Server, signer: &Signer) -> bool {
    limit_of(with_token(server, &signer.bearer(json!({"sub": "a", "plan": "pro"})))) == "1000"
}

#[test]
fn every_algorithm_verifies_and_all_tokens_of_a_user_are_one_client() {
    let algorithms = "HS256 HS384 HS512 RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 EdDSA";
    let signers: Vec<Signer> = algorithms.split(' ').map(|alg| Signer::new(alg, alg)).collect();
    let server = with_keys(&Vec::from_iter(&signers), BY_SUB);
    for signer in &signers {
        for sub in [json!(42), json!("42")] {
            let bearer = signer.bearer(json!({"sub": sub}));
            assert_eq!(with_token(&server, &bearer).statuses(), [200; 2]);
        }
        let valid = signer.bearer(json!({"sub": 42}));
        let other = signer.bearer(json!({"sub": 43}));
        let forged =
            format!("{}.{}", valid.rsplit_once('.').unwrap().0, other.rsplit_once('.').unwrap().1);
        assert_eq!(with_token(&server, &forged).status(), 200);
    }
    assert_eq!([server.used("api", 42), server.used("api", json!({"ip": "127.0.0.1"}))], [48, 12]);
    assert_eq!(server.metric(r#"jwt_checks_total{result="verified"}"#), 24.0);
}

#[test]
fn a_token_that_does_not_verify_counts_by_address_at_the_base_tier() {
    let rsa = Signer::new("RS256", "a");
    let server = with_keys(&[&rsa], BY_SUB);
    let with = |signer: &Signer, mut claims: Value| {
        claims["sub"] = "alice".into();
        claims["plan"] = "pro".into();
        signer.bearer(claims)
    };
    let flawed = [
        with(&Signer::new("none", "a"), json!({})),
        with(&Signer::confusing("a"), json!({})),
        with(&Signer::new("ES256", "a"), json!({})),
        with(&rsa, json!({"exp": now()})),
        with(&rsa, json!({"exp": "soon"})),
        with(&rsa, json!({"nbf": now() + 50})),
        with(&rsa, json!({"iss": null})),
        with(&rsa, json!({"iss": "https://other.example.com/"})),
        with(&rsa, json!({"aud": null})),
        with(&rsa, json!({"aud": "other"})),
        "Bearer a.b.c".into(),
    ];
    for bearer in &flawed {
        assert_eq!(limit_of(with_token(&server, bearer)), "100", "{bearer}");
    }
    assert_eq!(
        [server.used("api", "alice"), server.used("api", json!({"ip": "127.0.0.1"}))],
        [0, 11]
    );
    eventually("it is logged", || {
        server.process.output().contains("a token does not name its client")
    });
    assert!(!server.process.output().contains(&flawed[0][7..]));

    let valid = with(&rsa, json!({"aud": ["other", "api"], "nbf": now()}));
    assert_eq!(limit_of(with_token(&server, &valid)), "1000");
    assert_eq!(with_token(&server, &valid).header("Authorization", &flawed[0]).status(), 400);
}

#[test]
fn a_signature_that_is_respelled_is_still_the_users() {
    let rsa = Signer::new("RS256", "a");
    let server = with_keys(&[&rsa], BY_SUB);
    let valid = rsa.bearer(json!({"sub": "alice"}));
    let (message, signature) = valid.rsplit_once('.').unwrap();
    // The last letter has four bits that stand for nothing.
    let (start, last) = signature.split_at(signature.len() - 1);
    for signature in [
        format!("{signature}=="),
        format!("{start}{}", char::from(last.as_bytes()[0] + 1)),
        format!("!{}", signature.replace('-', "+").replace('_', "/")),
    ] {
        assert_eq!(with_token(&server, &format!("{message}.{signature}")).status(), 200);
    }
    assert_eq!(server.used("api", "alice"), 3);
}

#[test]
fn a_remembered_token_ends_at_its_expiry_or_with_its_key() {
    let [old, new] = ["old", "new"].map(|kid| Signer::new("EdDSA", kid));
    let server = with_keys(&[&old], BY_SUB);
    let expiry = now() + 3;
    let [brief, lasting] = [expiry, expiry + 3600]
        .map(|exp| old.bearer(json!({"sub": "a", "plan": "pro", "exp": exp})));
    let limits = || [&brief, &lasting].map(|bearer| limit_of(with_token(&server, bearer)));
    assert_eq!(limits(), ["1000", "1000"]);
    eventually("the token has expired", || now() >= expiry);
    assert_eq!(limits(), ["100", "1000"]);

    server.rewrite("keys.json", &key_set(&[&new]));
    assert_eq!(limits(), ["100", "100"]);
    assert!(is_believed(&server, &new));
}

#[test]
fn a_name_is_taken_whole_and_a_list_can_name_the_tier() {
    let signer = Signer::new("HS256", "a");
    let rule = "key = 'jwt:https://example.com/org'\ntier = 'jwt:/realm_access/roles'\n\
                tiers.gold = { limit = '300/1h' }\ntiers.silver = { limit = '200/1h' }";
    let secret = format!("{SECRET}\r\n");
    let server =
        Server::with_files(&rules("secret_file = 's'", rule), "", &[("s", secret.as_bytes())]);
    let claims = json!({"https://example.com/org": "acme", "realm_access": {"roles": ["x", "silver", "Gold"]}});
    assert_eq!(limit_of(with_token(&server, &signer.bearer(claims))), "300");
    assert_eq!([server.used("api", "acme"), server.used("api", "jwt:acme")], [1, 1]);
}

#[test]
fn a_claim_shares_nothing_with_what_a_stranger_sends() {
    let signer = Signer::new("HS256", "a");
    let digest = hex::encode(Sha256::digest("jwt:acme"));
    let rule = format!(
        "key = 'header:X-API-Key or jwt:org'\ntiers.pro = {{ limit = '500/1h', keys = ['sha256:{digest}', 'jwt:globex'] }}"
    );
    let server = with_keys(&[&signer], &rule);
    let member = |org| with_token(&server, &signer.bearer(json!({"org": org})));
    let stranger = |key| server.get("/").header("X-API-Key", key);
    assert_eq!(
        [member("acme").header("X-API-Key", "x"), member("globex")].map(limit_of),
        ["500"; 2]
    );
    assert_eq!(["acme", "acme", "jwt:acme", "jwt:globex"].map(stranger).map(limit_of), ["100"; 4]);
    assert_eq!([server.used("api", "jwt:acme"), server.used("api", "acme")], [1, 2]);

    call(&server, "/v1/overrides", json!({"key": "jwt:initech", "tier": "pro"}));
    assert_eq!(
        [member("initech"), stranger("initech"), stranger("jwt:initech")].map(limit_of),
        ["500", "100", "100"]
    );
    call(&server, "/v1/bans", json!({"rule": "api", "key": "acme", "ttl": "1h"}));
    assert_eq!([member("acme").status(), stranger("acme").status()], [200, 429]);
}

#[test]
fn an_override_for_all_rules_is_for_a_claim_or_for_a_sent_value() {
    let signer = Signer::new("HS256", "a");
    let rule = "path = '/'\nkey = 'jwt:org'\ntiers.pro = { limit = '500/1h' }\ntiers.max = { limit = '900/1h' }\n\
                [[rule]]\nname = 'keys'\npath = '/keys'\nkey = 'header:X-API-Key'\nlimit = '100/1h'\ntiers.pro = { limit = '500/1h' }";
    let server = with_keys(&[&signer], rule);
    let limits = || {
        [
            with_token(&server, &signer.bearer(json!({"org": "acme"}))),
            server.get("/keys").header("X-API-Key", "acme"),
        ]
        .map(limit_of)
    };
    for (key, tier, expected) in [
        ("jwt:acme", "pro", ["500", "100"]),
        ("acme", "pro", ["100", "500"]),
        ("acme", "max", ["900", "100"]),
    ] {
        call(&server, "/v1/overrides", json!({"key": key, "tier": tier}));
        assert_eq!(limits(), expected);
        call(&server, "/v1/overrides/remove", json!({"key": key}));
        assert_eq!(limits(), ["100", "100"]);
    }
}

#[test]
fn a_new_key_is_fetched_and_invented_ones_cause_no_more_fetches() {
    let [old, new] = ["old", "new"].map(|kid| Signer::new("ES256", kid));
    let keys = KeyServer::start(&[&old]);
    let server = fetching(&keys, "");
    eventually("the keys are fetched", || server.metric("jwt_keys") == 1.0);
    keys.publish(&[&old, &new]);
    eventually("the new key is picked up", || is_believed(&server, &new));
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
    assert_eq!(keys.fetches(), 2);
}

#[test]
fn a_key_set_that_is_down_shows_and_the_last_keys_hold() {
    let signer = Signer::new("EdDSA", "a");
    let keys = KeyServer::start(&[]);
    let server = fetching(&keys, "refresh = '1s'");
    let status = || get(server.admin, "/v1/status").send().json()["jwt"].clone();
    assert!(!is_believed(&server, &signer));
    eventually("it is logged", || {
        server.process.output().contains("so no token verifies meanwhile")
    });
    assert_eq!([server.metric("jwks_up"), server.metric("jwt_keys")], [0.0, 0.0]);
    assert_eq!(
        status(),
        json!({"source": keys.url, "keys": 0, "error": "it answers 503 Service Unavailable"})
    );
    let connect =
        || finish(weirgate("check rules.toml --connect").current_dir(server.folder.path()));
    let failed = connect();
    assert_eq!(failed.code, 1);
    assert_contains!(failed.out, "PROBLEM     no token would verify: it answers 503");

    keys.publish(&[&signer]);
    eventually("it is fetched again", || server.metric("jwks_up") == 1.0);
    assert!(is_believed(&server, &signer));
    assert!(!server.process.output().contains("a token does not name its client"));
    assert_contains!(connect().out, "usable      1 key");

    keys.publish(&[]);
    eventually("a refresh has failed", || server.metric("jwks_up") == 0.0);
    server.reload(&rules(&format!("jwks_url = '{}'", keys.url), BY_SUB));
    assert!(is_believed(&server, &signer));
}

#[test]
fn a_secret_that_is_published_verifies_nothing() {
    let keys = KeyServer::start(&[&Signer::new("HS256", "a")]);
    let run = check(&rules(&format!("jwks_url = '{}'", keys.url), BY_SUB), &[], &["--connect"]);
    assert_contains!(run.out, "it has no key for signatures");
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

#[test]
fn a_client_that_its_address_refuses_costs_no_signature_check() {
    let signer = Signer::new("HS256", "a");
    let server =
        with_keys(&[&signer], "key = 'jwt:sub'\n[[rule]]\nname = 'address'\nlimit = '2/1h'");
    let statuses =
        [(); 5].map(|()| with_token(&server, &signer.bearer(json!({"sub": "a"}))).status());
    assert_eq!(statuses, [200, 200, 429, 429, 429]);
    assert_eq!(server.metric(r#"jwt_checks_total{result="verified"}"#), 2.0);
    assert_eq!(server.metric(r#"decisions_total{rule="address",outcome="refused"}"#), 3.0);
    assert_eq!([server.used("api", "a"), server.used("address", "127.0.0.1")], [2, 2]);
}

#[test]
fn check_shows_a_claim_or_why_it_is_missing() {
    let signer = Signer::new("ES256", "a");
    let rules = rules(&format!("jwks_url = '{}'", KeyServer::start(&[&signer]).url), BY_SUB);
    let explain = |claims| {
        let header = format!("Authorization: {}", signer.bearer(claims));
        check(&rules, &[], &["--request", "/", "-H", &header]).out
    };
    let out = explain(json!({"sub": "alice"}));
    assert_contains!(out, r#"api: jwt:sub is "alice""#);
    assert_contains!(out, "api: jwt:plan is missing: the token verifies, and has no text");
    assert_contains!(
        explain(json!({"exp": 1})),
        "is missing: the token does not verify, since it has expired"
    );
    assert_contains!(explain(json!({"aud": ["web"]})), r#"audience in [jwt]; it has ["web"]"#);
    assert_contains!(
        check(&rules, &[], &["--request", "/"]).out,
        "the request has no bearer token"
    );
}

#[test]
fn mistakes_are_named_at_load() {
    let files: [(&str, &[u8]); 3] = [
        ("short", b"hunter2"),
        ("pem", b"-----BEGIN PUBLIC KEY-----"),
        ("good", SECRET.as_bytes()),
    ];
    for (rules, expected) in [
        (format!("[[rule]]\nname = 'a'\nlimit = '1/1s'\n{BY_SUB}"), "add a [jwt] table"),
        (rules("secret_file = 'good'", ""), "jwt has no effect while no rule reads a claim"),
        (rules("", BY_SUB), "this needs jwks_url, jwks_file or secret_file"),
        (
            rules("secret_file = 'good'\njwks_file = 'good'", BY_SUB),
            "give either jwks_file or secret_file",
        ),
        (rules("secret_file = 'short'", BY_SUB), "shorter than 32 bytes"),
        (rules("secret_file = 'pem'", BY_SUB), "not a shared secret"),
        (rules("jwks_file = 'short'", BY_SUB), "[...]}: expected value at line 1"),
        (rules("jwks_url = 'https://me:hunter2@127.0.0.1/'", BY_SUB), "with no user or password"),
    ] {
        let run = check(&rules, &files, &[]);
        assert_contains!(run.err, expected);
        assert!(run.code == 2 && !run.err.contains("hunter2"));
    }
}
