//! An axum server behind a rules file, which is reloaded when it changes.
//!
//!     printf '[[rule]]\nname = "api"\nlimit = "5/10s"\n' > weirgate.toml
//!     cargo run -p weirgate-rules --example rules_file
//!     curl -i localhost:8080

use std::error::Error;
use std::net::SocketAddr;

use axum::Router;
use weirgate_rules::RulesLayer;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let app = Router::new().fallback("hello\n").layer(RulesLayer::from_file("weirgate.toml")?);

    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    axum::serve(listener, app)
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    weirgate::flush().await;
    Ok(())
}
