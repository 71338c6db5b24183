use std::time::Duration;

use testkit::{PgBouncer, Postgres, Relay, eventually};
use weirgate::store::Store;
use weirgate::{Bans, Key, ManualClock, Override};

use super::*;
use crate::bed::unix_time;

fn has_ban(limiter: &Limiter, key: &str) -> bool {
    limiter.registry().find_ban("api", &key.into()).is_some()
}

#[test]
fn changes_reach_the_other_instances_through_pgbouncer_unasked() {
    let postgres = Postgres::start();
    let pooler = PgBouncer::start(&postgres);
    let [one, other] = [(); 2].map(|()| limiter(&pooler.url(), "10/1h"));
    other.registry().sync().wait().unwrap();

    one.ban("mallory", None).wait().unwrap();
    eventually("the ban arrives", || has_ban(&other, "mallory"));
    one.remove_ban("mallory").wait().unwrap();
    eventually("its end arrives", || !has_ban(&other, "mallory"));
    let keys = [weirgate::KeyDigest::of("sk-1")];
    one.registry().update_account("acme", move |it| it.with_keys(keys)).wait().unwrap();
    eventually("the account arrives", || other.registry().find_account("sk-1").is_some());

    let tier = |key: u32| Override::for_tier(None, key, "pro");
    let writes = Vec::from_iter(
        (0..3).map(|page| one.registry().set_overrides((page * 900..page * 900 + 900).map(tier))),
    );
    writes.into_iter().for_each(|write| write.wait().unwrap());
    eventually("all pages arrive", || other.registry().override_count() == 2700);
    let late = limiter(&pooler.url(), "10/1h").registry().clone();
    late.sync().wait().unwrap();
    assert_eq!(late.override_count(), 2700);
}

#[test]
fn changes_that_are_not_waited_for_keep_their_order() {
    let postgres = Postgres::start();
    let registry = patient().open(postgres.url()).unwrap().registry();
    let tier = |at: u32| Override::for_tier(None, "a", &format!("tier{at}"));
    let writes = Vec::from_iter((0..20).map(|at| registry.set_overrides([tier(at)])));
    writes.into_iter().for_each(|write| write.wait().unwrap());
    assert_eq!(registry.find_override("api", &"a".into()).unwrap().tier(), Some("tier19"));
}

#[test]
fn refusals_on_several_instances_are_one_offence() {
    let postgres = Postgres::start();
    let instances = [(); 3].map(|()| {
        limiter(&postgres.url(), "1/1h").with_bans(Bans::new([Duration::from_secs(600)]))
    });
    let pending = Vec::from_iter(instances.iter().cycle().take(300).map(|it| it.check("a")));
    assert_eq!(pending.into_iter().map(|it| it.wait()).filter(|it| it.is_allowed()).count(), 1);
    let bans = instances[0].registry().bans(None, None).wait().unwrap().items;
    assert_eq!(Vec::from_iter(bans.iter().map(|ban| ban.offences())), [1]);
}

#[test]
fn a_ban_that_is_earned_during_an_outage_is_stored_afterwards() {
    let mut postgres = Postgres::start();
    let one = limiter(&postgres.url(), "1/1h").with_bans(Bans::new([Duration::from_secs(600)]));
    // An earlier removal is in the table, and must not undo the new ban.
    one.ban("a", None).wait().unwrap();
    one.remove_ban("a").wait().unwrap();
    one.ban("kept", None).wait().unwrap();
    postgres.kill();
    eventually("the outage is known", || one.registry().health().is_err());
    assert!(one.ban("b", None).wait().unwrap_err().is_outage());
    (0..3).for_each(|_| _ = one.check("a").wait());
    assert!(has_ban(&one, "a") && has_ban(&one, "kept"));

    postgres.restart();
    let other = limiter(&postgres.url(), "1/1h");
    eventually("the ban is stored", || has_ban(&other, "a"));
    assert!(has_ban(&one, "a") && !has_ban(&other, "b"));
}

#[test]
fn instances_follow_a_database_that_was_restored_from_a_backup() {
    let postgres = Postgres::start();
    let limiter = limiter(&postgres.url(), "1/1h");
    limiter.ban("old", None).wait().unwrap();
    let backup = postgres.dump();
    limiter.remove_ban("old").wait().unwrap();
    limiter.ban("new", None).wait().unwrap();
    postgres.query(&format!("DROP SCHEMA weirgate CASCADE; {backup}"));
    eventually("the cache has followed", || has_ban(&limiter, "old") && !has_ban(&limiter, "new"));
}

#[test]
fn an_instance_that_was_away_learns_of_a_removal_whose_row_has_gone() {
    let (postgres, clock) = (Postgres::start(), ManualClock::new());
    let relay = Relay::to(postgres.port, Duration::ZERO);
    clock.set(unix_time("2027-03-20T12:00:00Z"));
    let [one, away] = [postgres.url(), Postgres::url_at(relay.port)]
        .map(|url| patient().clock(clock.clone()).open(url).unwrap().registry());
    one.set_overrides([Override::for_tier(None, "a", "pro")]).wait().unwrap();
    away.sync().wait().unwrap();

    // The reply to its next read waits here, while the record is removed and its row deleted.
    relay.hold_replies(true);
    one.remove_override(None, "a").wait().unwrap();
    clock.advance(Duration::from_secs(3600));
    eventually("the row has gone", || {
        postgres.number("SELECT count(*) FROM weirgate.records") == 0
    });
    assert!(away.find_override("api", &Key::from("a")).is_some());
    relay.hold_replies(false);
    eventually("it has read all again", || away.override_count() == 0);
}
