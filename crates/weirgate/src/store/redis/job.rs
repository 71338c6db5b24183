use std::time::Instant;

use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::refusals::Stamp;
use crate::algorithm::{Held, Operation};
use crate::background::Ticket;
use crate::store::{Entry, Readings, StoreError};

/// A batch on its way to Redis.
pub(super) struct Job {
    pub targets: SmallVec<[Target; 1]>,
    pub slot: u16,
    pub deadline: Instant,
    pub retries: Retries,
    /// `None` once it has been answered.
    pub caller: Option<oneshot::Sender<Result<Readings, StoreError>>>,
    /// Held once the caller has stopped waiting, since the job may yet refund something.
    pub unfinished: Option<Ticket>,
    /// It counts the job toward the bound of its queue.
    pub _permit: OwnedSemaphorePermit,
}

/// An entry, with its key in Redis.
pub(super) struct Target {
    pub entry: Entry,
    pub name: String,
    /// There is one if refusals are remembered.
    pub stamp: Option<Stamp>,
}

/// What Redis has asked for instead of running the job.
#[derive(Default)]
pub(super) struct Retries {
    pub count: u8,
    /// The server does not have the script.
    pub send_script: bool,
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

    fn operations(&self) -> impl Iterator<Item = Operation> {
        self.targets.iter().map(|target| target.entry.operation)
    }

    pub fn is_question(&self) -> bool {
        self.operations().all(Operation::is_question)
    }

    /// A check is made also if its caller has left, unless that caller has been refused.
    pub fn is_wanted(&self) -> bool {
        match &self.caller {
            _ if !self.is_question() => true,
            Some(caller) => !caller.is_closed() || self.operations().any(Operation::is_check),
            None => false,
        }
    }

    /// Whether it has been admitted too late, after its caller was refused.
    pub fn has_charged_in_vain(&self, readings: &Readings) -> bool {
        self.caller.is_none()
            && !readings.is_refusal()
            && self.operations().any(Operation::is_check)
    }

    /// Turns its checks into their refunds.
    pub fn reverse(&mut self, readings: &Readings) {
        self.retries = Retries::default();
        for (target, &(_, mark)) in self.targets.iter_mut().zip(&readings.0) {
            target.entry.operation = match target.entry.operation {
                Operation::Check(cost) => Operation::Settle { held: Held { cost, mark }, cost: 0 },
                _ => Operation::Peek(0),
            };
        }
    }

    /// Whether the script can do both as one job that repeats.
    pub fn repeats(&self, other: &Self) -> bool {
        let is_same_check = |(one, other): (&Target, &Target)| {
            one.entry.operation.is_check()
                && one.entry.operation == other.entry.operation
                && one.entry.quota() == other.entry.quota()
                && one.name == other.name
        };
        self.targets.len() == other.targets.len()
            && self.targets.iter().zip(&other.targets).all(is_same_check)
    }
}
