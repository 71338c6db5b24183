//! Noticing that an idle connection has been dropped without a word, before a check needs it.

use std::time::{Duration, Instant};

use redis::{Cmd, Value};

/// It is also short enough that no gateway on the way takes the connection for idle.
const EVERY: Duration = Duration::from_secs(2);

pub(super) struct Heartbeat {
    command: &'static str,
    /// When the server was last heard.
    quiet_since: Instant,
    /// When the beat that is unanswered was sent, by the stopwatch. No call is ahead of it.
    pub sent: Option<Duration>,
}

impl Heartbeat {
    pub fn new() -> Self {
        // Providers that charge by the command do not count this one.
        Self { command: "PING", quiet_since: Instant::now(), sent: None }
    }

    pub fn heard(&mut self, now: Instant) {
        self.quiet_since = now;
    }

    /// The command to send on an idle connection, if one is due.
    pub fn take_due(&mut self, now: Instant, stopwatch: Duration) -> Option<Cmd> {
        let is_due = self.sent.is_none() && now >= self.quiet_since + EVERY;
        is_due.then(|| {
            self.sent = Some(stopwatch);
            redis::cmd(self.command)
        })
    }

    /// Takes the reply if it is to a beat. An error shows as well that the connection works.
    pub fn take_reply(&mut self, reply: &Value) -> bool {
        let is_ours = self.sent.take().is_some();
        // A user who may run the script may run this, so the server's ACL log stays quiet.
        if is_ours && matches!(reply, Value::ServerError(error) if error.code() == "NOPERM") {
            self.command = "TIME";
        }
        is_ours
    }
}
