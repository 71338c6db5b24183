//! An API behind a request id, logging, auth and then the limiter: 30 a minute for each key.
//!
//!     cargo run -p weirgate --example tasks_api
//!     curl -i -H 'X-API-Key: demo-key-1' localhost:8080/api/v1/tasks
//!
//! The order matters. The id and the log come first, so refusals have both. Auth comes before the
//! limiter, so an invented key gets 401 and no quota of its own.

use std::error::Error;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing::get};
use serde_json::json;
use tower_http::ServiceBuilderExt;
use tower_http::request_id::MakeRequestUuid;
use weirgate::{Algorithm, Limiter, Quota, RateLimitLayer};

const KEYS: [&str; 2] = ["demo-key-1", "demo-key-2"];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();

    let quota = "30/1m".parse::<Quota>()?.with_algorithm(Algorithm::FixedWindow);
    let limit = RateLimitLayer::new(Limiter::new("tasks", quota))
        .key_header("X-API-Key")
        .respond_with(|why| envelope(why.code(), why.message()));

    // A request passes these layers from top to bottom.
    let layers = tower::ServiceBuilder::new()
        .set_x_request_id(MakeRequestUuid)
        .propagate_x_request_id()
        .layer(from_fn(log))
        .layer(from_fn(authenticate))
        .layer(limit);
    let tasks = Json(json!({"tasks": [{"id": 1, "title": "Pick a limit", "done": false}]}));
    let app = Router::new().route("/api/v1/tasks", get(tasks)).layer(layers);

    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}/api/v1/tasks", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

async fn log(request: Request, next: Next) -> Response {
    let id = request.headers()["x-request-id"].clone();
    let path = request.uri().path().to_owned();
    let response = next.run(request).await;
    tracing::info!(?id, path, status = response.status().as_u16());
    response
}

async fn authenticate(request: Request, next: Next) -> Response {
    match request.headers().get("x-api-key") {
        Some(key) if KEYS.iter().any(|known| key == known) => next.run(request).await,
        _ => (StatusCode::UNAUTHORIZED, envelope("unauthorized", "missing or unknown API key"))
            .into_response(),
    }
}

fn envelope(code: &str, message: &str) -> Response<String> {
    let mut response =
        Response::new(json!({"error": {"code": code, "message": message}}).to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
