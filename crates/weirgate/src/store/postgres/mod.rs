//! The PostgreSQL store. Queueing, batching, timeouts and reconnects are in [`remote`](super::remote).
//!
//! The database only locks and stores, and the memory store's code decides. So each kind of write is one
//! transaction of two round trips: lock and read, then write and commit. The locks are advisory ones, which
//! also cover rows that do not exist yet, and write nothing.
//!
//! Nothing outlives a transaction: no prepared statement, `SET`, `LISTEN` or lock. So a pooler may give each
//! transaction another server connection.

mod builder;
mod config;
mod connection;
mod counters;
mod diagnosis;
mod error;
mod follower;
mod records;
mod schema;
mod session;
mod store;
mod url;
mod usage;
mod worker;

pub use self::builder::PostgresStoreBuilder;
pub use self::store::PostgresStore;
