//! Noticing that Redis has lost data: the arguments of watch.lua, and its reply.

use std::time::{Duration, UNIX_EPOCH};

use redis::{Cmd, Value};

use super::call;
use crate::store::Loss;
use crate::store::redis::config::Config;
use crate::store::registry::RecordKind;
use crate::store::remote::BoxError;

const SCRIPT: &str = include_str!("watch.lua");

/// This process's view of the marker, a key whose absence shows that Redis has lost data.
#[derive(Default)]
pub(super) struct Marker {
    id: String,
    seen: u64,
    /// Whether the next call is the first on a new connection.
    pub has_reconnected: bool,
    /// How many overrides and bans this process has restored, and not yet reported.
    pub restored: [u64; 2],
    pub loss: Option<Loss>,
}

impl Marker {
    /// When Redis last replied, by its own clock.
    pub fn seen(&self) -> u64 {
        self.seen
    }

    pub fn command(&mut self, config: &Config, dismisses: bool) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(SCRIPT).arg(1 + 2 * RecordKind::ALL.len()).arg(call::key(config, "marker"));
        for hash in RecordKind::ALL.map(|topic| call::hash(config, topic)) {
            command.arg(&hash).arg(format!("{hash}:changes"));
        }
        command.arg(call::channel(config)).arg(&self.id).arg(self.seen);
        command
            .arg(&self.restored)
            .arg(dismisses)
            .arg(std::mem::take(&mut self.has_reconnected))
            .take()
    }

    /// Returns the epoch of each topic.
    pub fn apply_reply(&mut self, reply: Value, config: &Config) -> Result<[String; 4], BoxError> {
        let parts = <[String; 9]>::try_from(call::texts(reply)?);
        let [id, seen, lost, overrides, bans, epochs @ ..] =
            parts.map_err(|_| call::UNEXPECTED_REPLY)?;
        // A server that could not write the marker gives no id.
        if !id.is_empty() {
            (self.id, self.seen, self.restored) = (id, seen.parse()?, [0; 2]);
        }
        let loss = Loss {
            time: UNIX_EPOCH + Duration::from_micros(lost.parse()?),
            restored_overrides: overrides.parse()?,
            restored_bans: bans.parse()?,
            unrestored: 0,
        };
        let loss = Some(loss).filter(|loss| loss.time != UNIX_EPOCH);
        if loss.is_some() && self.loss.is_none() {
            tracing::warn!(
                store = %config.connector.url,
                fix = "turn Redis's persistence on, and set maxmemory-policy to noeviction",
                "Redis has lost data: counters and usage start afresh, and accounts, overrides and bans are written back"
            );
        }
        self.loss = loss;
        Ok(epochs)
    }
}
