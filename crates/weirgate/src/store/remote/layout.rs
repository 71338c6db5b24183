//! Which server owns which slots. A store with one server has one slot.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::Notify;

use super::address::Address;

pub(crate) const UNSERVED: &str = "some slots have no server";

pub(crate) type Slots = RangeInclusive<u16>;

pub(crate) const ALL_SLOTS: Slots = 0..=u16::MAX;

pub(crate) type Layout = Vec<Shard>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shard {
    pub slots: Slots,
    pub primary: Address,
    pub replicas: Vec<Address>,
}

impl Shard {
    /// The shard of a server that owns all slots.
    pub fn whole(primary: Address) -> Self {
        Self { slots: ALL_SLOTS, primary, replicas: Vec::new() }
    }
}

pub(crate) enum LayoutEvent {
    /// A server that knows the layout has replied to a step of its handshake.
    Progress,
    Found(Layout),
    Failed(String),
}

/// How a store tells its client where the servers are. Jobs wait for the first report.
pub(crate) struct Discovery {
    pub report: Box<dyn Fn(LayoutEvent) + Send + Sync>,
    /// Notified when the layout seems to be out of date.
    pub refresh: Arc<Notify>,
}
