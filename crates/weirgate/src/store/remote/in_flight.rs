//! The calls that await a server's reply, and how many more may be sent.

use std::collections::VecDeque;
use std::time::Duration;

use super::call::{Call, FULL_PIPELINE};
use super::job::Job;

/// The most counters in flight: enough to fill a slow link, and few enough that a healthy server
/// handles them well within the timeout.
const MAX_WINDOW: usize = 2048;
/// From this round trip on, waiting to share a call would cost a check more than it saves the
/// server.
const FAR: Duration = Duration::from_millis(5);

pub(super) struct InFlight {
    sent: VecDeque<Sent>,
    pipelines: usize,
    jobs: usize,
    counters: usize,
    /// How many counters may be in flight.
    window: usize,
    eager_pipelines: usize,
}

pub(super) struct Sent {
    pub call: Call,
    pub at: Duration,
    ends_pipeline: bool,
}

impl InFlight {
    pub fn new(eager_pipelines: usize) -> Self {
        Self {
            sent: VecDeque::new(),
            pipelines: 0,
            jobs: 0,
            counters: 0,
            window: MAX_WINDOW,
            eager_pipelines,
        }
    }

    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// When the oldest call was sent.
    pub fn oldest(&self) -> Option<Duration> {
        self.sent.front().map(|sent| sent.at)
    }

    /// Whether the oldest call includes the script's text.
    pub fn is_sending_script(&self) -> bool {
        self.sent.front().is_some_and(|sent| sent.call.jobs.iter().any(|job| job.retry.with_script))
    }

    /// The jobs in flight, and when each was sent.
    pub fn jobs_mut(&mut self) -> impl Iterator<Item = (&mut Job, Duration)> {
        self.sent
            .iter_mut()
            .flat_map(|Sent { call, at, .. }| call.jobs.iter_mut().map(|job| (&mut **job, *at)))
    }

    /// Whether another pipeline may be sent. A single job goes at once, and a backlog goes in full
    /// pipelines.
    pub fn has_room(&self, queued: usize, round_trip: Duration) -> bool {
        self.pipelines == 0
            || (self.counters < self.window && queued >= self.min_pipeline(round_trip))
    }

    /// How many jobs must join the queue before another pipeline can be sent.
    pub fn jobs_wanted(&self, queued: usize, round_trip: Duration) -> usize {
        let min = self.min_pipeline(round_trip);
        if queued < min { min - queued } else { FULL_PIPELINE }
    }

    fn min_pipeline(&self, round_trip: Duration) -> usize {
        if self.pipelines < self.eager_pipelines || round_trip >= FAR { 1 } else { FULL_PIPELINE }
    }

    pub fn add_pipeline(&mut self, calls: Vec<Call>, now: Duration) {
        let count = calls.len();
        self.pipelines += usize::from(count > 0);
        for (number, call) in (1..).zip(calls) {
            self.jobs += call.jobs.len();
            self.counters += call.counters;
            self.sent.push_back(Sent { call, at: now, ends_pipeline: number == count });
        }
    }

    pub fn take_oldest(&mut self) -> Option<Sent> {
        let sent = self.sent.pop_front()?;
        self.pipelines -= usize::from(sent.ends_pipeline);
        self.jobs -= sent.call.jobs.len();
        self.counters -= sent.call.counters;
        Some(sent)
    }

    /// After a late reply the server gets one pipeline at a time. If this client's load was the
    /// cause, the server catches up and the window opens again. Otherwise the server stays silent
    /// for a whole timeout, and fails.
    pub fn adjust_window(&mut self, call: &Call, was_late: bool) {
        self.window = if was_late { 0 } else { MAX_WINDOW.min(self.window + call.counters) };
    }
}
