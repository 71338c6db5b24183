//! The client side of a store that lives outside this process, whatever its protocol.
//!
//! A store implements [`Connection`], and hands its batches to a [`Client`]. A batch then takes this
//! path:
//!
//! | Module | Job |
//! |---|---|
//! | `client` | answers from the `deny_cache`, or makes the batch a `job` if the queue has `capacity` |
//! | `driver` | takes the job to the store's own thread |
//! | `dispatcher` | routes the job to a server, and resends it if the server asks for that |
//! | `node` | queues the job for one server, reconnects, and fails fast while the server is down |
//! | `call`, `in_flight` | group the queued jobs into calls, and bound those that await a reply |
//! | `timeout` | tells a slow server from an overloaded one and a failed one |
//! | `complete` | gives each caller its result |
//!
//! A job is sent again only if the server says that it applied nothing. If a reply is lost, the job
//! fails, since it may have been charged.
//!
//! There is no timer for batching: a lone job leaves at once, and those that wait behind earlier calls
//! leave together. One thread reads the connections, so the store serves any runtime or none.
//!
//! The stores also share their `tls`, the form of a `diagnosis`, and the way to their `registry`.

mod address;
mod call;
mod capacity;
mod client;
mod complete;
mod connection;
mod context;
mod deny_cache;
mod diagnosis;
mod dispatcher;
mod driver;
mod health;
mod in_flight;
mod inbox;
mod job;
mod layout;
mod node;
mod reconnect;
mod registry;
mod snapshot;
mod stopwatch;
mod thread;
mod timeout;
mod tls;

pub(super) use self::address::Address;
pub(super) use self::client::Client;
pub(super) use self::connection::{
    BoxError, Connected, Connection, Destination, ErrorInfo, Outcome, Progress,
};
pub(super) use self::context::{Settings, step_timeout};
pub(super) use self::deny_cache::DenyCache;
pub use self::diagnosis::Diagnosis;
pub(super) use self::diagnosis::{Section, Severity};
pub(super) use self::job::{Job, Target};
pub(super) use self::layout::{ALL_SLOTS, Discovery, Layout, LayoutEvent, Shard, Slots, UNSERVED};
pub(super) use self::reconnect::RECONNECT_INTERVAL;
pub(super) use self::registry::{
    Action, Caller, Feed, Request, SharedBook, SharedStatus, Status, start_registry,
};
pub(super) use self::snapshot::Snapshot;
pub(super) use self::thread::{Task, spawn_thread};
pub(super) use self::tls::{Tls, TlsSettings, Verification};
