//! The arithmetic: state, time and cost in, a reading out. No locks, clock or I/O.
//!
//! Times are whole microseconds. The Lua in `store/redis` repeats these steps, and a differential
//! test holds the two together.

mod bucket;
mod calendar;
mod entries;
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
