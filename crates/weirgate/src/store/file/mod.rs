//! The shared file: an SQLite database in WAL mode, which the processes of one host open together.
//!
//! A check is one transaction. It runs on the caller's thread if the file's lock is free, and else waits in
//! `checks`. A commit goes to the operating system, so it survives its process. The thread in `upkeep` takes the
//! commits to the disk every second, and does all else that can be slow.

mod backend;
mod builder;
mod checks;
mod config;
mod counters;
mod error;
mod health;
mod link;
mod records;
mod schema;
mod store;
mod timeline;
mod upkeep;
mod usage;
mod wal;

pub use self::builder::FileStoreBuilder;
pub(crate) use self::link::{resume, suspend};
pub use self::store::FileStore;
