//! Twelve tasks call somebody else's API, which allows five calls in half a second. Each waits for
//! its turn rather than being refused.
//!
//!     cargo run -p weirgate --example polite_client

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use weirgate::Limiter;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), weirgate::Error> {
    let their_api = Limiter::new("their-api", "5/500ms".parse()?);
    let start = Instant::now();
    let mut calls = JoinSet::new();

    for call in 1..=12 {
        let turn = their_api.charge("our-account").pace(Duration::from_secs(30)).check();
        calls.spawn(async move {
            if turn.await.is_allowed() {
                println!("{:>5} ms  call {call}", start.elapsed().as_millis());
            } else {
                println!("call {call} would have to wait too long");
            }
        });
    }
    calls.join_all().await;
    Ok(())
}
