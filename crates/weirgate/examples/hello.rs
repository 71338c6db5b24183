//! Five requests per ten seconds for each client. With `REDIS_URL` set, all instances share them.
//!
//!     cargo run -p weirgate --example hello
//!     for i in 1 2 3 4 5 6 7; do curl localhost:8080; done

use std::env;
use std::error::Error;
use std::net::SocketAddr;

use axum::{Router, routing::get};
use tokio::net::TcpListener;
use weirgate::{Limiter, RateLimitLayer, RedisStore};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();

    let mut limiter = Limiter::new("hello", "5/10s".parse()?);
    if let Ok(url) = env::var("REDIS_URL") {
        limiter = limiter.with_store(RedisStore::open(url)?);
    }
    let limit = RateLimitLayer::new(limiter).respond_with(|why| format!("{why}, slow down\n"));
    let app = Router::new().route("/", get("hello! request allowed.\n")).layer(limit);

    let port = env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
