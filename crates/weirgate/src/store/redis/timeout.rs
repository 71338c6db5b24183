//! What is failure, what is overload, and what is merely slow. It is settled here and nowhere else.
//!
//! - A Redis that answers within the deadline gives decisions. So the deadline is for each answer,
//!   and not for the handshake before it or for all the calls of a list.
//! - Only time lost in our own full queue is overload. That queue ends in the server's input, where a
//!   check can be held up behind our earlier ones.
//! - No load that a client can make switches limits off. So a server fails by its silence: one that
//!   is working through our calls is heard from all the time.
//!
//! All times are those of the [stopwatch](super::stopwatch).

use std::time::Duration;

/// With more checks than this waiting for one server, our own load may be what slows it.
const BUSY: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The check goes on waiting for its decision.
    Slow,
    /// The server counts as down, and the failure policy applies to all that waits for it.
    Failure,
    /// The check is refused under every policy. If it is charged later, that is taken back.
    Overload,
}

/// Where a check is, and how long it had been there when the server was last heard. Time after that
/// may yet prove to be the server's fault.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wait {
    Queued(Duration),
    Sent(Duration),
}

/// What is known of a server that keeps a check waiting.
#[derive(Clone, Copy, Debug)]
pub(super) struct ServerStatus {
    pub timeout: Duration,
    /// For how long it has owed an answer and said nothing.
    pub silence: Duration,
    /// What its last answer took.
    pub round_trip: Duration,
    /// The checks that are queued for it or unanswered.
    pub waiting: usize,
    /// Whether what it owes can take two round trips: a step of a handshake, or a call with the
    /// script's text, which is more than TCP sends at once.
    pub is_long_step: bool,
}

impl ServerStatus {
    pub fn has_failed(&self) -> bool {
        self.is_late(self.silence)
    }

    pub fn judge(&self, wait: Wait) -> Verdict {
        match wait {
            _ if self.has_failed() => Verdict::Failure,
            Wait::Queued(time) if time >= self.timeout && self.waiting > BUSY => Verdict::Overload,
            // Only a check behind a backlog gets this far. No caller waits without end.
            Wait::Queued(time) | Wait::Sent(time) if time >= 2 * self.timeout => Verdict::Overload,
            Wait::Queued(_) | Wait::Sent(_) => Verdict::Slow,
        }
    }

    /// Whether an answer that takes so long has missed the deadline. A distant server has little of it
    /// to spare, and a flood must not be able to use that up. So under load, the way there and back is
    /// not counted.
    pub fn is_late(&self, time: Duration) -> bool {
        let allowance =
            if self.waiting > BUSY || self.is_long_step { self.round_trip } else { Duration::ZERO };
        time >= self.timeout + allowance.min(self.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Failure, Overload, Slow};
    use super::*;

    #[test]
    fn each_wait_has_its_verdict() {
        let millis = Duration::from_millis;
        let queued = |time| Wait::Queued(millis(time));
        let sent = |time| Wait::Sent(millis(time));
        #[rustfmt::skip]
        let cases = [
            // With a deadline of 250 ms:          silence, round trip, waiting
            ("a near server answers",                       1,    1,      1, sent(0),     Slow),
            ("a near server hangs",                       250,    1,      1, sent(0),     Failure),
            ("it hangs under a flood",                    251,    1, 50_000, queued(0),   Failure),
            ("a hang is no overload before it is known",  240,    1, 50_000, queued(10),  Slow),
            ("a far server is about to answer",           249,  200,      1, sent(0),     Slow),
            ("a far server misses the deadline",          250,  200,      1, sent(0),     Failure),
            ("it needs two round trips for TLS",          449,  200,      1, queued(0),   Slow),
            ("it hangs in the middle of TLS",             450,  200,      1, queued(0),   Failure),
            ("a flood holds a far server up",             449,  200,   1000, sent(300),   Slow),
            ("a far server hangs under a flood",          450,  200,   1000, sent(0),     Failure),
            ("no server gets more than two deadlines",    500, 4000,   1000, sent(0),     Failure),
            ("a burst is worked off in time",               5,   20, 20_000, queued(249), Slow),
            ("a burst outlasts the deadline",               5,   20, 20_000, queued(250), Overload),
            ("it hangs while the queue is overdue",       270,   20, 20_000, queued(250), Failure),
            ("a few wait behind a slow answer",           100,  240,     64, queued(300), Slow),
            ("a throttled server works through a flood",  100,  499,   2000, sent(499),   Slow),
            ("it is too far behind with that",            100,  500,   2000, sent(500),   Overload),
            ("the last of that flood is no failure",      100, 3000,      1, sent(3000),  Overload),
        ];
        for (case, silence, round_trip, waiting, wait, expected) in cases {
            let status = ServerStatus {
                timeout: millis(250),
                silence: millis(silence),
                round_trip: millis(round_trip),
                waiting,
                is_long_step: case.contains("TLS"),
            };
            assert_eq!(status.judge(wait), expected, "{case}");
        }
    }
}
