//! An upstream that looks saturated, from the first suspicion until the demand falls.

use super::descent::Descent;
use super::excess::Excess;
use super::in_flight::Flight;
use super::search::Search;
use super::usual::Usual;
use crate::decay::{Average, SECOND, micros, seconds};

/// A burst may leave a backlog of this many seconds, and last this long, before any of it is shed.
pub const GRACE: f64 = 4.0;
/// Without a flood, a backlog of fewer requests may be chance, however long it takes.
const MIN_PROOF: f64 = 16.0;
/// At this multiple of the latency without a backlog, the capacity is estimated anew.
const INFLATED: f64 = 2.2;

/// How strong the evidence of saturation is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// Only the latency is high, so the search is a test.
    None,
    /// Enough to shed a flood.
    Suspected,
    /// Enough to shed anything that lasts.
    Proven,
}

/// Single requests that go ahead while a backlog should be draining. If they return in the usual time, those
/// in flight are no backlog, but long polls or the like.
#[derive(Debug, Default)]
struct Canaries {
    flights: Vec<u64>,
    on_time: usize,
    next: u64,
}

#[derive(Debug)]
pub struct Overload {
    pub search: Search,
    /// It runs when the overload is first certain, or the capacity seems to have dropped. It has the say until it ends.
    descent: Option<Descent>,
    descended: Option<u64>,
    pub excess: Excess,
    is_lasting: bool,
    canaries: Canaries,
    /// The share of the requests past the knee that were as quick as usual.
    quick: Average,
    raised: u64,
    pub evidence: Evidence,
    /// When the traffic began to be unusual.
    pub onset: u64,
    began: u64,
    /// When requests could last be shed, and when most last had to wait.
    last_certain: u64,
    last_full: u64,
    epoch: u64,
}

/// What an overload has turned out to be.
pub enum Verdict {
    Ongoing,
    Ended,
    /// The upstream is slower or busier than it was, and not saturated.
    FalseAlarm,
}

/// What the controller sees now.
#[derive(Clone, Copy)]
pub struct Signs {
    pub concurrency: usize,
    /// The requests in the queue, once it has been held for long enough to count as a backlog.
    pub waiting: usize,
    /// Responses a second.
    pub throughput: f64,
    /// Of the requests in flight, in seconds.
    pub mean_age: f64,
    pub is_flood: bool,
}

impl Overload {
    /// `latency` is a guess at the one without a backlog, in seconds.
    pub fn new(
        evidence: Evidence,
        knee: f64,
        latency: f64,
        onset: u64,
        epoch: u64,
        now: u64,
    ) -> Self {
        Self {
            search: Search::new(knee, latency, epoch, now),
            descent: None,
            descended: None,
            excess: Excess::default(),
            is_lasting: false,
            canaries: Canaries::default(),
            quick: Average::default(),
            raised: now,
            evidence,
            onset,
            began: now,
            last_certain: now,
            last_full: now,
            epoch,
        }
    }

    pub fn limit(&self) -> usize {
        self.descent.as_ref().map_or_else(|| self.search.limit(), |descent| descent.limit)
    }

    pub fn knee(&self) -> f64 {
        self.descent.as_ref().map_or(self.search.knee, |descent| descent.limit as f64)
    }

    /// The limit for light clients.
    pub fn spare_limit(&self) -> usize {
        self.descent.as_ref().map_or(self.search.high(), |it| it.limit * 3 / 2) * 5 / 4 + 2
    }

    pub fn wants_canary(&self, now: u64) -> bool {
        now >= self.canaries.next
    }

    /// Whether the overload is beyond doubt, and more than a burst.
    pub fn is_certain(&self, signs: Signs) -> bool {
        match self.evidence {
            Evidence::None => false,
            Evidence::Suspected => signs.is_flood,
            Evidence::Proven => signs.is_flood || self.is_lasting,
        }
    }

    pub fn start(&mut self, flight: Flight, throughput: f64) {
        let Canaries { flights, next, .. } = &mut self.canaries;
        let is_canary = flight.started >= *next;
        if is_canary && flight.concurrency > 2 * self.search.high() && flights.len() < 24 {
            flights.push(flight.number);
        }
        if is_canary || flight.concurrency <= self.limit() {
            self.canaries.next = flight.started + micros((8.0 / throughput).clamp(0.03, 60.0));
        }
        match &mut self.descent {
            Some(descent) => descent.start(flight),
            None => self.search.start(flight),
        }
    }

    /// `concurrency` is that at the request's end.
    pub fn finish(&mut self, flight: Flight, latency: f64, concurrency: usize, usual: &Usual) {
        if concurrency > self.spare_limit() && self.canaries.flights.contains(&flight.number) {
            self.canaries.on_time += usize::from(!usual.is_late(latency));
        }
        if flight.started > self.raised
            && flight.concurrency as f64 >= (1.15 * self.search.knee).min(self.search.high() as f64)
        {
            self.quick.add(f64::from(usual.is_quick(latency)), 32);
        }
        match &mut self.descent {
            Some(descent) => descent.finish(flight, latency, concurrency),
            None => self.search.finish(flight, latency, concurrency),
        }
    }

    /// `is_full` says that most requests have to wait.
    pub fn tick(&mut self, signs: Signs, is_full: bool, usual: &Usual, now: u64) -> Verdict {
        let backlog = (signs.concurrency + signs.waiting).saturating_sub(self.search.high()) as f64;
        let too_long = GRACE.max(2.0 * usual.latency().unwrap_or(signs.mean_age));
        let least = if signs.is_flood { 0.0 } else { MIN_PROOF };
        let is_deep = backlog > least.max(too_long * signs.throughput.max(usual.rate));
        if self.evidence > Evidence::None && is_deep {
            (self.evidence, self.is_lasting) = (Evidence::Proven, true);
        } else if self.search.saturation > 4.0 {
            self.evidence = Evidence::Proven;
        } else if self.search.saturation < -3.0 {
            self.evidence = self.evidence.min(Evidence::Suspected);
        }
        self.is_lasting |= now > self.began + micros(GRACE);
        if self.is_certain(signs) {
            self.last_certain = now;
            let search = &self.search;
            let is_inflated =
                search.latency() > INFLATED * search.baseline && search.saturation > -1.0;
            let latency = match self.descended {
                _ if !is_full || self.descent.is_some() => None,
                None => Some(usual.latency()),
                Some(at) => (is_inflated && now > at + 2 * search.phase_length())
                    .then_some(Some(search.baseline)),
            };
            if let Some(latency) = latency {
                self.descent = Some(Descent::new(search.knee, signs, latency, now));
            }
        }
        if let Some((knee, latency)) = self.descent.as_mut().and_then(|it| it.advance(signs, now)) {
            // Only the first guess can have been too low.
            let most = if self.descended.is_some() { self.search.knee } else { f64::INFINITY };
            self.search = Search::new(knee.min(most), latency, self.epoch, now);
            (self.descent, self.descended) = (None, Some(now));
        }
        let is_in_force = is_full && self.descent.is_none() && self.is_certain(signs);
        if let Some(knee) = self.excess.correct(self.search.knee, is_in_force, usual, now) {
            self.search =
                Search::new(knee, knee / signs.throughput.max(usual.rate), self.epoch, now);
        }
        if self.descent.is_none() {
            self.search.observe(signs.concurrency, signs.mean_age, now);
        }
        // Past the knee, requests are slower than usual. This corrects a poor guess before the search can.
        if self.quick.count >= 12 && self.descent.is_none() {
            let enough = if self.is_certain(signs) { 0.6 } else { 0.35 };
            if self.quick.value >= enough && self.search.saturation < 2.0 && is_full {
                self.search.raise(signs.concurrency);
                self.raised = now;
            }
            self.quick = Average::default();
        }
        if is_full {
            self.last_full = now;
        }
        let phase = self.search.phase_length();
        let Canaries { flights, on_time, .. } = &self.canaries;
        let is_open = seconds(now - self.last_certain) > (2.0 * GRACE).max(12.0 * seconds(phase));
        if (*on_time >= 5 && 2 * on_time >= flights.len()) || is_open {
            Verdict::FalseAlarm
        } else if now > self.last_full + (2 * phase).max(SECOND) {
            if self.evidence == Evidence::None { Verdict::FalseAlarm } else { Verdict::Ended }
        } else {
            Verdict::Ongoing
        }
    }
}
