//! Envoy's descriptors: its messages, and which rule each descriptor meets. Serving and checking share this.

mod json;
pub mod message;
mod target;
mod text;
mod tree;
mod unit;

pub use self::json::{read_descriptor, read_request};
pub use self::target::{Target, for_sent_limits, key_of_descriptor, key_of_value, targets};
pub use self::text::{Name, against_network, parse};
pub use self::tree::{Counted, Domain, Domains, Level, Node, RateLimit, domain_named};
pub use self::unit::Unit;

/// In one request.
pub const MAX_DESCRIPTORS: usize = 256;
/// In one descriptor, and so the deepest nesting of a file.
pub const MAX_ENTRIES: usize = 32;
