//! The wait queues of paced and delayed checks, one for each key.

mod by_key;
mod state;
mod ticket;
mod waiter;

pub(super) use self::by_key::WaitQueues;
pub(super) use self::ticket::{Forecast, Ticket};
pub(super) use self::waiter::{Full, Waiter};
