//! Receipts that reach another store than the one that was charged.

use weirgate::store::{Batch, Reply, Store, StoreError};
use weirgate::{Limiter, OnStoreFailure, Receipt};

use crate::bed::*;

struct Down;

impl Store for Down {
    fn apply(&self, _: Batch<'_>) -> Reply {
        Reply::ready(Err(StoreError::failed("down")))
    }
}

fn reserve(limiter: &Limiter, cost: u64) -> Vec<u8> {
    let (decision, receipt) = limiter.charge("a").cost(cost).reserve().wait();
    assert!(decision.is_allowed());
    receipt.into_bytes()
}

fn settle(limiter: &Limiter, receipt: &[u8], cost: u64) {
    Receipt::from_bytes(receipt, |_| Some(limiter.clone())).unwrap().settle(cost).wait().unwrap();
}

#[test]
fn a_receipt_from_before_a_restart_gives_nothing_back() {
    for algorithm in ALL {
        let start = || Bed::memory().named("tokens", quota("1000/1h", algorithm));
        let receipt = reserve(&start(), 800);
        let restarted = start();
        reserve(&restarted, 1000);

        settle(&restarted, &receipt, 0);
        assert_eq!(remaining(&restarted, "a"), 0, "{algorithm}");
    }
}

#[test]
fn a_local_receipt_gives_back_only_on_its_own_instance() {
    let instance = || {
        Limiter::new("tokens", quota("1000/30d", BUCKET))
            .with_store(Down)
            .on_store_failure(OnStoreFailure::Local)
    };
    let [here, there] = [instance(), instance()];
    let receipt = reserve(&here, 800);
    reserve(&there, 1000);

    settle(&there, &receipt, 0);
    assert_eq!(remaining(&there, "a"), 0);
    settle(&here, &receipt, 0);
    assert_eq!(remaining(&here, "a"), 1000);
}

#[test]
fn a_cost_above_the_estimate_is_charged_also_after_a_restart() {
    let start = || Bed::memory().named("tokens", quota("1000/1h", BUCKET));
    let receipt = reserve(&start(), 100);
    let restarted = start();

    settle(&restarted, &receipt, 400);
    assert_eq!(remaining(&restarted, "a"), 700);
}
