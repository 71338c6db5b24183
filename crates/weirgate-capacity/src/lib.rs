//! Who goes next, and how many may go at once. This is a part of the `weirgate` crate, which has the
//! API for applications.
//!
//! Nothing here reads a clock, takes a lock or waits. Every call is told the time in microseconds, so
//! the tests run hours of overload in a moment.

mod controller;
mod decay;
mod queue;
mod scheduler;
#[cfg(test)]
mod simulation;

pub use crate::controller::Outcome;
pub use crate::queue::{ClientUse, MAX_CLIENTS, Request, Shed};
pub use crate::scheduler::{Scheduler, Slot, Supply};
