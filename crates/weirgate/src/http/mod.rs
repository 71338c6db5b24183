//! Rate limiting for HTTP, on addresses and bytes, so that it suits any framework.
//!
//! Applications use [`Clients`], [`Headers`], [`Incoming`], [`Rejection`] and [`Settlement`] when they set
//! up middleware. To write middleware for another framework, implement [`Head`] for its request and
//! [`HeaderWriter`] for its headers, and put each request through a [`Gate`].

#[cfg(feature = "actix-web")]
mod actix;
mod clients;
mod drain;
mod forwarded;
mod gate;
mod head;
mod headers;
mod network;
mod policy;
mod rejection;
mod request;
mod warn_once;

pub use self::clients::Clients;
#[doc(hidden)]
pub use self::drain::{announces_body, drain};
pub use self::gate::Gate;
pub use self::head::Head;
pub use self::headers::{HeaderWriter, Headers, ResponseHeaders};
pub use self::network::Network;
pub use self::rejection::Rejection;
pub use self::request::Incoming;
pub use crate::limiter::Settlement;
