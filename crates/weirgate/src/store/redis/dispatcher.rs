//! The store's own thread: it routes jobs to nodes, acts on replies, and keeps the deadlines.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{RedisResult, Value};
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::call::Call;
use super::connection::ConnectionEvent;
use super::health::Failures;
use super::job::Job;
use super::layout::{self, Layout, SLOTS};
use super::link::{Connector, Task};
use super::node::{FollowUp, Node};
use super::refusals::Refusals;
use super::url::{Address, Topology};
use crate::Clock;
use crate::store::{Failure, StoreError};

const MOST_RETRIES: u8 = 8;
/// So many messages are read at a time, and at most so many before the deadlines are kept.
const MESSAGES_AT_ONCE: usize = 4096;
const MESSAGES_BEFORE_DEADLINES: usize = 1 << 17;
/// A reply passes through so many tasks on its way from the socket to the inbox.
const TASKS_TO_INBOX: usize = 3;

/// A node's key. `None` stands in for the servers of slots whose owner is not known.
type Server = Option<Arc<Address>>;

pub(super) enum Message {
    Job(Box<Job>),
    Layout(Result<Layout, String>),
    Event(ConnectionEvent),
    /// The last handle is gone.
    Stop,
}

pub(super) struct Dispatcher {
    connector: Arc<Connector>,
    injected_clock: Option<Clock>,
    refusals: Option<Arc<Refusals>>,
    outbox: UnboundedSender<Message>,
    failures: Failures,
    nodes: HashMap<Server, Node, ahash::RandomState>,
    /// The server of each slot.
    owners: Vec<Server>,
    find_servers: Arc<Notify>,
    /// No job's deadline is sooner.
    next_deadline: Option<Instant>,
    stopping: bool,
}

impl Dispatcher {
    pub fn new(
        connector: Connector,
        injected_clock: Option<Clock>,
        refusals: Option<Arc<Refusals>>,
        outbox: UnboundedSender<Message>,
        failures: Failures,
    ) -> Self {
        let slots = if connector.url.topology == Topology::Cluster { SLOTS.into() } else { 1 };
        Self {
            connector: Arc::new(connector),
            injected_clock,
            refusals,
            outbox,
            failures,
            nodes: HashMap::default(),
            owners: vec![None; slots],
            find_servers: Arc::default(),
            next_deadline: None,
            stopping: false,
        }
    }

    pub async fn run(mut self, mut inbox: UnboundedReceiver<Message>) {
        let outbox = self.outbox.clone();
        let report = move |layout| _ = outbox.send(Message::Layout(layout));
        let _watcher =
            Task::spawn(layout::watch(self.connector.clone(), self.find_servers.clone(), report));
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut messages = Vec::new();
        while !(self.stopping && self.nodes.values().all(Node::is_idle)) {
            if let Some(deadline) = self.next_deadline
                && timer.deadline() != deadline.into()
            {
                timer.as_mut().reset(deadline.into());
            }
            tokio::select! {
                biased;
                () = &mut timer, if self.next_deadline.is_some() => {
                    self.keep_deadlines(&mut inbox).await;
                }
                _ = inbox.recv_many(&mut messages, MESSAGES_AT_ONCE) => {
                    messages.drain(..).for_each(|message| self.handle(message));
                }
            }
            for node in self.nodes.values_mut() {
                node.send_queued(self.injected_clock.as_ref());
            }
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Job(job) => {
                let sooner = self.next_deadline.map_or(job.deadline, |next| next.min(job.deadline));
                self.next_deadline = Some(sooner);
                self.route(job);
            }
            Message::Layout(Ok(layout)) => self.rearrange(layout),
            // Servers that are known already go on working without Sentinel.
            Message::Layout(Err(_)) if !self.owners.contains(&None) => {}
            Message::Layout(Err(cause)) => self.node(&None).go_down(&cause),
            Message::Event(event) => {
                let server = Some(event.address.clone());
                let Some(node) = self.nodes.get_mut(&server) else { return };
                match node.handle(event) {
                    FollowUp::Nothing => {}
                    FollowUp::FindServers => self.find_servers.notify_one(),
                    FollowUp::ReadReplies(calls, replies) => self.read(&server, calls, replies),
                }
            }
            Message::Stop => self.stopping = true,
        }
    }

    fn route(&mut self, job: Box<Job>) {
        let server = &self.owners[usize::from(job.slot)];
        match self.nodes.get_mut(server) {
            Some(node) => node.accept(job),
            None => self.node(&server.clone()).accept(job),
        }
    }

    /// Makes the node if there is none yet.
    fn node(&mut self, server: &Server) -> &mut Node {
        self.nodes.entry(server.clone()).or_insert_with(|| {
            let outbox = self.outbox.clone();
            let events = Arc::new(move |event| _ = outbox.send(Message::Event(event)));
            Node::new(server.clone(), self.connector.clone(), events, self.failures.clone())
        })
    }

    fn rearrange(&mut self, layout: Layout) {
        self.owners.fill(None);
        let mut servers = Vec::new();
        for (slots, address) in layout {
            let server = Some(Arc::new(address));
            self.node(&server);
            let up_to_last = self.owners.iter_mut().take(usize::from(*slots.end()) + 1);
            for owner in up_to_last.skip(usize::from(*slots.start())) {
                owner.clone_from(&server);
            }
            servers.push(server);
        }
        if self.owners.contains(&None) {
            self.node(&None).go_down("some slots have no server");
            servers.push(None);
            self.find_servers.notify_one();
        }
        let mut stranded = Vec::new();
        self.nodes.retain(|server, node| {
            let has_slots = servers.contains(server);
            if !has_slots {
                stranded.extend(node.retire());
            }
            has_slots || !node.is_idle()
        });
        for job in stranded {
            self.route(job);
        }
    }

    fn read(&mut self, server: &Server, calls: Vec<Call>, replies: RedisResult<Vec<Value>>) {
        let mut replies = match replies {
            Ok(replies) => replies.into_iter(),
            Err(error) => {
                for call in calls {
                    self.node(server).fail(call, &error.to_string());
                }
                return;
            }
        };
        let mut has_error = false;
        for mut call in calls {
            if call.jobs[0].retries.asking {
                // The reply to `ASKING`.
                replies.next();
            }
            match replies.next() {
                Some(Value::ServerError(error)) => {
                    has_error = true;
                    self.retry(server, call, error.code(), error.details().unwrap_or_default());
                }
                Some(Value::Array(reply))
                    if let Some(refunds) = call.answer(&reply, self.refusals.as_deref()) =>
                {
                    refunds.for_each(|job| self.node(server).accept_first(job));
                }
                _ => self.node(server).fail(call, "the reply is not one of our script's"),
            }
        }
        if !has_error {
            self.node(server).succeeded();
        }
    }

    /// Acts on an error reply. The call is sent again only if the error says that it did not run.
    fn retry(&mut self, server: &Server, mut call: Call, code: &str, details: &str) {
        let is_cluster = self.connector.url.topology == Topology::Cluster;
        let slot = usize::from(call.jobs[0].slot);
        let next: Option<Server> = match code {
            _ if call.jobs.iter().any(|job| job.retries.count >= MOST_RETRIES) => None,
            "NOSCRIPT" => Some(server.clone()),
            "MOVED" | "ASK" | "CROSSSLOT" if !is_cluster => {
                let advice = "this is a Cluster node; start the URL with redis+cluster://";
                return self.node(server).fail(call, advice);
            }
            "MOVED" | "ASK" => {
                let address = server.as_ref().and_then(|from| layout::redirection(details, from));
                address.map(|address| Some(Arc::new(address)))
            }
            "TRYAGAIN" if call.jobs.len() > 1 => Some(self.owners[slot].clone()),
            "TRYAGAIN" => return call.jobs[0].answer(Err(StoreError(Failure::Scattered))),
            _ => None,
        };
        let Some(next) = next else {
            return self.give_up(server, call, &format!("{code} {details}"));
        };
        if code == "MOVED" {
            self.owners[slot].clone_from(&next);
            self.find_servers.notify_one();
        }
        for mut job in call.jobs.into_iter().rev() {
            let retries = &mut job.retries;
            retries.count += 1;
            retries.send_script = code == "NOSCRIPT";
            retries.asking = code == "ASK" || (code == "NOSCRIPT" && retries.asking);
            retries.alone |= matches!(code, "ASK" | "TRYAGAIN");
            self.node(&next).accept_first(job);
        }
    }

    fn give_up(&mut self, server: &Server, call: Call, cause: &str) {
        self.find_servers.notify_one();
        let node = self.node(server);
        node.fail(call, cause);
        // The name may lead to the new primary by now. Redis 6 buries the code in the text.
        if cause.contains("READONLY") {
            node.reconnect(cause);
        }
    }

    async fn keep_deadlines(&mut self, inbox: &mut UnboundedReceiver<Message>) {
        let now = Instant::now();
        // Redis is not to blame if it was this thread that was kept waiting, so replies that have
        // arrived are read first.
        for _ in 0..TASKS_TO_INBOX {
            tokio::task::yield_now().await;
        }
        for message in std::iter::from_fn(|| inbox.try_recv().ok()).take(MESSAGES_BEFORE_DEADLINES)
        {
            self.handle(message);
        }

        for node in self.nodes.values_mut() {
            if node.give_up_if_hung(now) {
                self.find_servers.notify_one();
            }
        }
        self.next_deadline =
            self.nodes.values_mut().filter_map(|node| node.refuse_overdue(now)).min();
    }
}
