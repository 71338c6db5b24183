//! Limiters, and the path of a charge from its check to its settlement.
//!
//! A charge whose counters are all in memory takes the `fast_path`. Any other is a `transaction`.

mod backlog;
mod bans;
mod billing;
mod carry;
mod charge;
mod delay;
mod event;
mod exhausted;
mod failure;
mod fast_path;
mod handle;
mod item;
mod keys;
mod leases;
mod list;
mod next_batch;
mod offences;
mod outage;
mod pace;
mod part;
mod permit;
mod plans;
mod pool;
mod queue;
mod quotas;
mod receipt;
mod reconcile;
mod recorder;
mod refusal;
mod report;
mod reservation;
mod settings;
pub mod shape;
mod start;
mod tally;
mod thresholds;
mod transaction;

pub use self::bans::Bans;
pub use self::charge::Charge;
pub use self::event::{Event, Outcome};
pub use self::failure::OnStoreFailure;
pub use self::handle::Limiter;
pub use self::permit::{Permit, Settling};
pub use self::refusal::Refusal;
#[cfg(feature = "http")]
pub use self::reservation::Settlement;
pub use self::thresholds::Crossing;
