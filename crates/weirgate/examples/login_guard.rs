//! Five failed logins a minute for each account and address. Successes are free.
//!
//!     cargo run -p weirgate --example login_guard
//!     curl -i localhost:8080/login -d 'user=alice&password=guess'    # or password=correct

use std::error::Error;
use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Form, State};
use axum::http::StatusCode;
use axum::{Router, routing::post};
use weirgate::{Limiter, Refusal};

#[derive(serde::Deserialize)]
struct Login {
    user: String,
    password: String,
}

async fn login(
    State(failures): State<Limiter>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Form(login): Form<Login>,
) -> Result<(StatusCode, &'static str), Refusal> {
    // Charging before the password is tried keeps guesses that arrive together within the limit.
    let permit = failures.acquire((login.user.to_lowercase(), peer.ip())).await?;
    if login.password != "correct" {
        return Ok((StatusCode::UNAUTHORIZED, "wrong user or password\n"));
    }
    permit.refund();
    Ok((StatusCode::OK, "welcome\n"))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let failures = Limiter::new("login", "5/1m".parse()?);
    let app = Router::new().route("/login", post(login)).with_state(failures);

    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("POST user and password to http://{}/login", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
