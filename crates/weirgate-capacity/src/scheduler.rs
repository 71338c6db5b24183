//! A request's way through the queue and the controller.
//!
//! It [arrives](Scheduler::arrive), and [starts](Scheduler::start) if it [may](Scheduler::may_start).
//! Otherwise it [joins](Scheduler::join) the queue, and tries again whenever it is
//! [first](Scheduler::first), until it gets no [extension](Scheduler::extension) and
//! [expires](Scheduler::expire).

use std::hash::Hash;

use crate::controller::{Controller, Flight, Outcome};
use crate::decay::{SECOND, seconds};
use crate::queue::{ClientUse, Deposit, FairQueue, Request, Shed};

/// The time constant of a client's use, in seconds. A new heavy client goes before an old one for about
/// this long.
const MEMORY: f64 = 4.0;
const MAX_MEMORY: f64 = 300.0;
const EXTENSION: u64 = SECOND / 4;

/// What there is to share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// Concurrency slots, whose number the scheduler finds.
    Auto {
        /// The Unix time in microseconds at the clock's zero. Instances time their probes by it.
        epoch: u64,
    },
    /// Concurrency slots, which the caller counts.
    Slots,
    /// Units in each period, which the caller counts.
    Rate {
        /// The units in a period.
        limit: u64,
        /// In microseconds.
        period: u64,
    },
}

/// A request that has started. Give it back to [`Scheduler::finish`].
#[derive(Debug)]
#[must_use]
pub struct Slot<K> {
    deposit: Deposit<K>,
    flight: Option<Flight>,
}

/// Shares a [`Supply`] between clients, which are known by keys of the type `K`.
#[derive(Debug)]
pub struct Scheduler<K> {
    supply: Supply,
    queue: FairQueue<K>,
    controller: Option<Box<Controller>>,
    running: usize,
}

impl<K: Copy + Eq + Hash> Scheduler<K> {
    /// A scheduler that knows nothing yet.
    pub fn new(supply: Supply) -> Self {
        let (memory, controller) = match supply {
            Supply::Auto { epoch } => (MEMORY, Some(Box::new(Controller::new(epoch)))),
            Supply::Slots => (MEMORY, None),
            Supply::Rate { period, .. } => {
                ((seconds(period) / 4.0).clamp(MEMORY, MAX_MEMORY), None)
            }
        };
        Self { supply, queue: FairQueue::new(memory), controller, running: 0 }
    }

    /// Changes the limit of a rate, and keeps what is known of the clients.
    pub fn set_limit(&mut self, new: u64) {
        if let Supply::Rate { limit, .. } = &mut self.supply {
            *limit = new;
        }
    }

    /// Whether any request that arrives now may start, whoever its client is.
    pub fn is_open(&mut self, now: u64) -> bool {
        let now = self.queue.advance(now);
        let Some(controller) = &mut self.controller else { return false };
        controller.advance(now);
        self.queue.first().is_none() && controller.has_room(true, || false)
    }

    /// Call this first, once for each request.
    pub fn arrive(&mut self, request: &Request<K>, now: u64) {
        let now = self.queue.advance(now);
        self.queue.arrive(request);
        if let Some(controller) = &mut self.controller {
            controller.arrive(now);
        }
    }

    /// Whether the request may start now, as far as the scheduler counts. `is_next` says that no other
    /// waits before it.
    pub fn may_start(&mut self, request: &Request<K>, is_next: bool, now: u64) -> bool {
        let now = self.queue.advance(now);
        let Some(controller) = &mut self.controller else { return is_next };
        controller.advance(now);
        controller.has_room(is_next, || self.queue.is_light(&request.client))
    }

    /// Charges the request to its client.
    pub fn start(&mut self, request: &Request<K>, now: u64) -> Slot<K> {
        let now = self.queue.advance(now);
        let cost = matches!(self.supply, Supply::Rate { .. }).then_some(request.cost);
        let is_bystander = |since| self.queue.is_bystander(&request.client, since);
        let flight = self
            .controller
            .as_mut()
            .map(|it| it.start(is_bystander, || self.queue.is_light(&request.client), now));
        self.running += 1;
        Slot { deposit: self.queue.start(request.client, cost), flight }
    }

    /// Ends a request. Under a rate, `cost` is what it has turned out to cost.
    pub fn finish(&mut self, slot: Slot<K>, outcome: Outcome, cost: u64, now: u64) {
        let now = self.queue.advance(now);
        let used = match self.supply {
            Supply::Rate { .. } => cost as f64,
            _ => seconds(now - slot.deposit.at),
        };
        self.running -= 1;
        self.queue.finish(slot.deposit, used);
        if let Some((controller, flight)) = self.controller.as_mut().zip(slot.flight) {
            controller.finish(flight, outcome, || self.queue.is_light(&slot.deposit.client), now);
        }
    }

    /// Whether a request that has no room should wait, in a queue of at most `max_len`. If not, it
    /// [expires](Self::expire) at once.
    pub fn is_worth_waiting(&mut self, request: &Request<K>, max_len: usize) -> bool {
        self.queue
            .note_no_room(&request.client, self.controller.as_ref().and_then(|it| it.onset()));
        let is_too_late = match self.supply {
            Supply::Rate { limit, period } => {
                let ahead = u128::from(self.queue.units(&request.client));
                ahead * u128::from(period) > u128::from(request.max_wait) * u128::from(limit)
            }
            _ => false,
        };
        let is_sure = self.controller.as_ref().is_none_or(|it| it.may_shed());
        let is_hopeless = is_too_late || is_sure && self.queue.is_hopeless(request);
        request.max_wait > 0 && !is_hopeless && !self.queue.is_full_for(&request.client, max_len)
    }

    /// Puts a request in the queue. Of one client's requests, the lowest `ticket` goes first.
    pub fn join(&mut self, client: K, ticket: u64, cost: u64) {
        self.queue.push(client, ticket, cost);
        self.count_waiting();
    }

    /// Takes a request out of the queue, for whatever reason.
    pub fn leave(&mut self, client: K, ticket: u64) {
        self.queue.remove(client, ticket);
        self.count_waiting();
    }

    fn count_waiting(&mut self) {
        if let Some(controller) = &mut self.controller {
            controller.waiting = self.queue.len();
        }
    }

    /// The ticket of the request that goes next. Any call that takes `&mut self` may change it.
    pub fn first(&self) -> Option<u64> {
        self.queue.first().map(|(_, ticket)| ticket)
    }

    /// The tickets in the queue, in about the order in which they will go.
    pub fn tickets(&self) -> impl Iterator<Item = u64> {
        self.queue.tickets()
    }

    /// When the first request should try again, if no request finishes before.
    pub fn retry_at(&self) -> Option<u64> {
        self.controller.as_ref().map(|controller| controller.next_change())
    }

    /// A later deadline for a request that has reached its own, if it should not expire yet.
    pub fn extension(&mut self, request: &Request<K>, now: u64) -> Option<u64> {
        let now = self.queue.advance(now);
        let controller = self.controller.as_mut()?;
        controller.advance(now);
        let is_held = request.may_be_held && !self.queue.is_light(&request.client);
        (is_held && controller.is_undecided()).then_some(now + EXTENSION)
    }

    /// Decides about a request that can wait no longer, and is not in the queue.
    ///
    /// # Errors
    ///
    /// If it is shed. A limit that was only found sheds nothing until it is sure of an overload.
    pub fn expire(&mut self, request: &Request<K>, now: u64) -> Result<Slot<K>, Shed> {
        let now = self.queue.advance(now);
        self.queue.note_expiry(&request.client);
        // One that should be held, and has found the queue full, is shed.
        let passes = self.extension(request, now).is_none()
            && (self.controller.as_mut())
                .is_some_and(|it| it.lets_pass(self.queue.is_light(&request.client)));
        if passes { Ok(self.start(request, now)) } else { Err(self.shed(request.client, now)) }
    }

    fn shed(&mut self, client: K, now: u64) -> Shed {
        self.queue.advance(now);
        self.queue.shed(client)
    }

    /// Whether the client has used far less than some that have had to wait.
    pub fn is_light(&self, client: &K) -> bool {
        self.queue.is_light(client)
    }

    /// What the client has used lately.
    pub fn used(&self, client: &K) -> f64 {
        self.queue.used(client)
    }

    /// The recent use of all clients: slots that are held, or units in a period.
    pub fn load(&mut self, now: u64) -> f64 {
        self.queue.advance(now);
        match self.supply {
            Supply::Rate { period, .. } => self.queue.rate_of_use() * seconds(period),
            _ => self.queue.rate_of_use(),
        }
    }

    /// For a dry run, in which nothing waits: whether a request that has no room would have been shed. `limit` is
    /// the caller's number, and `room_in` the microseconds until a rate has room.
    pub fn would_shed(
        &mut self,
        request: &Request<K>,
        limit: Option<u64>,
        room_in: u64,
        now: u64,
    ) -> Option<Shed> {
        let now = self.queue.advance(now);
        self.queue
            .note_no_room(&request.client, self.controller.as_ref().and_then(|it| it.onset()));
        // The requests that run beyond the limit would be the queue.
        let (running, time) = (self.running as f64, self.queue.usual_use());
        let wait = match (&self.controller, self.supply, limit) {
            (Some(controller), ..) if controller.may_shed() => controller.backlog(),
            (None, Supply::Slots, Some(limit)) => (running / limit as f64 - 1.0) * time,
            (None, ..) => seconds(room_in),
            _ => 0.0,
        };
        let is_shed = wait >= seconds(request.max_wait)
            && wait > 0.0
            && !self.queue.would_go_early(&request.client);
        is_shed.then(|| self.shed(request.client, now))
    }

    /// The concurrency at which the upstream's throughput stops growing. `None` until it has been reached.
    pub fn found(&self) -> Option<f64> {
        self.controller.as_ref()?.found()
    }

    /// How many requests have started and not finished.
    pub fn running(&self) -> usize {
        self.running
    }

    /// How many requests are in the queue.
    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// The clients that have come lately, in no order.
    pub fn clients(&mut self, now: u64) -> impl Iterator<Item = ClientUse<K>> {
        self.queue.advance(now);
        self.queue.clients()
    }
}
