//! Twelve tasks call somebody else's API through the client layer. The API says that it allows five calls
//! in half a second, and each task waits for room rather than being refused.
//!
//!     cargo run -p weirgate --example polite_client
//!
//! The API here is a server in this process. It refuses its seventh call all the same, and asks for a
//! second of rest. That one refusal holds back all the tasks.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use axum::response::IntoResponse;
use http::{Request, StatusCode, Uri};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::task::JoinSet;
use tower::{BoxError, Layer, ServiceExt};
use weirgate::{Limiter, PaceLayer};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let url = start_their_api().await?;

    // A burst of 1 spreads the calls evenly, so few are under way when a refusal comes.
    let their_api = Limiter::new("their-api", "5/500ms burst 1".parse()?);
    let client =
        PaceLayer::new(their_api).layer(Client::builder(TokioExecutor::new()).build_http());

    let start = Instant::now();
    let mut calls = JoinSet::new();
    for call in 1..=12 {
        let response = client.clone().oneshot(Request::get(&url).body(String::new())?);
        calls.spawn(async move {
            match response.await {
                Ok(response) => {
                    println!(
                        "{:>5} ms  call {call}: {}",
                        start.elapsed().as_millis(),
                        response.status()
                    );
                }
                Err(error) => println!("call {call} failed: {error}"),
            }
        });
    }
    calls.join_all().await;
    Ok(())
}

async fn start_their_api() -> Result<Uri, BoxError> {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let answer = async || match CALLS.fetch_add(1, Relaxed) + 1 {
        7 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        _ => "hello".into_response(),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?).parse()?;
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    Ok(url)
}
