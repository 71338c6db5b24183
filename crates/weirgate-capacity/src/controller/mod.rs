//! Finds the concurrency at which an upstream's throughput stops growing, and does no harm before that.
//!
//! In calm times there is no limit. A `surge` of requests is tested for saturation, and a slow `climb` of the
//! backlog is noticed too. Either begins an `overload`, in which a `descent` estimates the capacity, and a
//! `search` follows it. An `excess` is cut at once. `failures` does all that for an upstream that fails
//! instead of getting slower.
//!
//! Any limit only delays requests, until the controller [may shed](Controller::may_shed) them.

mod bystanders;
mod climb;
mod cohort;
mod descent;
mod excess;
mod failures;
mod in_flight;
mod overload;
mod search;
mod surge;
mod usual;

use self::climb::Climb;
use self::failures::Failures;
pub use self::in_flight::Flight;
use self::in_flight::InFlight;
use self::overload::{Evidence, GRACE, Overload, Signs, Verdict};
use self::surge::Surge;
use self::usual::Usual;
use crate::decay::{Average, Decaying, Quantile, SECOND, micros, seconds};

/// A backlog that clears in less than this many seconds is not worth a limit.
const MIN_BACKLOG: f64 = 0.05;
/// A request stops counting when it is this many seconds old, and this many times as old as others get.
const HORIZON: (f64, f64) = (8.0, 120.0);
/// With fewer requests in flight, a climb is chance.
const MIN_CLIMB: usize = 8;
/// For how long past their deadlines requests are held, while it is unclear whether they would be a backlog.
const MAX_HOLD: u64 = 4 * SECOND;
const TICK: u64 = SECOND / 50;

/// How a request has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The upstream has done the work.
    Served,
    /// The upstream has responded with an error, as one that is full may.
    Failed,
}

#[derive(Debug)]
enum Stage {
    Calm,
    Surge(Box<Surge>),
    Overload(Box<Overload>),
}

#[derive(Debug)]
pub struct Controller {
    stage: Stage,
    in_flight: InFlight,
    usual: Usual,
    climb: Climb,
    failures: Failures,
    arrivals: Decaying,
    /// The time constant of `arrivals`, in seconds. It is long enough to tell a flood from chance.
    arrival_span: f64,
    responses: Decaying,
    /// The time constant of `responses`, which covers a few latencies.
    response_span: f64,
    /// The share of the recent requests that found a queue.
    queued: Average,
    /// The lower quartile of the latency, in seconds.
    quick: Quantile,
    /// The light clients' requests that were let through at their deadlines.
    passed: Decaying,
    /// When a request was first held past its deadline, since the traffic was last calm.
    held_since: Option<u64>,
    /// The requests in the queue.
    pub waiting: usize,
    found: Option<f64>,
    epoch: u64,
    now: u64,
    last_tick: Option<u64>,
    arrivals_since_tick: u32,
}

impl Controller {
    pub fn new(epoch: u64) -> Self {
        Self {
            stage: Stage::Calm,
            in_flight: InFlight::default(),
            usual: Usual::default(),
            climb: Climb::default(),
            failures: Failures::default(),
            arrivals: Decaying::default(),
            arrival_span: 0.25,
            responses: Decaying::default(),
            response_span: 0.5,
            queued: Average::default(),
            quick: Quantile::default(),
            passed: Decaying::default(),
            held_since: None,
            waiting: 0,
            found: None,
            epoch,
            now: 0,
            last_tick: None,
            arrivals_since_tick: 0,
        }
    }

    pub fn found(&self) -> Option<f64> {
        self.found
    }

    /// When the traffic began to be unusual, if it is.
    pub fn onset(&self) -> Option<u64> {
        match &self.stage {
            Stage::Calm => None,
            Stage::Surge(surge) => Some(surge.began),
            Stage::Overload(overload) => Some(overload.onset),
        }
    }

    /// `is_next` says that no request waits before this one.
    ///
    /// A light client may go a little beyond the limit, and out of turn. It then waits in the upstream for no
    /// longer than it would have in the queue, and does not depend on when a slot comes free.
    pub fn has_room(&self, is_next: bool, is_light: impl FnOnce() -> bool) -> bool {
        let InFlight { count, running, .. } = self.in_flight;
        let (has_room, has_spare_room) = match &self.stage {
            Stage::Calm => (true, true),
            Stage::Surge(surge) => (count < surge.ceiling, true),
            Stage::Overload(overload) => (
                count < overload.limit() || overload.wants_canary(self.now),
                count < overload.spare_limit(),
            ),
        };
        let is_below = |wall: Option<usize>| wall.is_none_or(|wall| running < wall);
        if is_below(self.failures.limit()) {
            (is_next && has_room) || (has_spare_room && is_light())
        } else if is_light() {
            !self.failures.is_proven()
        } else {
            is_next && has_room && is_below(self.failures.limit_with_probe())
        }
    }

    pub fn may_shed(&self) -> bool {
        self.failures.is_proven()
            || matches!(&self.stage, Stage::Overload(it) if it.is_certain(self.signs()))
    }

    /// For how many seconds of work the requests beyond the limit would keep the upstream busy. One that fails
    /// fast has no backlog, and would have had one for ever.
    pub fn backlog(&self) -> f64 {
        let Stage::Overload(overload) = &self.stage else { return f64::INFINITY };
        self.in_flight.count.saturating_sub(overload.limit()) as f64 / self.throughput().max(1e-9)
    }

    /// Whether it is too early both to shed a request and to let it through. A small upstream gives only a few
    /// responses in a second, and a flood that was let through then would bury it for minutes.
    pub fn is_undecided(&mut self) -> bool {
        let is_suspected = match &self.stage {
            Stage::Calm => false,
            Stage::Surge(_) => true,
            Stage::Overload(overload) => overload.evidence > Evidence::None,
        };
        let could_bury = self.waiting as f64 > GRACE * self.throughput().max(self.before().rate);
        is_suspected
            && could_bury
            && !self.may_shed()
            && self.now < *self.held_since.get_or_insert(self.now) + MAX_HOLD
    }

    /// Whether a request that has waited as long as it may is let through beyond the limit.
    pub fn lets_pass(&mut self, is_light: bool) -> bool {
        if !self.may_shed() {
            if matches!(&self.stage, Stage::Overload(it) if it.evidence == Evidence::None) {
                self.end_false_alarm();
            }
            return true;
        }
        let rate = self.passed.get(self.now, usual::MEMORY) / usual::MEMORY;
        let allowed = self.usual.rate.max(self.throughput() / 2.0);
        let passes = is_light && !self.failures.is_proven() && rate <= allowed;
        self.passed.add(f64::from(passes), 0.0, self.now, usual::MEMORY);
        passes
    }

    /// When the limit may next change by itself.
    pub fn next_change(&self) -> u64 {
        self.now + micros(self.quick.get() / 8.0).clamp(TICK, SECOND / 4)
    }

    pub fn arrive(&mut self, now: u64) {
        self.advance(now);
        self.arrivals.add(1.0, 0.0, now, self.arrival_span);
        self.arrivals_since_tick += 1;
        self.queued.add(f64::from(self.waiting > 0 || !self.has_room(true, || false)), 32);
    }

    /// `is_bystander` says whether the client was there before the given time, and is one of several.
    pub fn start(
        &mut self,
        is_bystander: impl FnOnce(u64) -> bool,
        is_light: impl FnOnce() -> bool,
        now: u64,
    ) -> Flight {
        let flight = self.in_flight.start(now);
        if self.failures.limit().is_none() || !is_light() {
            self.failures.start(flight.running, now);
        }
        if matches!(self.stage, Stage::Calm) && flight.concurrency as f64 > self.usual.peak() {
            self.stage = Stage::Surge(Box::new(Surge::new(self.usual, flight.concurrency, now)));
        }
        match &mut self.stage {
            Stage::Calm => {}
            Stage::Surge(surge) => {
                let is_bystander = is_bystander(surge.began);
                surge.start(flight, is_bystander);
            }
            Stage::Overload(overload) => {
                let throughput = self.responses.get(now, self.response_span) / self.response_span;
                overload.start(flight, throughput.max(self.usual.rate));
            }
        }
        flight
    }

    pub fn finish(
        &mut self,
        flight: Flight,
        outcome: Outcome,
        is_light: impl FnOnce() -> bool,
        now: u64,
    ) {
        self.advance(now);
        let has_counted = self.in_flight.finish(flight);
        let latency = seconds(now - flight.started);
        if let Stage::Surge(surge) = &mut self.stage {
            surge.finish(flight, outcome, now);
        }
        if outcome == Outcome::Failed {
            // A client whose requests all fail at once uses nothing, and would always go first.
            if self.failures.limit().is_none() || !is_light() {
                self.failures.fail(flight, self.in_flight.running, now);
            }
            return;
        }
        self.responses.add(1.0, 0.0, now, self.response_span);
        self.climb.add(flight, latency);
        self.quick.add(latency, 0.25);
        match &mut self.stage {
            _ if !has_counted => {}
            Stage::Overload(it) => {
                let is_sample = flight.concurrency <= it.spare_limit() && is_light();
                it.excess.finish(flight, latency, is_sample, now);
                it.finish(flight, latency, self.in_flight.count + 1, &self.usual);
            }
            _ => self.usual.add_response(latency),
        }
        // Only a response shows that far older requests are not just in a backlog.
        let horizon = HORIZON.0.max(HORIZON.1 * latency.max(self.quick.get()));
        self.in_flight.stop_counting_before(now.saturating_sub(micros(horizon)));
    }

    pub fn advance(&mut self, now: u64) {
        self.now = now;
        self.failures.advance(self.in_flight.running, now);
        if let Stage::Overload(overload) = &mut self.stage {
            overload.search.advance(now);
        }
        let elapsed = now - *self.last_tick.get_or_insert(now);
        if elapsed >= TICK {
            self.last_tick = Some(now);
            self.tick(elapsed);
            self.arrivals_since_tick = 0;
        }
    }

    fn tick(&mut self, elapsed: u64) {
        let (now, signs) = (self.now, self.signs());
        let has_backlog = signs.concurrency as f64 > MIN_BACKLOG * signs.throughput
            && self.climb.is_backlog_possible(signs.throughput, self.before().concurrency);
        let foot = self.climb.foot().filter(|_| has_backlog && signs.concurrency >= MIN_CLIMB);
        if !matches!(self.stage, Stage::Overload(_)) {
            self.usual.observe(signs.concurrency, self.arrivals_since_tick, elapsed);
        }
        match &mut self.stage {
            Stage::Calm => {
                self.held_since = None;
                if let Some(foot) = foot {
                    self.begin_overload(Evidence::Suspected, foot);
                } else if has_backlog && self.usual.is_inflated() {
                    self.begin_overload(Evidence::None, self.usual.concurrency / 1.4);
                }
            }
            Stage::Surge(surge) => {
                let guess = surge.test(signs, has_backlog, now).or(foot);
                if let Some(knee) = guess {
                    self.begin_overload(Evidence::Suspected, knee);
                } else if surge.is_over(signs, self.quick.get(), now) {
                    self.usual.concurrency = self.usual.concurrency.max(signs.concurrency as f64);
                    self.stage = Stage::Calm;
                }
            }
            Stage::Overload(overload) => {
                if foot.is_some() && self.climb.is_steep() {
                    overload.evidence = Evidence::Proven;
                }
                if overload.is_certain(signs) {
                    self.found = Some(overload.knee());
                }
                let is_full = self.queued.value > 0.5 && self.arrivals_since_tick > 0;
                match overload.tick(signs, is_full, &self.usual, now) {
                    Verdict::Ongoing => {}
                    // Or what is usual would never be learned.
                    Verdict::Ended if self.found.is_none() => self.end_false_alarm(),
                    Verdict::Ended => (self.stage, self.climb) = (Stage::Calm, Climb::default()),
                    Verdict::FalseAlarm => self.end_false_alarm(),
                }
            }
        }
        if self.failures.is_proven() {
            self.found = self.failures.limit().map(|limit| limit as f64);
        }
        self.adapt_spans(signs.throughput);
    }

    fn begin_overload(&mut self, evidence: Evidence, knee: f64) {
        let (latency, onset) = (self.usual.latency(), self.onset().unwrap_or(self.now));
        if let Stage::Surge(surge) = &self.stage {
            self.usual = surge.before;
        }
        let latency = self.usual.latency().or(latency).unwrap_or(self.quick.get());
        let overload = Overload::new(evidence, knee, latency, onset, self.epoch, self.now);
        self.stage = Stage::Overload(Box::new(overload));
    }

    fn end_false_alarm(&mut self) {
        self.usual.concurrency = self.in_flight.count as f64;
        self.usual.accept_latency();
        self.stage = Stage::Calm;
    }

    fn adapt_spans(&mut self, throughput: f64) {
        let usual = self.before();
        let rate = usual.rate.max(throughput);
        let arrival_span = (2.0 / rate).clamp(0.25, usual::MEMORY);
        let response_span = (2.0 * usual.latency().unwrap_or(0.0)).max(2.0 * arrival_span);
        self.arrivals.rescale(self.arrival_span, arrival_span, self.now);
        self.responses.rescale(self.response_span, response_span, self.now);
        (self.arrival_span, self.response_span) = (arrival_span, response_span);
    }

    /// What was usual before the present surge or overload.
    fn before(&self) -> &Usual {
        if let Stage::Surge(surge) = &self.stage { &surge.before } else { &self.usual }
    }

    fn throughput(&self) -> f64 {
        self.responses.get(self.now, self.response_span) / self.response_span
    }

    /// In a flood, far more requests come than usual, and than the upstream serves.
    fn signs(&self) -> Signs {
        let throughput = self.throughput();
        let expected = throughput.max(self.before().rate) * self.arrival_span;
        let arrivals = self.arrivals.get(self.now, self.arrival_span);
        let is_flood = arrivals > 1.5 * expected + 2.0 * expected.sqrt();
        let mean_age = seconds(self.in_flight.mean_age(self.now));
        let is_held_long = self.held_since.is_some_and(|since| self.now > since + MAX_HOLD / 2);
        let waiting = if is_held_long { self.waiting } else { 0 };
        Signs { concurrency: self.in_flight.count, waiting, throughput, mean_age, is_flood }
    }
}
