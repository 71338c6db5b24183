//! Keys and tiers from JWTs.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testkit::{Request, assert_contains, eventually, get};

use crate::admin::call;
use crate::command::*;
use crate::issuer::*;

pub const BY_SUB: &str = "key = 'jwt:sub'\ntier = 'jwt:plan'\ntiers.pro = { limit = '1000/1h' }";

pub fn rules(source: &str, rule: &str) -> String {
    format!(
        "[jwt]\n{source}\nissuer = '{ISSUER}'\naudience = 'api'\n[[rule]]\nname = 'api'\nlimit = '100/1h'\n{rule}\n"
    )
}

pub fn with_keys(signers: &[&Signer], rule: &str) -> Server {
    let set = key_set(signers);
    Server::with_files(
        &rules("jwks_file = 'keys.json'", rule),
        "",
        &[("keys.json", set.as_bytes())],
    )
}

pub fn fetching(keys: &KeyServer, more: &str) -> Server {
    Server::with_rules(&rules(&format!("jwks_url = '{}'\n{more}", keys.url), BY_SUB), "")
}

fn with_token(server: &Server, bearer: &str) -> Request {
    server.get("/").header("Authorization", bearer)
}

fn limit_of(request: Request) -> String {
    request.send().field("ratelimit-policy").split(['=', ';']).nth(2).unwrap().into()
}

/// Whether the server uses the token's claims.
pub fn is_accepted(server: &Server, signer: &Signer) -> bool {
    is_accepted_with(server, signer, json!({}))
}

fn is_accepted_with(server: &Server, signer: &Signer, mut claims: Value) -> bool {
    claims["sub"] = "a".into();
    claims["plan"] = "pro".into();
    limit_of(with_token(server, &signer.bearer(claims))) == "1000"
}

/// `jwt` is the rules file's JWT section. It may name the files `secret` and `keys.json`.
fn configured(jwt: &str, rule: &str, signers: &[&Signer]) -> Server {
    let rules = format!("{jwt}\n[[rule]]\nname = 'api'\nlimit = '100/1h'\n{rule}");
    let set = key_set(signers);
    Server::with_files(&rules, "", &[("secret", SECRET.as_bytes()), ("keys.json", set.as_bytes())])
}

#[test]
fn every_algorithm_verifies_and_all_tokens_of_a_user_are_one_client() {
    let algorithms =
        "HS256 HS384 HS512 RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 EdDSA Ed25519";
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
    assert_eq!([server.used("api", 42), server.used("api", json!({"ip": "127.0.0.1"}))], [52, 13]);
    assert_eq!(server.metric(r#"jwt_checks_total{result="verified"}"#), 26.0);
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
        with(&Signer::algorithm_confusion("a"), json!({})),
        with(&Signer::new("ES256", "a"), json!({})),
        with(&rsa, json!({"exp": now() - 60})),
        with(&rsa, json!({"exp": "soon"})),
        with(&rsa, json!({"nbf": now() + 600})),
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
fn a_token_needs_an_expiry_and_clocks_may_differ_by_a_minute() {
    let signer = Signer::new("HS256", "a");
    let server = with_keys(&[&signer], BY_SUB);
    for (claims, verifies) in [
        (json!({"exp": null}), false),
        (json!({"exp": now() - 2}), true),
        (json!({"exp": now() as f64 - 2.5}), true),
        (json!({"nbf": now() + 2}), true),
        (json!({"nbf": "now"}), false),
    ] {
        assert_eq!(is_accepted_with(&server, &signer, claims.clone()), verifies, "{claims}");
    }
    assert_eq!(server.metric(r#"jwt_checks_total{result="no_expiry"}"#), 1.0);
}

#[test]
fn another_applications_token_does_not_verify() {
    let signer = Signer::new("HS256", "a");
    let cognito = |id, kind| json!({"aud": null, "client_id": id, "token_use": kind});
    let tokens = [
        json!({"aud": null}),
        json!({"aud": "api"}),
        json!({"aud": ["other"], "client_id": "api"}),
        cognito("api", "access"),
        cognito("other", "access"),
        cognito("api", "refresh"),
    ];
    for (audience, expected) in [
        ("", [true, false, false, false, false, true]),
        ("audience = ['web', 'api']", [false, true, false, true, false, false]),
        ("audience = '*'\nissuer = '*'", [true; 6]),
    ] {
        let server = configured(&format!("[jwt]\nsecret_file = 'secret'\n{audience}"), BY_SUB, &[]);
        let verified = tokens.clone().map(|claims| is_accepted_with(&server, &signer, claims));
        assert_eq!(verified, expected, "{audience}");
    }
}

#[test]
fn a_dpop_token_is_the_same_client() {
    let signer = Signer::new("ES256", "a");
    let server = with_keys(&[&signer], BY_SUB);
    let bearer = signer.bearer(json!({"sub": "alice"}));
    for scheme in ["Bearer", "DPoP", "dpop", "Basic"] {
        assert_eq!(with_token(&server, &bearer.replacen("Bearer", scheme, 1)).status(), 200);
    }
    assert_eq!(server.used("api", "alice"), 3);
}

#[test]
fn one_issuer_may_have_two_names() {
    let signer = Signer::new("HS256", "a");
    let jwt =
        "[jwt]\nsecret_file = 'secret'\nissuer = ['a.test', 'https://a.test']\naudience = 'api'";
    let server = configured(jwt, BY_SUB, &[]);
    let verified = ["a.test", "https://a.test", "b.test"]
        .map(|iss| is_accepted_with(&server, &signer, json!({"iss": iss})));
    assert_eq!((verified, server.used("api", "a")), ([true, true, false], 2));
}

#[test]
fn two_issuers_have_their_own_keys_and_their_own_users() {
    let [ours, theirs] = [(); 2].map(|()| Signer::new("EdDSA", "a"));
    let keys = KeyServer::start(&[&theirs]);
    let jwt = format!(
        "[[jwt]]\njwks_file = 'keys.json'\nissuer = 'ours'\naudience = 'api'\n\
         [[jwt]]\njwks_url = '{}'\nissuer = 'theirs'\naudience = 'api'\nnamespace = 'partner'",
        keys.url
    );
    let server = configured(&jwt, &format!("{BY_SUB}\nfold_case = true"), &[&ours]);
    eventually("the keys are fetched", || server.metric("jwt_keys") == 2.0);
    let verified = [(&ours, "ours"), (&theirs, "theirs"), (&ours, "theirs"), (&theirs, "ours")]
        .map(|(signer, iss)| is_accepted_with(&server, signer, json!({"iss": iss})));
    assert_eq!(verified, [true, true, false, false]);

    for sub in ["partner:a", " ＰARTNER:a"] {
        let impostor = ours.bearer(json!({"iss": "ours", "sub": sub}));
        assert_eq!(with_token(&server, &impostor).status(), 200);
    }
    let clients = [json!("a"), json!("partner:a"), json!({"ip": "127.0.0.1"})];
    assert_eq!(clients.map(|key| server.used("api", key)), [1, 1, 4]);

    let token = theirs.bearer(json!({"iss": "theirs", "sub": "a", "plan": "pro"}));
    let found = ["jwt:partner:a", &token]
        .map(|key| call(&server, "/v1/lookup", json!({"key": key}))["rules"][0]["id"].clone());
    assert!(found[0].is_string() && found[0] == found[1]);
    let mut trial = weirgate("check rules.toml --connect --request / -H");
    let out = finish(trial.arg(format!("Authorization: {token}")).current_dir(&server.folder)).out;
    assert_contains!(out, r#"jwt:sub is "partner:a""#, r#"jwt:plan is "pro""#, &keys.url);
}

#[test]
fn a_claim_keeps_the_counter_that_is_stored_for_it() {
    let signer = Signer::new("HS256", "a");
    let server = with_keys(&[&signer], &format!("{BY_SUB}\nban = '1h'"));
    let bearer = signer.bearer(json!({"sub": "alice"}));
    assert_eq!(with_token(&server, &bearer).statuses::<101>()[100], 429);
    let digest = hex::encode(Sha256::digest("\0jwt:alice"));
    assert_contains!(get(server.admin, "/v1/bans").send().body, &digest[..8]);
}

#[test]
fn a_signature_that_is_respelled_is_still_the_users() {
    let rsa = Signer::new("RS256", "a");
    let server = with_keys(&[&rsa], BY_SUB);
    let valid = rsa.bearer(json!({"sub": "alice"}));
    let (message, signature) = valid.rsplit_once('.').unwrap();
    // The last base64 character has four unused bits.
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
fn a_cached_token_ends_at_its_expiry_or_with_its_key() {
    let [old, new] = ["old", "new"].map(|kid| Signer::new("EdDSA", kid));
    let jwt = "[jwt]\njwks_file = 'keys.json'\naudience = 'api'\nleeway = 0";
    let server = configured(jwt, BY_SUB, &[&old]);
    let expiry = now() + 3;
    let [brief, lasting] = [expiry, expiry + 3600]
        .map(|exp| old.bearer(json!({"sub": "a", "plan": "pro", "exp": exp})));
    let limits = || [&brief, &lasting].map(|bearer| limit_of(with_token(&server, bearer)));
    assert_eq!(limits(), ["1000", "1000"]);
    eventually("the token has expired", || now() >= expiry);
    assert_eq!(limits(), ["100", "1000"]);

    server.rewrite("keys.json", &key_set(&[&new]));
    assert_eq!(limits(), ["100", "100"]);
    assert!(is_accepted(&server, &new));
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
fn a_claim_shares_no_counter_with_an_unverified_value() {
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
fn a_refusal_by_address_skips_the_signature_check() {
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
    let large = format!(r#"{{"keys": [{}{{}}]}}"#, "{},".repeat(400_000));
    let files: [(&str, &[u8]); 4] = [
        ("large", large.as_bytes()),
        ("short", b"hunter2"),
        ("pem", b"-----BEGIN PUBLIC KEY-----"),
        ("good", SECRET.as_bytes()),
    ];
    let url = "jwks_url = 'http://127.0.0.1:1/'";
    let with = |jwt: &str| format!("{jwt}\n[[rule]]\nname = 'a'\nlimit = '1/1s'\n{BY_SUB}");
    let two = |one: &str, other: &str| {
        with(&[one, other].map(|more| format!("[[jwt]]\nsecret_file = 'good'\n{more}")).join("\n"))
    };
    for (rules, expected) in [
        (with(&format!("[jwt]\n{url}\naudience = 'a'")), "jwks_url needs issuer"),
        (with(&format!("[jwt]\n{url}\nissuer = 'a'")), "jwks_url needs audience"),
        (with(&format!("[jwt]\n{url}\nissuer = 'a'\naudience = ''")), "audience is empty"),
        (with(&format!("[jwt]\n{url}\nissuer = ['a', '*']")), "stands alone"),
        (two("issuer = 'a'", "issuer = '*'"), "each needs its own issuer"),
        (two("issuer = 'a'", "issuer = ['b', 'a']"), "each needs its own issuer"),
        (two("issuer = 'a'", "issuer = 'b'"), "set a namespace"),
        (two("issuer = 'a'", "issuer = 'b'\nnamespace = 'A:'"), "lower-case letters"),
        (rules("jwks_file = 'pem'", BY_SUB), "it is in PEM"),
        (rules("jwks_file = 'large'", BY_SUB), "it is larger than 1 MiB"),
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
