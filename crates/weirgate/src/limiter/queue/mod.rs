//! Where requests wait: for a key's own quota when they are paced or delayed, or for a capacity.
//!
//! It is one fair queue in all three cases. That of a key has a single client, so it keeps their order.

mod by_key;
mod state;
mod ticket;
mod waiter;

pub(super) use self::by_key::WaitQueues;
pub(super) use self::state::Queue;
pub(super) use self::ticket::{Forecast, Ticket};
pub(super) use self::waiter::{Full, Waiter};
