//! The PostgreSQL store. Queueing, batching, timeouts and reconnects are in [`remote`](super::remote).
//!
//! The database only locks and stores, and the memory store's code decides. So each kind of write is one
//! transaction of two round trips: lock and read, then write and commit. The locks are advisory ones, which
//! also cover rows that do not exist yet, and write nothing.
//!
//! Nothing outlives a transaction: no prepared statement, `SET`, `LISTEN` or lock. So a pooler may give each
//! transaction another server connection.
//!
//! # Stored format
//!
//! This is version 1, and `schema.sql` makes it. docs/stores.md describes `usage`. In the other tables, times
//! are microseconds of Unix time.
//!
//! | Table | Columns |
//! |---|---|
//! | `schema_version` | one row, with the `version`, and this store's `source` |
//! | `counters` | `id`, which is the key's digest in 16 bytes and then `NAME:KIND`; `state`, the bytes of a `Counter`; and `expires` |
//! | `records` | the `kind`, `field` and `value` of a ban, an override, an account or an event; `id`, the SHA-256 of the field; when it `ends` and `expires`; and the `version` of its last change. A removed record has no value, and its row goes after 10 minutes |
//! | `usage_days` | how many `clients` a `rule` has on a `day` |
//! | `usage_writers` | for the `id` of each process, its `last_batch` of usage and that batch's `day`, so that no batch counts twice |
//!
//! In counters and usage, a rule's name of over 1,000 bytes, or with a zero byte, is stored as its SHA-256.
//! Weirgate also takes advisory locks, whose 64-bit keys are hashes. A transaction holds at most 255 of them.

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
