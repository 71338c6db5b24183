//! Tells a flood from calm traffic, while more requests are in flight than usual.
//!
//! Slow pages and long polls raise the concurrency too. But only in a saturated upstream does a request take
//! longer *because* more were in flight when it came. That is a question about ranks, so no mix of fast and
//! slow pages can skew it, and a handful of responses can answer it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::Outcome;
use super::bystanders::Bystanders;
use super::in_flight::Flight;
use super::overload::Signs;
use super::usual::Usual;
use crate::decay::{SECOND, micros, seconds};

const MAX_SAMPLES: usize = 64;
/// In standard deviations.
const SIGNIFICANT: f64 = 3.6;
/// Latencies that are closer than this count as equal.
const MARGIN: f64 = 1.15;
const MIN_CEILING: usize = 24;
/// The part of a usual latency for which a surge passes freely. A strong flood overshoots the capacity in
/// that time, which is the evidence that is needed, and leaves only a short backlog.
const FREE_TIME: f64 = 0.4;
const FREE_GROWTH: f64 = 12.0;
/// In seconds.
const MIN_TIME: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
struct Sample {
    flight: Flight,
    latency: Option<u64>,
}

#[derive(Debug)]
pub struct Surge {
    pub began: u64,
    /// Further requests are held back until these have shown how the upstream copes.
    pub ceiling: usize,
    /// When the ceiling was reached, if it has been.
    held_since: Option<u64>,
    samples: VecDeque<Sample>,
    /// The least relative change of concurrency from one sample to the next.
    spacing: f64,
    bystanders: Bystanders,
    pub before: Usual,
    next_test: u64,
}

impl Surge {
    pub fn new(before: Usual, concurrency: usize, now: u64) -> Self {
        Self {
            began: now,
            ceiling: MIN_CEILING.max(3 * concurrency),
            held_since: None,
            samples: VecDeque::new(),
            spacing: 0.025,
            bystanders: Bystanders::default(),
            before,
            next_test: now,
        }
    }

    pub fn start(&mut self, flight: Flight, is_bystander: bool) {
        let (now, latency) = (flight.started, self.before.latency());
        if is_bystander {
            self.bystanders.start(flight);
        }
        let is_modest = flight.concurrency as f64 <= FREE_GROWTH * self.before.peak();
        let is_free = |latency| is_modest && now < self.began + micros(FREE_TIME * latency);
        // Without a usual latency, there is no telling how long to hold requests back.
        if latency.is_none_or(is_free) {
            self.ceiling = self.ceiling.max(flight.concurrency + 1);
        } else if flight.concurrency >= self.ceiling {
            self.held_since.get_or_insert(now);
        }
        // Spaced out, so that the samples span a wide range of concurrency.
        let is_due = self.samples.back().is_none_or(|last| {
            let change = flight.concurrency.abs_diff(last.flight.concurrency);
            let pause = seconds(now - last.flight.started) / latency.unwrap_or(1.0);
            (change as f64 / flight.concurrency as f64).max(pause / 10.0) >= self.spacing
        });
        if is_due {
            if self.samples.len() == MAX_SAMPLES {
                // Keep the range, and halve the density.
                self.spacing *= 2.0;
                let mut is_kept = false;
                self.samples.retain(|_| {
                    is_kept = !is_kept;
                    is_kept
                });
            }
            self.samples.push_back(Sample { flight, latency: None });
        }
    }

    pub fn finish(&mut self, flight: Flight, outcome: Outcome, now: u64) {
        self.bystanders.finish(flight, &self.before, now);
        if outcome == Outcome::Failed {
            return self.samples.retain(|it| it.flight.number != flight.number);
        }
        let latency = now - flight.started;
        if let Ok(at) = self.samples.binary_search_by_key(&flight.number, |it| it.flight.number) {
            self.samples[at].latency = Some(latency);
        }
        let usual = self.before.latency().unwrap_or(0.0);
        if seconds(latency) <= 1.5 * usual && 4 * flight.concurrency >= 3 * self.ceiling {
            self.raise(2 * self.ceiling);
        }
    }

    fn raise(&mut self, ceiling: usize) {
        self.ceiling = ceiling;
        self.held_since = None;
    }

    /// Whether the concurrency is back to the usual, or has had time to show that it does no harm. `quick`
    /// is the latency of the faster requests, in seconds.
    pub fn is_over(&self, signs: Signs, quick: f64, now: u64) -> bool {
        let is_old = quick > 0.0 && seconds(now - self.began) > (8.0 * quick).max(MIN_TIME);
        signs.concurrency as f64 <= self.before.concurrency + 1.0
            || (is_old && !signs.is_flood && self.held_since.is_none())
    }

    /// If the upstream looks saturated, a guess at its capacity.
    pub fn test(&mut self, signs: Signs, has_backlog: bool, now: u64) -> Option<f64> {
        let expected = self.before.rate * seconds(now - self.began);
        let are_as_usual = f64::from(self.bystanders.requests) <= 1.5 * expected + 5.0;
        if let Some(foot) = self.bystanders.harmed_from(&self.before, now)
            && has_backlog
            && signs.is_flood
            && are_as_usual
            && self.before.median().is_some()
        {
            return Some((foot as f64 / 1.5).max(1.5 * self.before.peak()));
        }
        if now < self.next_test {
            return None;
        }
        self.next_test = now + ((now - self.began) / 8).max(SECOND / 50);
        let usual = self.before.latency().unwrap_or(0.0);
        let top = self.samples.iter().map(|it| it.flight.concurrency).max().unwrap_or(0);
        let shows_from = |least| self.score(least..=top, now) >= SIGNIFICANT;
        if has_backlog && (shows_from(0) || shows_from(top / 6)) {
            // The lowest concurrency by which the effect shows.
            let bounds = std::iter::successors(Some(4), |&most| Some(most + most / 4));
            let mut bounds = bounds.take_while(|&most| most < top);
            let most = bounds.find(|&most| self.score(most / 4..=most, now) >= SIGNIFICANT * 0.7);
            return Some(most.unwrap_or(top) as f64 / 2.0);
        }
        if let Some(since) = self.held_since {
            let near_top = || self.samples.iter().filter(|it| 4 * it.flight.concurrency >= 3 * top);
            let answered = near_top().filter(|it| it.latency.is_some()).count();
            if 2 * answered > near_top().count() || now > since + micros(3.0 * usual.max(1.0)) {
                self.raise(2 * self.ceiling.max(signs.concurrency));
            }
        }
        None
    }

    /// Gehan's test for a trend, over the samples with a concurrency in `range`. Each request scores by how
    /// many it has certainly been slower or faster than. The result says how well that follows concurrency.
    fn score(&self, range: RangeInclusive<usize>, now: u64) -> f64 {
        let samples =
            Vec::from_iter(self.samples.iter().filter(|it| range.contains(&it.flight.concurrency)));
        let is_slower = |one: &Sample, other: &Sample| {
            let taken = one.latency.unwrap_or(now - one.flight.started);
            other.latency.is_some_and(|latency| taken as f64 > MARGIN * latency as f64)
        };
        let (mut sum, mut score_squares, mut rank_squares) = (0.0, 0.0, 0.0);
        for one in &samples {
            let (mut score, mut rank) = (0.0, 0.0);
            for other in &samples {
                score += f64::from(is_slower(one, other)) - f64::from(is_slower(other, one));
                rank += f64::from(one.flight.concurrency.cmp(&other.flight.concurrency) as i8);
            }
            sum += score * rank;
            score_squares += score * score;
            rank_squares += rank * rank;
        }
        let variance = score_squares * rank_squares / (samples.len() as f64 - 1.0);
        if variance > 0.0 { sum / variance.sqrt() } else { 0.0 }
    }
}
