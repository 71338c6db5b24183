//! [Weirgate](weirgate)'s rate limiting as actix-web middleware.
//!
//! ```no_run
//! use actix_web::{App, HttpServer, web};
//! use weirgate::Limiter;
//! use weirgate_actix::RateLimit;
//!
//! # #[actix_web::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // Made outside the closure, so that all workers share one count.
//! let limit = RateLimit::new(Limiter::new("api", "5/10s".parse()?));
//!
//! HttpServer::new(move || App::new().wrap(limit.clone()).route("/", web::get().to(async || "hello")))
//!     .bind("127.0.0.1:8080")?
//!     .run()
//!     .await?;
//! # Ok(()) }
//! ```

mod body;
mod message;
mod middleware;
mod service;

pub use crate::message::Request;
pub use crate::middleware::RateLimit;
pub use crate::service::RateLimitService;
