//! A whole [Weirgate](weirgate) rules file as tower middleware, with reloading.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use std::net::SocketAddr;
//! use weirgate_rules::RulesLayer;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let app = Router::new().route("/", get("hello")).layer(RulesLayer::from_file("weirgate.toml")?);
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! # Ok(()) }
//! ```
//!
//! [`RulesLayer`] decides each request as `weirgate serve` would, since both run the same code.
//!
//! The feature `axum`, which is on by default, finds the peer's address under axum. The feature `tonic`
//! does so under tonic.

#![allow(missing_debug_implementations, reason = "the hidden modules hold secrets")]

mod layer;

pub use crate::layer::{Error, RequestBody, ResponseBody, RulesLayer, RulesService};

// Only Weirgate's own crates use these, so they may change in any release.
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod content;
#[doc(hidden)]
pub mod cost;
#[doc(hidden)]
pub mod descriptors;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod jwt;
#[doc(hidden)]
pub mod log_throttle;
#[doc(hidden)]
pub mod per_worker;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod top;
#[doc(hidden)]
pub mod web;
