//! Envoy's rate limit messages, and which rule each descriptor matches. `weirgate envoy` and
//! `weirgate check` share this module.

mod json;
pub mod message;
mod target;
mod text;
mod tree;
mod unit;

pub use self::json::{read_descriptor, read_request};
pub use self::target::{Target, for_sent_limits, key_of_descriptor, key_of_value, targets};
pub use self::text::{Name, network_error, parse};
pub use self::tree::{Counted, Domain, Domains, Level, Node, RateLimit, domain_named};
pub use self::unit::Unit;

/// The most descriptors in one request.
pub const MAX_DESCRIPTORS: usize = 256;
/// The most entries in one descriptor, and so the deepest nesting in a file.
pub const MAX_ENTRIES: usize = 32;
