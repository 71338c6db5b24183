//! Routing jobs to nodes, and acting on their replies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::address::Address;
use super::call::Call;
use super::complete;
use super::connection::{Connection, Destination, Outcome};
use super::context::StoreContext;
use super::job::Job;
use super::layout::{ALL_SLOTS, Layout, LayoutEvent, Shard, Slots, UNSERVED};
use super::node::Node;
use super::reconnect::Event;
use super::stopwatch::Now;
use crate::store::{Failure, StoreError};

const MAX_RETRIES: u8 = 8;

/// `None` is the placeholder node, which takes the jobs of slots that have no known owner.
type NodeId = Option<Arc<Address>>;

pub(super) struct Dispatcher<C: Connection> {
    context: Arc<StoreContext<C>>,
    nodes: BTreeMap<NodeId, Node<C>>,
    /// The owner of each slot.
    owners: Vec<NodeId>,
    /// The time of the current step, which the driver sets.
    pub now: Now,
}

impl<C: Connection> Dispatcher<C> {
    pub fn new(context: Arc<StoreContext<C>>, now: Now) -> Self {
        let owners = vec![None; context.settings.slots.into()];
        Self { context, nodes: BTreeMap::new(), owners, now }
    }

    pub fn is_idle(&self) -> bool {
        self.nodes.values().all(Node::is_idle)
    }

    pub fn has_running_timeout(&self) -> bool {
        self.nodes.values().any(Node::has_running_timeout)
    }

    /// How many new jobs it takes before any node could send more.
    pub fn jobs_wanted(&self) -> usize {
        self.nodes.values().map(Node::jobs_wanted).min().unwrap_or(1)
    }

    pub fn route(&mut self, job: Box<Job>) {
        let now = self.now;
        let owner = &self.owners[usize::from(job.slot)];
        match self.nodes.get_mut(owner) {
            Some(node) => node.enqueue(job, now),
            None => self.node(&owner.clone(), ALL_SLOTS).enqueue(job, now),
        }
    }

    /// Routes and sends a job without a runtime, and returns whether all of it has been written. Gives
    /// the job back if its node has yet to be made.
    pub fn send_inline(&mut self, job: Box<Job>, cx: &mut Context<'_>) -> Result<bool, Box<Job>> {
        let Some(node) = self.nodes.get_mut(&self.owners[usize::from(job.slot)]) else {
            return Err(job);
        };
        node.enqueue(job, self.now);
        Ok(matches!(node.poll_send(cx, self.now), Poll::Ready(Ok(()))))
    }

    /// Gets the node, or makes it for a server that owns at least `slots`.
    fn node(&mut self, id: &NodeId, slots: Slots) -> &mut Node<C> {
        let new = || Node::new(self.context.clone(), id.clone(), slots, self.now);
        self.nodes.entry(id.clone()).or_insert_with(new)
    }

    pub fn handle_connect_event(&mut self, event: Event<C>) {
        if let Some(node) = self.nodes.get_mut(&Some(event.address.clone())) {
            node.handle(event, self.now);
        }
    }

    pub fn handle_layout_event(&mut self, event: LayoutEvent) {
        let now = self.now;
        match event {
            LayoutEvent::Found(layout) => self.set_layout(layout),
            // The known servers go on working while discovery fails.
            _ if !self.owners.contains(&None) => {}
            LayoutEvent::Progress => self.node(&None, ALL_SLOTS).record_progress(now),
            LayoutEvent::Failed(cause) => self.node(&None, ALL_SLOTS).go_down(&cause),
        }
    }

    fn set_layout(&mut self, layout: Layout) {
        self.owners.fill(None);
        let mut in_use = Vec::new();
        for Shard { slots, primary, .. } in layout {
            let id = Some(Arc::new(primary));
            let up_to_last = self.owners.iter_mut().take(usize::from(*slots.end()) + 1);
            for owner in up_to_last.skip(usize::from(*slots.start())) {
                owner.clone_from(&id);
            }
            self.node(&id, slots);
            in_use.push(id);
        }
        if self.owners.contains(&None) {
            self.node(&None, ALL_SLOTS).go_down(UNSERVED);
            in_use.push(None);
            self.context.refresh_layout.notify_one();
        }
        let mut stranded = Vec::new();
        self.nodes.retain(|id, node| {
            let has_slots = in_use.contains(id);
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
        let now = self.now;
        let mut rejected = Vec::new();
        for (id, node) in &mut self.nodes {
            let mut demotion = None;
            while let Some((call, outcome)) = node.next_reply(cx, now) {
                match outcome {
                    Outcome::Applied => complete::applied(call, node, now),
                    Outcome::Full(cause) => complete::full(call, &cause, node, now),
                    Outcome::Scattered => call.fail(&StoreError(Failure::Scattered)),
                    Outcome::Resend { cause, to } => rejected.push((id.clone(), call, cause, to)),
                    Outcome::Failed { cause, is_unapplied, is_demoted } => {
                        node.fail(call, &cause, is_unapplied);
                        demotion = demotion.or(is_demoted.then_some(cause));
                    }
                }
            }
            // Only now, since closing the connection fails the calls whose replies are unread.
            if let Some(cause) = demotion {
                node.go_down(&cause);
            }
        }
        // Each job goes to the front of a queue, so going backwards keeps their order.
        for (id, call, cause, to) in rejected.into_iter().rev() {
            self.resend(id, call, &cause, to);
        }
    }

    fn resend(&mut self, from: NodeId, call: Call, cause: &str, to: Destination) {
        if call.jobs.iter().any(|job| job.retry.count >= MAX_RETRIES) {
            return self.node(&from, ALL_SLOTS).fail(call, cause, false);
        }
        let slot = call.jobs[0].slot;
        let owner = &mut self.owners[usize::from(slot)];
        let next = match to {
            Destination::SameServer => from,
            Destination::Owner => owner.clone(),
            Destination::Detour(address) => Some(Arc::new(address)),
            Destination::NewOwner(address) => {
                *owner = Some(Arc::new(address));
                self.context.refresh_layout.notify_one();
                owner.clone()
            }
        };
        let now = self.now;
        let node = self.node(&next, slot..=slot);
        for mut job in call.jobs.into_iter().rev() {
            job.retry.count += 1;
            node.enqueue(job, now);
        }
    }

    pub fn write(&mut self, cx: &mut Context<'_>) {
        for node in self.nodes.values_mut() {
            // The next read finds out why a write has failed.
            _ = node.poll_send(cx, self.now);
        }
    }

    pub fn tick(&mut self) {
        self.nodes.values_mut().for_each(|node| node.tick(self.now));
    }
}
