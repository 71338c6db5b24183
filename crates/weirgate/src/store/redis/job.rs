use std::time::Instant;

use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::algorithm::Meter;
use crate::background::Ticket;
use crate::store::{Held, Operation, Readings, StoreError};

/// A batch on its way to Redis.
pub(super) struct Job {
    pub operation: Operation,
    pub counters: SmallVec<[Counter; 1]>,
    pub slot: u16,
    pub deadline: Instant,
    pub detours: Detours,
    pub caller: Option<oneshot::Sender<Result<Readings, StoreError>>>,
    /// Held once the caller has stopped waiting, since the job may yet refund something.
    pub unfinished: Option<Ticket>,
    /// Its place in the bounded queue.
    pub _place: OwnedSemaphorePermit,
}

pub(super) struct Counter {
    /// The key in Redis.
    pub name: String,
    pub meter: Meter,
    pub cost: u64,
    pub held: Held,
}

/// What Redis has asked for instead of running the job.
#[derive(Default)]
pub(super) struct Detours {
    pub count: u8,
    /// The server does not have the script.
    pub spell_out: bool,
    /// Its slot is migrating, so it must not share a call.
    pub alone: bool,
    /// It goes to the server that is importing its slot.
    pub asking: bool,
}

impl Job {
    pub fn answer(&mut self, result: Result<Readings, StoreError>) {
        if let Some(caller) = self.caller.take() {
            _ = caller.send(result);
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.operation.is_question()
            || self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }

    /// Turns a check that was admitted too late, after its caller was refused, into its refund.
    pub fn reverse(&mut self, readings: &Readings) {
        (self.operation, self.detours) = (Operation::Settle, Detours::default());
        for (counter, &(_, mark)) in self.counters.iter_mut().zip(&readings.0) {
            counter.held = Held { cost: std::mem::take(&mut counter.cost), mark };
        }
    }

    /// Whether the script can do both as one job that repeats.
    pub fn repeats(&self, other: &Self) -> bool {
        let same = |(a, b): (&Counter, &Counter)| {
            (&a.name, a.meter.quota, a.cost) == (&b.name, b.meter.quota, b.cost)
        };
        (self.operation, other.operation) == (Operation::Check, Operation::Check)
            && self.counters.len() == other.counters.len()
            && self.counters.iter().zip(&other.counters).all(same)
    }
}
