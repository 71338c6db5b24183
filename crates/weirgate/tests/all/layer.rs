//! The tower layer, under axum and plain hyper.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::task::{Context, Waker};

use axum::extract::Request as Incoming;
use axum::response::Response;
use axum::routing::any;
use axum::{Router, body::Body};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::net::TcpListener;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use weirgate::{Decision, Permit, RateLimitLayer};

async fn application(
    decision: Option<Decision>,
    permit: Option<Permit>,
    request: Incoming,
) -> Response {
    let (request, _) = request.into_parts();
    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap());
    let mut response = Response::builder().status(header("x-status").unwrap_or("200"));
    if let Some(cost) = header("x-true-cost") {
        response = response.header("x-true-cost", cost);
    }
    for policy in request.headers.get_all("x-policy") {
        response = response.header("ratelimit-policy", policy);
    }
    match header("x-then") {
        Some("panic") => panic!("as asked"),
        Some("hang") => std::future::pending().await,
        Some("stream") => {
            let silence = futures_util::stream::pending::<Result<String, Infallible>>();
            return Response::new(Body::from_stream(silence));
        }
        Some("settle") => {
            let last = async move { permit.unwrap().settle(7).await.map(|()| "done") };
            return Response::new(Body::from_stream(futures_util::stream::once(last)));
        }
        Some(_) => take_along(permit),
        None => {}
    }
    response
        .body(decision.map_or("skipped".into(), |d| format!("remaining {}", d.remaining()).into()))
        .unwrap()
}

async fn export(_: Decision) -> Result<(), weirgate::Refusal> {
    Limiter::new("exports", Quota::per_hour(0)).acquire(()).await.map(drop)
}

pub fn listen<F: Future>(server: impl FnOnce(TcpListener) -> F + Send + 'static) -> u16 {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || drop(runtime.block_on(async { server(listener).await })));
    port
}

fn serve_router(router: Router) -> u16 {
    listen(|listener| {
        axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
            .into_future()
    })
}

fn router(layer: RateLimitLayer) -> Router {
    Router::new()
        .route("/users/{id}", any(application))
        .route("/search", any(application))
        .route("/export", any(export))
        .fallback(application)
        .layer(layer)
}

fn serve(layer: RateLimitLayer) -> u16 {
    serve_router(router(layer))
}

testkit::middleware_cases!(RateLimitLayer, serve);

#[test]
fn under_two_layers_a_handler_settles_the_innermost_charge_and_keeps_both_slots() {
    let one_slot = Quota::at_once(1).unwrap();
    for (inner, settled) in [("1000/1m", [7, 100]), ("1 at once", [1, 7])] {
        let limiters = [inner, "1000/1m"].map(|quota| limiter(quota).0.with_quota(one_slot));
        let [inner, outer] = limiters.clone().map(|limiter| {
            RateLimitLayer::new(limiter).key(|_| Some("a")).charge(|_, charge| Ok(charge.cost(100)))
        });
        let used = || limiters.each_ref().map(|limiter| crate::bed::used(limiter, "a"));
        let slots = || used().map(|quotas| quotas[quotas.len() - 1]);
        let (taken, permits) = std::sync::mpsc::channel();
        let handler = async move |permit: Permit| {
            permit.settle(7).await.unwrap();
            taken.send(permit).unwrap();
        };
        let port = serve_router(Router::new().fallback(handler).layer(inner).layer(outer));

        assert_eq!(get(port, "/").status(), 200);
        assert_eq!((used().map(|quotas| quotas[0]), slots()), (settled, [1, 1]));
        drop(permits.recv());
        eventually("the slots are free", || slots() == [0, 0]);
    }
}

#[tokio::test]
async fn a_refused_upload_from_reqwest_gets_its_429() {
    let port = tokio::task::spawn_blocking(|| serve(plain("0/1h"))).await.unwrap();
    let upload = bytes::Bytes::from(vec![0; 16 << 20]);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for _ in 0..20 {
        let request = client.post(format!("http://127.0.0.1:{port}/")).body(upload.clone());
        assert_eq!(request.send().await.unwrap().status(), 429);
    }
}

#[test]
fn a_future_that_is_dropped_frees_its_slot() {
    let (limiter, _) = limiter("1 at once");
    let port = serve(RateLimitLayer::new(limiter.clone()).key(|_| Some("a")));
    let connection = get(port, "/").header("X-Then", "hang").open();
    eventually("it is held", || !limiter.peek("a").wait().is_allowed());
    drop(connection);
    eventually("it is free", || limiter.peek("a").wait().is_allowed());
}

#[test]
fn works_in_plain_hyper() {
    let service = plain("2/1m")
        .layer(tower::service_fn(|_| async { Ok::<_, Infallible>(Response::new(Body::empty())) }));
    let port = listen(async move |listener| {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = service.clone().map_request(move |mut request: http::Request<_>| {
                request.extensions_mut().insert(peer);
                request
            });
            let builder = hyper::server::conn::http1::Builder::new();
            _ = builder
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
                .await;
        }
    });
    assert_eq!(get(port, "/").statuses(), [200, 200, 429]);
}

#[test]
fn a_missing_peer_is_a_500_only_if_the_key_needs_it() {
    let logs = testkit::Logs::capture();
    let port = listen(|listener| {
        axum::serve(listener, router(plain("1/1m").key_header("X-Key"))).into_future()
    });
    assert_eq!(get(port, "/").header("X-Key", "a").statuses(), [200, 429]);
    assert_eq!(get(port, "/").statuses(), [500, 500]);

    let by_look_up = plain("1/1m").look_up(|request, charge| {
        let is_known = request.uri.path() == "/search";
        async move { Ok(if is_known { charge.key("a") } else { charge }) }
    });
    let port = listen(|listener| axum::serve(listener, router(by_look_up)).into_future());
    assert_eq!(get(port, "/search").statuses(), [200, 429]);
    assert_eq!(get(port, "/").status(), 500);
    assert_eq!(logs.with("into_make_service_with_connect_info").len(), 1);
}

#[tokio::test]
async fn a_handler_settles_the_layer_that_has_a_cost_in_either_order() {
    for is_inner in [true, false] {
        let [tokens, requests] =
            ["tokens", "requests"].map(|name| Limiter::new(name, Quota::per_hour(100)));
        let layer = |limiter: &Limiter| RateLimitLayer::new(limiter.clone()).key(|_| Some("a"));
        let mut layers = [layer(&requests), layer(&tokens).charge(|_, charge| Ok(charge.cost(50)))];
        layers.rotate_left(is_inner.into());
        let handler = any(async |permit: weirgate::Permit| permit.add_used(20));
        let app = layers.into_iter().fold(Router::new().route("/", handler), Router::layer);

        app.oneshot(Incoming::new(Body::empty())).await.unwrap();
        assert_eq!([tokens, requests].map(|each| each.peek("a").wait().remaining()), [80, 99]);
    }
}

#[tokio::test]
async fn a_skip_closure_runs_once_before_a_look_up() {
    let (runs, seen) = std::sync::mpsc::channel();
    let layer = plain("9/1m").skip(move |_| runs.send(()).is_err());
    let layer = layer.look_up(|_, charge| async { Ok(charge.key("a")) });
    assert_eq!(router(layer).oneshot(Incoming::new(Body::empty())).await.unwrap().status(), 200);
    assert_eq!(seen.try_iter().count(), 1);
}

#[tokio::test]
async fn a_layer_around_the_router_warns_that_it_sees_no_route() {
    let logs = testkit::Logs::capture();
    let layer = RateLimitLayer::new(Limiter::new("around", Quota::per_hour(99))).key(|_| Some(()));
    let service = layer.per_route().layer(Router::new().route("/", any(application)));
    for _ in 0..20 {
        service.clone().oneshot(Incoming::new(Body::empty())).await.unwrap();
    }
    assert_eq!(
        logs.with("not around the router").iter().filter(|it| it.contains("\"around\"")).count(),
        1
    );
}

#[test]
fn a_custom_refusal_keeps_our_headers() {
    let request =
        get(serve(plain("1/1m").respond_with(|why| Response::new(format!("{why}!")))), "/");
    let (_, refusal) = (request.send(), request.send());
    assert_eq!(
        (refusal.status, &*refusal.body, &*refusal.field("retry-after")),
        (429, "rate limit exceeded!", "60")
    );
}

#[test]
fn an_outer_cors_layer_marks_refusals_too() {
    let port = serve_router(router(plain("0/1m")).layer(tower_http::cors::CorsLayer::permissive()));
    let refusal = get(port, "/").header("Origin", "https://a.example").send();
    assert_eq!((refusal.status, &*refusal.field("access-control-allow-origin")), (429, "*"));
}

#[test]
fn stacked_layers_both_show() {
    let outer =
        RateLimitLayer::new(Limiter::new("outer", "9/1h".parse().unwrap())).headers(Headers::Both);
    let response =
        get(serve_router(router(plain("2/1m").headers(Headers::Both)).layer(outer)), "/").send();
    assert_eq!(response.field("ratelimit-policy"), r#""api";q=2;w=60, "outer";q=9;w=3600"#);
    assert_eq!(response.field("x-ratelimit-remaining"), "1");
}

#[test]
fn remembered_policies_never_show_in_the_refusal_of_other_quotas() {
    // There are more kinds of refusal than a thread remembers, and each comes twice.
    for (number, is_short) in (0..600).chain(0..600).map(|number| (number / 2, number % 2 == 0)) {
        let (name, limit) = (format!("{:n>1$}", number / 3, number % 40), number as u64 % 3 + 1);
        let (minute, hour) = if is_short { (limit, 9) } else { (9, limit) };
        let limiter =
            Limiter::new(&name, Quota::per_minute(minute)).with_quota(Quota::per_hour(hour));
        assert!(limiter.charge("a").cost(limit).check().wait().is_allowed());

        let response =
            http::Response::<bytes::Bytes>::from(limiter.acquire("a").wait().unwrap_err());
        let policy = format!(r#""{name}-1m";q={minute};w=60, "{name}-1h";q={hour};w=3600"#);
        assert_eq!(response.headers()["ratelimit-policy"], policy);
        let problem: serde_json::Value = serde_json::from_slice(response.body()).unwrap();
        let violated = format!("{name}-{}", if is_short { "1m" } else { "1h" });
        assert_eq!(problem["violated-policies"], serde_json::json!([violated]));
    }
}

#[test]
fn the_refusal_of_a_total_says_that_waiting_does_not_help() {
    for total in ["0 total", "1 total"] {
        let limiter =
            Limiter::new("trial", total.parse().unwrap()).with_quota(Quota::per_minute(1));
        _ = limiter.check("a").wait();
        let refusal = limiter.acquire("a").wait().unwrap_err();
        let response = http::Response::<bytes::Bytes>::from(refusal);
        testkit::assert_contains!(
            str::from_utf8(response.body()).unwrap(),
            "the balance does not cover"
        );
        assert!(!response.headers().contains_key("retry-after"));
    }
}

#[tokio::test]
async fn readiness_and_its_permit_pass_through() {
    let redis = Redis::start();
    for limiter in [limiter("1/1m").0, limiter("1/1m").0.with_store(patient_store(&redis.url()))] {
        let mut service = ServiceBuilder::new()
            .layer(RateLimitLayer::new(limiter).key(|_| Some("all")))
            .concurrency_limit(1)
            .service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
        let is_ready = |service: &mut _| {
            Service::poll_ready(service, &mut Context::from_waker(Waker::noop())).is_ready()
        };

        let admitted = service.ready().await.unwrap().call(http::Request::new(Body::empty()));
        assert!(!is_ready(&mut service.clone()), "the request in flight holds the permit");
        assert_eq!(admitted.await.unwrap().status(), 200);

        let refused = service.ready().await.unwrap().call(http::Request::new(Body::empty()));
        assert_eq!(refused.await.unwrap().status(), 429);
        assert!(is_ready(&mut service.clone()), "a refusal gives the permit back");
    }
}

#[test]
fn the_refusal_of_an_upload_arrives() {
    let redis = Redis::start();
    for limiter in [limiter("1/1h").0, limiter("1/1h").0.with_store(patient_store(&redis.url()))] {
        let layer = RateLimitLayer::new(limiter);
        let port = serve_router(Router::new().fallback(application).layer(layer));
        assert_eq!(get(port, "/").statuses(), [200, 429]);
        assert_eq!(testkit::Uploads::of(10, 5_000_000).to(port), ["429 wait"; 10]);

        let upload =
            |size: u64| Request::new(port, "PUT", "/").header("Content-Length", size.to_string());
        for unread in [upload(1 << 40), upload(5).header("Expect", "100-continue")] {
            let refusal = testkit::Response::read(&mut unread.open());
            assert_eq!((refusal.status, &*refusal.field("connection")), (429, "close"));
        }
    }
}
