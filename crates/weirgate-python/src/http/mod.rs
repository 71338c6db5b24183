//! The library's tower layers, driven by ASGI or WSGI. So Python's refusals and headers are theirs.
//!
//! The layer's inner service is the Python application. An [`Exchange`] polls the layer, and tells its driver
//! what the layer is waiting for.

mod application;
mod exchange;
mod headers;
mod inbox;
mod layer;

pub use self::exchange::{Exchange, Step};
pub use self::layer::Layer;
