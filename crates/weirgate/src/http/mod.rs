//! Rate limiting for HTTP, on addresses and bytes, so that it suits any framework.
//!
//! Applications meet [`Clients`], [`Headers`], [`Incoming`], [`Rejection`], [`Settlement`] and [`Bill`]
//! when they set up middleware. To write middleware for another framework, implement [`Head`] for its
//! request and [`HeaderWriter`] for its headers, and put each request through a [`Gate`].

#[cfg(feature = "actix-web")]
mod actix;
mod bill;
mod clients;
mod fields;
mod forwarded;
mod gate;
mod network;
mod pass;
mod policy;
mod rejection;
mod request;
mod terms;
mod warn_once;

pub use self::bill::Bill;
pub use self::clients::Clients;
pub use self::fields::{HeaderWriter, Headers, ResponseHeaders};
pub use self::gate::Gate;
pub use self::network::Network;
pub use self::pass::{Pass, Settlement};
pub use self::rejection::Rejection;
pub use self::request::{Head, Incoming};
