//! The arguments of registry.lua, and its reply.

use redis::{Cmd, Value};

use crate::store::StoreError;
use crate::store::redis::fault::Fault;
use crate::store::redis::setup::Setup;
use crate::store::redis::wire::error_text;
use crate::store::registry::{Change, MOST_EARNED_BANS, Offence, Topic, too_many_bans};

const SCRIPT: &str = include_str!("registry.lua");
/// It puts all the keys in one slot.
pub(super) const TAG: &str = "registry";

/// A message there has the name of the hash that has changed.
pub(super) fn channel(setup: &Setup) -> String {
    format!("{}{TAG}", setup.prefix)
}

pub(super) fn hash(setup: &Setup, topic: Topic) -> String {
    let letter = match topic {
        Topic::Overrides => 'o',
        Topic::Bans => 'x',
    };
    format!("{}{{{TAG}}}:{letter}", setup.prefix)
}

pub(super) fn topic_of(change: &Change) -> Topic {
    match change {
        Change::Put(topic, _) | Change::Remove(topic, _) => *topic,
        Change::Offend(_) | Change::Pause(..) => Topic::Bans,
    }
}

/// The calls are few, so each has the script's text, and no server can lack it.
fn start(setup: &Setup, topic: Topic, action: &str, cap: usize) -> Cmd {
    let hash = hash(setup, topic);
    let keys = [format!("{hash}:changes"), format!("{hash}:expiries")];
    let time = setup.injected_time().map(|time| time.to_string()).unwrap_or_default();
    let mut command = redis::cmd("EVAL");
    command.arg(SCRIPT).arg(3).arg(hash).arg(&keys);
    command.arg(action).arg(time).arg(channel(setup)).arg(cap);
    command
}

pub(super) fn read(setup: &Setup, topic: Topic, after_version: u64, epoch: &str) -> Cmd {
    start(setup, topic, "read", 0).arg(after_version).arg(epoch).take()
}

pub(super) fn write(setup: &Setup, change: &Change) -> Cmd {
    match change {
        Change::Put(topic, records) => {
            let mut command = start(setup, *topic, "put", topic.cap());
            for (record, ttl) in records {
                let ttl = ttl.map(|ttl| ttl.to_string()).unwrap_or_default();
                command.arg(record.subject.field()).arg(ttl).arg(record.text());
            }
            command
        }
        Change::Remove(topic, subject) => {
            start(setup, *topic, "remove", 0).arg(subject.field()).take()
        }
        Change::Pause(record, time) => {
            let mut command = start(setup, Topic::Bans, "pause", Topic::Bans.cap());
            command.arg(record.subject.field()).arg(time).arg(record.text()).take()
        }
        Change::Offend(Offence { record, lengths, memory }) => {
            let kind = if record.is_shadow_ban() { "shadow" } else { "ban" };
            let mut command = start(setup, Topic::Bans, "offend", MOST_EARNED_BANS);
            command.arg(record.subject.field()).arg(&*record.client).arg(kind);
            command.arg(memory).arg(&lengths[..]).take()
        }
    }
}

pub(super) struct Reply {
    /// On Redis's clock.
    pub now: u64,
    pub epoch: String,
    pub number: u64,
    /// Each field, and then its value, which is empty if it has been removed.
    pub rows: Vec<String>,
}

impl Reply {
    pub fn of(value: Value) -> Result<Self, Fault> {
        if let Value::ServerError(error) = value {
            return Err(error_text(&error).into());
        }
        let mut parts = redis::from_redis_value::<Vec<String>>(value)?.into_iter();
        let mut next = || parts.next().ok_or("the reply is not one of our script's");
        Ok(Self {
            now: next()?.parse()?,
            epoch: next()?,
            number: next()?.parse()?,
            rows: parts.collect(),
        })
    }

    /// Whether the change has changed something.
    pub fn outcome(&self, change: &Change) -> Result<bool, StoreError> {
        match (self.number, change) {
            (0 | 1, _) => Ok(self.number == 1),
            (_, Change::Offend(_)) => Err(too_many_bans()),
            _ => Err(topic_of(change).over_cap()),
        }
    }
}
