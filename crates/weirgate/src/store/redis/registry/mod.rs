//! Bans and overrides in Redis.
//!
//! A separate thread subscribes to changes and reads them into the cache, so checks never wait for
//! a record. Redis does not announce data loss, so the thread also polls for that, and writes lost
//! records back.
//!
//! Each change has a version, and the later one wins. A removal leaves a tombstone with its version. An
//! offence is one script, so instances that race agree on it.
//!
//! # Stored format
//!
//! Overrides, bans, accounts and events are stored in these keys:
//!
//! | Key | Is |
//! |---|---|
//! | `PREFIX:1:{registry}:o`, `…:x`, `…:a`, `…:e` | a hash for each of the four. Its empty field has a number that is new whenever the hash is, and whenever records are restored |
//! | the same with `:changes` | a sorted set of its fields, by the version of their last change. Each stays for at least 10 minutes, and for 30 days if it was removed or replaced |
//! | the same with `:expiries` | a sorted set of its fields, by when they are forgotten |
//! | `PREFIX:1:{registry}:marker` | a hash that never expires, and whose absence shows a loss. `id` is when it was made, and `seen` when it was last asked for. `lost`, `overrides` and `bans` are the report. `follows` is the `id` of the marker that was lost |
//! | `PREFIX:1:registry` | the channel. A message is the name of the hash that has changed |
//!
//! `store/registry/stored.rs` has the fields and values of those hashes.

mod call;
mod follower;
mod loss;
mod session;
mod tombstones;
mod topic_sync;

use std::sync::Arc;

use self::follower::Follower;
use super::config::{Config, THREAD_NAME};
use super::connection::RedisConnection;
use super::discovery::Directory;
use super::usage::RedisBook;
use crate::store::Registry;
use crate::store::remote::{Client, start_registry};

pub(super) fn start(
    config: Arc<Config>,
    directory: Directory,
    client: Arc<Client<RedisConnection>>,
) -> Registry {
    let (clock, timeout) = (config.clock.clone(), config.connector.timeout);
    let for_book = (config.clone(), directory.clone(), client.clone());
    let book =
        |registry| Arc::new(RedisBook::new(for_book.0, for_book.1, for_book.2, registry)) as _;
    start_registry(THREAD_NAME, clock, timeout, book, async move |feed| {
        Follower::new(config, directory, feed).run().await;
        // The client keeps discovery running, also after the store itself has been dropped.
        drop(client);
    })
}
