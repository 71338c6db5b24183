//! The limits, tested on a paused clock: an hour passes in no time.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::connect_info::MockConnectInfo;
use axum::http::Request;
use axum::response::Response;
use tokio::time::advance;
use tower::ServiceExt;
use weirgate::{Clock, MemoryStore};

fn app() -> Router {
    let limits = toml::from_str(include_str!("limits.toml")).unwrap();
    let store = MemoryStore::builder().clock(Clock::tokio()).build();
    crate::app::router(limits, &store).layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 1))))
}

/// `line` is a method, a path, and perhaps a body.
async fn send(app: &Router, key: &str, line: &str) -> Response {
    let mut words = line.splitn(3, ' ');
    let request = Request::builder().method(words.next().unwrap()).uri(words.next().unwrap());
    let body = Body::from(words.collect::<String>());
    app.clone().oneshot(request.header("x-api-key", key).body(body).unwrap()).await.unwrap()
}

async fn statuses<const N: usize>(app: &Router, key: &str, line: &str) -> [u16; N] {
    let mut statuses = [0; N];
    for status in &mut statuses {
        *status = send(app, key, line).await.status().as_u16();
    }
    statuses
}

async fn text(response: Response) -> String {
    String::from_utf8(to_bytes(response.into_body(), 9999).await.unwrap().into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_account_has_its_plan_on_each_route() {
    let app = app();
    assert_eq!(statuses(&app, "free-key", "GET /projects/1").await, [200, 200, 200, 429]);
    assert_eq!(statuses(&app, "second-free-key", "GET /projects/2").await, [429]);
    assert_eq!(statuses(&app, "free-key", "POST /exports").await, [202]);
    assert_eq!(statuses(&app, "pro-key", "GET /projects/1").await, [200; 50]);

    advance(Duration::from_secs(1)).await;
    assert_eq!(statuses(&app, "free-key", "GET /projects/1").await, [200, 429]);
}

#[tokio::test(start_paused = true)]
async fn invented_keys_share_their_address_and_health_is_free() {
    let app = app();
    assert_eq!(statuses(&app, "invented", "POST /exports").await, [401, 401]);
    assert_eq!(statuses(&app, "another", "POST /exports").await, [429]);
    assert_eq!(statuses(&app, "another", "GET /healthz").await, [200; 9]);
}

#[tokio::test(start_paused = true)]
async fn the_layer_and_a_handler_refuse_alike() {
    let app = app();
    assert_eq!(statuses(&app, "free-key", "POST /exports").await, [202]);
    for wait in ["3600", "3600", "1"] {
        let refusal = send(&app, "free-key", "POST /exports").await;
        assert_eq!(refusal.headers()["retry-after"], wait);
        assert_eq!(text(refusal).await, r#"{"error":"rate_limited"}"#);
    }
    advance(Duration::from_hours(1)).await;
    assert_eq!(statuses(&app, "free-key", "POST /exports").await, [202]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_holds_its_reservation_until_it_ends() {
    let app = app();
    let streaming = send(&app, "free-key", "POST /complete one two three").await;
    assert_eq!(statuses(&app, "free-key", "POST /complete four").await, [429]);

    assert_eq!(text(streaming).await, "one two three \n");
    let next = send(&app, "free-key", "POST /complete four").await;
    assert!(next.headers()["ratelimit"].to_str().unwrap().starts_with(r#""words";r=37;"#));
}
