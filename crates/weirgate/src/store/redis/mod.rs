//! The Redis store: its protocol, Lua scripts, discovery and diagnosis. Queueing, batching, timeouts
//! and reconnects are in [`remote`](super::remote).
//!
//! It routes to Cluster's slots and follows Sentinel by itself, because a general client retries, which
//! could charge twice. A counter is a string, which takes less memory and CPU than a sorted set, and
//! has a ceiling. The scripts keep to core Lua, which any hosted Redis has.
//!
//! # Stored format
//!
//! This is version 1. Later releases read it, so instances of different releases can share one Redis.
//!
//! The counter of one client under `100/1m`, in the limiter `api`, has a key such as
//! `weirgate:1:{0b8922c1…}:api:s60000000`. The form is `PREFIX:1:{DIGEST}:NAME:KP`.
//!
//! | Part | Is |
//! |---|---|
//! | `DIGEST` | 128 bits of the SHA-256 of the client's key and its kind, in hex. It is the Cluster hash tag |
//! | `NAME` | the limiter's or rule's name |
//! | `KP` | `s`, `f` or `b` for a sliding window, a fixed window or a bucket, and then the period in microseconds |
//! | | `c`, the window's start in seconds of Unix time, and the schedule: `c1797310800/month/15/America/New_York` |
//! | | `p` alone, for a concurrency limit |
//! | | `$` comes first in a quota of money. A `total` is a fixed window of 21,960 days |
//!
//! A value is a string of unsigned big-endian numbers. It is written together with its expiry. Times are in
//! microseconds since 1970. A value that does not fit this format counts as unused, and is replaced.
//!
//! | Bytes | Sliding window | Fixed window | Token bucket |
//! |---|---|---|---|
//! | 1 | `s` | `f` | `b` |
//! | 2 | a random generation, which keeps a refund from reaching a counter that was reset | the same | the same |
//! | 7 | when the newest entry ends | when the window ends | when it is full again, rounded up |
//! | 5 | the units in all entries | the units used | the ticks that were rounded up |
//! | 5 | the units in the newest entry | | the ticks in a microsecond |
//! | 2 | the number of older entries, which follow, oldest first | | |
//!
//! An older entry has one of two forms. The short one is 1 byte of units, and the low 5 bytes of its end. The
//! long one is a zero byte, 5 bytes of units, and 7 bytes of its end.
//!
//! A `c` key has the value of a fixed window, whose end is the key's own. A fixed window of money has 7 bytes
//! for its use, once 5 are too few.
//!
//! The value of a `p` key starts with `p`. Each lease follows, in the order of their ends: 7 bytes for its
//! end, and 7 for a random holder.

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
