//! The clock of a tokio runtime, which tests can pause.

use std::pin::Pin;
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep};

use super::micros::micros;

/// Starts at the Unix time of its creation, and then follows the runtime's clock.
#[derive(Debug)]
pub(super) struct TokioClock {
    /// Lets threads outside the runtime, such as the cleanup thread, see the same time.
    runtime: Handle,
    origin: Instant,
    unix_origin: u64,
}

impl TokioClock {
    pub fn new(runtime: Handle) -> Self {
        let unix_origin = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { runtime, origin: Instant::now(), unix_origin }
    }

    #[inline(never)]
    pub fn micros(&self) -> u64 {
        let _guard = self.runtime.enter();
        self.unix_origin + micros(self.origin.elapsed())
    }

    pub fn alarm(&self, time: u64) -> Pin<Box<Sleep>> {
        let _guard = self.runtime.enter();
        let since_origin = Duration::from_micros(time.saturating_sub(self.unix_origin));
        Box::pin(tokio::time::sleep(since_origin.saturating_sub(self.origin.elapsed())))
    }
}
