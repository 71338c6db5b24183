//! Runs clients, instances and an upstream in simulated time. Times are in seconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fastrand::Rng;

use super::traffic::{Pace, Source, exponential};
use super::upstream::{Kind, Upstream};
use crate::decay::{SECOND, micros};
use crate::{Outcome, Request, Scheduler, Slot, Supply};

const MAX_WAITERS: usize = 10_000;
/// The round trip to the upstream.
const NETWORK: f64 = 0.0002;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub kind: Kind,
    pub workers: usize,
    /// When the number of workers changes, and to what.
    pub change: Option<(f64, usize)>,
    pub sources: Vec<Source>,
    /// With none, the upstream is unprotected.
    pub instances: usize,
    /// When the instances are put in front of the upstream.
    pub protected_from: f64,
    /// The requests that are sent in this time are judged. None is sent after it.
    pub judged: Range<f64>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: usize,
    pub shed: usize,
    /// The latencies of the requests that were served.
    pub latencies: Vec<f64>,
    /// The time that they waited in an instance.
    pub waited: f64,
    /// The time that they held a slot.
    pub held: f64,
}

impl Tally {
    /// The share of the requests that were served within `timeout` seconds.
    pub fn served(&self, timeout: f64) -> f64 {
        self.latencies.iter().filter(|&&latency| latency <= timeout).count() as f64
            / self.sent as f64
    }
}

#[derive(Debug)]
pub struct Report {
    pub tallies: Vec<Tally>,
    /// The part of the upstream's capacity that was in use.
    pub used: f64,
    /// What the instances have found together.
    pub found: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Send { source: usize },
    Deadline { request: usize },
    Response { request: usize },
    Retry { instance: usize },
    Change,
    Mark,
}

struct Exchange {
    source: usize,
    request: Request<u64>,
    instance: Option<usize>,
    sent: f64,
    started: f64,
    is_waiting: bool,
    has_failed: bool,
    slot: Option<Slot<u64>>,
}

struct World<'a> {
    scenario: &'a Scenario,
    /// One for each source, so that its requests are the same with and without protection.
    rngs: Vec<Rng>,
    work: Vec<(f64, f64, bool)>,
    now: f64,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    upstream: Upstream,
    /// Each with the time of its next retry.
    instances: Vec<(Scheduler<u64>, u64)>,
    exchanges: Vec<Exchange>,
    sent: Vec<u64>,
    tallies: Vec<Tally>,
    marks: Vec<(f64, Option<f64>)>,
}

impl Scenario {
    pub fn new(kind: Kind, workers: usize, sources: Vec<Source>, judged: Range<f64>) -> Self {
        Self { kind, workers, change: None, sources, instances: 1, protected_from: 0.0, judged }
    }

    pub fn run(&self, seed: u64) -> Report {
        let mut rng = Rng::with_seed(seed);
        let epoch = rng.u64(..1 << 50);
        // Their clocks differ by a few milliseconds.
        let instance = |at| (Scheduler::new(Supply::Auto { epoch: epoch + 3000 * at as u64 }), 0);
        let mut world = World {
            scenario: self,
            rngs: self.sources.iter().map(|_| rng.fork()).collect(),
            work: Vec::new(),
            now: 0.0,
            events: BinaryHeap::new(),
            upstream: Upstream::new(self.kind, self.workers),
            instances: (0..self.instances).map(instance).collect(),
            exchanges: Vec::new(),
            sent: vec![0; self.sources.len()],
            tallies: self.sources.iter().map(|_| Tally::default()).collect(),
            marks: Vec::new(),
        };
        for (source, Source { pace, during, .. }) in self.sources.iter().enumerate() {
            let senders = if let Pace::Closed(connections) = pace { *connections } else { 1 };
            (0..senders).for_each(|_| world.plan(during.start, Event::Send { source }));
        }
        self.change.iter().for_each(|&(time, _)| world.plan(time, Event::Change));
        world.plan(self.judged.start, Event::Mark);
        world.plan(self.judged.end, Event::Mark);
        while world.step() {}
        let used = (world.marks[1].0 - world.marks[0].0) / (self.judged.end - self.judged.start);
        Report { tallies: world.tallies, used, found: world.marks[1].1 }
    }
}

impl World<'_> {
    fn plan(&mut self, time: f64, event: Event) {
        self.events.push(Reverse((micros(time.clamp(self.now, 1e7)) + 1, event)));
    }

    fn step(&mut self) -> bool {
        let planned = self.events.peek().map_or(f64::INFINITY, |event| event.0.0 as f64 / 1e6);
        let response = self.upstream.next_response();
        if planned.min(response).is_infinite() {
            return false;
        }
        self.now = planned.min(response).max(self.now);
        self.upstream.advance(self.now);
        if response < planned {
            let request = self.upstream.respond();
            self.plan(self.now + NETWORK + self.work[request].1, Event::Response { request });
            return true;
        }
        match self.events.pop().unwrap().0.1 {
            Event::Send { source } => self.send(source),
            Event::Deadline { request } if self.exchanges[request].is_waiting => {
                self.reach_deadline(request);
            }
            Event::Deadline { .. } => {}
            Event::Response { request } => self.finish(request),
            Event::Retry { instance } => self.instances[instance].1 = 0,
            Event::Change => self.upstream.set_workers(self.scenario.change.unwrap().1),
            Event::Mark => {
                let found = self.instances.iter().map(|(scheduler, _)| scheduler.found()).sum();
                self.marks.push((self.upstream.busy, found));
            }
        }
        (0..self.instances.len()).for_each(|instance| self.dispatch(instance));
        true
    }

    fn send(&mut self, at: usize) {
        let source = &self.scenario.sources[at];
        if self.now >= source.during.end.min(self.scenario.judged.end) {
            return;
        }
        let (count, pause) = match source.pace {
            Pace::Open(rate) => (1, Some(exponential(&mut self.rngs[at]) / rate)),
            Pace::Bursts(count, pause) => (count, Some(pause)),
            Pace::Closed(_) => (1, None),
        };
        pause.iter().for_each(|pause| self.plan(self.now + pause, Event::Send { source: at }));
        for _ in 0..count {
            let rng = &mut self.rngs[at];
            let size = source.spread.draw(rng);
            self.work.push((source.work * size, source.idle * size, rng.f64() < source.errors));
            let instance = rng.usize(..12).checked_rem(self.instances.len());
            let client = (at as u64) << 48 | (self.sent[at] % source.clients);
            self.sent[at] += 1;
            self.exchanges.push(Exchange {
                source: at,
                request: Request {
                    client,
                    weight: source.weight,
                    cost: 1,
                    max_wait: SECOND,
                    may_be_held: true,
                },
                instance: instance.filter(|_| self.now >= self.scenario.protected_from),
                sent: self.now,
                started: self.now,
                is_waiting: false,
                has_failed: false,
                slot: None,
            });
            self.arrive(self.exchanges.len() - 1);
        }
    }

    fn arrive(&mut self, at: usize) {
        let Exchange { request, instance, .. } = self.exchanges[at];
        self.count(at, |tally| tally.sent += 1);
        let Some(instance) = instance else { return self.start(at, None) };
        let (scheduler, now) = (&mut self.instances[instance].0, micros(self.now));
        scheduler.arrive(&request, now);
        if scheduler.may_start(&request, scheduler.first().is_none(), now) {
            let slot = scheduler.start(&request, now);
            self.start(at, Some(slot));
        } else if scheduler.is_worth_waiting(&request, MAX_WAITERS) {
            scheduler.join(request.client, at as u64, 1);
            self.exchanges[at].is_waiting = true;
            self.plan(self.now + 1.0, Event::Deadline { request: at });
        } else {
            self.expire(at);
        }
    }

    fn dispatch(&mut self, instance: usize) {
        let now = micros(self.now);
        while let Some(ticket) = self.instances[instance].0.first() {
            let (at, (scheduler, retry)) = (ticket as usize, &mut self.instances[instance]);
            let request = self.exchanges[at].request;
            if !scheduler.may_start(&request, true, now) {
                if *retry == 0 {
                    *retry = scheduler.retry_at().unwrap();
                    let time = *retry as f64 / 1e6;
                    self.plan(time, Event::Retry { instance });
                }
                return;
            }
            let slot = scheduler.start(&request, now);
            self.leave(at);
            self.start(at, Some(slot));
        }
    }

    fn reach_deadline(&mut self, at: usize) {
        let Exchange { request, instance, .. } = self.exchanges[at];
        if let Some(later) =
            self.instances[instance.unwrap()].0.extension(&request, micros(self.now))
        {
            return self.plan(later as f64 / 1e6, Event::Deadline { request: at });
        }
        self.leave(at);
        self.expire(at);
    }

    fn leave(&mut self, at: usize) {
        let exchange = &mut self.exchanges[at];
        exchange.is_waiting = false;
        self.instances[exchange.instance.unwrap()].0.leave(exchange.request.client, at as u64);
    }

    fn expire(&mut self, at: usize) {
        let Exchange { request, instance, .. } = self.exchanges[at];
        match self.instances[instance.unwrap()].0.expire(&request, micros(self.now)) {
            Ok(slot) => self.start(at, Some(slot)),
            Err(_) => {
                self.count(at, |tally| tally.shed += 1);
                self.send_again(at, 0.02);
            }
        }
    }

    fn start(&mut self, at: usize, slot: Option<Slot<u64>>) {
        let (work, idle, is_error) = self.work[at];
        let has_failed = work > 0.0 && !is_error && !self.upstream.accept(at, work);
        let exchange = &mut self.exchanges[at];
        (exchange.slot, exchange.started, exchange.has_failed) = (slot, self.now, has_failed);
        if has_failed || is_error || work == 0.0 {
            let idle = if has_failed || is_error { 0.0 } else { idle };
            self.plan(self.now + NETWORK + idle, Event::Response { request: at });
        }
    }

    fn finish(&mut self, at: usize) {
        let now = self.now;
        let exchange = &mut self.exchanges[at];
        let Exchange { sent, started, has_failed, instance, .. } = *exchange;
        if let Some((slot, instance)) = exchange.slot.take().zip(instance) {
            let outcome =
                if has_failed || self.work[at].2 { Outcome::Failed } else { Outcome::Served };
            self.instances[instance].0.finish(slot, outcome, 1, micros(now));
        }
        self.count(at, |tally| {
            tally.waited += started - sent;
            tally.held += now - started;
            tally.latencies.extend((!has_failed).then_some(now - sent));
        });
        self.send_again(at, if has_failed { 0.02 } else { 0.0 });
    }

    fn send_again(&mut self, at: usize, pause: f64) {
        let source = self.exchanges[at].source;
        if let Pace::Closed(_) = self.scenario.sources[source].pace {
            let pause = pause * self.scenario.sources[source].work.max(0.1) * 10.0;
            self.plan(self.now + pause, Event::Send { source });
        }
    }

    fn count(&mut self, at: usize, change: impl FnOnce(&mut Tally)) {
        let exchange = &self.exchanges[at];
        if self.scenario.judged.contains(&exchange.sent) {
            change(&mut self.tallies[exchange.source]);
        }
    }
}
