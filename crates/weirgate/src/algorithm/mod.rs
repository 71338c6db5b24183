//! The rate-limiting algorithms, as pure arithmetic with no locks, clock or I/O.
//!
//! A stored counter, a time and a cost go in, and a [`CounterState`] comes out. Times are whole
//! microseconds. The Lua scripts in `store/redis` repeat these steps, and a differential test
//! checks that the two agree.

mod bucket;
mod calendar;
mod entries;
mod eviction_hint;
mod eviction_score;
mod fixed;
mod log;
mod operation;
mod prepared;
mod rate;
#[cfg(feature = "state-file")]
pub(crate) mod saved;
mod sliding;
pub(crate) mod slots;
mod state;
mod stored;

pub(crate) use self::calendar::Window;
pub(crate) use self::entries::TIME_BITS;
pub(crate) use self::eviction_score::{Class, EvictionScore};
pub(crate) use self::operation::{Held, Mark, Operation, StoreId};
pub(crate) use self::prepared::PreparedQuota;
pub(crate) use self::rate::Span;
pub(crate) use self::state::{Cause, CounterState};
pub(crate) use self::stored::{Moment, StoredCounter, Term};
