//! A store written against the public API alone. It runs the conformance suite.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use weirgate::store::{Batch, Counter, Reply, Store, StoreError};
use weirgate::{Clock, Limiter, ManualClock, MemoryStore, OnStoreFailure, Reason, Registry};

use crate::bed::*;

/// Keeps bytes and replies later, as a database would.
pub struct Table {
    rows: Mutex<HashMap<String, Vec<u8>>>,
    clock: ManualClock,
    registry: Registry,
}

impl Table {
    pub fn new(clock: ManualClock) -> Self {
        let registry = MemoryStore::builder().clock(clock.clone()).build().registry();
        Self { rows: Mutex::default(), clock, registry }
    }
}

impl Store for Table {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        let (mut rows, now) = (self.rows.lock().unwrap(), self.clock.now());
        let load = |id| {
            rows.remove(&id).map(|bytes| Counter::from_bytes(&bytes).unwrap()).unwrap_or_default()
        };
        let mut counters: Vec<_> = batch.entries().map(|entry| entry.id()).map(load).collect();
        let states = batch.decide(now, &mut counters);
        let live = batch.entries().zip(counters).filter(|(_, counter)| counter.expires() > now);
        rows.extend(live.map(|(entry, counter)| (entry.id(), counter.to_bytes())));
        Reply::later(async { Ok(states) })
    }

    fn clock(&self) -> Clock {
        self.clock.clone().into()
    }

    fn registry(&self) -> Registry {
        self.registry.clone()
    }
}

struct Failing(StoreError);

impl Store for Failing {
    fn apply(&self, _: Batch<'_>) -> Reply {
        Reply::ready(Err(self.0.clone()))
    }

    fn registry(&self) -> weirgate::Registry {
        weirgate::Registry::default()
    }
}

fn failing(error: StoreError, policy: OnStoreFailure) -> Limiter {
    Limiter::new("api", quota("2/1h", SLIDING)).with_store(Failing(error)).on_store_failure(policy)
}

fn broken(policy: OnStoreFailure) -> Limiter {
    failing(StoreError::failed("broken"), policy)
}

#[test]
fn a_log_never_has_more_than_257_entries() {
    let clock = ManualClock::new();
    let table = Arc::new(Table::new(clock.clone()));
    let limiter = Limiter::new("api", quota("70000/1d", SLIDING)).with_store(table.clone());
    let mut largest = 0;
    for step in 0..3000 {
        clock.advance(seconds(if step < 200 { 0.01 } else { 45.0 }));
        assert!(limiter.charge("a").cost(20).check().wait().is_allowed());
        largest = largest.max(table.rows.lock().unwrap().values().next().unwrap().len());
    }
    assert!((250..=257).contains(&(largest / 16)), "{largest} bytes");
}

#[test]
fn a_refund_survives_a_row_that_holds_another_algorithms_counter() {
    let pairs = ALL.into_iter().flat_map(|ours| ALL.map(|theirs| (ours, theirs)));
    for (ours, theirs) in pairs.filter(|(ours, theirs)| ours != theirs) {
        let clock = ManualClock::new();
        let [(table, limiter), (other_table, other)] = [ours, theirs].map(|algorithm| {
            let table = Arc::new(Table::new(clock.clone()));
            (table.clone(), Limiter::new("api", quota("5/1m", algorithm)).with_store(table))
        });
        for _ in 0..2 {
            clock.advance(seconds(1.0));
            assert!(other.check("a").wait().is_allowed());
        }
        let receipt = limiter.charge("a").acquire().wait().unwrap();
        let foreign = other_table.rows.lock().unwrap().values().next().unwrap().clone();
        for row in table.rows.lock().unwrap().values_mut() {
            // The version and the generation stay, or the refund would stop at them.
            *row = [&row[..9], &foreign[9..]].concat();
        }

        receipt.refund().wait().unwrap();
        clock.advance(seconds(60.0));
        assert_eq!(passes(&limiter, "a", 9), 5);
    }
}

#[test]
fn a_failure_follows_the_policy_and_says_so() {
    use {OnStoreFailure::*, Reason::*};
    for (policy, passed, reason) in
        [(Allow, 5, StoreFailed), (Local, 2, LimitReached), (Deny, 0, StoreFailed)]
    {
        let limiter = broken(policy);
        assert_eq!(passes(&limiter, "a", 5), passed);
        let decision = limiter.check("a").wait();
        assert_eq!((decision.reason(), decision.is_degraded()), (reason, true));
        assert!(limiter.reset("a").wait().is_err());
    }
}

#[test]
fn overload_is_refused_under_every_policy() {
    for policy in [OnStoreFailure::Allow, OnStoreFailure::Local, OnStoreFailure::Deny] {
        let decision = failing(StoreError::overloaded(), policy).check("a").wait();
        assert_eq!((decision.is_allowed(), decision.reason()), (false, Reason::Overloaded));
    }
}

#[test]
fn the_strictest_policy_of_a_list_applies_and_the_rest_is_rolled_back() {
    let healthy =
        Limiter::new("healthy", quota("5/1h", SLIDING)).on_store_failure(OnStoreFailure::Deny);
    assert!(
        !healthy
            .charge("a")
            .and(broken(OnStoreFailure::Allow).charge("a"))
            .check()
            .wait()
            .is_allowed()
    );
    assert_eq!(remaining(&healthy, "a"), 5);
}

#[test]
fn a_failing_shadow_refuses_nothing() {
    assert_eq!(passes(&broken(OnStoreFailure::Deny).with_shadow(true), "a", 5), 5);
}

#[test]
fn a_local_charge_is_settled_locally() {
    let limiter = broken(OnStoreFailure::Local);
    limiter.charge("a").cost(2).acquire().wait().unwrap().refund().wait().unwrap();
    assert_eq!(passes(&limiter, "a", 5), 2);
}

/// Takes a millisecond of the clock's time for each batch.
struct Distant(Table);

impl Store for Distant {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        self.0.clock.advance(seconds(0.001));
        self.0.apply(batch)
    }

    fn registry(&self) -> weirgate::Registry {
        self.0.registry()
    }
}

#[test]
fn a_refused_client_does_not_drain_a_fast_bucket_in_another_store() {
    let bed = Bed::memory();
    let site = bed.limiter("5000/1s", BUCKET);
    let users = Limiter::new("users", quota("1/1h", SLIDING))
        .with_store(Distant(Table::new(bed.clock.clone())));
    assert!(
        site.charge("all").cost(5000).check().wait().is_allowed() && passes(&users, "a", 1) == 1
    );
    assert!(
        (0..99).all(|_| !site.charge("all").and(users.charge("a")).check().wait().is_allowed())
    );
    assert_eq!(remaining(&site, "all"), 500);
}

#[test]
fn overload_is_refused_also_when_another_store_has_failed() {
    let busy = failing(StoreError::overloaded(), OnStoreFailure::Allow);
    assert_eq!(
        broken(OnStoreFailure::Allow).charge("a").and(busy.charge("a")).check().wait().reason(),
        Reason::Overloaded
    );
}

#[test]
fn a_panic_in_the_background_stops_no_later_work() {
    let (bed, (sender, reports)) =
        (Bed::new(|clock| Arc::new(Table::new(clock))), std::sync::mpsc::channel());
    let shadow = bed.limiter("9/1h", FIXED).with_shadow(true);
    let abandon = |limiter: Limiter| drop(limiter.charge("a").and(shadow.charge("a")).check());
    abandon(bed.limiter("9/1h", FIXED).with_observer(|_| panic!("a faulty observer")));
    abandon(bed.limiter("9/1h", FIXED).with_observer(move |_| sender.send(()).unwrap()));
    reports.recv_timeout(testkit::TIMEOUT).unwrap();
}

/// A store that fails from its second reply on.
struct Dying(weirgate::MemoryStore, std::sync::atomic::AtomicBool);

impl Store for Dying {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        if self.1.swap(true, std::sync::atomic::Ordering::Relaxed) {
            return Reply::ready(Err(StoreError::failed("it has died")));
        }
        self.0.apply(batch)
    }

    fn registry(&self) -> weirgate::Registry {
        self.0.registry()
    }
}

#[test]
fn an_overdraft_stays_a_refusal_if_the_store_fails_to_tell_the_wait() {
    use weirgate::OnStoreFailure::{Allow, Deny, Local};

    for policy in [Allow, Local, Deny] {
        let memory = weirgate::MemoryStore::builder().build();
        let limiter = Limiter::new("api", "100/1h".parse().unwrap()).with_store(memory.clone());
        assert!(limiter.charge("a").cost(60).spend().wait().is_allowed());
        let limiter = limiter.with_store(Dying(memory, false.into())).on_store_failure(policy);
        let decision = limiter.charge("a").cost(60).spend().wait();
        assert_eq!(decision.reason(), weirgate::Reason::LimitReached, "{policy}");
    }
}
