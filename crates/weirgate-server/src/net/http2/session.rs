//! What the streams of one connection share: its places, and whether any is at work.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weirgate::Clock;
use weirgate_rules::config::Limits;

use crate::net::places::Place;

/// The time for a client to acknowledge that the connection is closing.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Session {
    pub place: Place,
    pub limits: Limits,
    pub clock: Clock,
    state: Mutex<State>,
}

struct State {
    /// The streams that have a place.
    streams: usize,
    activities: usize,
    /// When the last activity ended, or else when the connection opened.
    quiet_since: Duration,
    has_had_request: bool,
    /// When the last response was handed to the socket whole.
    last_answered: Option<Duration>,
}

impl Session {
    pub fn new(place: Place, limits: Limits, opened: Duration) -> Self {
        let state = State {
            streams: 0,
            activities: 0,
            quiet_since: opened,
            has_had_request: false,
            last_answered: None,
        };
        Self { place, limits, clock: Clock::default(), state: Mutex::new(state) }
    }

    /// The first stream has the connection's own place, so every client is served.
    pub fn try_add_stream(&self) -> bool {
        let mut state = self.state.lock();
        let has_place = state.streams == 0 || self.place.try_add_stream();
        state.streams += usize::from(has_place);
        has_place
    }

    pub fn remove_stream(&self) {
        let mut state = self.state.lock();
        state.streams -= 1;
        if state.streams > 0 {
            self.place.remove_stream();
        }
    }

    pub fn note_answered(&self) {
        self.state.lock().last_answered = Some(self.clock.now());
    }

    /// Whether the client may not yet have read all that was sent.
    pub fn may_be_reading(&self) -> bool {
        let last_answered = self.state.lock().last_answered;
        last_answered.is_some_and(|time| self.clock.now() < time + self.limits.discard_timeout)
    }

    /// Ends when there has been no request for too long. Pings and other frames do not count.
    pub async fn idle(&self) {
        let Limits { header_timeout, idle_timeout, .. } = self.limits;
        let patience =
            |state: &State| if state.has_had_request { idle_timeout } else { header_timeout };
        self.quiet_for(patience, header_timeout.min(idle_timeout)).await;
    }

    /// Ends when a connection that has been told to close has no more need to stay.
    pub async fn deserted(&self) {
        tokio::time::sleep(FAREWELL).await;
        self.quiet_for(|_| FAREWELL, FAREWELL).await;
    }

    /// `patience` is never less than `interval`.
    async fn quiet_for(&self, patience: impl Fn(&State) -> Duration, interval: Duration) {
        let time_left = || {
            let state = self.state.lock();
            if state.activities > 0 {
                return Some(interval);
            }
            (state.quiet_since + patience(&state)).checked_sub(self.clock.now())
        };
        while let Some(left) = time_left() {
            tokio::time::sleep(left.min(interval)).await;
        }
    }
}

/// A response or an upload that is under way. Each has a timer of its own.
pub(super) struct Activity(Arc<Session>);

impl Activity {
    pub fn new(session: &Arc<Session>) -> Self {
        let mut state = session.state.lock();
        state.activities += 1;
        state.has_had_request = true;
        session.place.set_busy(true);
        Self(session.clone())
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.activities -= 1;
        state.quiet_since = self.0.clock.now();
        self.0.place.set_busy(state.activities > 0);
    }
}
