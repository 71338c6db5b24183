//! Settings from an application's own configuration, and decisions in its responses.

use serde::{Deserialize, Serialize};
use serde_json::json;
use testkit::assert_contains;
use weirgate::http::{Headers, Network};
use weirgate::{Algorithm, OnStoreFailure, Quota};

use crate::bed::*;

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Settings {
    quotas: Vec<Quota>,
    algorithm: Algorithm,
    on_store_failure: OnStoreFailure,
    headers: Headers,
    proxies: Vec<Network>,
}

const FILE: &str = r#"
quotas = ["10/1s burst 50", "10/min fixed-window", "9/month in Europe/Berlin", "4 at once"]
algorithm = "Token_Bucket"
on_store_failure = "local"
headers = "draft-12"
proxies = ["10.0.0.0/8", "::1"]
"#;

#[test]
fn settings_load_and_are_saved_as_they_were() {
    let settings: Settings = toml::from_str(FILE).unwrap();
    assert_eq!(settings.quotas[0], Quota::per_second(10).with_burst(50).unwrap());
    assert_eq!(
        (settings.algorithm, settings.on_store_failure, settings.headers),
        (BUCKET, OnStoreFailure::Local, Headers::Draft12)
    );
    let saved = serde_json::to_vec(&settings).unwrap();
    assert_eq!(serde_json::from_reader::<_, Settings>(&*saved).unwrap(), settings);
}

#[test]
fn a_bad_setting_names_its_line_and_its_cause() {
    for (good, bad, line, fault) in [
        ("10/min", "10/1M", "line 2", "ambiguous"),
        ("\"4 at once\"", "4", "line 2", "expected a quota, such as"),
        ("local", "open", "line 4", "allow, local"),
        ("/8", "/33", "line 6", "10.0.0.0/33"),
    ] {
        let error = toml::from_str::<Settings>(&FILE.replace(good, bad)).unwrap_err();
        assert_contains!(error.to_string(), line, fault);
    }
}

#[test]
fn a_decision_serialises_without_its_key() {
    let bed = Bed::memory();
    let limiter = bed.named("api", Quota::per_minute(1));
    assert_eq!(passes(&limiter, "secret", 1), 1);
    bed.at(0.0005);
    assert_eq!(
        json!(limiter.check("secret").wait()),
        json!({
            "allowed": false, "reason": "limit_reached", "degraded": false, "name": "api",
            "limit": 1, "remaining": 0, "retry_after_ms": 60_000, "reset_ms": 60_000,
            "quotas": [{
                "name": "api", "quota": "1/1m sliding-window", "limit": 1, "used": 1, "remaining": 0,
                "retry_after_ms": 60_000, "reset_ms": 60_000, "shadow": false,
            }],
        })
    );
}
