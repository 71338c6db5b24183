//! Tokens per minute for each user and each tenant. A request reserves the most that it may use,
//! and is then charged what it did use.
//!
//!     cargo run -p weirgate --example llm_budget
//!     curl -i localhost:8080/complete -d 'say this back to me' \
//!         -H 'X-User: alice' -H 'X-Tenant: acme' -H 'X-Max-Tokens: 800'
//!
//! A real service takes the user and the tenant from its auth layer, and not from headers.

use std::error::Error;
use std::net::SocketAddr;

use axum::http::HeaderMap;
use axum::{Router, response::IntoResponse, routing::post};
use weirgate::http::Settlement;
use weirgate::{Limiter, MemoryStore, RateLimitLayer};

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

fn max_tokens(headers: &HeaderMap) -> u64 {
    number(headers, "x-max-tokens").unwrap_or(500)
}

/// Stands in for a model: it repeats the prompt, at one token a word.
async fn complete(headers: HeaderMap, prompt: String) -> impl IntoResponse {
    let words: Vec<_> = prompt.split_whitespace().take(max_tokens(&headers) as usize).collect();
    ([("x-tokens-used", words.len().to_string())], words.join(" ") + "\n")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // In one store, both are charged in one atomic step.
    let store = MemoryStore::new();
    let users = Limiter::new("user", "1000/1m".parse()?).with_store(store.clone());
    let tenants = Limiter::new("tenant", "2500/1m".parse()?).with_store(store);

    let budget = RateLimitLayer::new(users)
        .key_header("X-User")
        .charge(|request, user| Ok(user.cost(max_tokens(&request.headers))))
        .and(tenants, |request, tenant| {
            Ok(tenant.key(request.header_key("X-Tenant")?).cost(max_tokens(&request.headers)))
        })
        .settle(|response| {
            number(&response.headers, "x-tokens-used").map_or(Settlement::Refund, Settlement::Cost)
        });
    let app = Router::new().route("/complete", post(complete)).layer(budget);

    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("POST a prompt to http://{}/complete", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
