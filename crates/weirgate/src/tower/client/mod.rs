//! The layer for clients.

mod config;
mod future;
mod layer;
pub(super) mod pushback;
#[cfg(feature = "reqwest")]
mod reqwest;
mod service;

pub use self::future::PaceFuture;
pub use self::layer::PaceLayer;
pub use self::service::Pace;
