//! The queues in which paced and delayed checks wait their turn, one for each key.

mod by_key;
mod ticket;
mod turn;
mod waiters;

pub(super) use self::by_key::WaitQueues;
pub(super) use self::ticket::{Outlook, Ticket};
pub(super) use self::turn::{Full, Turn};
