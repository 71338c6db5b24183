//! Middleware for tower, and so for axum, hyper and tonic. Start at [`RateLimitLayer`] for a server,
//! or at [`PaceLayer`] for a client.

#[cfg(feature = "axum")]
mod axum;
mod body;
mod client;
mod discard;
mod future;
mod layer;
mod request;
mod response;
mod service;

pub use self::body::ResponseBody;
#[doc(hidden)]
pub use self::client::pushback::wait as pushback;
pub use self::client::{Pace, PaceFuture, PaceLayer};
pub use self::discard::{Discard, DiscardFuture, DiscardLayer};
pub use self::future::ResponseFuture;
pub use self::layer::RateLimitLayer;
pub use self::service::RateLimit;
