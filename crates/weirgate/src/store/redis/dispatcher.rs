//! The store's own thread: it routes jobs to servers, acts on replies, and keeps the deadlines.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use redis::{RedisResult, Value};
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::call::Call;
use super::health::{Failures, Health};
use super::job::Job;
use super::layout::{self, Layout, SLOTS};
use super::link::{Connector, Task};
use super::node::{News, Node, State};
use super::url::{Address, Topology};
use crate::Clock;
use crate::store::{Failure, StoreError};

const MOST_DETOURS: u8 = 8;

/// A node's key. `None` stands in for the servers of slots whose owner is not known.
type Server = Option<Arc<Address>>;

pub(super) enum Message {
    Job(Box<Job>),
    Layout(Result<Layout, String>),
    /// With the number of the line that it came on.
    News(Arc<Address>, u64, News),
    /// The last handle is gone.
    Stop,
}

pub(super) struct Courier {
    connector: Arc<Connector>,
    clock: Option<Clock>,
    outbox: UnboundedSender<Message>,
    failures: Failures,
    /// Each node, with the number of its current line.
    nodes: HashMap<Server, (Node, u64), ahash::RandomState>,
    lines_opened: u64,
    owners: Vec<Server>,
    look_again: Arc<Notify>,
    /// No job's deadline is sooner.
    next_deadline: Option<Instant>,
    stopping: bool,
}

impl Courier {
    pub fn new(
        connector: Connector,
        clock: Option<Clock>,
        outbox: UnboundedSender<Message>,
        failures: Failures,
    ) -> Self {
        let slots = if connector.url.topology == Topology::Cluster { SLOTS.into() } else { 1 };
        Self {
            connector: Arc::new(connector),
            clock,
            outbox,
            failures,
            nodes: HashMap::default(),
            lines_opened: 0,
            owners: vec![None; slots],
            look_again: Arc::default(),
            next_deadline: None,
            stopping: false,
        }
    }

    pub async fn run(mut self, mut inbox: UnboundedReceiver<Message>) {
        let outbox = self.outbox.clone();
        let report = move |layout| _ = outbox.send(Message::Layout(layout));
        let _watcher =
            Task::spawn(layout::watch(self.connector.clone(), self.look_again.clone(), report));
        let mut timer = std::pin::pin!(tokio::time::sleep(std::time::Duration::ZERO));
        let mut messages = Vec::new();
        while !(self.stopping && self.nodes.values().all(|(node, _)| node.is_idle())) {
            if let Some(deadline) =
                self.next_deadline.map(Into::into).filter(|&at| at != timer.deadline())
            {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                () = &mut timer, if self.next_deadline.is_some() => {
                    // Redis is not to blame if it was this thread that was kept waiting, so
                    // replies that have arrived are read first.
                    let due = Instant::now();
                    for _ in 0..3 {
                        tokio::task::yield_now().await;
                    }
                    std::iter::from_fn(|| inbox.try_recv().ok()).take(1 << 17).for_each(|m| self.handle(m));
                    self.keep_deadlines(due);
                }
                _ = inbox.recv_many(&mut messages, 4096) => messages.drain(..).for_each(|m| self.handle(m)),
            }
            let clock = &self.clock;
            self.nodes.values_mut().for_each(|(node, _)| {
                node.dispatch(self.connector.timeout, || clock.as_ref().map(Clock::micros));
            });
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Job(job) => {
                self.next_deadline =
                    Some(self.next_deadline.map_or(job.deadline, |at| at.min(job.deadline)));
                self.route(job);
            }
            Message::Layout(Ok(layout)) => self.rearrange(layout),
            // Servers that are known already go on working without Sentinel.
            Message::Layout(Err(_)) if !self.owners.contains(&None) => {}
            Message::Layout(Err(cause)) => self.node(&None).trip(&cause),
            Message::News(address, line, news) => {
                let server = Some(address);
                if self.nodes.get(&server).is_some_and(|(_, current)| *current == line) {
                    self.hear(&server, news);
                }
            }
            Message::Stop => self.stopping = true,
        }
    }

    fn route(&mut self, job: Box<Job>) {
        let server = &self.owners[usize::from(job.slot)];
        match self.nodes.get_mut(server) {
            Some((node, _)) => node.accept(job),
            None => self.node(&server.clone()).accept(job),
        }
    }

    fn node(&mut self, server: &Server) -> &mut Node {
        let name = || {
            server.as_ref().map_or(self.connector.url.to_string(), |address| address.to_string())
        };
        let (node, line) = (self.nodes.entry(server.clone()))
            .or_insert_with(|| (Node::new(Health::new(name(), self.failures.clone())), 0));
        if let (0, Some(address)) = (*line, server.clone()) {
            self.lines_opened += 1;
            *line = self.lines_opened;
            let (outbox, number, target) = (self.outbox.clone(), *line, Address::clone(&address));
            let line = move |news| _ = outbox.send(Message::News(address.clone(), number, news));
            node.connect(self.connector.clone(), target, Arc::new(line));
        }
        node
    }

    /// Opens a node's breaker, and starts over with a new connection.
    fn abandon(&mut self, server: &Server, cause: &str) {
        self.nodes.entry(server.clone()).and_modify(|(_, line)| *line = 0);
        self.node(server).trip(cause);
        self.look_again.notify_one();
    }

    fn rearrange(&mut self, layout: Layout) {
        self.owners.fill(None);
        let mut servers = Vec::new();
        for (slots, address) in layout {
            let server = Some(Arc::new(address));
            self.node(&server);
            let owners = self.owners.iter_mut().take(usize::from(*slots.end()) + 1);
            owners.skip(usize::from(*slots.start())).for_each(|owner| owner.clone_from(&server));
            servers.push(server);
        }
        let has_gaps = self.owners.contains(&None);
        if has_gaps {
            self.node(&None).trip("some slots have no server");
            servers.push(None);
            self.look_again.notify_one();
        }
        let mut stranded = Vec::new();
        self.nodes.retain(|server, (node, _)| {
            if server.is_none() && !has_gaps {
                node.health.recovered();
            }
            if !servers.contains(server) && !node.queue.iter().any(|job| job.detours.asking) {
                stranded.extend(node.queue.drain(..));
            }
            servers.contains(server) || !node.is_idle()
        });
        stranded.into_iter().for_each(|job| self.route(job));
    }

    fn hear(&mut self, server: &Server, news: News) {
        let node = self.node(server);
        match news {
            News::Connected(connection) => {
                node.state = State::Up(connection);
                node.health.connected();
            }
            // Servers close idle connections, so this is no failure unless we cannot get back in.
            News::Closed => node.state = State::Connecting(Instant::now()),
            News::Unreachable(cause) => {
                node.trip(&cause);
                self.look_again.notify_one();
            }
            News::Landed(flight, replies) => {
                let calls = node.land(flight);
                self.landed(server, calls, replies);
            }
        }
    }

    fn landed(&mut self, server: &Server, calls: Vec<Call>, replies: RedisResult<Vec<Value>>) {
        let mut replies = match replies {
            Ok(replies) => replies.into_iter(),
            Err(error) => {
                return calls
                    .into_iter()
                    .for_each(|call| self.fail(server, call, &error.to_string()));
            }
        };
        let mut all_answered = true;
        for mut call in calls {
            match replies.nth(call.jobs[0].detours.asking.into()) {
                Some(Value::ServerError(error)) => {
                    all_answered = false;
                    self.turned_away(
                        server,
                        call,
                        error.code(),
                        error.details().unwrap_or_default(),
                    );
                }
                Some(Value::Array(reply)) if let Some(refunds) = call.answer(&reply) => {
                    refunds.for_each(|job| self.node(server).accept_first(job));
                }
                _ => self.fail(server, call, "the reply is not one of our script's"),
            }
        }
        if all_answered {
            self.node(server).health.answered();
        }
    }

    /// Acts on an error reply. The call is sent again only if the error says that it did not run.
    fn turned_away(&mut self, server: &Server, mut call: Call, code: &str, details: &str) {
        let is_cluster = self.connector.url.topology == Topology::Cluster;
        let target =
            server.as_ref().and_then(|asked| layout::redirection(details, asked)).map(Arc::new);
        let shared = call.jobs.len() > 1;
        let next = match code {
            _ if call.jobs.iter().any(|job| job.detours.count >= MOST_DETOURS) => None,
            "NOSCRIPT" => Some(server.clone()),
            "MOVED" | "ASK" | "CROSSSLOT" if !is_cluster => {
                return self.fail(
                    server,
                    call,
                    "this is a Cluster node; start the URL with redis+cluster://",
                );
            }
            "MOVED" | "ASK" => target.map(Some),
            "TRYAGAIN" if shared => Some(self.owners[usize::from(call.jobs[0].slot)].clone()),
            "TRYAGAIN" => return call.jobs[0].answer(Err(StoreError(Failure::Scattered))),
            _ => None,
        };
        let Some(next) = next else {
            let cause = format!("{code} {details}");
            self.fail(server, call, &cause);
            self.look_again.notify_one();
            // The name may lead to the new primary by now. Redis 6 buries the code in the text.
            if cause.contains("READONLY") {
                self.abandon(server, &cause);
            }
            return;
        };
        if code == "MOVED" {
            self.owners[usize::from(call.jobs[0].slot)].clone_from(&next);
            self.look_again.notify_one();
        }
        for mut job in call.jobs.into_iter().rev() {
            let detours = &mut job.detours;
            detours.count += 1;
            detours.spell_out = code == "NOSCRIPT";
            detours.asking = code == "ASK" || (code == "NOSCRIPT" && detours.asking);
            detours.alone |= matches!(code, "ASK" | "TRYAGAIN");
            self.node(&next).accept_first(job);
        }
    }

    fn fail(&mut self, server: &Server, mut call: Call, cause: &str) {
        let cause = self.connector.url.redact(cause);
        let error = self.node(server).health.failed(&cause);
        call.jobs.iter_mut().for_each(|job| job.answer(Err(error.clone())));
    }

    fn keep_deadlines(&mut self, now: Instant) {
        let timeout = self.connector.timeout;
        let hung = self.nodes.iter_mut().filter_map(|(server, (node, _))| {
            node.is_hung(now, timeout).then(|| (server.clone(), matches!(node.state, State::Up(_))))
        });
        for (server, was_up) in hung.collect::<Vec<_>>() {
            let cause = format!("no answer within {timeout:?}");
            // A handshake that is under way may yet succeed, so it is left to go on.
            if was_up { self.abandon(&server, &cause) } else { self.node(&server).trip(&cause) }
        }
        self.next_deadline =
            self.nodes.values_mut().filter_map(|(node, _)| node.shed(now, timeout)).min();
    }
}
