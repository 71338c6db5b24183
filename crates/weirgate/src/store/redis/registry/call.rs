//! The arguments of registry.lua, and its reply.

use redis::{Cmd, Value};

use crate::store::StoreError;
use crate::store::redis::config::Config;
use crate::store::redis::resp::error_text;
use crate::store::registry::{
    Change, MAX_EARNED_BANS, NEVER, Offence, RecordKind, RegistryCache, Slot, Subject, Swap,
    too_many_bans,
};
use crate::store::remote::BoxError;

const SCRIPT: &str = include_str!("registry.lua");
/// The hash tag that puts all the registry's keys in one slot.
pub(super) const TAG: &str = "registry";
pub(super) const UNEXPECTED_REPLY: &str = "the reply is not one of our script's";

/// The channel on which the name of each changed hash is published.
pub(super) fn channel(config: &Config) -> String {
    format!("{}{TAG}", config.prefix)
}

pub(super) fn key(config: &Config, name: &str) -> String {
    format!("{}{{{TAG}}}:{name}", config.prefix)
}

pub(super) fn hash(config: &Config, topic: RecordKind) -> String {
    match topic {
        RecordKind::Overrides => key(config, "o"),
        RecordKind::Bans => key(config, "x"),
        RecordKind::Accounts => key(config, "a"),
        RecordKind::Events => key(config, "e"),
    }
}

pub(super) fn topic_of(change: &Change) -> RecordKind {
    match change {
        Change::Put(topic, _) | Change::Remove(topic, _) | Change::Swap(topic, _) => *topic,
        Change::RecordOffence(_) | Change::Pause(..) => RecordKind::Bans,
    }
}

/// Starts a command. Calls are rare, so each includes the script's text and needs no `NOSCRIPT`
/// handling.
fn start(config: &Config, topic: RecordKind, action: &str, cap: usize) -> Cmd {
    let hash = hash(config, topic);
    let keys = [format!("{hash}:changes"), format!("{hash}:expiries")];
    let time = config.injected_time().map(|time| time.to_string()).unwrap_or_default();
    let mut command = redis::cmd("EVAL");
    command.arg(SCRIPT).arg(3).arg(hash).arg(&keys);
    command.arg(action).arg(time).arg(channel(config)).arg(cap);
    command
}

pub(super) fn read(config: &Config, topic: RecordKind, after_version: u64) -> Cmd {
    start(config, topic, "read", 0).arg(after_version).take()
}

/// A record or a removal that Redis has lost.
pub(super) enum Restoration {
    Record(Slot),
    /// A removal, with its version.
    Tombstone(Subject, u64),
}

/// The `scan` of a record that was made during an outage, and so does not count as lost.
pub(super) const NEVER_STORED: u32 = u32::MAX;

impl Restoration {
    pub fn is_new(&self) -> bool {
        matches!(self, Self::Record(slot) if slot.origin.scan == NEVER_STORED)
    }
}

pub(super) fn restore(
    config: &Config,
    topic: RecordKind,
    epoch: &str,
    lost: Vec<Restoration>,
) -> Cmd {
    let now = config.clock.unix_micros();
    let until = |time: u64| match time {
        NEVER => String::new(),
        time => time.saturating_sub(now).to_string(),
    };
    let mut command = start(config, topic, "restore", MAX_EARNED_BANS);
    command.arg(epoch);
    for restoration in lost {
        match restoration {
            Restoration::Record(Slot { record, span, origin }) => {
                command.arg(record.subject.field()).arg(origin.version);
                command.arg(until(span.ends)).arg(until(span.forgotten)).arg(record.text())
            }
            Restoration::Tombstone(subject, version) => {
                command.arg(subject.field()).arg(version).arg(&[""; 3])
            }
        };
    }
    command
}

pub(super) fn write(config: &Config, change: &Change, cache: &RegistryCache) -> Cmd {
    match change {
        Change::Put(topic, records) => {
            let mut command = start(config, *topic, "put", topic.cap());
            for (record, ttl) in records {
                let ttl = ttl.map(|ttl| ttl.to_string()).unwrap_or_default();
                command.arg(record.subject.field()).arg(ttl).arg(record.text());
            }
            command
        }
        Change::Remove(topic, subject) => {
            let now = cache.clock.unix_micros();
            let is_known =
                cache.of(*topic).get(subject).is_some_and(|slot| slot.span.forgotten > now);
            start(config, *topic, "remove", 0).arg(subject.field()).arg(is_known).take()
        }
        Change::Swap(topic, swaps) => {
            let mut command = start(config, *topic, "swap", topic.cap());
            let time = |time: u64| if time == NEVER { String::new() } else { time.to_string() };
            for Swap { subject, expected, new } in swaps {
                command.arg(subject.field()).arg(expected.as_deref().unwrap_or_default());
                match new {
                    Some((record, span)) => {
                        command.arg(time(span.ends)).arg(time(span.forgotten)).arg(record.text())
                    }
                    None => command.arg(&[""; 3]),
                };
            }
            command
        }
        Change::Pause(record, time) => {
            let mut command = start(config, RecordKind::Bans, "pause", RecordKind::Bans.cap());
            command.arg(record.subject.field()).arg(time).arg(record.text()).take()
        }
        Change::RecordOffence(Offence { record, lengths, memory }) => {
            let kind = if record.is_shadow_ban() { "shadow" } else { "ban" };
            let mut command = start(config, RecordKind::Bans, "offend", MAX_EARNED_BANS);
            command.arg(record.subject.field()).arg(&*record.client).arg(kind);
            command.arg(memory).arg(&lengths[..]).take()
        }
    }
}

pub(super) struct Reply {
    /// The time by Redis's clock.
    pub now: u64,
    pub epoch: String,
    pub number: u64,
    /// Each field, its version, and its value, which is empty if it has been removed.
    pub rows: Vec<(String, u64, String)>,
}

pub(super) fn texts(reply: Value) -> Result<Vec<String>, BoxError> {
    match reply {
        Value::ServerError(error) => Err(error_text(&error).into()),
        reply => Ok(redis::from_redis_value(reply)?),
    }
}

impl Reply {
    pub fn of(value: Value) -> Result<Self, BoxError> {
        let mut parts = texts(value)?.into_iter();
        let mut next = || parts.next().ok_or(UNEXPECTED_REPLY);
        let (now, epoch, number) = (next()?.parse()?, next()?, next()?.parse()?);
        let mut rows = Vec::new();
        while let Ok(field) = next() {
            rows.push((field, next()?.parse()?, next()?));
        }
        Ok(Self { now, epoch, number, rows })
    }

    /// Whether the change had an effect.
    pub fn outcome(&self, change: &Change) -> Result<bool, StoreError> {
        match (self.number, change) {
            (0 | 1, _) => Ok(self.number == 1),
            (_, Change::RecordOffence(_)) => Err(too_many_bans()),
            _ => Err(topic_of(change).over_cap()),
        }
    }
}
