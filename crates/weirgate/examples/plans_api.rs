//! A monthly quota for each API key, an upgrade that lasts a week, and a route at which a customer
//! reads their own use. It needs the features `axum` and `calendar`.
//!
//!     cargo run -p weirgate --example plans_api
//!     curl -i localhost:8080/forecast -H 'X-API-Key: acme'
//!     curl -X POST localhost:8080/admin/upgrade/acme
//!     curl localhost:8080/usage -H 'X-API-Key: acme'
//!
//! A real service checks the keys first, and keeps `/admin` behind a login.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use weirgate::{Limiter, Quota, RateLimitLayer};

const WEEK: Duration = Duration::from_hours(7 * 24);

#[derive(Clone)]
struct Plans {
    limiter: Limiter,
    pro: Quota,
}

async fn upgrade(State(plans): State<Plans>, Path(key): Path<String>) -> StatusCode {
    match plans.limiter.set_override(key, plans.pro, WEEK).await {
        Ok(()) => StatusCode::NO_CONTENT,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn usage(State(plans): State<Plans>, headers: HeaderMap) -> Result<Json<Value>, StatusCode> {
    let key = headers.get("x-api-key").ok_or(StatusCode::UNAUTHORIZED)?;
    let decision = plans.limiter.peek(key.as_bytes()).await;
    let month = &decision.quotas()[0];
    Ok(Json(json!({
        "plan": month.quota().to_string(),
        "used": month.used(),
        "remaining": month.remaining(),
    })))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // Both plans have the same month, so a customer who changes plans keeps their use.
    let free = "5/month in America/New_York".parse()?;
    let pro = "10000/month in America/New_York".parse()?;
    let limiter = Limiter::new("api", free);

    let app = Router::new()
        .route("/forecast", get(async || "sunny\n"))
        .layer(RateLimitLayer::new(limiter.clone()).key_header("X-API-Key"))
        // These routes come after the layer, so they cost nothing.
        .route("/usage", get(usage))
        .route("/admin/upgrade/{key}", post(upgrade))
        .with_state(Plans { limiter, pro });

    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("GET http://{}/forecast with an X-API-Key", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
