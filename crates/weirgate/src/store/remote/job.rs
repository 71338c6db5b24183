//! A batch on its way to a server.

use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::capacity::CapacityGuard;
use super::deny_cache::Stamp;
use crate::Key;
use crate::algorithm::{Held, Operation};
use crate::background::FlushGuard;
use crate::store::{CounterStates, Entry, StoreError};

type JobResult = Result<CounterStates, StoreError>;

pub(crate) struct Job {
    /// Never empty.
    pub targets: SmallVec<[Target; 1]>,
    pub slot: u16,
    /// The state of each target, once the reply has been decoded.
    pub states: CounterStates,
    pub retry: Retry,
    /// When the job joined its node's queue, by the stopwatch.
    pub(super) queued: Duration,
    /// `None` once the caller has its result.
    caller: Option<Caller>,
    /// Keeps `flush` waiting for an abandoned job, which may yet need a refund.
    abandoned: Option<FlushGuard>,
}

struct Caller {
    sender: oneshot::Sender<JobResult>,
    capacity: CapacityGuard,
}

/// An entry, with its counter's name in the store.
pub(crate) struct Target {
    pub entry: Entry,
    pub name: String,
    /// `None` if there is no deny cache.
    pub stamp: Option<Stamp>,
}

impl Target {
    /// Splits a job's targets into the enforced ones, and then those of each shadow.
    pub fn groups(targets: &[Self]) -> impl Iterator<Item = &[Self]> {
        targets.chunk_by(|one, next| one.entry.group == next.entry.group)
    }
}

/// How to send a job that a server has rejected.
#[derive(Default)]
pub(crate) struct Retry {
    pub count: u8,
    /// The server lacks the script, so the call includes its text.
    pub with_script: bool,
    /// The job must not share a call, as while its slot is migrating.
    pub alone: bool,
    /// The job goes to a server that does not own its slot yet.
    pub is_detour: bool,
}

impl Job {
    pub fn new(targets: SmallVec<[Target; 1]>) -> Box<Self> {
        Box::new(Self {
            targets,
            slot: 0,
            states: CounterStates(SmallVec::new()),
            retry: Retry::default(),
            queued: Duration::ZERO,
            caller: None,
            abandoned: None,
        })
    }

    /// The channel for the job's result. `capacity` is held until that is sent.
    pub(super) fn subscribe(&mut self, capacity: CapacityGuard) -> oneshot::Receiver<JobResult> {
        let (sender, receiver) = oneshot::channel();
        self.caller = Some(Caller { sender, capacity });
        receiver
    }

    /// Gives the caller its result, unless it has one already.
    pub(super) fn respond(&mut self, result: JobResult) {
        if let Some(Caller { sender, capacity }) = self.caller.take() {
            // Release the capacity first, so that the caller's next check finds it free.
            drop(capacity);
            _ = sender.send(result);
        }
    }

    pub(super) fn respond_with_states(&mut self) {
        let states = CounterStates(std::mem::take(&mut self.states.0));
        self.respond(Ok(states));
    }

    pub(super) fn has_caller(&self) -> bool {
        self.caller.is_some()
    }

    /// Refuses the caller as overloaded, although the job has been sent.
    pub(super) fn abandon(&mut self) {
        self.abandoned.get_or_insert_with(FlushGuard::new);
        self.respond(Err(StoreError::overloaded()));
    }

    /// Whether this is a check whose caller has been refused, whatever the server decides.
    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.is_some() && self.is_question()
    }

    /// Turns the checks of an admitted job into their refunds.
    pub(super) fn reverse(&mut self) {
        let groups = self.targets.iter().map(|target| target.entry.group);
        let refused = self.states.refused_groups(groups);
        for (Target { entry, .. }, (_, mark)) in
            self.targets.iter_mut().zip(self.states.0.drain(..))
        {
            entry.operation = match entry.operation {
                Operation::Check(cost) if !refused.contains(entry.group) => {
                    Operation::Settle { held: Held { cost, mark }, cost: 0 }
                }
                _ => Operation::Peek(0),
            };
        }
        self.retry = Retry::default();
    }

    /// Whether the decoded states are true only if the server has written them.
    pub(super) fn needs_write(&self) -> bool {
        let enforced = Target::groups(&self.targets).next().map_or(0, <[Target]>::len);
        let is_admitted = self.states.0.iter().take(enforced).all(|(state, _)| state.has_room());
        !self.is_question() || (is_admitted && self.operations().any(Operation::is_check))
    }

    /// Whether the job corrects counters and adds to none, which works on a full server.
    pub(super) fn needs_no_room(&self) -> bool {
        !self.is_question() && self.operations().all(|operation| operation.units() <= 0)
    }

    /// Whether the job only checks or peeks, so that it is pointless once its caller has gone.
    pub(super) fn is_question(&self) -> bool {
        self.operations().all(Operation::is_question)
    }

    fn operations(&self) -> impl Iterator<Item = Operation> {
        self.targets.iter().map(|target| target.entry.operation)
    }

    /// The key of all the job's counters, if they have the same one.
    pub fn only_key(&self) -> Option<&Key> {
        let first = &self.targets[0].entry.key;
        self.targets[1..].iter().all(|target| target.entry.key == *first).then_some(first)
    }

    /// Whether both jobs make the same checks, so that a server can run them as one with a count.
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
