//! One server: its queue, its calls in flight, and its circuit breaker.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};

use super::call::{self, Call};
use super::health::Health;
use super::job::Job;
use super::link::{Connector, Fault, Link, Task, within};
use super::url::{Address, Topology};
use crate::background::Ticket;
use crate::store::StoreError;

const RETRY_EVERY: Duration = Duration::from_millis(200);
/// Enough to fill a slow link, and little enough that a healthy Redis answers each well in time.
const MOST_FLIGHTS: usize = 32;

/// What happened on a connection.
pub(super) enum News {
    Connected(MultiplexedConnection),
    Unreachable(String),
    Closed,
    Landed(u64, RedisResult<Vec<Value>>),
}

/// Sends news to the courier, which passes it to the node if it is of the node's current line.
pub(super) type Line = Arc<dyn Fn(News) + Send + Sync>;

pub(super) enum State {
    /// Jobs wait, since this time.
    Connecting(Instant),
    Up(MultiplexedConnection),
    /// The breaker is open: jobs fail at once.
    Down(StoreError),
}

/// Calls that were sent together, one for each slot.
struct Flight {
    id: u64,
    sent: Instant,
    calls: Vec<Call>,
}

pub(super) struct Node {
    pub state: State,
    pub health: Health,
    pub queue: VecDeque<Box<Job>>,
    flights: VecDeque<Flight>,
    flights_sent: u64,
    /// How long the last flight took.
    round_trip: Duration,
    line: Option<(Line, Task)>,
}

impl Node {
    pub fn new(health: Health) -> Self {
        let (queue, flights) = Default::default();
        Self {
            state: State::Connecting(Instant::now()),
            health,
            queue,
            flights,
            flights_sent: 0,
            round_trip: Duration::ZERO,
            line: None,
        }
    }

    /// Drops the connection, if any, and keeps a new one open from now on.
    pub fn connect(&mut self, connector: Arc<Connector>, address: Address, line: Line) {
        // A server that takes connections and fails each call must not be hammered.
        let pause = if self.line.is_some() { RETRY_EVERY } else { Duration::ZERO };
        self.line =
            Some((line.clone(), Task::spawn(stay_connected(connector, address, line, pause))));
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.flights.is_empty()
    }

    pub fn accept(&mut self, mut job: Box<Job>) {
        match &self.state {
            State::Down(error) => job.answer(Err(error.clone())),
            _ => self.queue.push_back(job),
        }
    }

    /// For a job that has had its turn once.
    pub fn accept_first(&mut self, job: Box<Job>) {
        self.accept(job);
        self.queue.rotate_right(self.queue.len().min(1));
    }

    /// Opens the breaker. Calls in flight are not sent again: they may have been charged.
    pub fn trip(&mut self, cause: &str) {
        let error = self.health.failed(cause);
        self.jobs().for_each(|job| job.answer(Err(error.clone())));
        self.queue.clear();
        self.flights.clear();
        self.state = State::Down(error);
    }

    fn jobs(&mut self) -> impl Iterator<Item = &mut Box<Job>> {
        let calls = self.flights.iter_mut().flat_map(|flight| &mut flight.calls);
        calls.flat_map(|call| &mut call.jobs).chain(&mut self.queue)
    }

    /// Sends what is queued. A lone job leaves at once; a backlog earns more flights.
    pub fn dispatch(&mut self, timeout: Duration, time: impl Fn() -> Option<u64>) {
        let (State::Up(connection), Some((line, _))) = (&self.state, &self.line) else { return };
        // On a slow link, waiting for a flight to land would use up the deadline.
        let always = if self.round_trip > timeout / 4 { MOST_FLIGHTS } else { 2 };
        while self.flights.len() < MOST_FLIGHTS.min(always + self.queue.len() / call::FULL) {
            let mut calls = board(&mut self.queue, (2 * self.round_trip).min(timeout / 5));
            if calls.is_empty() {
                return;
            }
            let mut pipeline = redis::Pipeline::with_capacity(calls.len());
            for call in &mut calls {
                if call.jobs[0].detours.asking {
                    pipeline.cmd("ASKING");
                }
                pipeline.add_command(call.command(time()));
            }
            self.flights_sent += 1;
            let (id, line, mut connection) = (self.flights_sent, line.clone(), connection.clone());
            self.flights.push_back(Flight { id, sent: Instant::now(), calls });
            tokio::spawn(async move {
                line(News::Landed(
                    id,
                    connection.send_packed_commands(&pipeline, 0, pipeline.len()).await,
                ));
            });
        }
    }

    pub fn land(&mut self, id: u64) -> Vec<Call> {
        let at = self.flights.iter().position(|flight| flight.id == id);
        let Some(flight) = at.and_then(|at| self.flights.remove(at)) else { return Vec::new() };
        self.round_trip = flight.sent.elapsed();
        flight.calls
    }

    /// Whether a job's deadline has passed while the server has kept us waiting for nearly as long
    /// as a deadline. Otherwise the time was lost in our own queue, which is overload.
    pub fn is_hung(&mut self, now: Instant, timeout: Duration) -> bool {
        let waiting_since = match self.state {
            State::Connecting(since) => Some(since),
            _ => self.flights.front().map(|flight| flight.sent),
        };
        waiting_since.is_some_and(|since| now - since >= timeout.mul_f64(0.8))
            && self.jobs().any(|job| job.deadline <= now)
    }

    /// Refuses the jobs whose deadline has passed, and returns the next deadline.
    pub fn shed(&mut self, now: Instant, timeout: Duration) -> Option<Instant> {
        for job in self.jobs().filter(|job| job.deadline <= now) {
            job.unfinished.get_or_insert_with(Ticket::new);
            job.answer(Err(StoreError::overloaded()));
            // What is still to be sent, or is in flight, can yet show that the server hangs.
            job.deadline = now + timeout;
        }
        self.queue.retain(|job| job.is_wanted());
        self.jobs().map(|job| job.deadline).min()
    }
}

/// Takes one flight's worth of jobs from the queue. A check with less time left than is `needed`
/// is refused here, or under overload Redis would work only for callers who have given up.
fn board(queue: &mut VecDeque<Box<Job>>, needed: Duration) -> Vec<Call> {
    let landing = Instant::now() + needed;
    let (mut calls, mut counters, mut jobs) = (Vec::<Call>::new(), 0, 0);
    let mut by_slot: HashMap<u16, usize, ahash::RandomState> = HashMap::default();
    while counters < call::FULL
        && jobs < call::MOST_JOBS
        && let Some(mut job) = queue.pop_front()
    {
        if job.deadline < landing && job.operation.is_question() {
            job.answer(Err(StoreError::overloaded()));
        }
        if job.is_wanted() {
            let at = if job.detours.alone {
                calls.len()
            } else {
                *by_slot.entry(job.slot).or_insert(calls.len())
            };
            calls.resize_with(calls.len().max(at + 1), Call::default);
            // A job that folds into the one before it is no work for Redis.
            let folds = calls[at].jobs.last().is_some_and(|last| job.repeats(last));
            counters += if folds { 0 } else { job.counters.len() };
            jobs += 1;
            calls[at].jobs.push(job);
        }
    }
    calls
}

async fn stay_connected(connector: Arc<Connector>, address: Address, line: Line, pause: Duration) {
    if !pause.is_zero() {
        tokio::time::sleep(pause).await;
    }
    loop {
        let not_before = tokio::time::Instant::now() + RETRY_EVERY;
        match open(&connector, &address).await {
            Ok(Link { connection, mut driver }) => {
                line(News::Connected(connection));
                _ = (&mut driver.0).await;
                line(News::Closed);
            }
            Err(fault) => line(News::Unreachable(connector.url.redact(fault))),
        }
        tokio::time::sleep_until(not_before).await;
    }
}

/// A connection counts only once the server has run the script on it within a check's deadline.
async fn open(connector: &Connector, address: &Address) -> Result<Link, Fault> {
    let mut link = connector.open(address, &connector.url.login).await?;
    within(connector.timeout, async { Ok(call::probe().exec_async(&mut link.connection).await?) })
        .await?;
    if let Topology::Sentinel(_) = connector.url.topology {
        let role = async { Ok(redis::cmd("ROLE").query_async(&mut link.connection).await?) };
        let role: Vec<Value> = within(connector.timeout, role).await?;
        if role.first() != Some(&Value::BulkString(b"master".into())) {
            return Err("it is not the primary".into());
        }
    }
    Ok(link)
}
