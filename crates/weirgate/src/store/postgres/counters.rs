//! The table `counters`.
//!
//! The statements of a check have their values in the text, as numbers and hex. That makes each round trip one
//! message. They have a simpler form for one counter, which the server plans sooner, and else use arrays, so that
//! `pg_stat_statements` sees few forms.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::SimpleQueryRow;
use tokio_postgres::types::Type;

use super::config::{Config, stored_name};
use super::error::DbError;
use super::session::Session;
use crate::Key;
use crate::quota::SECOND;
use crate::store::remote::{Snapshot, Target};
use crate::store::{Batch, Counter, CounterStates, Entry};

/// `expires` is rounded up to this. So most updates leave it as it is, and touch no index.
const EXPIRY_GRAIN: u64 = 10 * SECOND;
/// The most rows that one statement deletes.
pub(super) const SWEEP_ROWS: usize = 1000;

/// A job's entries, as its connection has copied them.
pub(super) struct Work {
    entries: Vec<Entry>,
    /// The id of each entry's row, in hex.
    ids: Vec<Arc<str>>,
}

/// A job's states, and its counters as it has left them.
pub(super) struct Decided {
    pub states: CounterStates,
    pub snapshots: Vec<Snapshot>,
}

impl Work {
    pub fn new(targets: &[Target]) -> Self {
        let id = |Target { entry, name, .. }: &Target| {
            // The name is `{DIGEST}:LIMITER:KIND`.
            let (digest, kind) = (&name[1..33], &name[35 + entry.name().len()..]);
            [digest, &to_hex(stored_name(entry.name()).as_bytes()), &to_hex(kind.as_bytes())]
                .concat()
                .into()
        };
        Self {
            entries: targets.iter().map(|target| target.entry.clone()).collect(),
            ids: targets.iter().map(id).collect(),
        }
    }
}

/// The counters of one transaction.
#[derive(Default)]
pub(super) struct Transaction {
    rows: HashMap<Arc<str>, Row, ahash::RandomState>,
}

#[derive(Default)]
struct Row {
    /// The state in hex, or empty if there is no such row.
    stored: String,
    counter: Counter,
}

impl Transaction {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn add(&mut self, work: &Work) {
        work.ids.iter().for_each(|id| _ = self.rows.entry(id.clone()).or_default());
    }

    pub fn covers(&self, work: &Work) -> bool {
        work.ids.iter().all(|id| self.rows.contains_key(id))
    }

    /// Locks and reads the counters, and returns the database's time from when it held all the locks.
    pub async fn begin(&mut self, session: &Session) -> Result<u64, DbError> {
        let config = &*session.config;
        // Every transaction takes its locks in the order of their numbers, so none can deadlock.
        let mut locks = Vec::from_iter(self.rows.keys().map(|id| config.lock(id.as_bytes())));
        locks.sort_unstable();
        let sql = format!(
            "{} SELECT pg_advisory_xact_lock(unnest({}::bigint[])), date_part('epoch', clock_timestamp()); \
             SET LOCAL bytea_output = hex; SELECT id, state FROM {} WHERE {}",
            session.begin_sql(config.timeout),
            array("", [config.own_lock].iter().chain(&locks)),
            config.in_schema("weirgate.counters"),
            has_id(&Vec::from_iter(self.rows.keys())),
        );
        let reply = session.exchange(&sql).await?;
        self.load(reply.get(locks.len()..).unwrap_or_default()).ok_or_else(DbError::unreadable)
    }

    /// `reply` has the row of the last lock, and then the counters.
    fn load(&mut self, reply: &[SimpleQueryRow]) -> Option<u64> {
        let (last_lock, counters) = reply.split_first()?;
        for found in counters {
            let digits = |column| found.try_get(column).ok()??.strip_prefix(r"\x");
            let (row, state) = (self.rows.get_mut(digits(0)?)?, digits(1)?);
            let mut bytes = vec![0; state.len() / 2];
            hex::decode_to_slice(state, &mut bytes).ok()?;
            *row =
                Row { stored: state.into(), counter: Counter::from_stored(&bytes, "PostgreSQL") };
        }
        let seconds: f64 = last_lock.try_get(1).ok()??.parse().ok()?;
        Some((seconds * 1e6).round() as u64)
    }

    pub fn decide(&mut self, work: &Work, now: u64) -> Decided {
        let take = |id| self.rows.get_mut(id).map(|row| std::mem::take(&mut row.counter));
        let mut counters = Vec::from_iter(work.ids.iter().map(take).map(Option::unwrap_or_default));
        let entries = Vec::from_iter(&work.entries);
        let states = Batch::new(&entries, None).decide(Duration::from_micros(now), &mut counters);
        let mut snapshots = Vec::with_capacity(entries.len());
        for (at, counter) in counters.into_iter().enumerate() {
            snapshots.push(Snapshot::of(
                &entries[at].named.prepared,
                &counter.0,
                states.0[at].0,
                now,
            ));
            if let Some(row) = self.rows.get_mut(&work.ids[at]) {
                row.counter = counter;
            }
        }
        Decided { states, snapshots }
    }

    /// The SQL that writes what has changed, and commits. A refusal changes nothing, so it waits for no disk.
    pub fn commit_sql(&self, config: &Config, now: u64) -> String {
        let (mut written, mut emptied) = (Vec::new(), Vec::new());
        for (id, Row { stored, counter }) in &self.rows {
            let (ends, state) = (counter.0.ends(), to_hex(&counter.to_bytes()));
            if ends > now && state != *stored {
                written.push((id, ends.next_multiple_of(EXPIRY_GRAIN), state));
            } else if !stored.is_empty() && state != *stored {
                emptied.push(id);
            }
        }
        let (table, mut sql) = (config.in_schema("weirgate.counters"), String::new());
        if !written.is_empty() {
            let rows = match &written[..] {
                [(id, expires, state)] => {
                    format!(r"VALUES ($$\x{id}$$, '{expires}', $$\x{state}$$)")
                }
                _ => format!(
                    "SELECT unnest({}::bytea[]), unnest({}::bigint[]), unnest({}::bytea[])",
                    array(HEX, written.iter().map(|row| row.0)),
                    array("", written.iter().map(|row| row.1)),
                    array(HEX, written.iter().map(|row| &row.2)),
                ),
            };
            _ = write!(
                sql,
                "INSERT INTO {table} (id, expires, state) {rows} \
                 ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, state = excluded.state; "
            );
        }
        if !emptied.is_empty() {
            _ = write!(sql, "DELETE FROM {table} WHERE {}; ", has_id(&emptied));
        }
        sql + "COMMIT"
    }
}

fn has_id(ids: &[&Arc<str>]) -> String {
    match ids {
        [id] => format!(r"id = $$\x{id}$$"),
        _ => format!("id = ANY ({})", array(HEX, ids)),
    }
}

/// What comes before hex digits in an array of `bytea`.
const HEX: &str = r"\\x";

/// An array literal. The items must be numbers or hex digits.
fn array(before_each: &str, items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut text = String::from("$${");
    for (at, item) in items.into_iter().enumerate() {
        _ = write!(text, "{}{before_each}{item}", if at == 0 { "" } else { "," });
    }
    text + "}$$"
}

/// Several times as fast as `hex::encode`.
fn to_hex(bytes: &[u8]) -> String {
    let mut digits = vec![0; 2 * bytes.len()];
    _ = hex::encode_to_slice(bytes, &mut digits);
    String::from_utf8(digits).unwrap_or_default()
}

/// Deletes some expired counters, and returns how many. It skips rows that are in use, so it waits for nobody.
pub(super) async fn sweep(session: &Session, now: u64) -> Result<usize, DbError> {
    let sql = "DELETE FROM weirgate.counters WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM weirgate.counters WHERE expires < $1 ORDER BY expires LIMIT $2 FOR UPDATE SKIP LOCKED
    )) RETURNING true";
    let parameters =
        [(&now.cast_signed() as _, Type::INT8), (&(SWEEP_ROWS as i64) as _, Type::INT8)];
    Ok(session.query_alone(sql, &parameters).await?.len())
}

/// The keys that have a calendar counter of this limiter.
pub(super) async fn calendar_keys(session: &Session, limiter: &str) -> Result<Vec<Key>, DbError> {
    let sql = "SELECT id FROM weirgate.counters WHERE id > $1 ORDER BY id LIMIT 10000";
    let wanted = format!("{}:c", stored_name(limiter));
    let (mut keys, mut after) = (Vec::new(), Vec::<u8>::new());
    loop {
        let page = session.query_alone(sql, &[(&after, Type::BYTEA)]).await?;
        if page.is_empty() {
            keys.dedup();
            return Ok(keys);
        }
        for row in page {
            after = row.try_get(0)?;
            let found =
                after.split_first_chunk().filter(|(_, name)| name.starts_with(wanted.as_bytes()));
            keys.extend(found.map(|(digest, _)| Key::from_digest(*digest)));
        }
    }
}
