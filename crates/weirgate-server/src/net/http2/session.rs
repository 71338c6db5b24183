//! The state that an HTTP/2 connection's streams share: slots, activity and idle timeouts.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weirgate::Clock;
use weirgate_rules::config::Limits;

use crate::net::slots::ConnectionSlot;

/// How long a client has to acknowledge GOAWAY.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Session {
    pub slot: ConnectionSlot,
    pub limits: Limits,
    pub clock: Clock,
    state: Mutex<State>,
}

struct State {
    /// The number of streams that hold a slot.
    streams: usize,
    activities: usize,
    /// When the last activity ended, or else when the connection opened.
    idle_since: Duration,
    has_had_request: bool,
    /// When a response was last written completely.
    last_response: Option<Duration>,
}

impl Session {
    pub fn new(slot: ConnectionSlot, limits: Limits, opened: Duration) -> Self {
        let state = State {
            streams: 0,
            activities: 0,
            idle_since: opened,
            has_had_request: false,
            last_response: None,
        };
        Self { slot, limits, clock: Clock::default(), state: Mutex::new(state) }
    }

    /// Takes a slot for a stream. The first stream uses the connection's slot, so it always
    /// succeeds.
    pub fn try_add_stream(&self) -> bool {
        let mut state = self.state.lock();
        let has_slot = state.streams == 0 || self.slot.try_add_stream();
        state.streams += usize::from(has_slot);
        has_slot
    }

    pub fn remove_stream(&self) {
        let mut state = self.state.lock();
        state.streams -= 1;
        if state.streams > 0 {
            self.slot.remove_stream();
        }
    }

    pub fn note_response_sent(&self) {
        self.state.lock().last_response = Some(self.clock.now());
    }

    /// Whether the client may not yet have read all that was sent.
    pub fn may_be_reading(&self) -> bool {
        let last_response = self.state.lock().last_response;
        last_response.is_some_and(|time| self.clock.now() < time + self.limits.discard_timeout)
    }

    /// Completes when there has been no request for too long. Pings and other frames do not count.
    pub async fn idle(&self) {
        let Limits { header_timeout, idle_timeout, .. } = self.limits;
        let timeout =
            |state: &State| if state.has_had_request { idle_timeout } else { header_timeout };
        self.idle_for(timeout, header_timeout.min(idle_timeout)).await;
    }

    /// Completes when the connection has been idle for [`GOAWAY_TIMEOUT`] after GOAWAY.
    pub async fn goaway_timed_out(&self) {
        tokio::time::sleep(GOAWAY_TIMEOUT).await;
        self.idle_for(|_| GOAWAY_TIMEOUT, GOAWAY_TIMEOUT).await;
    }

    /// Completes after `timeout` without activity. `timeout` must not be less than `interval`.
    async fn idle_for(&self, timeout: impl Fn(&State) -> Duration, interval: Duration) {
        let time_left = || {
            let state = self.state.lock();
            if state.activities > 0 {
                return Some(interval);
            }
            (state.idle_since + timeout(&state)).checked_sub(self.clock.now())
        };
        while let Some(left) = time_left() {
            tokio::time::sleep(left.min(interval)).await;
        }
    }
}

/// Marks the connection as busy while a response or an upload, with its own timeout, is in
/// progress.
pub(super) struct Activity(Arc<Session>);

impl Activity {
    pub fn new(session: &Arc<Session>) -> Self {
        let mut state = session.state.lock();
        state.activities += 1;
        state.has_had_request = true;
        session.slot.set_busy(true);
        Self(session.clone())
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.activities -= 1;
        state.idle_since = self.0.clock.now();
        self.0.slot.set_busy(state.activities > 0);
    }
}
