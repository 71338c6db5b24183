use std::sync::{Arc, Mutex};

use testkit::{Logs, assert_contains};
use weirgate::{Event, Limiter};

use crate::bed::*;

#[test]
fn each_limiter_reports_its_own_part() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let limiter = |name, text| {
        let seen = seen.clone();
        let observer = move |event: &Event| {
            seen.lock().unwrap().push(format!("{} {}", event.name(), event.outcome()));
        };
        Limiter::new(name, quota(text, SLIDING))
            .with_quota(quota("99/1d", FIXED))
            .with_observer(observer)
    };
    let (user, site, trial) = (
        limiter("user", "1/1m"),
        limiter("site", "9/1m"),
        limiter("trial", "0/1m").with_shadow(true),
    );
    (0..2).for_each(|_| {
        _ = user.charge("a").and(site.charge("all")).and(trial.charge("a")).check().wait();
    });
    _ = user.peek("a").wait();
    assert_eq!(
        *seen.lock().unwrap(),
        ["user allowed", "site allowed", "trial shadow_refused", "user refused"]
    );
}

#[test]
fn tracing_events_show_no_key() {
    let logs = Logs::capture();
    let verbose = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(|| Logs)
        .finish();
    tracing::subscriber::with_default(verbose, || {
        passes(&Limiter::new("traced", quota("1/1m", FIXED)), "sk-secret", 2)
    });
    assert_contains!(logs.with("traced").concat(), "outcome=allowed", "outcome=refused", "key=#");
    assert!(logs.with("sk-secret").is_empty());
}
