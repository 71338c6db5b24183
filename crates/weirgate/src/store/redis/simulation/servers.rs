//! Simulated Redis servers: their data, their roles, and how they reply to a command.

use std::collections::BTreeMap;
use std::ops::Range;

use super::resp::{self, Command};
use super::script::{Counters, ScriptCall};
use crate::store::redis::script;
use crate::store::redis::slots::{SLOTS, slot_of_key};

/// The slots that move between the two shards of a Cluster. Those below stay in the first shard, and
/// those above in the second.
const MOVING_SLOTS: Range<u16> = 4096..12288;

/// Servers `2n` and `2n + 1` are the primary and the replica of shard `n`, in either order. A server's
/// port is its index plus one.
pub(super) struct Servers {
    pub all: Vec<Server>,
    /// The primary of each shard, as the sentinels, the Cluster or DNS name it.
    pub primaries: Vec<usize>,
    /// The shard that owns the moving slots.
    owner: usize,
    is_migrating: bool,
    /// What any server has ever done to each counter.
    pub ledger: BTreeMap<String, Account>,
    /// How often the script has run, on any server.
    pub script_runs: usize,
}

#[derive(Default)]
pub(super) struct Server {
    /// Whether it takes writes, which a deposed primary does until it finds out.
    pub is_primary: bool,
    pub is_down: bool,
    pub is_full: bool,
    pub has_script: bool,
    /// Each crash ends the connections that were opened before it.
    pub crashes: u32,
    counters: Counters,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Account {
    pub charged: u64,
    pub refunded: u64,
    /// The charges that a failover has lost.
    pub lost: u64,
}

impl Server {
    pub fn crash(&mut self) {
        self.is_down = true;
        self.has_script = false;
        self.crashes += 1;
    }
}

impl Servers {
    pub fn new(shards: usize) -> Self {
        let server = |at: usize| Server { is_primary: at.is_multiple_of(2), ..Server::default() };
        Self {
            all: (0..2 * shards).map(server).collect(),
            primaries: (0..shards).map(|shard| 2 * shard).collect(),
            owner: 0,
            is_migrating: false,
            ledger: BTreeMap::new(),
            script_runs: 0,
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.primaries.len() > 1
    }

    pub fn replicate(&mut self) {
        for &primary in &self.primaries {
            self.all[primary ^ 1].counters = self.all[primary].counters.clone();
        }
    }

    /// Promotes the shard's replica, and returns the old primary, which has yet to be demoted.
    pub fn promote_replica(&mut self, shard: usize) -> usize {
        let old = self.primaries[shard];
        for (name, &used) in &self.all[old].counters {
            let replicated = self.all[old ^ 1].counters.get(name).copied().unwrap_or(0);
            self.ledger.entry(name.clone()).or_default().lost += used.saturating_sub(replicated);
        }
        self.primaries[shard] = old ^ 1;
        self.all[old ^ 1].is_primary = true;
        old
    }

    /// Starts to migrate the moving slots, or goes on: moves each of their keys that `is_next` picks.
    pub fn migrate(&mut self, mut is_next: impl FnMut() -> bool) {
        self.is_migrating = true;
        let [source, target] = [self.owner, 1 - self.owner].map(|shard| self.primaries[shard]);
        let (moved, kept): (Counters, Counters) = std::mem::take(&mut self.all[source].counters)
            .into_iter()
            .partition(|(name, _)| MOVING_SLOTS.contains(&slot_of_key(name)) && is_next());
        self.all[source].counters = kept;
        self.all[target].counters.extend(moved);
    }

    pub fn finish_migration(&mut self) {
        self.migrate(|| true);
        self.is_migrating = false;
        self.owner = 1 - self.owner;
        self.replicate();
    }

    /// `is_asking` says whether the command before this one was `ASKING`.
    pub fn reply(&mut self, at: usize, command: &Command, is_asking: bool) -> String {
        let server = &mut self.all[at];
        match &command[0][..] {
            b"PING" | b"ASKING" => resp::text("OK"),
            b"ROLE" => {
                resp::array(&[resp::text(if server.is_primary { "master" } else { "slave" })])
            }
            b"SENTINEL" => resp::array(&[
                resp::text("server"),
                resp::text(&(self.primaries[0] + 1).to_string()),
            ]),
            b"CLUSTER" => self.cluster_slots(),
            // The handshake's probes. Without `struct`, no job takes the script's fast path.
            b"EVAL" if command[1] != script::TEXT.as_bytes() => resp::integer(0),
            b"EVALSHA" if !server.has_script => resp::error("NOSCRIPT No matching script."),
            _ => {
                server.has_script = true;
                let call = ScriptCall::parse(command);
                match call.keys.iter().find_map(|key| self.redirection(at, key, is_asking)) {
                    Some(redirection) if call.declares_keys => resp::error(redirection),
                    Some(_) => resp::error("ERR Script attempted to access a non local key"),
                    None => self.run(at, &call),
                }
            }
        }
    }

    fn cluster_slots(&self) -> String {
        let boundary = if self.owner == 0 { MOVING_SLOTS.end } else { MOVING_SLOTS.start };
        let range = |first: u16, last: u16, shard: usize| {
            let node =
                resp::array(&[resp::text("server"), resp::integer(self.primaries[shard] + 1)]);
            resp::array(&[resp::integer(first), resp::integer(last), node])
        };
        resp::array(&[range(0, boundary - 1, 0), range(boundary, SLOTS - 1, 1)])
    }

    fn redirection(&self, at: usize, key: &str, is_asking: bool) -> Option<String> {
        if !self.is_cluster() {
            return None;
        }
        let slot = slot_of_key(key);
        let is_moving = MOVING_SLOTS.contains(&slot);
        let owner = if is_moving { self.owner } else { usize::from(slot >= MOVING_SLOTS.end) };
        let is_migrating = is_moving && self.is_migrating;
        let to = |kind, shard: usize| {
            Some(format!("{kind} {slot} server:{}", self.primaries[shard] + 1))
        };
        let server = &self.all[at];
        if !server.is_primary || (at / 2 != owner && !(is_migrating && is_asking)) {
            to("MOVED", owner)
        } else if at / 2 == owner && is_migrating && !server.counters.contains_key(key) {
            to("ASK", 1 - owner)
        } else {
            None
        }
    }

    fn run(&mut self, at: usize, call: &ScriptCall<'_>) -> String {
        self.script_runs += 1;
        let server = &mut self.all[at];
        let run = call.run(&server.counters);
        let reply = resp::array(&Vec::from_iter(run.reply.iter().map(resp::integer)));
        if !server.is_primary && !run.writes.is_empty() {
            return resp::array(&[
                resp::text("READONLY You can't write against a replica."),
                reply,
            ]);
        }
        if server.is_full && !run.charges.is_empty() {
            return resp::array(&[resp::text("OOM command not allowed"), reply]);
        }
        server.counters.extend(run.writes.into_iter().map(|(name, used)| (name.into(), used)));
        let is_deposed = !self.primaries.contains(&at);
        for (name, units) in run.charges {
            let account = self.ledger.entry(name.into()).or_default();
            account.charged += units;
            account.lost += if is_deposed { units } else { 0 };
        }
        for (name, units) in run.refunds {
            self.ledger.entry(name.into()).or_default().refunded += units;
        }
        reply
    }
}
