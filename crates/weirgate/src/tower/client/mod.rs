//! The layer for clients.

mod future;
mod layer;
pub(super) mod pushback;
mod service;

pub use self::future::PaceFuture;
pub use self::layer::PaceLayer;
pub use self::service::Pace;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
