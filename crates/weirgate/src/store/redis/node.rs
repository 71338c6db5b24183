//! One server: its queue, the calls that it has yet to answer, and its circuit breaker.
//!
//! A node's state changes only here.
//!
//! | State | Jobs | It becomes |
//! |---|---|---|
//! | connecting | wait | up once the script has run; down if that fails or takes too long |
//! | up | are sent | connecting if the socket closes; down if the server hangs or is read-only |
//! | down | fail at once | up once a new connection has run the script |

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};

use super::call::{self, Call};
use super::connection::{Connection, ConnectionEvent, EventSink, Happened};
use super::health::{Failures, Health};
use super::job::Job;
use super::link::Connector;
use super::url::Address;
use crate::Clock;
use crate::background::Ticket;
use crate::store::StoreError;

/// Enough to fill a slow link, and little enough that a healthy Redis answers each well in time.
const MOST_PIPELINES: usize = 32;
/// So many are sent without a backlog. Later jobs wait, and then share a call.
const USUAL_PIPELINES: usize = 2;

pub(super) struct Node {
    state: State,
    health: Health,
    connector: Arc<Connector>,
    /// `None` in the node that stands in for servers that are not known.
    connection: Option<Connection>,
    queue: VecDeque<Box<Job>>,
    unanswered: VecDeque<Pipeline>,
    pipelines_sent: u64,
    /// How long the last pipeline took.
    round_trip: Duration,
}

enum State {
    Connecting { since: Instant },
    Up(MultiplexedConnection),
    Down(StoreError),
}

/// Calls that were sent together, one for each slot.
struct Pipeline {
    number: u64,
    sent: Instant,
    calls: Vec<Call>,
}

/// What an event leaves for the dispatcher to do.
pub(super) enum FollowUp {
    Nothing,
    /// The server is out of reach, and another may have taken its place.
    FindServers,
    ReadReplies(Vec<Call>, RedisResult<Vec<Value>>),
}

impl Node {
    /// Starts to connect, if there is an address.
    pub fn new(
        address: Option<Arc<Address>>,
        connector: Arc<Connector>,
        events: EventSink,
        failures: Failures,
    ) -> Self {
        let name = address.as_ref().map_or_else(|| connector.url.to_string(), ToString::to_string);
        Self {
            state: State::Connecting { since: Instant::now() },
            health: Health::new(name, failures),
            connection: address.map(|address| Connection::open(connector.clone(), address, events)),
            connector,
            queue: VecDeque::new(),
            unanswered: VecDeque::new(),
            pipelines_sent: 0,
            round_trip: Duration::ZERO,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.unanswered.is_empty()
    }

    pub fn accept(&mut self, mut job: Box<Job>) {
        match &self.state {
            State::Down(error) => job.answer(Err(error.clone())),
            _ => self.queue.push_back(job),
        }
    }

    /// For a job that has had its turn once.
    pub fn accept_first(&mut self, mut job: Box<Job>) {
        match &self.state {
            State::Down(error) => job.answer(Err(error.clone())),
            _ => self.queue.push_front(job),
        }
    }

    pub fn handle(&mut self, event: ConnectionEvent) -> FollowUp {
        if !self.connection.as_ref().is_some_and(|connection| connection.is_source_of(&event)) {
            return FollowUp::Nothing;
        }
        match event.what {
            Happened::Connected(socket) => {
                self.state = State::Up(socket);
                self.health.connected();
            }
            // Servers close idle connections, so this is no failure unless we cannot get back in.
            Happened::Closed => self.state = State::Connecting { since: Instant::now() },
            Happened::Unreachable(cause) => {
                self.go_down(&cause);
                return FollowUp::FindServers;
            }
            Happened::Replied(number, replies) => {
                return FollowUp::ReadReplies(self.take_pipeline(number), replies);
            }
        }
        FollowUp::Nothing
    }

    /// Opens the breaker. Unanswered calls are not sent again: they may have been charged.
    pub fn go_down(&mut self, cause: &str) {
        let error = self.health.failed(cause);
        for job in self.jobs() {
            job.answer(Err(error.clone()));
        }
        self.queue.clear();
        self.unanswered.clear();
        self.state = State::Down(error);
    }

    /// Opens the breaker, and starts over with a new connection.
    pub fn reconnect(&mut self, cause: &str) {
        if let Some(connection) = &mut self.connection {
            connection.reopen(self.connector.clone());
        }
        self.go_down(cause);
    }

    /// Fails one call, and leaves the connection as it is.
    pub fn fail(&mut self, call: Call, cause: &str) {
        let error = self.health.failed(&self.connector.url.redact(cause));
        for mut job in call.jobs {
            job.answer(Err(error.clone()));
        }
    }

    /// The server has answered a whole pipeline without an error.
    pub fn succeeded(&mut self) {
        self.health.answered();
    }

    /// Gives up the queue of a node that has no slots any more, unless a job was sent here to ask for
    /// a slot that is moving in.
    pub fn retire(&mut self) -> VecDeque<Box<Job>> {
        if self.connection.is_none() {
            self.health.recovered();
        }
        if self.queue.iter().any(|job| job.retries.asking) {
            return VecDeque::new();
        }
        std::mem::take(&mut self.queue)
    }

    /// Sends what is queued. A lone job leaves at once; a backlog earns more pipelines.
    pub fn send_queued(&mut self, injected_clock: Option<&Clock>) {
        let (State::Up(socket), Some(connection)) = (&self.state, &self.connection) else { return };
        let timeout = self.connector.timeout;
        // On a slow link, waiting for an answer would use up the deadline.
        let is_slow = self.round_trip > timeout / 4;
        let usual = if is_slow { MOST_PIPELINES } else { USUAL_PIPELINES };
        let time_needed = (2 * self.round_trip).min(timeout / 5);
        while self.unanswered.len() < MOST_PIPELINES.min(usual + self.queue.len() / call::FULL) {
            let mut calls = take_calls(&mut self.queue, time_needed);
            if calls.is_empty() {
                return;
            }
            let mut commands = redis::Pipeline::with_capacity(calls.len());
            for call in &mut calls {
                if call.jobs[0].retries.asking {
                    commands.cmd("ASKING");
                }
                commands.add_command(call.command(injected_clock.map(Clock::micros)));
            }
            self.pipelines_sent += 1;
            let number = self.pipelines_sent;
            self.unanswered.push_back(Pipeline { number, sent: Instant::now(), calls });
            connection.send(socket.clone(), number, commands);
        }
    }

    /// Goes down if the server hangs. Returns whether it has given up a connection for that.
    pub fn give_up_if_hung(&mut self, now: Instant) -> bool {
        if !self.is_hung(now) {
            return false;
        }
        let cause = format!("no answer within {:?}", self.connector.timeout);
        let was_up = matches!(self.state, State::Up(_));
        // A handshake that is under way may yet succeed, so it is left to go on.
        if was_up {
            self.reconnect(&cause);
        } else {
            self.go_down(&cause);
        }
        was_up
    }

    /// Refuses the jobs whose deadline has passed, and returns the next deadline.
    pub fn refuse_overdue(&mut self, now: Instant) -> Option<Instant> {
        let timeout = self.connector.timeout;
        for job in self.jobs().filter(|job| job.deadline <= now) {
            job.unfinished.get_or_insert_with(Ticket::new);
            job.answer(Err(StoreError::overloaded()));
            // What is still to be sent or answered can yet show that the server hangs.
            job.deadline = now + timeout;
        }
        self.queue.retain(|job| job.is_wanted());
        self.jobs().map(|job| job.deadline).min()
    }

    /// Whether a job's deadline has passed while the server has kept us waiting for nearly as long
    /// as a deadline. Otherwise the time was lost in our own queue, which is overload.
    fn is_hung(&mut self, now: Instant) -> bool {
        let waiting_since = match self.state {
            State::Connecting { since } => Some(since),
            _ => self.unanswered.front().map(|pipeline| pipeline.sent),
        };
        waiting_since.is_some_and(|since| now - since >= self.connector.timeout.mul_f64(0.8))
            && self.jobs().any(|job| job.deadline <= now)
    }

    fn take_pipeline(&mut self, number: u64) -> Vec<Call> {
        let at = self.unanswered.iter().position(|pipeline| pipeline.number == number);
        let Some(pipeline) = at.and_then(|at| self.unanswered.remove(at)) else {
            return Vec::new();
        };
        self.round_trip = pipeline.sent.elapsed();
        pipeline.calls
    }

    fn jobs(&mut self) -> impl Iterator<Item = &mut Box<Job>> {
        let calls = self.unanswered.iter_mut().flat_map(|pipeline| &mut pipeline.calls);
        calls.flat_map(|call| &mut call.jobs).chain(&mut self.queue)
    }
}

/// Takes one pipeline's worth of jobs from the queue. A check with less time left than is needed is
/// refused here, or under overload Redis would work only for callers who have given up.
fn take_calls(queue: &mut VecDeque<Box<Job>>, time_needed: Duration) -> Vec<Call> {
    let answered_by = Instant::now() + time_needed;
    let mut calls: Vec<Call> = Vec::new();
    let mut call_of_slot: HashMap<u16, usize, ahash::RandomState> = HashMap::default();
    let mut counters = 0;
    let mut jobs = 0;
    while counters < call::FULL
        && jobs < call::MOST_JOBS
        && let Some(mut job) = queue.pop_front()
    {
        if job.deadline < answered_by && job.is_question() {
            job.answer(Err(StoreError::overloaded()));
        }
        if !job.is_wanted() {
            continue;
        }
        let new = calls.len();
        let at = if job.retries.alone { new } else { *call_of_slot.entry(job.slot).or_insert(new) };
        if at == new {
            calls.push(Call::default());
        }
        // A job that folds into the one before it is no work for Redis.
        let folds = calls[at].jobs.last().is_some_and(|last| job.repeats(last));
        counters += if folds { 0 } else { job.targets.len() };
        jobs += 1;
        calls[at].jobs.push(job);
    }
    calls
}
