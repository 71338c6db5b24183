//! Logging changes of state, rather than each failed check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::store::StoreError;

/// A full Redis fails admissions and answers refusals. Waiting this long keeps the log from flapping.
const QUIET: Duration = Duration::from_secs(1);

/// What is wrong with each failing server.
pub(super) type Failures = Arc<Mutex<BTreeMap<String, StoreError>>>;

pub(super) struct Health {
    server: String,
    failures: Failures,
    failing: Option<Failing>,
}

struct Failing {
    error: StoreError,
    logged: Instant,
    last: Instant,
}

impl Health {
    pub fn new(server: String, failures: Failures) -> Self {
        Self { server, failures, failing: None }
    }

    pub fn failed(&mut self, cause: &str) -> StoreError {
        let error = StoreError::failed(format_args!("{}: {cause}", self.server));
        let now = Instant::now();
        match &mut self.failing {
            Some(failing) if failing.error == error || now < failing.logged + 5 * QUIET => {
                failing.last = now;
            }
            _ => {
                tracing::warn!(
                    server = self.server,
                    cause,
                    "Redis is failing, so the failure policy applies"
                );
                self.failures.lock().insert(self.server.clone(), error.clone());
                self.failing = Some(Failing { error: error.clone(), logged: now, last: now });
            }
        }
        error
    }

    pub fn answered(&mut self) {
        if self.failing.as_ref().is_some_and(|failing| failing.last.elapsed() >= QUIET) {
            self.recovered();
        }
    }

    /// A replica takes connections too, and fails again at the next write.
    pub fn connected(&mut self) {
        if !self
            .failing
            .as_ref()
            .is_some_and(|failing| failing.error.to_string().contains("READONLY"))
        {
            self.recovered();
        }
    }

    pub fn recovered(&mut self) {
        if self.failing.take().is_some() {
            tracing::info!(server = self.server, "Redis is answering again");
            self.failures.lock().remove(&self.server);
        }
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        self.failures.lock().remove(&self.server);
    }
}
