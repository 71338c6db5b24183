//! The month's usage in brief. It takes a scan of the whole record, so one overview serves all callers for a while.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use weirgate_rules::engine::Engine;
use weirgate_rules::report::{Overview, Query, Report};

use super::slow::{Lane, pause_after};

/// The most clients of each kind that a list has.
pub const LISTED: usize = 50;
/// How long a caller waits for a new overview, before it gets the one before.
const TIMEOUT: Duration = Duration::from_millis(500);

/// However small the record is, a scan takes 256 calls to a shared store for each rule.
const MIN_SHARED_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Month(watch::Sender<State>);

#[derive(Clone, Default)]
pub struct State {
    /// The last overview, and when it was made.
    pub made: Option<(Timestamp, Arc<Overview>)>,
    /// Why the last attempt failed.
    pub error: Option<String>,
    is_under_way: bool,
    fresh_until: Option<Instant>,
}

impl Month {
    pub async fn get(&self, engine: &Arc<Engine>) -> State {
        let begins = self.0.send_if_modified(|state| {
            let is_due =
                !state.is_under_way && state.fresh_until.is_none_or(|it| it <= Instant::now());
            state.is_under_way |= is_due;
            is_due
        });
        if begins {
            tokio::spawn(make(self.0.clone(), engine.clone()));
            let mut states = self.0.subscribe();
            _ = tokio::time::timeout(TIMEOUT, states.wait_for(|state| !state.is_under_way)).await;
        }
        self.0.borrow().clone()
    }
}

async fn make(states: watch::Sender<State>, engine: Arc<Engine>) {
    let (time, is_shared) = (Timestamp::now(), engine.store.is_shared());
    let job = async move {
        Report::make(Query::default(), &engine, &engine.live()).await.map(|it| it.overview(LISTED))
    };
    let made = Lane::default().run(job).await.flatten();
    states.send_modify(|state| {
        let pause = pause_after(made.as_ref().map_or(0, |overview| overview.lines_read));
        let pause = if is_shared { pause.max(MIN_SHARED_PAUSE) } else { pause };
        (state.is_under_way, state.fresh_until) = (false, Some(Instant::now() + pause));
        state.error = made.as_ref().err().map(|problem| problem.detail.to_string());
        state.made = made.ok().map(|overview| (time, overview.into())).or(state.made.take());
    });
}
