//! Programs as a newcomer writes them, which must limit what they seem to limit.

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::{Router, routing::get};
use futures_util::stream;
use testkit::middleware::patient_store;
use tower::ServiceExt;
use weirgate::{Bans, Limiter, Quota, Reason, Refusal};

use crate::bed::*;

#[tokio::test]
async fn a_handler_that_returns_a_stream_keeps_its_slot() {
    async fn export(State(exports): State<Limiter>) -> Result<Body, Refusal> {
        let rows = stream::pending::<std::io::Result<String>>();
        Ok(Body::from_stream(exports.acquire("acme").await?.attach(rows)))
    }
    let exports = Limiter::new("exports", quota("1 at once", SLIDING));
    let app = Router::new().route("/", get(export)).with_state(exports);
    let call = async || app.clone().oneshot(http::Request::new(Body::empty())).await.unwrap();

    let first = call().await;
    let refused = call().await;
    assert_eq!((first.status().as_u16(), refused.status().as_u16()), (200, 429));
    assert_eq!(refused.headers()["retry-after"], "1");
    drop(first);
    assert_eq!(call().await.status(), 200);
}

#[test]
fn peek_reset_and_remove_ban_act_on_the_plan() {
    let bans = Bans::new([Duration::from_hours(1)]);
    let limiter = Bed::memory().limiter("10/1m", SLIDING).with_bans(bans);
    let check = || limiter.charge("a").plan(Quota::per_hour(2)).check().wait().reason();

    assert_eq!([check(), check()], [Reason::WithinLimit; 2]);
    let peeked = limiter.peek("a").wait();
    assert_eq!((peeked.limit(), peeked.reason()), (2, Reason::LimitReached));
    assert_eq!(remaining(&limiter, "on no plan"), 10);

    limiter.reset("a").wait().unwrap();
    assert_eq!([check(), check(), check()][1..], [Reason::WithinLimit, Reason::Banned]);
    assert!(limiter.remove_ban("a").wait().unwrap());
    assert_eq!(check(), Reason::WithinLimit);
}

#[test]
fn a_peek_says_so_if_several_plans_could_be_the_keys() {
    let limiter = Bed::memory().limiter("10/1m", SLIDING);
    _ = limiter.charge("free").plan(Quota::per_hour(2)).check().wait();
    _ = limiter.charge("pro").plan(Quota::per_hour(500)).cost(7).check().wait();

    let peeked = limiter.peek("pro").wait();
    assert_eq!((peeked.reason(), peeked.quotas()[0].used()), (Reason::PlanUnknown, 7));
    assert_eq!(limiter.charge("pro").plan(Quota::per_hour(500)).peek().wait().remaining(), 493);
}

#[test]
fn a_reset_says_so_if_there_are_too_many_plans_to_try() {
    let limiter = Bed::memory().limiter("10/1m", SLIDING);
    for period in 100..1200 {
        _ = limiter
            .charge("a")
            .plan(Quota::new(1, Duration::from_secs(period)))
            .cost(0)
            .check()
            .wait();
    }
    testkit::assert_contains!(
        limiter.reset("a").wait().unwrap_err().to_string(),
        "name the key's plan"
    );
}

#[test]
fn a_check_leaves_out_the_concurrency_limit_of_an_override() {
    let redis = testkit::Redis::start();
    for bed in [Bed::memory(), Bed::redis(&redis.url())] {
        let limiter = bed.limiter("2/1m", SLIDING);
        let slots = quota("4 at once", SLIDING);
        limiter.set_override("both", [slots, Quota::per_minute(3)], None).wait().unwrap();
        limiter.set_override("only slots", slots, None).wait().unwrap();

        assert_eq!([passes(&limiter, "both", 9), passes(&limiter, "only slots", 9)], [3, 2]);
        assert!(limiter.acquire("only slots").wait().unwrap().holds_slot());
    }
}

#[test]
fn the_first_check_of_a_new_process_obeys_what_another_has_stored() {
    let redis = testkit::Redis::start();
    let process =
        || Limiter::new("api", Quota::per_hour(5)).with_store(patient_store(&redis.url()));
    let admin = process();
    admin.ban("mallory", Duration::from_hours(1)).wait().unwrap();
    admin.set_override("acme", Quota::per_hour(99), None).wait().unwrap();

    for _ in 0..10 {
        assert_eq!(process().check("mallory").wait().reason(), Reason::Banned);
        assert_eq!(process().acquire("acme").wait().decided().limit(), 99);
    }
}

#[test]
fn limiters_of_one_name_share_the_records_of_a_memory_store() {
    let bed = Bed::memory();
    let [admin, app] = [(); 2].map(|()| bed.named("api", Quota::per_hour(5)));
    assert_eq!(passes(&app, "mallory", 1), 1);

    admin.ban("mallory", Duration::from_hours(1)).wait().unwrap();
    admin.set_override("acme", Quota::per_hour(7), None).wait().unwrap();
    assert_eq!([passes(&app, "mallory", 9), passes(&app, "acme", 9)], [0, 7]);
}
