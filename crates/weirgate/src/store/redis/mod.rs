//! The Redis store: its protocol, Lua scripts, discovery and diagnosis. Queueing, batching, timeouts
//! and reconnects are in [`remote`](super::remote).
//!
//! It routes to Cluster's slots and follows Sentinel by itself, because a general client retries, which
//! could charge twice. A counter is a string, which takes less memory and CPU than a sorted set, and
//! has a ceiling. The scripts keep to core Lua, which any hosted Redis has.

mod builder;
mod command;
mod config;
mod connection;
mod connector;
mod diagnosis;
mod discovery;
mod error;
mod handshake;
mod probe;
mod registry;
mod reply;
mod resp;
mod script;
#[cfg(test)]
mod simulation;
mod slots;
mod store;
mod tls;
mod url;
mod usage;

pub use self::builder::RedisStoreBuilder;
pub use self::store::RedisStore;
