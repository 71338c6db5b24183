//! An axum hello world behind our layer, and behind tower_governor's, both with rate limit headers.

use std::net::SocketAddr;

use axum::{Router, routing::get};
use testkit::Process;
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};
use weirgate::{Limiter, RateLimitLayer};

use crate::machine::on_core;
use crate::report::Report;
use crate::wrk::{self, Load, Server};

pub fn compare(report: &mut Report) {
    let servers = ["weirgate", "tower_governor"].map(|layer| {
        let (process, port) = Process::on_free_port(
            on_core(0, std::env::current_exe().unwrap()).args(["--hello-behind", layer]),
        );
        Server { process, port }
    });
    wrk::compare(report, "axum hello world", 1.0, Load::api(200), servers);
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve(layer: &str) {
    let hello = Router::new().route("/", get("hello"));
    let app = if layer == "weirgate" {
        hello.layer(RateLimitLayer::new(Limiter::new("api", "1000000/1s".parse().unwrap())))
    } else {
        let config = GovernorConfigBuilder::default()
            .per_nanosecond(1000)
            .burst_size(1_000_000)
            .use_headers()
            .finish();
        hello.layer(GovernorLayer::new(config.unwrap()))
    };
    let listener =
        tokio::net::TcpListener::bind(format!("127.0.0.1:{}", std::env::var("PORT").unwrap()))
            .await
            .unwrap();
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await.unwrap();
}
