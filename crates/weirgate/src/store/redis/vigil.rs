//! Staying awake for the answer of a Redis on the same machine.
//!
//! Such a server answers in less time than it takes to put a thread to sleep and wake it. So a lone
//! caller looks for its answer again and again, and lets other tasks and threads run in between.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

/// A server is near if it has ever answered in this time. Across a network, hardly any does.
const NEAR: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_micros(200);
/// So many lone callers sleep after one has watched in vain, as on a machine with no core to spare.
const REST: u32 = 64;

#[derive(Default)]
pub(super) struct Vigil {
    resting: AtomicU32,
}

impl Vigil {
    pub fn is_worth_it(&self, best_round_trip: Duration) -> bool {
        best_round_trip <= NEAR
            && self.resting.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    /// Returns when `has_come` says so, or after a short time.
    pub async fn keep(&self, mut has_come: impl FnMut() -> bool) {
        let start = Instant::now();
        poll_fn(|cx| {
            if has_come() {
                return Poll::Ready(());
            }
            // The server, or the store's thread, may be waiting for this very core.
            std::thread::yield_now();
            if start.elapsed() > LONGEST {
                self.resting.store(REST, Relaxed);
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }
}
