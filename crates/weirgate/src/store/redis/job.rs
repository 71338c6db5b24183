use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::deny_cache::Stamp;
use crate::Key;
use crate::algorithm::{Held, Operation};
use crate::background::Ticket;
use crate::store::{CounterStates, Entry, StoreError};

pub(super) type Answer = oneshot::Receiver<Result<CounterStates, StoreError>>;

/// A batch on its way to Redis.
pub(super) struct Job {
    /// Never empty.
    pub targets: SmallVec<[Target; 1]>,
    pub slot: u16,
    /// When it joined its node's queue, by the stopwatch.
    pub queued: Duration,
    pub retries: Retries,
    /// Whether it has been reversed, and is yet to be queued as that.
    pub is_take_back: bool,
    /// `None` once it has been answered.
    caller: Option<Caller>,
    /// Held once it has been abandoned, since it may yet have a charge to take back.
    unfinished: Option<Ticket>,
}

struct Caller {
    sender: oneshot::Sender<Result<CounterStates, StoreError>>,
    permit: Option<Permit>,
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
    /// It must not share a call, as while its slot is migrating.
    pub alone: bool,
    /// It goes to the server that is importing its slot.
    pub asking: bool,
}

impl Job {
    pub fn new(
        targets: SmallVec<[Target; 1]>,
        slot: u16,
        permit: Option<Permit>,
    ) -> (Box<Self>, Answer) {
        let (sender, answer) = oneshot::channel();
        let caller = Some(Caller { sender, permit });
        let job = Self {
            targets,
            slot,
            queued: Duration::ZERO,
            retries: Retries::default(),
            is_take_back: false,
            caller,
            unfinished: None,
        };
        (Box::new(job), answer)
    }

    pub fn answer(&mut self, result: Result<CounterStates, StoreError>) {
        if let Some(Caller { sender, permit }) = self.caller.take() {
            // First, so that the caller's next check finds the permit free.
            drop(permit);
            _ = sender.send(result);
        }
    }

    /// Refuses the caller of a job that has been sent.
    pub fn abandon(&mut self) {
        self.unfinished.get_or_insert_with(Ticket::new);
        self.answer(Err(StoreError::overloaded()));
    }

    /// Whether it is a check whose caller has been refused, whatever Redis makes of it.
    pub fn is_abandoned(&self) -> bool {
        self.unfinished.is_some() && self.is_question()
    }

    /// Turns the checks of an admitted job into their refunds.
    pub fn reverse(&mut self, states: &CounterStates) {
        let refused = states.refused_groups(self.targets.iter().map(|target| target.entry.group));
        for (Target { entry, .. }, &(_, mark)) in self.targets.iter_mut().zip(&states.0) {
            entry.operation = match entry.operation {
                Operation::Check(cost) if !refused.contains(entry.group) => {
                    Operation::Settle { held: Held { cost, mark }, cost: 0 }
                }
                _ => Operation::Peek(0),
            };
        }
        self.retries = Retries::default();
        self.is_take_back = true;
    }

    pub fn is_answered(&self) -> bool {
        self.caller.is_none()
    }

    /// Whether it corrects counters and adds to none, which the script can do on a full server.
    pub fn needs_no_room(&self) -> bool {
        let operations = || self.targets.iter().map(|target| target.entry.operation);
        !self.is_question() && operations().all(|operation| operation.units() <= 0)
    }

    pub fn is_question(&self) -> bool {
        self.targets.iter().all(|target| target.entry.operation.is_question())
    }

    /// Whose counters these are, if they are of one client.
    pub fn client(&self) -> Option<&Key> {
        let first = &self.targets[0].entry.key;
        self.targets[1..].iter().all(|target| target.entry.key == *first).then_some(first)
    }

    /// The enforced targets, and then those of each shadow.
    pub fn groups(&self) -> impl Iterator<Item = &[Target]> {
        self.targets.chunk_by(|one, next| one.entry.group == next.entry.group)
    }

    /// Whether the script can do both as one job that repeats.
    pub fn repeats(&self, other: &Self) -> bool {
        let is_same_check = |(one, other): (&Target, &Target)| {
            one.entry.operation.is_check()
                && one.entry.operation == other.entry.operation
                && one.name == other.name
                && one.entry.quota() == other.entry.quota()
                && one.entry.term.id == other.entry.term.id
                && one.entry.group == other.entry.group
        };
        self.targets.len() == other.targets.len()
            && self.targets.iter().zip(&other.targets).all(is_same_check)
    }
}

/// Bounds how many jobs wait for their answers.
pub(super) struct Capacity {
    taken: Arc<AtomicUsize>,
    most: usize,
}

/// Counts as taken until it is dropped.
pub(super) struct Permit(Arc<AtomicUsize>);

impl Capacity {
    pub fn new(most: usize) -> Self {
        Self { taken: Arc::default(), most }
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Ordering::Acquire)
    }

    pub fn take(&self) -> Option<Permit> {
        let before = self.taken.fetch_add(1, Ordering::AcqRel);
        let permit = Permit(self.taken.clone());
        (before < self.most).then_some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}
