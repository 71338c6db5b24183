//! Enforces the rules: their store, their reloading, and the two steps of each request.
//!
//! The gateway, forward auth, `check` and [`RulesLayer`](crate::RulesLayer) all
//! [evaluate](Evaluation::evaluate) a request into a permit or a rejection, and then
//! [settle](Evaluation::settle) the permit by the response.

mod accounts;
mod body_reader;
mod cost_readers;
pub mod decision_json;
mod evaluate;
mod instance;
mod issuer;
mod live;
mod memory;
mod monitor;
mod notifier;
mod rejected;
pub mod reload;
mod replicas;
mod respond;
mod screen;
mod settle;
pub mod store;
mod upkeep;
mod usage_event;
mod usage_option;

pub use self::body_reader::BodyReader;
pub use self::cost_readers::Charged;
pub use self::evaluate::{Evaluation, RequestHead, RequestLine};
pub use self::instance::Engine;
pub use self::issuer::Issuer;
pub use self::live::Live;
pub use self::monitor::{Monitor, Unmonitored};
pub use self::notifier::Notifier;
pub use self::rejected::Rejected;
pub use self::replicas::{Padded, Replica};
pub use self::respond::{Audience, add_cors, cors_origin, is_grpc, turn_into_grpc};
pub use self::screen::unknown_key;
pub use self::settle::{Responder, UpstreamOptions};
pub use self::usage_option::send_with_usage_option;
