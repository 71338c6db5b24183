//! A simulated application. Times are in seconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// What the application does when all its workers are busy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Requests wait in order, as in front of gunicorn's sync workers.
    Backlog,
    /// Up to eight threads for each worker share the processors, and the rest wait.
    SharedCpu,
    /// It responds with an error at once.
    FailFast,
}

pub struct Upstream {
    kind: Kind,
    workers: usize,
    /// The running requests, by the value of `progress` at which each is done, in nanoseconds.
    running: BinaryHeap<Reverse<(u64, usize)>>,
    /// The work that a request that ran all along would have had.
    progress: f64,
    backlog: VecDeque<(usize, f64)>,
    now: f64,
    /// The part of the capacity in use, summed over time.
    pub busy: f64,
}

impl Upstream {
    pub fn new(kind: Kind, workers: usize) -> Self {
        let (running, backlog) = Default::default();
        Self { kind, workers, running, progress: 0.0, backlog, now: 0.0, busy: 0.0 }
    }

    pub fn advance(&mut self, now: f64) {
        let elapsed = now - self.now;
        self.progress += elapsed * self.speed();
        self.busy += elapsed * (self.running.len() as f64 / self.workers as f64).min(1.0);
        self.now = now;
    }

    pub fn set_workers(&mut self, workers: usize) {
        self.workers = workers;
        self.fill();
    }

    /// Returns false if the request fails at once.
    pub fn accept(&mut self, request: usize, work: f64) -> bool {
        if self.kind == Kind::FailFast && self.running.len() >= self.workers {
            return false;
        }
        self.backlog.push_back((request, work));
        self.fill();
        true
    }

    pub fn next_response(&self) -> f64 {
        self.running.peek().map_or(f64::INFINITY, |&Reverse((done, _))| {
            self.now + (done as f64 / 1e9 - self.progress).max(0.0) / self.speed()
        })
    }

    pub fn respond(&mut self) -> usize {
        let Reverse((_, request)) = self.running.pop().unwrap();
        self.fill();
        request
    }

    fn fill(&mut self) {
        let threads = self.workers * if self.kind == Kind::SharedCpu { 8 } else { 1 };
        while self.running.len() < threads
            && let Some((request, work)) = self.backlog.pop_front()
        {
            self.running.push(Reverse((((self.progress + work) * 1e9) as u64, request)));
        }
    }

    fn speed(&self) -> f64 {
        match self.kind {
            Kind::SharedCpu => (self.workers as f64 / self.running.len().max(1) as f64).min(1.0),
            _ => 1.0,
        }
    }
}
