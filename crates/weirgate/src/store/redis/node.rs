//! One server: its queue, its connection and its circuit breaker.
//!
//! A node's state changes only here.
//!
//! | State | Jobs | It becomes |
//! |---|---|---|
//! | connecting | wait | up once the script has run; down if that fails or the server stops answering |
//! | up | are sent | connecting if the connection is lost; down if the server hangs or is demoted |
//! | down | fail at once | up once a new connection has run the script |

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use redis::Value;

use super::address::Address;
use super::call::{self, Call, Sharing};
use super::command;
use super::config::Config;
use super::handshake::{Connection, Event, EventSink, Handshake, Happened, RECONNECT_INTERVAL};
use super::health::{Failures, Health};
use super::heartbeat::Heartbeat;
use super::in_flight::InFlight;
use super::job::Job;
use super::resp::RespStream;
use super::slots::Slots;
use super::stopwatch::Now;
use super::timeout::{ServerStatus, Verdict, Wait};
use crate::store::StoreError;

/// For so long after a call across slots was rejected, calls declare their keys.
const DECLARING: Duration = Duration::from_secs(1);
/// A heartbeat is given up after so long, beyond two round trips, also if the deadline is longer.
const MAX_BEAT: Duration = Duration::from_secs(1);

pub(super) struct Node {
    config: Arc<Config>,
    /// `None` in the node that stands in for servers that are not known.
    server: Option<Server>,
    state: State,
    health: Health,
    queue: VecDeque<Box<Job>>,
    in_flight: InFlight,
    /// When the server last said something, or connecting began.
    heard: Duration,
    /// What its last answer took.
    round_trip: Duration,
    has_struct: bool,
    declares_until: Option<Instant>,
}

/// What it takes to connect.
struct Server {
    address: Arc<Address>,
    slots: Slots,
    events: EventSink,
    handshake: Option<Handshake>,
    next_attempt: Instant,
}

enum State {
    Connecting,
    Up(RespStream, Heartbeat),
    Down(StoreError),
}

/// Whether the server is out of reach, so that another may have taken its place.
pub(super) type IsLost = bool;

impl Node {
    /// Starts to connect, if there is an address. `slots` are some that the server has.
    pub fn new(
        config: Arc<Config>,
        address: Option<Arc<Address>>,
        slots: Slots,
        events: EventSink,
        failures: Failures,
        now: Now,
    ) -> Self {
        let url = &config.connector.url;
        let name = address.as_ref().map_or_else(|| url.to_string(), ToString::to_string);
        let server =
            |address| Server { address, slots, events, handshake: None, next_attempt: now.real };
        let mut node = Self {
            config,
            server: address.map(server),
            state: State::Connecting,
            health: Health::new(name, failures),
            queue: VecDeque::new(),
            in_flight: InFlight::default(),
            heard: now.running,
            round_trip: Duration::ZERO,
            has_struct: false,
            declares_until: None,
        };
        node.connect();
        node
    }

    fn connect(&mut self) {
        let Some(server) = &mut self.server else { return };
        server.handshake = Some(Handshake::start(
            self.config.clone(),
            server.address.clone(),
            server.slots.clone(),
            server.next_attempt,
            server.events.clone(),
        ));
    }

    pub fn is_idle(&self) -> bool {
        self.waiting() == 0
    }

    /// Whether something is being timed, so that the stopwatch must be read.
    pub fn is_timed(&self) -> bool {
        match &self.state {
            State::Connecting => true,
            State::Up(_, heartbeat) => heartbeat.sent.is_some() || !self.is_idle(),
            State::Down(_) => false,
        }
    }

    /// How many more jobs it takes before something can be done with them.
    pub fn jobs_wanted(&self) -> usize {
        match self.state {
            State::Up(..) => self.in_flight.jobs_wanted(self.queue.len(), self.round_trip),
            State::Connecting | State::Down(_) => 1,
        }
    }

    fn waiting(&self) -> usize {
        self.queue.len() + self.in_flight.jobs()
    }

    pub fn accept(&mut self, mut job: Box<Job>, now: Now) {
        job.queued = now.running;
        match &self.state {
            State::Down(error) => job.answer(Err(error.unapplied())),
            _ if job.retries.count > 0 => self.queue.push_front(job),
            _ => self.queue.push_back(job),
        }
    }

    /// A server that we are looking for or connecting to has answered a step.
    pub fn made_progress(&mut self, now: Now) {
        if let State::Connecting = self.state {
            self.round_trip = self.round_trip.max(now.running - self.heard);
        }
        self.heard = now.running;
    }

    pub fn handle(&mut self, event: Event, now: Now) -> IsLost {
        let handshake = self.server.as_ref().and_then(|server| server.handshake.as_ref());
        if !handshake.is_some_and(|handshake| handshake.is_source_of(&event)) {
            return false;
        }
        match event.what {
            Happened::Progress => self.made_progress(now),
            Happened::Connected(connection) => self.go_up(*connection, now),
            Happened::Unreachable(cause) => {
                self.go_down(&cause);
                return true;
            }
        }
        false
    }

    fn go_up(&mut self, connection: Connection, now: Now) {
        let Connection { stream, round_trip, has_struct, warning } = connection;
        if let Some(server) = &mut self.server {
            server.handshake = None;
            server.next_attempt = now.real + RECONNECT_INTERVAL;
        }
        self.state = State::Up(stream, Heartbeat::new());
        self.heard = now.running;
        self.round_trip = round_trip;
        self.has_struct = has_struct;
        // Their wait for the connection was no overload.
        self.queue.iter_mut().for_each(|job| job.queued = now.running);
        match warning {
            Some(cause) => _ = self.failed(&cause),
            None => self.health.recovered(),
        }
    }

    /// Opens the breaker. A handshake that is under way may yet succeed, so it is left to go on.
    pub fn go_down(&mut self, cause: &str) {
        let error = self.failed(cause);
        self.fail_unanswered(&error);
        for mut job in self.queue.drain(..) {
            job.answer(Err(error.unapplied()));
        }
        if let State::Up(..) = std::mem::replace(&mut self.state, State::Down(error)) {
            self.connect();
        }
    }

    /// Servers close idle connections, so this is no failure unless we cannot get back in.
    fn reconnect(&mut self, cause: &str, now: Now) {
        if self.in_flight.jobs() > 0 {
            let error = self.failed(cause);
            self.fail_unanswered(&error);
        }
        self.state = State::Connecting;
        self.heard = now.running;
        self.connect();
    }

    /// They are not sent again: they may have been charged.
    fn fail_unanswered(&mut self, error: &StoreError) {
        while let Some(sent) = self.in_flight.take_oldest() {
            sent.call.fail(error);
        }
        self.in_flight = InFlight::default();
    }

    /// The error for the jobs that this has failed. The connection stays as it is.
    pub fn failed(&mut self, cause: &str) -> StoreError {
        self.health.failed(cause, self.config.connector.url.redact(cause))
    }

    pub fn decided(&mut self, has_written: bool) {
        self.health.answered(has_written);
    }

    /// A call across slots was rejected, as it is while a slot moves.
    pub fn declare_keys(&mut self, now: Now) {
        self.declares_until = Some(now.real + DECLARING);
    }

    /// Gives up the queue of a node that has no slots any more, unless a job was sent here to ask for
    /// a slot that is moving in.
    pub fn retire(&mut self) -> VecDeque<Box<Job>> {
        if self.server.is_none() {
            self.health.recovered();
        }
        if self.queue.iter().any(|job| job.retries.asking) {
            return VecDeque::new();
        }
        std::mem::take(&mut self.queue)
    }

    /// Sends as much of the queue as there is room for. It is ready once all that is written.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, now: Now) -> Poll<std::io::Result<()>> {
        let sharing = self.sharing(now);
        let State::Up(stream, _) = &mut self.state else { return Poll::Pending };
        while !self.queue.is_empty() && self.in_flight.has_room(self.queue.len(), self.round_trip) {
            let mut calls = call::take_pipeline(&mut self.queue, sharing);
            for call in &mut calls {
                if call.is_asking() {
                    stream.queue(&redis::cmd("ASKING"));
                }
                stream.queue(&command::write(call, self.config.injected_time(), self.has_struct));
            }
            self.in_flight.add_pipeline(calls, now.running);
        }
        stream.poll_flush(cx)
    }

    fn sharing(&self, now: Now) -> Sharing {
        let is_declaring = self.declares_until.is_some_and(|until| now.real < until);
        if !self.config.is_sharded() {
            Sharing::All
        } else if self.config.is_cluster() && self.config.across_slots && !is_declaring {
            Sharing::AcrossSlots
        } else {
            Sharing::OneClient
        }
    }

    /// The next call that has been answered, with its reply.
    pub fn next_reply(&mut self, cx: &mut Context<'_>, now: Now) -> Option<(Call, Value)> {
        loop {
            let State::Up(stream, heartbeat) = &mut self.state else { return None };
            let reply = match stream.poll_reply(cx) {
                Poll::Pending => return None,
                Poll::Ready(Ok(reply)) => reply,
                Poll::Ready(Err(error)) => {
                    self.reconnect(&error.to_string(), now);
                    return None;
                }
            };
            self.heard = now.running;
            heartbeat.heard(now.real);
            if heartbeat.take_reply(&reply) || self.in_flight.take_reply_to_asking() {
                continue;
            }
            let status = self.status(now);
            let Some(sent) = self.in_flight.take_oldest() else {
                self.reconnect("the server spoke unasked", now);
                return None;
            };
            self.round_trip = now.running - sent.at;
            self.in_flight.answered(&sent.call, status.is_late(self.round_trip));
            return Some((sent.call, reply));
        }
    }

    fn status(&self, now: Now) -> ServerStatus {
        let owed_since = match self.state {
            State::Up(..) => self.in_flight.oldest(),
            State::Connecting | State::Down(_) => (!self.is_idle()).then_some(self.heard),
        };
        ServerStatus {
            timeout: self.config.connector.timeout,
            silence: owed_since.map_or(Duration::ZERO, |since| now.running - since.max(self.heard)),
            round_trip: self.round_trip,
            waiting: self.waiting(),
            is_long_step: matches!(self.state, State::Connecting)
                || self.in_flight.is_sending_script(),
        }
    }

    /// Acts on the time that has passed.
    pub fn tick(&mut self, now: Now) -> IsLost {
        self.health.remind(now.real);
        let status = self.status(now);
        if status.has_failed() {
            self.go_down(&format!("no answer within {:?}", status.timeout));
            return true;
        }
        if matches!(self.state, State::Up(..)) {
            self.refuse_overdue(status);
        }
        let is_idle = self.is_idle();
        let State::Up(stream, heartbeat) = &mut self.state else { return false };
        let longest_beat = status.timeout.min(MAX_BEAT + 2 * self.round_trip);
        if is_idle && heartbeat.sent.is_some_and(|sent| now.running - sent >= longest_beat) {
            self.reconnect("no answer to a heartbeat", now);
            return true;
        }
        if is_idle && let Some(beat) = heartbeat.take_due(now.real, now.running) {
            stream.queue(&beat);
        }
        false
    }

    fn refuse_overdue(&mut self, status: ServerStatus) {
        let heard = self.heard;
        // A correction is worth making late.
        let is_overdue =
            |job: &Job, wait| status.judge(wait) == Verdict::Overload && job.is_question();
        self.queue.retain_mut(|job| {
            let is_refused = is_overdue(job, Wait::Queued(heard.saturating_sub(job.queued)));
            if is_refused {
                job.answer(Err(StoreError::overloaded()));
            }
            !is_refused
        });
        for (job, sent) in self.in_flight.unanswered() {
            if is_overdue(job, Wait::Sent(heard.saturating_sub(sent))) {
                job.abandon();
            }
        }
    }
}
