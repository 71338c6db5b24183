//! Receipts that reach another store than the one that was charged.

use weirgate::store::{Batch, Reply, Store, StoreError};
use weirgate::{Limiter, OnStoreFailure, Permit};

use crate::bed::*;

struct Down;

impl Store for Down {
    fn apply(&self, _: Batch<'_>) -> Reply {
        Reply::ready(Err(StoreError::failed("down")))
    }

    fn registry(&self) -> weirgate::Registry {
        weirgate::Registry::default()
    }
}

fn reserve(limiter: &Limiter, cost: u64) -> Vec<u8> {
    let receipt = limiter.charge("a").cost(cost).acquire().wait().unwrap();
    receipt.into_bytes()
}

fn settle(limiter: &Limiter, receipt: &[u8], cost: u64) {
    Permit::from_bytes(receipt, |_| Some(limiter.clone())).unwrap().settle(cost).wait().unwrap();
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

/// Release 0.1 wrote this for a cost of 800 on `1000/1h`, a fixed window. Never change it.
const VERSION_1: &str = "\
    01e803000000000000e80300000000000000a493d600000000200300000000000041e6e35546630600\
    0100000000000000000000000000000001000000000000000600000000000000746f6b656e730161";

#[test]
fn a_receipt_of_release_0_1_is_settled_in_redis_and_written_back_as_version_2() {
    let redis = testkit::Redis::start();
    let limiter = Bed::redis(&redis.url()).named("tokens", quota("1000/1h", FIXED));
    let receipt = hex::decode(VERSION_1).unwrap();
    let read = Permit::from_bytes(&receipt, |_| Some(limiter.clone())).unwrap();
    assert_eq!(read.into_bytes(), [&[2], &receipt[1..]].concat());

    // The counter that it was charged to, but for the generation, which is random.
    reserve(&limiter, 800);
    let [name] = crate::redis::counters(&redis).try_into().unwrap();
    redis.try_query::<u32>(("SETRANGE", name, 1, &[0_u8, 0][..])).unwrap();
    settle(&limiter, &receipt, 300);
    assert_eq!(remaining(&limiter, "a"), 700);
}

/// A month with a cost of 30, and a concurrency slot. Receipts pass between releases, so never change it.
const VERSION_2: &str = "\
    026400000000000000640000000000000000403d7f5b0200001e0000000000000066cf7671ef630600010000000000\
    00000000000000000000030000004cc1c70f03000000000000006170690161708f0d6b00000000173130302f6d6f6e\
    746820696e20417369612f546f6b796f04000000000000000400000000000000000000000000000001000000000000\
    0081845f7f4563060000000000000000000000000000000000040000004cc1c70f0300000000000000617069016162\
    a215168a3600000934206174206f6e6365";

#[test]
fn a_receipt_of_release_0_2_is_settled_and_written_back_as_it_was() {
    let bed = Bed::memory();
    let plans = bed.named("api", quota("100/month in Asia/Tokyo", SLIDING));
    let plans = plans.with_quota(quota("4 at once", SLIDING));
    let bytes = reserve(&plans, 30);
    let fixture = hex::decode(VERSION_2).unwrap();
    assert_eq!((bytes[0], bytes.len()), (2, fixture.len()));

    let read = Permit::from_bytes(&fixture, |_| Some(plans.clone())).unwrap();
    assert_eq!(read.into_bytes(), fixture);
    settle(&plans, &fixture, 35);
    assert_eq!(used(&plans, "a"), [35, 1]);
}
