//! An issuer of tokens: its keys, and a server for their set.

use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use ring::{hmac, rsa};
use serde_json::{Value, json};

use crate::command::{command_of, folder};

pub const ISSUER: &str = "https://login.example.com/";
pub const SECRET: &str = "0123456789abcdef0123456789abcdef";

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

static RSA: LazyLock<RsaKeyPair> = LazyLock::new(|| {
    let pem = command_of("openssl", "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048")
        .output()
        .unwrap()
        .stdout;
    let der: rustls::pki_types::PrivateKeyDer =
        rustls::pki_types::pem::PemObject::from_pem_slice(&pem).unwrap();
    RsaKeyPair::from_pkcs8(der.secret_der()).unwrap()
});

type Sign = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

pub struct Signer {
    alg: &'static str,
    pub kid: String,
    /// Without `kid` and `alg`.
    pub public: Value,
    sign: Sign,
}

impl Signer {
    pub fn new(alg: &'static str, kid: &str) -> Self {
        let (public, sign) = match alg {
            "HS256" | "HS384" | "HS512" => return Self::with_secret(alg, kid, SECRET.as_bytes()),
            "RS256" => rsa(&signature::RSA_PKCS1_SHA256),
            "RS384" => rsa(&signature::RSA_PKCS1_SHA384),
            "RS512" => rsa(&signature::RSA_PKCS1_SHA512),
            "PS256" => rsa(&signature::RSA_PSS_SHA256),
            "PS384" => rsa(&signature::RSA_PSS_SHA384),
            "PS512" => rsa(&signature::RSA_PSS_SHA512),
            "ES256" => ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING, "P-256"),
            "ES384" => ecdsa(&signature::ECDSA_P384_SHA384_FIXED_SIGNING, "P-384"),
            "EdDSA" | "Ed25519" => eddsa(),
            _ => (Value::Null, Box::new(|_: &[u8]| Vec::new()) as Sign),
        };
        Self { alg, kid: kid.into(), public, sign }
    }

    pub fn with_secret(alg: &'static str, kid: &str, secret: &[u8]) -> Self {
        let hash = match alg {
            "HS256" => hmac::HMAC_SHA256,
            "HS384" => hmac::HMAC_SHA384,
            _ => hmac::HMAC_SHA512,
        };
        let key = hmac::Key::new(hash, secret);
        let sign = Box::new(move |message: &[u8]| hmac::sign(&key, message).as_ref().into());
        Self { alg, kid: kid.into(), public: json!({"kty": "oct", "k": encode(secret)}), sign }
    }

    /// With a new key, of which only a certificate is published. `kind` is for `openssl genpkey`.
    pub fn certified(alg: &'static str, kty: &str, kind: &str) -> Self {
        let folder = folder(&[]);
        let openssl = |words: &str| {
            let output = command_of("openssl", words).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            output.stdout
        };
        openssl(&format!("genpkey -algorithm {kind} -out key.pem"));
        let certificate = openssl("req -x509 -key key.pem -subj /CN=issuer -outform DER");
        let key = openssl("pkcs8 -topk8 -nocrypt -in key.pem -outform DER");
        let sign = move |message: &[u8]| match alg {
            "RS256" => {
                let mut signature = vec![0; 256];
                let pair = RsaKeyPair::from_pkcs8(&key).unwrap();
                let padding = &signature::RSA_PKCS1_SHA256;
                pair.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
                signature
            }
            "ES256" => {
                let (scheme, random) =
                    (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
                let pair = EcdsaKeyPair::from_pkcs8(scheme, &key, &random).unwrap();
                pair.sign(&random, message).unwrap().as_ref().into()
            }
            _ => {
                let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(&key).unwrap();
                pair.sign(message).as_ref().into()
            }
        };
        let public = json!({"kty": kty, "x5c": [BASE64_STANDARD.encode(certificate)]});
        Self { alg, kid: alg.into(), public, sign: Box::new(sign) }
    }

    /// A signer for the algorithm confusion attack: the RSA public key as an HMAC secret.
    pub fn algorithm_confusion(kid: &str) -> Self {
        Self::with_secret("HS256", kid, RSA.public().as_ref())
    }

    /// An `Authorization` value with a valid token. `claims` override the defaults, and null
    /// removes one.
    pub fn bearer(&self, claims: Value) -> String {
        let mut all =
            json!({"iss": ISSUER, "aud": "api", "exp": now() + 3600, "jti": fastrand::u64(..)});
        let members = all.as_object_mut().unwrap();
        members.extend(claims.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        let header = json!({"alg": self.alg, "kid": self.kid});
        let message = format!("{}.{}", encode(header.to_string()), encode(all.to_string()));
        format!("Bearer {message}.{}", encode((self.sign)(message.as_bytes())))
    }
}

fn rsa(padding: &'static dyn signature::RsaEncoding) -> (Value, Sign) {
    let rsa::PublicKeyComponents::<Vec<u8>> { n, e } = RSA.public().into();
    let sign = move |message: &[u8]| {
        let mut signature = vec![0; 256];
        RSA.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
        signature
    };
    (json!({"kty": "RSA", "n": encode(n), "e": encode(e)}), Box::new(sign))
}

fn ecdsa(scheme: &'static signature::EcdsaSigningAlgorithm, curve: &str) -> (Value, Sign) {
    let random = SystemRandom::new();
    let document = EcdsaKeyPair::generate_pkcs8(scheme, &random).unwrap();
    let pair = EcdsaKeyPair::from_pkcs8(scheme, document.as_ref(), &random).unwrap();
    let point = &pair.public_key().as_ref()[1..];
    let (x, y) = point.split_at(point.len() / 2);
    let public = json!({"kty": "EC", "crv": curve, "x": encode(x), "y": encode(y)});
    (public, Box::new(move |message| pair.sign(&random, message).unwrap().as_ref().into()))
}

fn eddsa() -> (Value, Sign) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[(); 32].map(|()| fastrand::u8(..))).unwrap();
    let public = json!({"kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key())});
    (public, Box::new(move |message| pair.sign(message).as_ref().into()))
}

pub fn key_set(signers: &[&Signer]) -> String {
    let key = |signer: &&Signer| {
        let mut key = signer.public.clone();
        key["kid"] = signer.kid.clone().into();
        key
    };
    let unknown = json!({"kty": "EC", "crv": "secp256k1", "x": "AA", "y": "AA"});
    json!({"keys": signers.iter().map(key).chain([unknown]).collect::<Vec<_>>()}).to_string()
}

pub struct KeyServer {
    pub url: String,
    /// The key set to serve. With `None`, the server responds with 503.
    set: Mutex<Option<String>>,
    fetches: AtomicUsize,
}

impl KeyServer {
    pub fn start(signers: &[&Signer]) -> Arc<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/jwks.json", listener.local_addr().unwrap());
        let server = Arc::new(Self { url, set: Mutex::default(), fetches: 0.into() });
        server.publish(signers);
        let this = server.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let target = head.split(' ').nth(1).unwrap_or_default();
                if let Some(location) = target.strip_prefix("/moved?") {
                    _ = write!(stream, "HTTP/1.1 302 Found\r\nLocation: {location}\r\n\r\n");
                    continue;
                }
                let set = this.set.lock().unwrap().clone();
                this.fetches.fetch_add(1, SeqCst);
                let status = if set.is_some() { 200 } else { 503 };
                _ = write!(stream, "HTTP/1.1 {status} X\r\n\r\n{}", set.unwrap_or_default());
            }
        });
        server
    }

    /// Publishes the signers' keys. An empty list simulates an outage.
    pub fn publish(&self, signers: &[&Signer]) {
        *self.set.lock().unwrap() = (!signers.is_empty()).then(|| key_set(signers));
    }

    /// A URL on this server that redirects to `location`.
    pub fn moved_to(&self, location: &str) -> String {
        self.url.replace("jwks.json", &format!("moved?{location}"))
    }

    pub fn fetches(&self) -> usize {
        self.fetches.load(SeqCst)
    }
}
