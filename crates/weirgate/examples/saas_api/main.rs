//! An API with plans. Each account has a count for each route, under quotas that come from a file, and a
//! budget of words that a stream settles when it ends.
//!
//!     cargo run -p weirgate --example saas_api
//!     curl -i -H 'X-API-Key: free-key' localhost:8080/projects/7
//!     curl -i -H 'X-API-Key: pro-key' localhost:8080/complete -d 'say it back slowly'
//!     curl -i -H 'X-API-Key: pro-key' -X POST localhost:8080/exports
//!
//! `$LIMITS` names another file than the `limits.toml` beside this one.

mod accounts;
mod app;
mod error;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

use weirgate::MemoryStore;

const LIMITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/saas_api/limits.toml");

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();

    let path = std::env::var("LIMITS").unwrap_or(LIMITS.into());
    let limits = toml::from_str(&std::fs::read_to_string(path)?)?;
    let app = app::router(limits, &MemoryStore::new());

    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
