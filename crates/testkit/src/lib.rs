//! Real servers and clients for the tests and benchmarks. Everything listens on loopback, and stops
//! when it is dropped. A fault here is a failed test, so this crate panics freely.

mod certificates;
mod client;
mod cluster;
pub mod crowd;
mod durable;
mod imitation;
mod logs;
pub mod middleware;
mod postgres;
mod process;
mod relay;
mod server;
mod uploads;
mod workers;

use std::time::{Duration, Instant};

pub use crate::certificates::Certificates;
pub use crate::client::{Request, Response, get, post};
pub use crate::cluster::{Cluster, Sentinels};
pub use crate::durable::Durable;
pub use crate::imitation::Imitation;
pub use crate::logs::Logs;
pub use crate::postgres::{PgBouncer, Postgres};
pub use crate::process::{Process, example, free_port, program};
pub use crate::relay::{CommitFault, Relay};
pub use crate::server::Redis;
pub use crate::uploads::Uploads;
pub use crate::workers::Workers;

/// Long enough for a machine under load, so that only a real fault reaches it.
pub const TIMEOUT: Duration = Duration::from_secs(40);

/// Waits for something that another process or thread does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[macro_export]
macro_rules! assert_contains {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text: &str = &$text;
        $(assert!(text.contains($part), "{:?} is not in:\n{text}", $part);)+
    }};
}

/// The Rust snippets in the documents run as this item's doctests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/clients.md")]
#[doc = include_str!("../../../docs/library.md")]
struct Documents;
