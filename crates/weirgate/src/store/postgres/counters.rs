//! The table `counters`.
//!
//! The statements of a check have their values in the text, as numbers and hex. That makes each round trip one
//! message, which a lone check gains a third by.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Once;
use std::time::Duration;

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
    ids: Vec<String>,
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
            [digest, &hex::encode(&*stored_name(entry.name())), &hex::encode(kind)].concat()
        };
        Self {
            entries: targets.iter().map(|target| target.entry.clone()).collect(),
            ids: targets.iter().map(id).collect(),
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.ids.iter().map(String::as_str)
    }
}

/// The counters that a transaction has locked and read.
pub(super) struct Transaction<'a> {
    config: &'a Config,
    rows: HashMap<&'a str, Row, ahash::RandomState>,
    now: u64,
}

#[derive(Default)]
struct Row {
    /// Empty if there is no such row.
    stored: Vec<u8>,
    counter: Counter,
}

impl<'a> Transaction<'a> {
    /// Every transaction takes its locks in the order of their numbers, so none can deadlock.
    pub async fn begin(
        session: &'a Session,
        ids: impl Iterator<Item = &'a str>,
    ) -> Result<Self, DbError> {
        let config = &*session.config;
        let mut rows: HashMap<_, _, _> = ids.map(|id| (id, Row::default())).collect();
        let mut locks = Vec::from_iter(rows.keys().map(|id| config.lock(id.as_bytes())));
        locks.sort_unstable();
        // The time and the rows are read once the last lock is held.
        let sql = format!(
            "{} SELECT count(pg_advisory_xact_lock(id)), (extract(epoch FROM clock_timestamp()) * 1000000)::bigint \
             FROM unnest({}::bigint[]) id; \
             SELECT encode(id, 'hex'), encode(state, 'hex') FROM {} WHERE id = ANY ({})",
            session.begin_sql(config.timeout),
            array("", [config.own_lock].into_iter().chain(locks)),
            config.in_schema("weirgate.counters"),
            array(HEX, rows.keys()),
        );
        let reply = session.exchange(&sql).await?;
        let now = reply.first().and_then(|row| row.try_get(1).ok()??.parse().ok());
        for found in reply.iter().skip(1) {
            let (id, state) =
                found.try_get(0)?.zip(found.try_get(1)?).ok_or_else(DbError::unreadable)?;
            let row = rows.get_mut(id).ok_or_else(DbError::unreadable)?;
            row.stored = hex::decode(state).map_err(|_| DbError::unreadable())?;
            row.counter = Counter::from_bytes(&row.stored).unwrap_or_else(damaged);
        }
        Ok(Self { config, rows, now: config.time(now.ok_or_else(DbError::unreadable)?) })
    }

    pub fn decide(&mut self, work: &Work) -> Decided {
        let take = |id| self.rows.get_mut(id).map(|row| std::mem::take(&mut row.counter));
        let mut counters = Vec::from_iter(work.ids().map(take).map(Option::unwrap_or_default));
        let entries = Vec::from_iter(&work.entries);
        let states =
            Batch::new(&entries, None).decide(Duration::from_micros(self.now), &mut counters);
        let mut snapshots = Vec::with_capacity(entries.len());
        for (((id, entry), counter), (state, _)) in
            work.ids().zip(entries).zip(counters).zip(&states.0)
        {
            snapshots.push(Snapshot::of(&entry.named.prepared, &counter.0, *state, self.now));
            self.rows
                .get_mut(id)
                .into_iter()
                .zip([counter])
                .for_each(|(row, counter)| row.counter = counter);
        }
        Decided { states, snapshots }
    }

    /// The SQL that writes what has changed, and commits. A refusal changes nothing, so it waits for no disk.
    pub fn commit_sql(self) -> String {
        let (mut ids, mut expiries, mut states, mut emptied) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (id, Row { stored, counter }) in self.rows {
            let (ends, state) = (counter.0.ends(), counter.to_bytes());
            if ends > self.now && state != stored {
                ids.push(id);
                expiries.push(ends.next_multiple_of(EXPIRY_GRAIN));
                states.push(hex::encode(state));
            } else if !stored.is_empty() && state != stored {
                emptied.push(id);
            }
        }
        let (table, mut sql) = (self.config.in_schema("weirgate.counters"), String::new());
        if !ids.is_empty() {
            _ = write!(
                sql,
                "INSERT INTO {table} (id, expires, state) SELECT unnest({}::bytea[]), unnest({}::bigint[]), unnest({}::bytea[]) \
                 ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, state = excluded.state; ",
                array(HEX, ids),
                array("", expiries),
                array(HEX, states),
            );
        }
        if !emptied.is_empty() {
            _ = write!(sql, "DELETE FROM {table} WHERE id = ANY ({}); ", array(HEX, emptied));
        }
        sql + "COMMIT"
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

fn damaged() -> Counter {
    static LOGGED: Once = Once::new();
    LOGGED.call_once(|| {
        tracing::warn!("some counters in PostgreSQL are damaged, and start again as unused");
    });
    Counter::default()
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
