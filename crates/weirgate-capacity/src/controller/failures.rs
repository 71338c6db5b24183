//! Finds the capacity of an upstream that fails fast when it is full.
//!
//! Such an upstream never gets slower, so its errors are the only sign. But errors have other causes, and a
//! client can provoke them. So they count only if they stop below some concurrency, and go on above it.

use super::in_flight::Flight;
use crate::decay::{Average, SECOND, micros, seconds};

/// How many requests are judged together.
const ROUND: f64 = 16.0;
/// The share of failures, above the usual one, that is worth a test.
const SUSPICIOUS: f64 = 0.2;
/// A probe costs a heavy client an error, so there is at most one in this time.
const PROBE_EVERY: u64 = SECOND / 2;
const FORGET_AFTER: u64 = 10 * SECOND;

/// Failures come fast and successes late, so a request counts as a success until it fails.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    starts: f64,
    failures: f64,
    /// The fewest requests that were running when one failed.
    least_running: Option<usize>,
}

impl Tally {
    fn share(self) -> f64 {
        (self.failures / self.starts.max(1.0)).min(1.0)
    }
}

/// The concurrency beyond which requests fail.
#[derive(Debug)]
struct Wall {
    limit: usize,
    /// When it was last lowered.
    since: u64,
    /// The limit before the failures that have lowered it.
    origin: usize,
    /// The requests beyond it.
    beyond: Tally,
    is_proven: bool,
    probe: Option<Probe>,
    next_probe: u64,
    starts_since_probe: u32,
    last_reached: u64,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    extra: usize,
    /// When the probe will have succeeded, once the extra slots are in use.
    ends: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Failures {
    /// The share of failures that concurrency does not explain.
    background: f64,
    /// The time that a failure takes, in seconds.
    latency: Average,
    round: Tally,
    round_began: u64,
    wall: Option<Wall>,
    /// When to doubt that the failures have nothing to do with concurrency.
    retest: Option<u64>,
    false_alarms: u32,
}

impl Failures {
    pub fn limit(&self) -> Option<usize> {
        self.wall.as_ref().map(|wall| wall.limit)
    }

    /// Only heavy clients are used for probes.
    pub fn limit_with_probe(&self) -> Option<usize> {
        self.wall.as_ref().map(|wall| wall.limit + wall.probe.map_or(0, |probe| probe.extra))
    }

    pub fn is_proven(&self) -> bool {
        self.wall.as_ref().is_some_and(|wall| wall.is_proven)
    }

    pub fn advance(&mut self, running: usize, now: u64) {
        let Some(wall) = &mut self.wall else { return };
        if running >= wall.limit {
            wall.last_reached = now;
        }
        match wall.probe {
            _ if now > wall.last_reached + FORGET_AFTER => self.wall = None,
            _ if !wall.is_proven && running > 4 * wall.origin + 4 => self.wall = None,
            Some(Probe { extra, ends: Some(ends) }) if now >= ends => {
                wall.limit += extra;
                wall.beyond = Tally::default();
                wall.probe =
                    Some(Probe { extra: (2 * extra).min(wall.limit.div_ceil(4)), ends: None });
            }
            None if now >= wall.next_probe && wall.starts_since_probe >= 2 => {
                wall.probe = Some(Probe { extra: 1, ends: None });
            }
            _ => {}
        }
    }

    /// `running` includes the request.
    pub fn start(&mut self, running: usize, now: u64) {
        if let Some(wall) = self.wall.as_mut().filter(|wall| running > wall.limit) {
            wall.beyond.starts += 1.0;
            if let Some(probe) = wall.probe.as_mut().filter(|it| running >= wall.limit + it.extra) {
                probe.ends.get_or_insert(now + micros(4.0 * self.latency.value + 0.005));
            }
            return;
        }
        self.wall
            .iter_mut()
            .for_each(|wall| wall.starts_since_probe = wall.starts_since_probe.saturating_add(1));
        // Requests that come all at once need a moment to fail.
        if self.round.starts >= ROUND
            && now > self.round_began + micros(4.0 * self.latency.value + 0.005)
        {
            self.judge(now);
        }
        self.round.starts += 1.0;
    }

    /// `running` others are left.
    pub fn fail(&mut self, flight: Flight, running: usize, now: u64) {
        self.latency.add(seconds(now - flight.started), 16);
        match &mut self.wall {
            Some(wall) if flight.started < wall.since => {}
            Some(wall) if flight.running > wall.limit => {
                wall.beyond.failures += 1.0;
                if wall.probe.take().is_some() {
                    wall.starts_since_probe = 0;
                }
                wall.next_probe = if wall.is_proven { now + PROBE_EVERY } else { now };
            }
            _ => {
                self.round.failures += 1.0;
                let least = self.round.least_running.get_or_insert(running);
                *least = running.min(*least);
            }
        }
    }

    fn judge(&mut self, now: u64) {
        let round = std::mem::take(&mut self.round);
        self.round_began = now;
        if self.retest.take_if(|&mut time| now >= time).is_some() {
            self.background = 0.0;
        }
        let is_suspicious = round.share() >= self.background + SUSPICIOUS;
        match (&mut self.wall, round.least_running.filter(|_| is_suspicious)) {
            (Some(wall), Some(_)) if wall.limit <= (wall.origin / 4).max(1) => {
                (self.background, self.wall) = (round.share(), None);
                self.retest = Some(now + (SECOND << self.false_alarms));
                self.false_alarms = (self.false_alarms + 1).min(6);
            }
            (wall, Some(running)) => {
                let (limit, origin, is_proven) = match wall {
                    Some(wall) => {
                        let cut = if wall.limit < wall.origin { wall.limit / 8 } else { 0 };
                        (running.min(wall.limit - cut.max(1)), wall.origin, wall.is_proven)
                    }
                    None => (running, running, false),
                };
                *wall = Some(Wall {
                    limit: limit.max(1),
                    since: now,
                    origin,
                    beyond: Tally::default(),
                    is_proven,
                    probe: None,
                    next_probe: now,
                    starts_since_probe: 0,
                    last_reached: now,
                });
            }
            (wall, None) => {
                self.background += (round.share() - self.background) / 8.0;
                let Some(wall) = wall else { return };
                wall.origin = wall.limit;
                wall.is_proven |= wall.beyond.failures >= 12.0
                    && wall.beyond.share() >= 0.7 + 0.3 * round.share().max(self.background);
                self.false_alarms *= u32::from(!wall.is_proven);
            }
        }
    }
}
