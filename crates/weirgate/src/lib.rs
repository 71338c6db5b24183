//! Exact rate limiting, in memory or shared through a file, Redis or PostgreSQL.
//!
//! ```
//! use weirgate::Limiter;
//!
//! let limiter = Limiter::new("api", "5/10s".parse()?);
//!
//! let decision = limiter.check("alice").wait(); // or .await
//! assert!(decision.is_allowed());
//! assert_eq!(decision.remaining(), 4);
//! # Ok::<(), weirgate::Error>(())
//! ```
//!
//! A [`Limiter`] counts each [`Key`] against one or more [`Quota`]s. There are two ways to ask it:
//!
//! | Call | Returns | For |
//! |---|---|---|
//! | [`check`](Limiter::check) | a [`Decision`] | a cost that is known now. It is the fastest |
//! | [`acquire`](Limiter::acquire) | a [`Permit`] or a [`Refusal`] | a cost that is known later, a refund, or a concurrency limit such as `4 at once` |
//!
//! A [`Capacity`] is what all keys have together. The limiter can find it by itself, and shares it fairly.
//!
//! A [`Charge`] adds costs, plans, several limiters at once, and waiting. [`Bans`] and
//! [`Override`]s make exceptions for single keys. The adapters in [`pacing`] keep a stream or a
//! socket to a quota.
//!
//! To bill clients, keep a [`UsageRecord`], group their keys in an [`Account`], and count [`Dollars`].
//!
//! # Promises
//!
//! 1. **Never over.** However many threads or instances ask at once, no more passes than the quota
//!    allows. The exceptions are a store that fails or is full, when each process counts by itself;
//!    writes that Redis loses; an eviction at the memory cap; and the last second before a crash with a
//!    state file.
//! 2. **A refusal costs nothing**, also when other limits on the same request had room. It may start
//!    a ban.
//! 3. **The stated wait is enough.** A client that waits the time it was told is admitted, unless others
//!    spent its quota. The wait for a concurrency slot is only a hint.
//! 4. **The stores agree.** The same calls at the same instants get the same decisions.
//! 5. **State is bounded and cleans itself.** There is no idle timeout to tune and nothing to start.
//! 6. **The limiter is never the outage.** Every wait for the store has a deadline, and no input
//!    panics.
//!
//! # Features
//!
//! None is on by default, so the crate brings no async runtime.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum` | `RateLimitLayer`, which finds the peer's address and the route under axum, and extractors |
//! | `tonic` | the layer, which finds the peer's address under tonic |
//! | `tower` | the layer alone, for plain hyper, and `PaceLayer` for clients |
//! | `reqwest` | `PaceLayer::send`, for a reqwest client |
//! | `redis` | `RedisStore`: one server, TLS, Cluster and Sentinel |
//! | `postgres` | `PostgresStore` |
//! | `shared-file` | `FileStore`, which the processes of one host share with no server |
//! | `calendar` | quotas such as `10000/month in America/New_York` |
//! | `state-file` | a `MemoryStore` that outlives its process |
//! | `serde` | quotas and other settings from your configuration, and decisions that serialise |
//! | `tokio` | `Clock::tokio` for tests, and `Charge::pace_io` |
//! | `uuid` | a `Uuid` as a key |
//! | `actix-web` | extractors and errors for actix-web. The crate `weirgate-actix` turns it on |
//! | `http` | the parts for writing middleware for another framework |

mod algorithm;
mod aside;
mod background;
mod capacity;
mod clock;
mod decision;
mod error;
mod flush;
#[cfg(feature = "shared-file")]
#[doc(hidden)]
pub mod fork;
#[cfg(feature = "http")]
pub mod http;
mod key;
mod limiter;
mod money;
mod name;
pub mod pacing;
mod pending;
#[cfg_attr(not(feature = "shared-file"), allow(dead_code, reason = "only `fork` uses all of it"))]
mod per_process;
mod quota;
mod reused;
#[cfg(feature = "serde")]
mod serde;
pub mod store;
mod timer;
#[cfg(feature = "tower")]
pub mod tower;

pub use crate::capacity::{Capacity, CapacityStatus, ClientShare};
pub use crate::clock::{Clock, ManualClock};
pub use crate::decision::{Decision, QuotaStatus, Reason};
pub use crate::error::Error;
pub use crate::flush::flush;
pub use crate::key::{Key, KeyDigest};
#[doc(hidden)]
pub use crate::limiter::Crossing;
pub use crate::limiter::shape as charge;
pub use crate::limiter::{
    Bans, Charge, Event, Limiter, OnStoreFailure, Outcome, Permit, Refusal, Settling,
};
pub use crate::money::Dollars;
pub use crate::pending::Pending;
pub use crate::quota::{Algorithm, Quota};
#[cfg(feature = "shared-file")]
pub use crate::store::file::FileStore;
pub use crate::store::memory::MemoryStore;
#[cfg(feature = "postgres")]
pub use crate::store::postgres::PostgresStore;
#[cfg(feature = "redis")]
pub use crate::store::redis::RedisStore;
pub use crate::store::{Account, Ban, Day, Override, Registry, Usage, UsageRecord};
#[cfg(feature = "tower")]
pub use crate::tower::{PaceLayer, RateLimitLayer};
