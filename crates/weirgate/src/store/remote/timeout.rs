//! Whether a server is slow, overloaded or failed.
//!
//! - The timeout applies to each reply. It does not cover the handshake before a call, or all calls
//!   of a joined charge together.
//! - Only time spent behind this client's own checks is overload, whether in its queue or in the
//!   server's input buffer.
//! - Only silence is failure. A server that works through a backlog keeps replying, so a flood of
//!   requests cannot switch limits off.
//!
//! All times come from the [stopwatch](super::stopwatch).

use std::time::Duration;

/// With more checks than this waiting for one server, this client's own load may be what slows it.
const BUSY: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The check goes on waiting for its decision.
    Slow,
    /// The server counts as down, and the failure policy applies to all its checks.
    Failure,
    /// The check is refused under every policy. If the server charges it later, it is refunded.
    Overload,
}

/// Where a check waits, and how long it had waited at the server's last reply. Time since that
/// reply may yet turn out to be the server's failure.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wait {
    Queued(Duration),
    Sent(Duration),
}

/// The state of a server that keeps a check waiting.
#[derive(Clone, Copy, Debug)]
pub(super) struct ServerStatus {
    pub timeout: Duration,
    /// How long the server has been silent while a reply was due.
    pub silence: Duration,
    /// How long the last reply took.
    pub round_trip: Duration,
    /// How many jobs are queued or in flight.
    pub waiting: usize,
    /// Whether the next reply can take two round trips. A step of a handshake can, and so can a
    /// call with the script's text, which is more than TCP sends at once.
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
            // Only a check behind a backlog waits this long.
            Wait::Queued(time) | Wait::Sent(time) if time >= 2 * self.timeout => Verdict::Overload,
            Wait::Queued(_) | Wait::Sent(_) => Verdict::Slow,
        }
    }

    /// Whether a reply that takes `time` has timed out. A distant server has little time to spare,
    /// and a flood must not be able to use that up. So under load, the round trip does not count.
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
            // With a timeout of 250 ms:           silence, round trip, waiting
            ("a near server answers",                       1,    1,      1, sent(0),     Slow),
            ("a near server hangs",                       250,    1,      1, sent(0),     Failure),
            ("it hangs under a flood",                    251,    1, 50_000, queued(0),   Failure),
            ("a hang is no overload before it is known",  240,    1, 50_000, queued(10),  Slow),
            ("a far server is about to answer",           249,  200,      1, sent(0),     Slow),
            ("a far server misses the timeout",           250,  200,      1, sent(0),     Failure),
            ("it needs two round trips for TLS",          449,  200,      1, queued(0),   Slow),
            ("it hangs in the middle of TLS",             450,  200,      1, queued(0),   Failure),
            ("a flood holds a far server up",             449,  200,   1000, sent(300),   Slow),
            ("a far server hangs under a flood",          450,  200,   1000, sent(0),     Failure),
            ("no server gets more than two timeouts",     500, 4000,   1000, sent(0),     Failure),
            ("a burst is worked off in time",               5,   20, 20_000, queued(249), Slow),
            ("a burst outlasts the timeout",                5,   20, 20_000, queued(250), Overload),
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
