//! One server: its queue, its connection and its circuit breaker.
//!
//! | State | Jobs | Next state |
//! |---|---|---|
//! | connecting | wait | up after the handshake; down if that fails or times out |
//! | up | are sent | connecting if the connection is lost; down if the server hangs or is demoted |
//! | down | fail at once | up after a new handshake |

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::address::Address;
use super::call::{self, Call};
use super::connection::{Connected, Connection, Outcome};
use super::context::StoreContext;
use super::health::Health;
use super::in_flight::InFlight;
use super::job::Job;
use super::layout::Slots;
use super::reconnect::{ConnectTask, Event, EventKind, RECONNECT_INTERVAL};
use super::stopwatch::Now;
use super::timeout::{ServerStatus, Verdict, Wait};
use crate::store::StoreError;

/// An idle connection is pinged this often. That finds a silently dropped one before a check needs it,
/// and keeps gateways from dropping it.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// How long a ping may take beyond two round trips, even if the store's timeout is longer.
const PING_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Node<C: Connection> {
    context: Arc<StoreContext<C>>,
    /// `None` in the placeholder node, which never connects.
    server: Option<Server>,
    state: State<C>,
    health: Health,
    queue: VecDeque<Box<Job>>,
    in_flight: InFlight,
    /// When the server last replied, or connecting began.
    last_heard: Now,
    /// How long the last reply took.
    round_trip: Duration,
}

struct Server {
    address: Arc<Address>,
    slots: Slots,
    connect_task: Option<ConnectTask>,
    next_attempt: Instant,
}

enum State<C> {
    Connecting,
    Up {
        connection: C,
        /// When the unanswered ping was sent, by the stopwatch.
        ping_sent: Option<Duration>,
    },
    Down(StoreError),
}

impl<C: Connection> Node<C> {
    /// Starts to connect, if there is an address. The server owns at least `slots`.
    pub fn new(
        context: Arc<StoreContext<C>>,
        address: Option<Arc<Address>>,
        slots: Slots,
        now: Now,
    ) -> Self {
        let name =
            address.as_ref().map_or_else(|| context.settings.url.clone(), ToString::to_string);
        let server =
            |address| Server { address, slots, connect_task: None, next_attempt: now.real };
        let mut node = Self {
            health: Health::new(C::NAME, name, context.failures.clone()),
            context,
            server: address.map(server),
            state: State::Connecting,
            queue: VecDeque::new(),
            in_flight: InFlight::new(C::EAGER_PIPELINES),
            last_heard: now,
            round_trip: Duration::ZERO,
        };
        node.connect();
        node
    }

    fn connect(&mut self) {
        let Some(server) = &mut self.server else { return };
        server.connect_task = Some(ConnectTask::spawn(
            self.context.config.clone(),
            server.address.clone(),
            server.slots.clone(),
            server.next_attempt,
            self.context.events.clone(),
        ));
    }

    pub fn is_idle(&self) -> bool {
        self.waiting() == 0
    }

    /// Whether the node needs frequent [ticks](Self::tick).
    pub fn has_running_timeout(&self) -> bool {
        match &self.state {
            State::Connecting => true,
            State::Up { ping_sent, .. } => ping_sent.is_some() || !self.is_idle(),
            State::Down(_) => false,
        }
    }

    /// How many new jobs it takes before the node could send more.
    pub fn jobs_wanted(&self) -> usize {
        match self.state {
            State::Up { .. } => self.in_flight.jobs_wanted(self.queue.len(), self.round_trip),
            State::Connecting | State::Down(_) => 1,
        }
    }

    fn waiting(&self) -> usize {
        self.queue.len() + self.in_flight.jobs()
    }

    pub fn enqueue(&mut self, mut job: Box<Job>, now: Now) {
        job.queued = now.running;
        match &self.state {
            State::Down(error) => job.respond(Err(error.unapplied())),
            _ if job.retry.count > 0 => self.queue.push_front(job),
            _ => self.queue.push_back(job),
        }
    }

    /// Notes that a step of discovery or of a handshake got its reply.
    pub fn record_progress(&mut self, now: Now) {
        if let State::Connecting = self.state {
            self.round_trip = self.round_trip.max(now.running - self.last_heard.running);
        }
        self.last_heard = now;
    }

    pub fn handle(&mut self, event: Event<C>, now: Now) {
        let task = self.server.as_ref().and_then(|server| server.connect_task.as_ref());
        if !task.is_some_and(|task| task.is_source_of(&event)) {
            return;
        }
        match event.kind {
            EventKind::Progress => self.record_progress(now),
            EventKind::Connected(connected) => self.go_up(*connected, now),
            EventKind::Unreachable(cause) => {
                self.go_down(&cause);
                self.suspect_failover();
            }
        }
    }

    fn suspect_failover(&self) {
        self.context.refresh_layout.notify_one();
    }

    fn go_up(&mut self, Connected { connection, round_trip, warning }: Connected<C>, now: Now) {
        if let Some(server) = &mut self.server {
            server.connect_task = None;
            server.next_attempt = now.real + RECONNECT_INTERVAL;
        }
        self.state = State::Up { connection, ping_sent: None };
        self.last_heard = now;
        self.round_trip = round_trip;
        // Waiting for the connection does not count as overload.
        self.queue.iter_mut().for_each(|job| job.queued = now.running);
        match warning {
            Some(cause) => _ = self.record_failure(&cause),
            None => self.health.recover(),
        }
    }

    /// Opens the circuit breaker. A handshake that is under way goes on, since it may yet succeed.
    pub fn go_down(&mut self, cause: &str) {
        let error = self.record_failure(cause);
        self.fail_in_flight(&error);
        for mut job in self.queue.drain(..) {
            job.respond(Err(error.unapplied()));
        }
        if let State::Up { .. } = std::mem::replace(&mut self.state, State::Down(error)) {
            self.connect();
        }
    }

    /// Servers close idle connections, so losing one is a failure only for the calls in flight.
    fn reconnect(&mut self, cause: &str, now: Now) {
        if self.in_flight.jobs() > 0 {
            let error = self.record_failure(cause);
            self.fail_in_flight(&error);
        }
        self.state = State::Connecting;
        self.last_heard = now;
        self.connect();
    }

    /// The calls in flight are never sent again, since the server may have charged them.
    fn fail_in_flight(&mut self, error: &StoreError) {
        let State::Up { connection, .. } = &self.state else { return };
        let (in_doubt, unapplied) = (connection.calls_in_doubt(), error.unapplied());
        for (at, sent) in std::iter::from_fn(|| self.in_flight.take_oldest()).enumerate() {
            sent.call.fail(if at < in_doubt { error } else { &unapplied });
        }
        self.in_flight = InFlight::new(C::EAGER_PIPELINES);
    }

    /// Fails a call that got an error reply. The connection stays open.
    pub fn fail(&mut self, call: Call, cause: &str, is_unapplied: bool) {
        let error = self.record_failure(cause);
        call.fail(&if is_unapplied { error.unapplied() } else { error });
        self.suspect_failover();
    }

    /// Updates the server's health, and returns the error for its callers.
    pub fn record_failure(&mut self, cause: &str) -> StoreError {
        self.health.record_failure(C::describe(&self.context.config, cause))
    }

    pub fn record_success(&mut self, has_written: bool) {
        self.health.record_success(has_written);
    }

    /// Hands over the queue of a node that owns no slots any more. It keeps the queue if a job is here
    /// on a detour, which the layout does not show.
    pub fn retire(&mut self) -> VecDeque<Box<Job>> {
        if self.server.is_none() {
            self.health.recover();
        }
        if self.queue.iter().any(|job| job.retry.is_detour) {
            return VecDeque::new();
        }
        std::mem::take(&mut self.queue)
    }

    /// Sends as much of the queue as may be in flight. Ready once all of that is written.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, now: Now) -> Poll<io::Result<()>> {
        let State::Up { connection, .. } = &mut self.state else { return Poll::Pending };
        while !self.queue.is_empty() && self.in_flight.has_room(self.queue.len(), self.round_trip) {
            let calls = call::take_pipeline(&mut self.queue, connection.is_sharded());
            calls.iter().for_each(|call| connection.send(&call.jobs));
            self.in_flight.add_pipeline(calls, now.running);
        }
        connection.poll_flush(cx)
    }

    /// The next call whose reply has arrived.
    pub fn next_reply(&mut self, cx: &mut Context<'_>, now: Now) -> Option<(Call, Outcome)> {
        loop {
            let status = self.status(now);
            let State::Up { connection, ping_sent } = &mut self.state else { return None };
            let reply = match connection.poll_reply(cx) {
                Poll::Pending => return None,
                Poll::Ready(Ok(reply)) => reply,
                Poll::Ready(Err(error)) => {
                    self.reconnect(&error.to_string(), now);
                    return None;
                }
            };
            self.last_heard = now;
            *ping_sent = None;
            let Some(reply) = reply else { continue };
            let mut sent = self.in_flight.take_oldest()?;
            self.round_trip = now.running - sent.at;
            self.in_flight.adjust_window(&sent.call, status.is_late(self.round_trip));
            let outcome = connection.decode(reply, &mut sent.call.jobs);
            return Some((sent.call, outcome));
        }
    }

    fn status(&self, now: Now) -> ServerStatus {
        let last_heard = self.last_heard.running;
        let reply_due_since = match self.state {
            State::Up { .. } => self.in_flight.oldest().map(|sent| sent.max(last_heard)),
            State::Connecting | State::Down(_) => (!self.is_idle()).then_some(last_heard),
        };
        ServerStatus {
            timeout: self.context.settings.timeout,
            silence: reply_due_since.map_or(Duration::ZERO, |since| now.running - since),
            round_trip: self.round_trip,
            waiting: self.waiting(),
            is_long_step: matches!(self.state, State::Connecting)
                || self.in_flight.is_sending_script(),
        }
    }

    /// Enforces the timeouts, and pings an idle connection.
    pub fn tick(&mut self, now: Now) {
        self.health.remind(now.real);
        let status = self.status(now);
        if status.has_failed() {
            self.go_down(&format!("no answer within {:?}", status.timeout));
            return self.suspect_failover();
        }
        if matches!(self.state, State::Up { .. }) {
            self.refuse_overdue(status);
        }
        if self.is_idle() {
            self.keep_alive(now);
        }
    }

    fn keep_alive(&mut self, now: Now) {
        let State::Up { connection, ping_sent } = &mut self.state else { return };
        let timeout = self.context.settings.timeout.min(PING_TIMEOUT + 2 * self.round_trip);
        match *ping_sent {
            Some(sent) if now.running - sent >= timeout => {
                self.reconnect("no answer to a heartbeat", now);
                self.suspect_failover();
            }
            None if now.real >= self.last_heard.real + PING_INTERVAL => {
                *ping_sent = Some(now.running);
                connection.ping();
            }
            _ => {}
        }
    }

    fn refuse_overdue(&mut self, status: ServerStatus) {
        let last_heard = self.last_heard.running;
        // Only checks and peeks are refused. A correction is worth making late.
        let is_overdue =
            |job: &Job, wait| status.judge(wait) == Verdict::Overload && job.is_question();
        self.queue.retain_mut(|job| {
            let is_refused = is_overdue(job, Wait::Queued(last_heard.saturating_sub(job.queued)));
            if is_refused {
                job.respond(Err(StoreError::overloaded()));
            }
            !is_refused
        });
        for (job, sent) in self.in_flight.jobs_mut() {
            if is_overdue(job, Wait::Sent(last_heard.saturating_sub(sent))) {
                job.abandon();
            }
        }
    }
}
