//! Routing jobs to nodes, and acting on their replies.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::Notify;

use super::address::Address;
use super::call::Call;
use super::complete::answer;
use super::config::Config;
use super::error::{self, ErrorKind, IS_CLUSTER};
use super::handshake::{Event, EventSink};
use super::health::Failures;
use super::job::Job;
use super::layout::{self, Layout};
use super::node::Node;
use super::reply::UNEXPECTED_REPLY;
use super::slots::{self, SLOTS, Slots};
use super::stopwatch::Now;
use crate::store::{Failure, StoreError};

const MAX_RETRIES: u8 = 8;

/// A node's key. `None` stands in for the servers of slots whose owner is not known.
type Server = Option<Arc<Address>>;

pub(super) struct Dispatcher {
    config: Arc<Config>,
    events: EventSink,
    failures: Failures,
    nodes: HashMap<Server, Node, ahash::RandomState>,
    /// The server of each slot.
    owners: Vec<Server>,
    refresh_layout: Arc<Notify>,
    /// The time of the step that is under way.
    pub now: Now,
}

impl Dispatcher {
    pub fn new(
        config: Arc<Config>,
        events: EventSink,
        failures: Failures,
        refresh_layout: Arc<Notify>,
        now: Now,
    ) -> Self {
        let owners = vec![None; if config.is_cluster() { SLOTS.into() } else { 1 }];
        Self { config, events, failures, nodes: HashMap::default(), owners, refresh_layout, now }
    }

    pub fn is_idle(&self) -> bool {
        self.nodes.values().all(Node::is_idle)
    }

    pub fn is_timed(&self) -> bool {
        self.nodes.values().any(Node::is_timed)
    }

    /// So many new jobs can wait for the next reply or tick, at no loss of time.
    pub fn jobs_wanted(&self) -> usize {
        self.nodes.values().map(Node::jobs_wanted).min().unwrap_or(1)
    }

    pub fn route(&mut self, job: Box<Job>) {
        let now = self.now;
        let server = &self.owners[usize::from(job.slot)];
        match self.nodes.get_mut(server) {
            Some(node) => node.accept(job, now),
            None => self.node(&server.clone(), slots::ALL).accept(job, now),
        }
    }

    /// Routes a job and sends it, with no more than any thread may do. Returns whether
    /// all of it has been written.
    pub fn send_at_once(&mut self, job: Box<Job>, cx: &mut Context<'_>) -> Result<bool, Box<Job>> {
        let Some(node) = self.nodes.get_mut(&self.owners[usize::from(job.slot)]) else {
            return Err(job);
        };
        node.accept(job, self.now);
        Ok(matches!(node.poll_send(cx, self.now), Poll::Ready(Ok(()))))
    }

    /// Makes the node if there is none yet. `slots` are some that it has.
    fn node(&mut self, server: &Server, slots: Slots) -> &mut Node {
        self.nodes.entry(server.clone()).or_insert_with(|| {
            let events = self.events.clone();
            let failures = self.failures.clone();
            Node::new(self.config.clone(), server.clone(), slots, events, failures, self.now)
        })
    }

    pub fn handle(&mut self, event: Event) {
        if let Some(node) = self.nodes.get_mut(&Some(event.address.clone()))
            && node.handle(event, self.now)
        {
            self.refresh_layout.notify_one();
        }
    }

    pub fn hear_of_layout(&mut self, news: layout::Report) {
        let now = self.now;
        match news {
            layout::Report::Found(layout) => self.rearrange(layout),
            // Servers that are known already go on working without Sentinel.
            _ if !self.owners.contains(&None) => {}
            layout::Report::Progress => self.node(&None, slots::ALL).made_progress(now),
            layout::Report::Failed(cause) => self.node(&None, slots::ALL).go_down(&cause),
        }
    }

    fn rearrange(&mut self, layout: Layout) {
        self.owners.fill(None);
        let mut servers = Vec::new();
        for layout::Shard { slots, primary, .. } in layout {
            let server = Some(Arc::new(primary));
            let up_to_last = self.owners.iter_mut().take(usize::from(*slots.end()) + 1);
            for owner in up_to_last.skip(usize::from(*slots.start())) {
                owner.clone_from(&server);
            }
            self.node(&server, slots);
            servers.push(server);
        }
        if self.owners.contains(&None) {
            self.node(&None, slots::ALL).go_down(layout::UNSERVED);
            servers.push(None);
            self.refresh_layout.notify_one();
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

    /// Acts on the replies that have arrived.
    pub fn read(&mut self, cx: &mut Context<'_>) {
        let mut rejected = Vec::new();
        for (server, node) in &mut self.nodes {
            while let Some((call, reply)) = node.next_reply(cx, self.now) {
                if let Err((call, error)) = answer(call, &reply, node, &self.config, self.now) {
                    rejected.push((server.clone(), call, error));
                }
            }
        }
        // Each goes to the front of a queue, so this keeps their order.
        for (server, call, error) in rejected.into_iter().rev() {
            self.retry(&server, call, &error);
        }
    }

    pub fn write(&mut self, cx: &mut Context<'_>) {
        for node in self.nodes.values_mut() {
            // Reading finds out why a write has failed.
            _ = node.poll_send(cx, self.now);
        }
    }

    pub fn tick(&mut self) {
        for node in self.nodes.values_mut() {
            if node.tick(self.now) {
                self.refresh_layout.notify_one();
            }
        }
    }

    /// Acts on an error reply. The call is sent again only if the error shows that nothing was written.
    fn retry(&mut self, server: &Server, call: Call, error: &str) {
        let now = self.now;
        let kind = ErrorKind::of(error);
        let slot = call.jobs[0].slot;
        if kind == ErrorKind::CrossSlot {
            self.config.found_hidden_shards();
        }
        let next: Option<Server> = match kind {
            _ if call.jobs.iter().any(|job| job.retries.count >= MAX_RETRIES) => None,
            ErrorKind::NoScript => Some(server.clone()),
            _ if call.is_across_slots && error != UNEXPECTED_REPLY => {
                tracing::debug!(
                    error,
                    "a call across slots was rejected, so its keys are declared"
                );
                self.node(server, slots::ALL).declare_keys(now);
                Some(server.clone())
            }
            ErrorKind::Moved | ErrorKind::Ask if !self.config.is_cluster() => {
                return call.fail(&self.node(server, slots::ALL).failed(IS_CLUSTER));
            }
            ErrorKind::Moved | ErrorKind::Ask => {
                let address = server.as_ref().and_then(|from| layout::redirection(error, from));
                address.map(|address| Some(Arc::new(address)))
            }
            ErrorKind::TryAgain | ErrorKind::CrossSlot if call.jobs.len() > 1 => {
                Some(self.owners[usize::from(slot)].clone())
            }
            ErrorKind::TryAgain | ErrorKind::CrossSlot => {
                return call.fail(&StoreError(Failure::Scattered));
            }
            ErrorKind::Demoted | ErrorKind::Full | ErrorKind::Other => None,
        };
        let Some(next) = next else { return self.give_up(server, call, error) };
        if kind == ErrorKind::Moved && !call.is_across_slots {
            self.owners[usize::from(slot)].clone_from(&next);
            self.refresh_layout.notify_one();
        }
        for mut job in call.jobs.into_iter().rev() {
            let retries = &mut job.retries;
            retries.count += 1;
            retries.send_script = kind == ErrorKind::NoScript;
            retries.asking =
                kind == ErrorKind::Ask || (kind == ErrorKind::NoScript && retries.asking);
            retries.alone |=
                matches!(kind, ErrorKind::Ask | ErrorKind::TryAgain | ErrorKind::CrossSlot);
            self.node(&next, slot..=slot).accept(job, now);
        }
    }

    fn give_up(&mut self, server: &Server, call: Call, cause: &str) {
        self.refresh_layout.notify_one();
        let node = self.node(server, slots::ALL);
        let error = node.failed(cause);
        call.fail(&if error::precedes_writes(cause) { error.unapplied() } else { error });
        if ErrorKind::of(cause) == ErrorKind::Demoted {
            node.go_down(cause);
        }
    }
}
