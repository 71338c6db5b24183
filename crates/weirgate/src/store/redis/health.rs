//! Logging changes of state, rather than each failed check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::{self, ErrorKind};
use crate::store::StoreError;

/// A server may fail some calls and answer others. Waiting this long keeps the log from flapping.
const QUIET: Duration = Duration::from_secs(1);
/// The error about a server that has never worked is repeated after the first of these times, and
/// then ever more rarely, up to the second.
const REMINDERS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(60)];

/// What is wrong with each failing server.
pub(super) type Failures = Arc<Mutex<BTreeMap<String, StoreError>>>;

pub(super) struct Health {
    server: String,
    failures: Failures,
    failing: Option<Failing>,
    /// Until then, the fault is likely to be in the set-up, and will not go away by itself.
    has_worked: bool,
    remind_after: Duration,
}

struct Failing {
    cause: String,
    fix: Option<&'static str>,
    is_full: bool,
    logged: Instant,
    last: Instant,
}

impl Health {
    pub fn new(server: String, failures: Failures) -> Self {
        Self { server, failures, failing: None, has_worked: false, remind_after: REMINDERS[0] }
    }

    /// `shown` is the cause without passwords.
    pub fn failed(&mut self, cause: &str, shown: String) -> StoreError {
        // A server may decide some calls although it is set up wrongly.
        self.has_worked &= !error::is_misconfiguration(cause);
        let is_full = ErrorKind::of(cause) == ErrorKind::Full;
        let fix = error::likely_fix(cause);
        let text = match fix.filter(|_| !self.has_worked && !is_full) {
            Some(fix) => format!("{}: {shown}; {fix}", self.server),
            None => format!("{}: {shown}", self.server),
        };
        let error = if is_full { StoreError::full(text) } else { StoreError::failed(text) };
        let now = Instant::now();
        match &mut self.failing {
            Some(failing) if failing.cause == shown || now < failing.logged + 5 * QUIET => {
                failing.last = now;
            }
            _ => {
                self.failures.lock().insert(self.server.clone(), error.clone());
                self.failing = Some(Failing { cause: shown, fix, is_full, logged: now, last: now });
                self.log();
            }
        }
        error
    }

    fn log(&self) {
        let Some(Failing { cause, fix, is_full, .. }) = &self.failing else { return };
        let server = &self.server;
        if *is_full {
            tracing::warn!(
                server,
                cause,
                fix,
                "Redis is full, so what it cannot record is counted locally, or refused under `deny`"
            );
        } else if self.has_worked {
            tracing::warn!(server, cause, "Redis is failing, so the failure policy applies");
        } else {
            tracing::error!(
                server,
                cause,
                fix,
                "Redis has never worked as it is set up, so the failure policy applies"
            );
        }
    }

    /// Repeats the error about a server that has never worked, if that is due.
    pub fn remind(&mut self, now: Instant) {
        if let Some(failing) = &mut self.failing
            && !self.has_worked
            && now >= failing.logged + self.remind_after
        {
            failing.logged = now;
            self.remind_after = REMINDERS[1].min(2 * self.remind_after);
            self.log();
        }
    }

    /// A call has been decided. A full server decides refusals too, so it has to have written.
    pub fn answered(&mut self, has_written: bool) {
        let is_over = |failing: &Failing| {
            failing.last.elapsed() >= QUIET && (has_written || !failing.is_full)
        };
        if self.failing.as_ref().is_some_and(is_over) {
            self.recovered();
        }
    }

    pub fn recovered(&mut self) {
        self.has_worked = true;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_has_never_worked_is_told_of_again_and_again() {
        let logs = testkit::Logs::capture();
        for (server, has_worked, expected) in [("new:1", false, 5), ("old:1", true, 1)] {
            let mut health = Health::new(server.into(), Failures::default());
            health.has_worked = has_worked;
            health.failed("Connection refused", "refused".into());
            let start = Instant::now();
            (0..180).for_each(|second| health.remind(start + second * Duration::from_secs(1)));

            // At once, and after 10, 30, 70 and 130 seconds.
            let lines = logs.with(server);
            assert_eq!(lines.len(), expected, "{lines:#?}");
            let is_loud = |line: &String| line.contains("ERROR") && line.contains("check the host");
            assert!(lines.iter().all(|line| is_loud(line) != has_worked), "{lines:#?}");
        }
    }
}
