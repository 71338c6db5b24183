//! Middleware for tower, and so for axum, hyper and tonic. Start at [`RateLimitLayer`] for a server,
//! or at [`PaceLayer`] for a client.

#[cfg(feature = "axum")]
mod axum;
mod body;
mod client;
mod config;
mod future;
mod layer;
mod request;
mod response;
mod service;

pub use self::body::ResponseBody;
#[doc(hidden)]
pub use self::client::pushback::wait as pushback;
pub use self::client::{Pace, PaceFuture, PaceLayer};
pub use self::future::ResponseFuture;
pub use self::layer::RateLimitLayer;
#[doc(hidden)]
pub use self::request::peer;
#[doc(hidden)]
pub use self::response::drain_upload;
pub use self::service::RateLimit;
