//! The table `counters`.
//!
//! An id is the key's digest, and then the limiter's name and the kind of quota, as in
//! [`Entry::id`]. The table has no index by expiry, which each check would have to write. A sweep samples it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};
use smallvec::SmallVec;

use super::config::Config;
use super::error::FileError;
use super::link::transaction;
use super::timeline::Time;
use crate::Key;
use crate::store::{Batch, Counter, CounterStates, Entry, INLINE};

/// How many counters one step of a sweep looks at.
const SAMPLE: usize = 256;

/// Where a counter is, and what is stored there.
struct Row {
    id: Vec<u8>,
    stored: Option<(i64, Vec<u8>)>,
    /// What turns the stored times into the file's time. A calendar's window ends by the system's clock.
    shift: i64,
}

/// Applies a batch, in a transaction. After the inner error the batch has written nothing.
pub(super) fn apply(
    connection: &Connection,
    config: &Config,
    batch: &Batch<'_>,
    time: Time,
) -> Result<Result<CounterStates, FileError>, FileError> {
    let mut rows = SmallVec::<[Row; INLINE]>::new();
    for entry in batch.entries() {
        rows.push(Row::load(connection, entry, time)?);
    }
    let mut counters = SmallVec::<[Counter; INLINE]>::from_iter(rows.iter().map(Row::counter));
    let states = batch.decide(Duration::from_micros(time.now), &mut counters);

    let is_new =
        |(row, counter): (&Row, &Counter)| row.stored.is_none() && counter.0.ends() > time.now;
    if config.health.is_crowded.load(Relaxed) && rows.iter().zip(&counters).any(is_new) {
        return Ok(Err(FileError::Crowded));
    }
    for (row, counter) in rows.iter().zip(counters) {
        row.save(connection, counter, time)?;
    }
    Ok(Ok(states))
}

impl Row {
    fn load(connection: &Connection, entry: &Entry, time: Time) -> Result<Self, FileError> {
        // The name is `{DIGEST}:LIMITER:KIND`.
        let id = [&entry.key.digest(), &entry.id_from("", &[b'0'; 32]).as_bytes()[35..]].concat();
        let mut find =
            connection.prepare_cached("SELECT rowid, state FROM counters WHERE id = ?")?;
        let stored = find.query_row([&id], |row| row.try_into()).optional()?;
        let shift = if entry.quota().is_calendar() { time.skew.cast_signed() } else { 0 };
        Ok(Self { id, stored, shift })
    }

    fn counter(&self) -> Counter {
        let read = |(_, state): &(_, Vec<u8>)| Counter::from_stored(state, "the shared file");
        let mut counter = self.stored.as_ref().map(read).unwrap_or_default();
        counter.0.postpone(self.shift);
        counter
    }

    /// A refusal changes nothing, and so writes nothing.
    fn save(
        &self,
        connection: &Connection,
        mut counter: Counter,
        time: Time,
    ) -> Result<(), FileError> {
        let (is_live, expires) = (counter.0.ends() > time.now, counter.0.ends().cast_signed());
        counter.0.postpone(-self.shift);
        // A sweep goes by the system's clock.
        let (expires, state) = (expires - time.skew.cast_signed(), counter.to_bytes());
        match &self.stored {
            Some((_, stored)) if *stored == state => 0,
            Some((row, _)) if is_live => connection
                .prepare_cached("UPDATE counters SET expires = ?, state = ? WHERE rowid = ?")?
                .execute((expires, state, row))?,
            Some((row, _)) => {
                connection.prepare_cached("DELETE FROM counters WHERE rowid = ?")?.execute([row])?
            }
            None if is_live => connection
                .prepare_cached("INSERT INTO counters VALUES (?, ?, ?)")?
                .execute((&self.id, expires, state))?,
            None => 0,
        };
        Ok(())
    }
}

/// Deletes the expired ones of the counters past the id `cursor`, and moves that on. Ids start with a digest, so
/// these are a fair sample. Returns whether enough had expired to look again at once.
pub(super) fn sweep(
    connection: &Connection,
    now: u64,
    cursor: &mut Vec<u8>,
) -> Result<bool, FileError> {
    let now = now.cast_signed();
    let sql = "SELECT id, expires <= ? FROM counters WHERE id > ? ORDER BY id LIMIT ?";
    let mut next = connection.prepare_cached(sql)?;
    let sample = next.query_map((now, &*cursor, SAMPLE as i64), |row| row.try_into())?;
    let mut sample: Vec<(Vec<u8>, bool)> = sample.collect::<Result<_, _>>()?;
    let expired = Vec::from_iter(sample.iter().filter(|row| row.1).map(|row| &row.0));
    if !expired.is_empty() {
        transaction(connection, || {
            let mut delete =
                connection.prepare_cached("DELETE FROM counters WHERE id = ? AND expires <= ?")?;
            Ok(expired.iter().try_for_each(|id| delete.execute((id, now)).map(drop))?)
        })?;
    }
    let has_more = 10 * expired.len() > sample.len();
    let is_last = sample.len() < SAMPLE;
    *cursor = sample.pop().filter(|_| !is_last).map(|row| row.0).unwrap_or_default();
    Ok(has_more)
}

/// The keys that have a calendar counter of this limiter.
pub(super) fn calendar_keys(connection: &Connection, limiter: &str) -> Result<Vec<Key>, FileError> {
    let sql =
        "SELECT DISTINCT substr(id, 1, 16) FROM counters WHERE substr(id, 17, length(?1)) = ?1";
    let mut find = connection.prepare(sql)?;
    let keys = find
        .query_map([format!("{limiter}:c").as_bytes()], |row| row.get(0).map(Key::from_digest))?;
    Ok(keys.collect::<Result<_, _>>()?)
}

/// Deletes the counters of this limiter, and returns how many.
pub(super) fn clear(connection: &Connection, limiter: &str) -> Result<usize, FileError> {
    let sql = "DELETE FROM counters WHERE substr(id, 17, length(?1)) = ?1";
    transaction(connection, || Ok(connection.execute(sql, [format!("{limiter}:").as_bytes()])?))
}
