//! The table `records`: bans, overrides, accounts, credits and events, as a [`Replica`] reads them.

use std::collections::HashSet;

use rusqlite::Connection;

use super::error::FileError;
use super::link::transaction;
use crate::store::StoreError;
use crate::store::registry::{Change, Edit, NEVER, PAGE, RegistryCache, Replica, Row, Span};

/// Reads all changes that the cache lacks.
pub(super) fn catch_up(
    connection: &Connection,
    replica: &mut Replica,
    now: u64,
) -> Result<(), FileError> {
    if replica.may_have_missed(now) {
        replica.restart();
    }
    let sql = "SELECT version, kind, field, value FROM records WHERE version > ? ORDER BY version LIMIT ?";
    let mut next = connection.prepare_cached(sql)?;
    loop {
        let rows = next.query_map([replica.version.cast_signed(), PAGE as i64], |row| {
            let (version, kind, field, value): (_, String, Vec<u8>, Option<Vec<u8>>) =
                row.try_into()?;
            Ok(Row::new(version, &kind, &field, value.as_deref()))
        })?;
        if replica.apply(rows.collect::<Result<_, _>>()?, now, 0) {
            return Ok(());
        }
    }
}

/// Stores `change`, and the records that only this process has. When it returns, the cache shows them.
pub(super) fn write(
    connection: &Connection,
    cache: &RegistryCache,
    replica: &mut Replica,
    change: Option<&Change>,
) -> Result<Result<bool, StoreError>, FileError> {
    let now = cache.clock.unix_micros();
    // A process that is far behind must not hold the lock while it catches up.
    catch_up(connection, replica, now)?;
    let result = transaction(connection, || {
        catch_up(connection, replica, now)?;
        let (changed, edits) = match change.map(|change| cache.plan(change, now)).transpose() {
            Ok(planned) => planned.unwrap_or_default(),
            Err(refusal) => return Ok(Err(refusal)),
        };
        // Of two edits to one record, the later holds.
        for edit in replica.local_edits(&HashSet::new()).iter().chain(&edits) {
            save(connection, edit, now)?;
        }
        Ok(Ok(changed))
    })?;
    // The change is made, so it must not be tried again. A failure here shows in the next round.
    _ = catch_up(connection, replica, now);
    Ok(result)
}

fn save(connection: &Connection, edit: &Edit, now: u64) -> Result<(), FileError> {
    let span = edit.new.as_ref().map_or(Span { ends: now, forgotten: now }, |new| new.1);
    let [ends, expires] = [span.ends, span.forgotten].map(|time| time.min(NEVER / 2).cast_signed());
    let value = edit.new.as_ref().map(|(record, _)| record.value(span).into_bytes());
    let sql = "REPLACE INTO records (kind, field, ends, expires, value) VALUES (?, ?, ?, ?, ?)";
    let row = (edit.topic.name(), edit.subject.field().into_bytes(), ends, expires, value);
    Ok(connection.prepare_cached(sql)?.execute(row).map(drop)?)
}

/// Deletes some rows that are of no more use, and returns whether there may be more.
pub(super) fn sweep(connection: &Connection, replica: &Replica) -> Result<bool, FileError> {
    let unused = match replica.has_many_bans() {
        true => {
            "SELECT version FROM records WHERE expires < ?1 OR (kind = 'bans' AND ends < ?1) LIMIT ?2"
        }
        false => "SELECT version FROM records WHERE expires < ?1 LIMIT ?2",
    };
    let parameters = [replica.expired_before(), PAGE as i64];
    if !connection.prepare_cached(unused)?.exists(parameters)? {
        return Ok(false);
    }
    let sql = format!("DELETE FROM records WHERE version IN ({unused})");
    transaction(connection, || Ok(connection.execute(&sql, parameters)? == PAGE))
}
