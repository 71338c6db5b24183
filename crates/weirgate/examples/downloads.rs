//! Two downloads at once for each address. The layer holds a slot until the body has been sent, or
//! its client has left.
//!
//!     cargo run -p weirgate --example downloads
//!     for n in 1 2 3; do curl -N localhost:8080/download & done; wait
//!
//! With `REDIS_URL` set, all instances share the slots. A killed instance's slots come back when
//! their lease ends.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use axum::{Router, body::Body, routing::get};
use futures_util::stream::{self, StreamExt};
use weirgate::{Limiter, RateLimitLayer, RedisStore};

/// Stands in for a large file: it takes ten seconds.
async fn download() -> Body {
    Body::from_stream(stream::iter(1..=10).then(async |part| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok::<_, Infallible>(format!("part {part} of 10\n"))
    }))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut limiter = Limiter::new("downloads", "2 at once".parse()?);
    if let Ok(url) = std::env::var("REDIS_URL") {
        limiter = limiter.with_store(RedisStore::open(&url)?).with_lease(Duration::from_secs(5));
    }
    let app = Router::new().route("/download", get(download)).layer(RateLimitLayer::new(limiter));

    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("GET http://{}/download", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
