//! The requests that count against the limit.
//!
//! A long poll is no load on the upstream, and a thousand of them would drown the few requests that are. So a
//! request stops counting when it is far older than most requests get.

use std::collections::VecDeque;

/// A request that the controller has let through.
#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub number: u64,
    pub started: u64,
    /// The requests in flight when it started, with itself.
    pub concurrency: usize,
    /// The same, with those that no longer count.
    pub running: usize,
}

#[derive(Debug, Default)]
pub struct InFlight {
    /// From the oldest request that counts. Those that have finished since are `None`.
    flights: VecDeque<Option<Flight>>,
    next_number: u64,
    pub count: usize,
    pub running: usize,
    /// The sum of the start times of those that count. It wraps.
    starts: u64,
}

impl InFlight {
    pub fn start(&mut self, now: u64) -> Flight {
        self.count += 1;
        self.running += 1;
        let (concurrency, running) = (self.count, self.running);
        let flight = Flight { number: self.next_number, started: now, concurrency, running };
        self.next_number += 1;
        self.starts = self.starts.wrapping_add(now);
        self.flights.push_back(Some(flight));
        flight
    }

    /// Returns whether the request still counted.
    pub fn finish(&mut self, flight: Flight) -> bool {
        self.running -= 1;
        self.stop_counting(flight)
    }

    fn stop_counting(&mut self, flight: Flight) -> bool {
        let later = (self.next_number - flight.number) as usize;
        let Some(at) = self.flights.len().checked_sub(later) else { return false };
        self.flights[at] = None;
        self.count -= 1;
        self.starts = self.starts.wrapping_sub(flight.started);
        while self.flights.pop_front_if(|flight| flight.is_none()).is_some() {}
        true
    }

    pub fn mean_age(&self, now: u64) -> u64 {
        let ages = now.wrapping_mul(self.count as u64).wrapping_sub(self.starts);
        ages / self.count.max(1) as u64
    }

    pub fn stop_counting_before(&mut self, time: u64) {
        while let Some(&Some(oldest)) = self.flights.front()
            && oldest.started < time
        {
            self.stop_counting(oldest);
        }
    }
}
