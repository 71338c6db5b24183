//! The layer for clients.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Router, body::Body};
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use testkit::middleware::patient_store;
use testkit::{Redis, assert_contains, eventually, free_port};
use tokio::time::Instant;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use weirgate::pacing::PaceError;
use weirgate::{Limiter, OnStoreFailure, PaceLayer, Quota, RateLimitLayer, Reason};

use crate::bed::seconds;
use crate::pacing::on_tokio;

/// An API that notes when each call came. It refuses every call to `/closed`, with a wait of 30 s.
#[derive(Clone, Default)]
struct Api(Arc<Mutex<Vec<Instant>>>);

impl Api {
    async fn call(&self, layer: &PaceLayer, path: &str) -> Result<Response<Body>, BoxError> {
        let api = service_fn(async |request: Request<()>| {
            self.0.lock().unwrap().push(Instant::now());
            let status = if request.uri() == "/closed" { 429 } else { 200 };
            Response::builder().status(status).header("retry-after", 30).body(Body::from("hello"))
        });
        let response = layer.layer(api).oneshot(Request::get(path).body(())?).await?;
        Ok(response.map(Body::new))
    }

    /// The second of each call, from the first.
    fn calls(&self) -> Vec<u64> {
        let calls = self.0.lock().unwrap();
        calls.iter().map(|time| (*time - calls[0]).as_secs()).collect()
    }
}

fn refusal(result: Result<Response<Body>, BoxError>) -> PaceError {
    *result.unwrap_err().downcast().unwrap()
}

#[tokio::test(start_paused = true)]
async fn calls_wait_in_order_and_one_that_cannot_is_not_sent() {
    let (api, layer) = (Api::default(), PaceLayer::new(on_tokio("2/10s")).max_wait(seconds(25.0)));
    let mut results = join_all([(); 7].map(|()| api.call(&layer, "/"))).await;
    assert_eq!(api.calls(), [0, 0, 10, 10, 20, 20]);

    let error = refusal(results.remove(6));
    assert_eq!(error.decision().retry_after(), Some(seconds(10.0)));
    assert_contains!(error.to_string(), "\"api\" refused", "10.0s");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_pauses_its_own_key() {
    let api = Api::default();
    let layer = PaceLayer::new(on_tokio("10/1s"))
        .key(|request| request.uri.path().len())
        .charge(|request, charge| charge.cost(if request.uri == "/costly" { 10 } else { 1 }));
    assert_eq!(api.call(&layer, "/closed").await.unwrap().status(), 429);
    for path in ["/", "/", "/costly", "/costly"] {
        assert_eq!(api.call(&layer, path).await.unwrap().status(), 200);
    }
    assert_eq!(api.calls(), [0, 0, 0, 30, 31]);
}

#[tokio::test(start_paused = true)]
async fn a_call_holds_its_slot_until_its_body_is_read() {
    let (api, layer) = (Api::default(), PaceLayer::new(on_tokio("1 at once")));
    let mut body = api.call(&layer, "/").await.unwrap().into_body();
    assert_eq!(refusal(api.call(&layer, "/").await).decision().reason(), Reason::LimitReached);
    body.frame().await.unwrap().unwrap();
    assert!(api.call(&layer, "/").await.is_ok());
}

#[tokio::test]
async fn a_pause_holds_back_other_instances_and_those_that_start_later() {
    let (redis, api) = (Redis::start(), Api::default());
    let instance =
        || Limiter::new("theirs", Quota::per_second(99)).with_store(patient_store(&redis.url()));
    let [one, other] = [instance(), instance()];
    assert_eq!(api.call(&PaceLayer::new(one), "/closed").await.unwrap().status(), 429);
    eventually("it is heard of", || !other.peek(()).wait().is_allowed());

    for limiter in [other, instance()] {
        let hasty = PaceLayer::new(limiter).max_wait(seconds(2.0));
        assert!(refusal(api.call(&hasty, "/").await).decision().retry_after() > Some(seconds(2.0)));
    }
    assert_eq!(api.calls().len(), 1);
}

#[tokio::test]
async fn while_redis_is_down_the_pace_and_a_pause_are_kept_unless_told_otherwise() {
    let store = patient_store(&format!("redis://127.0.0.1:{}", free_port()));
    let limiter = |name| Limiter::new(name, Quota::per_hour(5)).with_store(store.clone());
    for (limiter, first, sent) in [
        (limiter("default"), "/", 5),
        (limiter("paused"), "/closed", 1),
        (limiter("allow").on_store_failure(OnStoreFailure::Allow), "/", 50),
        (limiter("deny").on_store_failure(OnStoreFailure::Deny), "/", 0),
    ] {
        let (api, layer) = (Api::default(), PaceLayer::new(limiter).max_wait(seconds(5.0)));
        _ = api.call(&layer, first).await;
        join_all([(); 49].map(|()| api.call(&layer, "/"))).await;
        assert_eq!(api.calls().len(), sent, "{layer:?}");
    }
}

#[tokio::test]
async fn fifty_tasks_get_one_refusal_from_a_real_server() {
    let theirs = RateLimitLayer::new(testkit::middleware::limiter("3/30m").0).key(|_| Some(()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, Router::new().fallback("ok").layer(theirs)).into_future());

    let ours = Limiter::new("theirs", "1 at once".parse().unwrap());
    let client = PaceLayer::new(ours).layer(Client::builder(TokioExecutor::new()).build_http());
    let tasks = (0..50).map(|_| {
        let request = Request::get(format!("http://127.0.0.1:{port}/")).body(String::new());
        let call = client.clone().oneshot(request.unwrap());
        tokio::spawn(async { call.await.map(|response| response.status()) })
    });
    let results = join_all(tasks).await.into_iter().map(Result::unwrap);
    let (answered, held_back): (Vec<_>, Vec<_>) = results.partition(Result::is_ok);
    let refusals = answered.iter().flatten().filter(|&&it| it == StatusCode::TOO_MANY_REQUESTS);
    assert_eq!((answered.len(), refusals.count()), (4, 1));
    assert!(held_back.into_iter().all(|it| it.unwrap_err().is::<PaceError>()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_while_it_waits_is_neither_sent_nor_charged() {
    static SENT: AtomicUsize = AtomicUsize::new(0);
    let limiter = on_tokio("1/10s");
    let mut client = PaceLayer::new(limiter.clone()).layer(service_fn(async |_| {
        SENT.fetch_add(1, SeqCst);
        Ok::<_, Infallible>(Response::new(Body::empty()))
    }));
    for is_in_time in [true, false] {
        let call = client.ready().await.unwrap().call(Request::new(()));
        assert_eq!(tokio::time::timeout(seconds(5.0), call).await.is_ok(), is_in_time);
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!((SENT.load(SeqCst), limiter.peek(()).await.remaining()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_pauses_a_layer_that_has_joined_another_limiter() {
    let api = Api::default();
    let hosts = on_tokio("100/1h");
    let layer = PaceLayer::new(on_tokio("10/1s")).and(hosts.clone(), |_, charge| charge.key("h"));
    for path in ["/closed", "/"] {
        api.call(&layer, path).await.unwrap();
    }
    assert_eq!(api.calls(), [0, 30]);
    assert_eq!(hosts.peek("h").await.remaining(), 98);
}

#[tokio::test]
async fn reqwest_is_paced_keeps_its_url_and_holds_its_slot_until_the_body_ends() {
    let app = Router::new()
        .route("/old", axum::routing::get(axum::response::Redirect::to("/new")))
        .route("/new", axum::routing::get("hello"))
        .fallback((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = |path| client.get(format!("{origin}{path}"));

    for (quota, used_meanwhile, used_after) in [("9/1h", 1, 1), ("1 at once", 1, 0)] {
        let limiter = Limiter::new("api", quota.parse().unwrap());
        let used = async || limiter.peek(()).await.quotas()[0].used();
        let pace = PaceLayer::new(limiter.clone());

        let response = pace.send(get("/old")).await.unwrap();
        assert_eq!(response.url().as_str(), format!("{origin}/new"));
        assert_eq!((response.content_length(), used().await), (Some(5), used_meanwhile));
        assert_eq!((&*response.text().await.unwrap(), used().await), ("hello", used_after));

        assert_eq!(pace.send(get("/closed")).await.unwrap().status(), 429);
        assert!(pace.send(get("/new")).await.unwrap_err().is::<PaceError>());
    }
}
