//! What a server has yet to answer, and how much more it may be sent.

use std::collections::VecDeque;
use std::time::Duration;

use super::call::{self, Call};
use super::job::Job;

/// Counters under way: enough to fill a slow link, and few enough that a healthy Redis does them all
/// well within a deadline.
const WIDEST_WINDOW: usize = 2048;
/// So many flights leave for a near server without a backlog. Later jobs wait, and then share a call.
const USUAL_PIPELINES: usize = 2;
/// From this round trip on, waiting to share a call would cost a check more than it saves Redis.
const FAR: Duration = Duration::from_millis(5);

pub(super) struct InFlight {
    sent: VecDeque<Sent>,
    pipelines: usize,
    jobs: usize,
    counters: usize,
    /// How many counters may be under way.
    window: usize,
}

pub(super) struct Sent {
    pub call: Call,
    pub at: Duration,
    ends_pipeline: bool,
    /// Whether the next reply is to the `ASKING` before the call.
    is_asking: bool,
}

impl Default for InFlight {
    fn default() -> Self {
        Self { sent: VecDeque::new(), pipelines: 0, jobs: 0, counters: 0, window: WIDEST_WINDOW }
    }
}

impl InFlight {
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// When the first of the unanswered calls was sent.
    pub fn oldest(&self) -> Option<Duration> {
        self.sent.front().map(|sent| sent.at)
    }

    /// Whether the first of the unanswered calls has the script's text.
    pub fn is_sending_script(&self) -> bool {
        self.sent.front().is_some_and(|sent| sent.call.sends_script())
    }

    /// The unanswered jobs, and when each was sent.
    pub fn unanswered(&mut self) -> impl Iterator<Item = (&mut Job, Duration)> {
        self.sent
            .iter_mut()
            .flat_map(|Sent { call, at, .. }| call.jobs.iter_mut().map(|job| (&mut **job, *at)))
    }

    /// A lone job leaves at once, and a backlog earns more flights.
    pub fn has_room(&self, queued: usize, round_trip: Duration) -> bool {
        self.pipelines == 0
            || (self.counters < self.window && queued >= self.smallest_pipeline(round_trip))
    }

    /// How many jobs must join the queue before another flight can leave.
    pub fn jobs_wanted(&self, queued: usize, round_trip: Duration) -> usize {
        let smallest = self.smallest_pipeline(round_trip);
        if queued < smallest { smallest - queued } else { call::FULL }
    }

    fn smallest_pipeline(&self, round_trip: Duration) -> usize {
        if self.pipelines < USUAL_PIPELINES || round_trip >= FAR { 1 } else { call::FULL }
    }

    pub fn add_pipeline(&mut self, calls: Vec<Call>, now: Duration) {
        let count = calls.len();
        self.pipelines += usize::from(count > 0);
        for (number, call) in (1..).zip(calls) {
            self.jobs += call.jobs.len();
            self.counters += call.counters;
            let is_asking = call.is_asking();
            self.sent.push_back(Sent { call, at: now, ends_pipeline: number == count, is_asking });
        }
    }

    /// Whether the reply that has arrived is to an `ASKING`.
    pub fn take_reply_to_asking(&mut self) -> bool {
        self.sent.front_mut().is_some_and(|sent| std::mem::take(&mut sent.is_asking))
    }

    pub fn take_oldest(&mut self) -> Option<Sent> {
        let sent = self.sent.pop_front()?;
        self.pipelines -= usize::from(sent.ends_pipeline);
        self.jobs -= sent.call.jobs.len();
        self.counters -= sent.call.counters;
        Some(sent)
    }

    /// After a late answer the server gets one flight at a time. If our load was the cause, it is then
    /// on time again and the window opens. If not, it is then silent for a deadline, and fails.
    pub fn answered(&mut self, call: &Call, was_late: bool) {
        self.window = if was_late { 0 } else { WIDEST_WINDOW.min(self.window + call.counters) };
    }
}
