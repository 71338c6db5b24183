//! A server's health, and logging its changes rather than each failed check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::ErrorInfo;
use crate::store::StoreError;

/// A server counts as recovered after this long without an error, so the log does not flap.
const QUIET: Duration = Duration::from_secs(1);
/// The first and the longest interval at which the error of a server that has never worked is
/// repeated.
const REMINDERS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(60)];

/// The error of each failing server, by its address.
pub(super) type Failures = Arc<Mutex<BTreeMap<String, StoreError>>>;

pub(super) struct Health {
    /// The kind of server, such as `Redis`.
    kind: &'static str,
    server: String,
    failures: Failures,
    failing: Option<Failing>,
    /// Until the server has worked once, an error is likely to be a misconfiguration.
    has_worked: bool,
    remind_after: Duration,
}

struct Failing {
    error: ErrorInfo,
    logged: Instant,
    last: Instant,
}

impl Health {
    pub fn new(kind: &'static str, server: String, failures: Failures) -> Self {
        Self {
            kind,
            server,
            failures,
            failing: None,
            has_worked: false,
            remind_after: REMINDERS[0],
        }
    }

    /// Returns the error for the callers.
    pub fn record_failure(&mut self, info: ErrorInfo) -> StoreError {
        // A misconfigured server may still decide some calls.
        self.has_worked &= !info.is_misconfiguration;
        let text = match info.fix.filter(|_| !self.has_worked && !info.is_full) {
            Some(fix) => format!("{}: {}; {fix}", self.server, info.message),
            None => format!("{}: {}", self.server, info.message),
        };
        let error = if info.is_full { StoreError::full(text) } else { StoreError::failed(text) };
        let now = Instant::now();
        match &mut self.failing {
            Some(failing)
                if failing.error.message == info.message || now < failing.logged + 5 * QUIET =>
            {
                failing.last = now;
            }
            _ => {
                self.failures.lock().insert(self.server.clone(), error.clone());
                self.failing = Some(Failing { error: info, logged: now, last: now });
                self.log();
            }
        }
        error
    }

    fn log(&self) {
        let Self { kind, server, failing: Some(failing), .. } = self else { return };
        let ErrorInfo { message: cause, fix, is_full, .. } = &failing.error;
        if *is_full {
            tracing::warn!(
                server,
                cause,
                fix,
                "{kind} is full, so what it cannot record is counted locally, or refused under `deny`"
            );
        } else if self.has_worked {
            tracing::warn!(server, cause, "{kind} is failing, so the failure policy applies");
        } else {
            tracing::error!(
                server,
                cause,
                fix,
                "{kind} has never worked as it is set up, so the failure policy applies"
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

    /// Notes a decided call. A full server still decides refusals, so only a write shows that it
    /// has room again.
    pub fn record_success(&mut self, has_written: bool) {
        let is_over = |failing: &Failing| {
            failing.last.elapsed() >= QUIET && (has_written || !failing.error.is_full)
        };
        if self.failing.as_ref().is_some_and(is_over) {
            self.recover();
        }
    }

    pub fn recover(&mut self) {
        self.has_worked = true;
        if self.failing.take().is_some() {
            tracing::info!(server = self.server, "{} is answering again", self.kind);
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
    fn only_a_server_that_has_never_worked_is_logged_repeatedly() {
        let logs = testkit::Logs::capture();
        for (server, has_worked, expected) in [("new:1", false, 5), ("old:1", true, 1)] {
            let mut health = Health::new("Redis", server.into(), Failures::default());
            health.has_worked = has_worked;
            health.record_failure(ErrorInfo {
                message: "refused".into(),
                fix: Some("check the host"),
                is_full: false,
                is_misconfiguration: false,
            });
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
