//! Whether a surge harms the clients that were there before it, and have no part in it.
//!
//! On shared processors, a flood slows all requests alike, so their order shows little. But about half of the
//! bystanders' requests should still beat the usual median.

use std::collections::VecDeque;

use super::in_flight::Flight;
use super::usual::Usual;
use crate::decay::seconds;

/// The terms of a CUSUM test, of nine in ten being late against one in two.
const LATE_WEIGHT: f64 = 0.6;
const ON_TIME_WEIGHT: f64 = 1.6;
const THRESHOLD: f64 = 5.9;

#[derive(Debug, Default)]
pub struct Bystanders {
    /// The requests that are neither late nor finished yet, oldest first.
    open: VecDeque<Flight>,
    evidence: f64,
    /// The concurrency at which the evidence began to add up.
    foot: usize,
    pub requests: u32,
}

impl Bystanders {
    pub fn start(&mut self, flight: Flight) {
        self.requests += 1;
        if self.open.len() < 1000 {
            self.open.push_back(flight);
        }
    }

    pub fn finish(&mut self, flight: Flight, usual: &Usual, now: u64) {
        self.count_late(usual, now);
        if let Ok(at) = self.open.binary_search_by_key(&flight.number, |it| it.number) {
            self.open.remove(at);
            self.evidence = (self.evidence - ON_TIME_WEIGHT).max(0.0);
        }
    }

    /// If they are harmed, the concurrency at which that began.
    pub fn harmed_from(&mut self, usual: &Usual, now: u64) -> Option<usize> {
        self.count_late(usual, now);
        (self.evidence >= THRESHOLD).then_some(self.foot)
    }

    fn count_late(&mut self, usual: &Usual, now: u64) {
        let is_late = |flight: &mut Flight| usual.is_late(seconds(now - flight.started));
        while let Some(flight) = self.open.pop_front_if(is_late) {
            self.foot = if self.evidence == 0.0 { flight.concurrency } else { self.foot };
            self.evidence = (self.evidence + LATE_WEIGHT).min(2.0 * THRESHOLD);
        }
    }
}
