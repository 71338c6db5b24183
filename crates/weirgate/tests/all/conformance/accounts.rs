//! Accounts.

use weirgate::{Account, Key, KeyDigest, Limiter};

use super::usage::{record, recording};
use crate::bed::*;

/// The names and keys carry the limiter's name, since accounts belong to the whole store.
fn with_keys(limiter: &Limiter, name: &str, keys: &[&str]) -> Result<Account, String> {
    let digests =
        Vec::from_iter(keys.iter().map(|key| KeyDigest::of(format!("{}{key}", limiter.name()))));
    let name = format!("{}{name}", limiter.name());
    let stored = limiter.registry().update_account(&name, move |it| it.with_keys(digests.clone()));
    stored.wait().map_err(|error| error.to_string())
}

pub fn a_key_is_in_one_account_at_a_time(bed: &Bed) {
    let limiter = bed.limiter("5/month", FIXED);
    let find = |key| limiter.registry().find_account(format!("{}{key}", limiter.name()));
    let acme = with_keys(&limiter, "acme", &["1", "2"]).unwrap();
    assert!(
        with_keys(&limiter, "globex", &["3", "2"])
            .unwrap_err()
            .starts_with("keys[1] is in the account")
    );
    assert_eq!([find("2"), find("3"), find("acme")], [Some(acme.clone()), None, None]);

    with_keys(&limiter, "acme", &["1"]).unwrap();
    let globex = with_keys(&limiter, "globex", &["2"]).unwrap();
    assert!(limiter.registry().remove_account(acme.name()).wait().unwrap());
    assert_eq!([find("1"), find("2")], [None, Some(globex)]);
}

pub fn racing_accounts_do_not_both_get_a_key(bed: &Bed) {
    let limiter = &bed.limiter("5/month", FIXED);
    let winners = std::thread::scope(|scope| {
        let racers =
            ["a", "b", "c", "d"].map(|name| scope.spawn(move || with_keys(limiter, name, &["1"])));
        racers.into_iter().filter_map(|racer| racer.join().unwrap().ok()).count()
    });
    assert_eq!(winners, 1);
}

pub fn a_key_brings_its_use_and_a_billing_day_keeps_it(bed: &Bed) {
    let limiter = recording(bed, "100/month").with_quota("50/1h".parse().unwrap());
    bed.on("2027-03-10T12:00:00Z");
    assert_eq!(passes(&limiter, "sk", 5), 5);
    bed.on("2027-03-20T12:00:00Z");
    assert_eq!(passes(&limiter, "sk", 8), 8);
    let account = with_keys(&limiter, "acme", &[]).unwrap();
    limiter.move_usage("sk", &account).wait().unwrap();
    let used_by =
        |key: Key| Vec::from_iter(limiter.peek(key).wait().quotas().iter().map(|it| it.used()));
    assert_eq!([used_by(account.key()), used_by("sk".into())], [[13, 8], [0, 0]]);
    assert!(
        record(&limiter)
            .iter()
            .map(|it| (it.client(), it.units))
            .eq([5, 8].map(|it| (account.name().into(), it)))
    );

    limiter.registry().update_account(account.name(), |it| it.with_billing_day(17)).wait().unwrap();
    limiter.carry_usage(&account).wait().unwrap();
    assert_eq!(used_by(account.key()), [8, 8]);
    bed.on("2027-04-16T23:59:59Z");
    assert_eq!(used_by(account.key())[0], 8);
    bed.on("2027-04-17T00:00:00Z");
    assert_eq!(used_by(account.key())[0], 0);
}
