//! The application behind the gateways.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::routing::{get, post};
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

/// Returns its port.
pub fn start() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(|| serve(listener));
    port
}

#[tokio::main(flavor = "current_thread")]
async fn serve(listener: std::net::TcpListener) {
    let app = Router::new()
        .route("/upload", post(async |body: Bytes| body.len().to_string()))
        .route("/stream", get(async || slow_body()))
        .route("/slow", get(slow_page))
        .route("/login", get(StatusCode::UNAUTHORIZED))
        .fallback("hello");
    axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app).await.unwrap();
}

/// Four workers serve 200 of these a second, and the rest wait in the backlog.
async fn slow_page() {
    static WORKERS: Semaphore = Semaphore::const_new(4);
    let _worker = WORKERS.acquire().await;
    tokio::time::sleep(Duration::from_millis(20)).await;
}

fn slow_body() -> Body {
    Body::from_stream(stream::iter(0..10).then(async |_| {
        tokio::time::sleep(Duration::from_millis(30)).await;
        Ok::<_, Infallible>("data: more\n\n")
    }))
}
