//! What is failure, what is overload, and what is merely slow. It is settled here and nowhere else.
//!
//! - A Redis that answers within the deadline gives decisions. So the deadline is for each answer,
//!   and not for the handshake before it or for all the calls of a list.
//! - Only time lost in our own full queue is overload. A check that has been sent gets its answer.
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
    /// The check is refused under every policy, without having been sent.
    Overload,
}

/// What is known of a server that keeps a check waiting.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub deadline: Duration,
    /// For how long it has owed an answer and said nothing.
    pub silence: Duration,
    /// What its last answer took.
    pub round_trip: Duration,
    /// The checks that are queued for it or unanswered.
    pub waiting: usize,
}

impl Patience {
    /// `queued` is how long the check had been in our queue when the server was last heard. Time after
    /// that may yet prove to be the server's fault.
    pub fn judge(&self, queued: Duration) -> Verdict {
        if self.is_late(self.silence) {
            Verdict::Failure
        } else if queued >= self.deadline && self.waiting > BUSY {
            Verdict::Overload
        } else {
            Verdict::Slow
        }
    }

    /// Whether an answer that takes so long has missed the deadline. A distant server has little of it
    /// to spare, and a flood must not be able to use that up. So under load, the way there and back is
    /// not counted.
    pub fn is_late(&self, time: Duration) -> bool {
        let allowance = if self.waiting > BUSY { self.round_trip } else { Duration::ZERO };
        time >= self.deadline + allowance.min(self.deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Failure, Overload, Slow};
    use super::*;

    #[test]
    fn each_wait_has_its_verdict() {
        #[rustfmt::skip]
        let cases = [
            // In milliseconds: silence, round trip, time in the queue. The deadline is 250.
            ("a near server answers",                       1,    1,    0,      1, Slow),
            ("a near server hangs",                       250,    1,    0,      1, Failure),
            ("it hangs under a flood",                    251,    1,    0, 50_000, Failure),
            ("a hang is no overload before it is known",  240,    1,   10, 50_000, Slow),
            ("a far server is about to answer",           249,  200,    0,      1, Slow),
            ("a far server misses the deadline",          250,  200,    0,      1, Failure),
            ("a flood holds a far server up",             449,  200,    0,   1000, Slow),
            ("a far server hangs under a flood",          450,  200,    0,   1000, Failure),
            ("no server gets more than two deadlines",    500, 4000,    0,   1000, Failure),
            ("a burst is worked off in time",               5,   20,  249, 20_000, Slow),
            ("a burst outlasts the deadline",               5,   20,  250, 20_000, Overload),
            ("a throttled server works through a flood",  100, 3000, 2000, 50_000, Overload),
            ("a few wait behind a slow answer",           100,  240,  300,     64, Slow),
            ("it hangs while the queue is overdue",       270,   20,  250, 20_000, Failure),
        ];
        let millis = Duration::from_millis;
        for (case, silence, round_trip, queued, waiting, expected) in cases {
            let patience = Patience {
                deadline: millis(250),
                silence: millis(silence),
                round_trip: millis(round_trip),
                waiting,
            };
            assert_eq!(patience.judge(millis(queued)), expected, "{case}");
        }
    }
}
