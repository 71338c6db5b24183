//! The usage record's tables.

use rusqlite::{Connection, OptionalExtension};

use super::error::FileError;
use super::link::transaction;
use crate::store::usage::{Batch, Clients, Day, Line, Lines, Posting, Source};

/// How many old lines each batch deletes. It is far more than a batch adds.
const SWEEP_ROWS: u32 = 2000;

/// Merges a batch into the record, unless that has it already.
pub(super) fn write(connection: &Connection, batch: &Batch) -> Result<(), FileError> {
    transaction(connection, || {
        let sql = "INSERT INTO usage_writers VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET last_batch = ?2, day = ?3 WHERE last_batch < ?2";
        let writer = (batch.writer.cast_signed(), batch.number.cast_signed(), batch.today.0);
        if connection.prepare_cached(sql)?.execute(writer)? == 0 {
            return Ok(());
        }
        let source =
            Source(connection.query_row("SELECT source FROM store", [], |row| row.get(0))?);
        let kept = Vec::from_iter(batch.postings.iter().filter(|it| it.day >= batch.first_kept));
        for postings in
            kept.chunk_by(|one, other| (&one.limiter, one.day) == (&other.limiter, other.day))
        {
            post(connection, postings, source, batch)?;
        }
        sweep(connection, batch.first_kept)
    })
}

/// `postings` are of one limiter and day.
fn post(
    connection: &Connection,
    postings: &[&Posting],
    source: Source,
    batch: &Batch,
) -> Result<(), FileError> {
    let (rule, day) = (&*postings[0].limiter, postings[0].day.0);
    let sql = "SELECT total(clients) FILTER (WHERE day = ?2), total(clients) FROM usage_days
        WHERE rule = ?1 AND day >= ?3";
    let counts: (f64, f64) = connection
        .prepare_cached(sql)?
        .query_row((rule, day, batch.first_kept.0), |row| row.try_into())?;
    let mut find = connection
        .prepare_cached("SELECT line FROM usage WHERE rule = ? AND day = ? AND id = ?")?;
    let mut find = |digest: u128| -> rusqlite::Result<Option<String>> {
        find.query_row((rule, day, digest.to_be_bytes()), |row| row.get(0)).optional()
    };

    let mut new_lines = 0_u32;
    for posting in postings {
        let own = find(posting.digest)?;
        let lines = [counts.0, counts.1].map(|count| count as u64 + u64::from(new_lines));
        let (digest, label) = posting.target(own.is_some(), lines, batch.max_clients);
        let stored = if digest == posting.digest { own } else { find(digest)? };
        new_lines += u32::from(stored.is_none());
        let mut line = stored.map_or(Ok(Line::default()), |text| parse(&text))?;
        line.label = line.label.or(label);
        posting.line.sums.iter().for_each(|sum| line.add(sum.clone(), source));
        let row = (rule, day, digest.to_be_bytes(), line.to_string());
        connection.prepare_cached("REPLACE INTO usage VALUES (?, ?, ?, ?)")?.execute(row)?;
    }
    let sql = "INSERT INTO usage_days VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET clients = clients + ?3";
    Ok(connection.prepare_cached(sql)?.execute((rule, day, new_lines)).map(drop)?)
}

fn parse(text: &str) -> Result<Line, FileError> {
    Line::parse(text).ok_or(FileError::Damaged)
}

/// Deletes some lines of the days before `first_kept`, and each day after its last line.
fn sweep(connection: &Connection, first_kept: Day) -> Result<(), FileError> {
    let mut old = connection.prepare_cached("SELECT rule, day FROM usage_days WHERE day < ?")?;
    let old = old.query_map([first_kept.0], |row| row.try_into())?;
    let mut budget = SWEEP_ROWS;
    for (rule, day) in old.collect::<Result<Vec<(String, u32)>, _>>()? {
        let sql = "DELETE FROM usage WHERE rule = ?1 AND day = ?2
            AND id IN (SELECT id FROM usage WHERE rule = ?1 AND day = ?2 LIMIT ?3)";
        budget -= connection.execute(sql, (&rule, day, budget))? as u32;
        if budget == 0 {
            break;
        }
        connection.execute("DELETE FROM usage_days WHERE rule = ? AND day = ?", (&rule, day))?;
        connection.execute("DELETE FROM usage_writers WHERE day < ?", [first_kept.0])?;
    }
    Ok(())
}

pub(super) fn limiters(connection: &Connection) -> Result<Vec<String>, FileError> {
    let mut find = connection.prepare("SELECT DISTINCT rule FROM usage_days")?;
    Ok(find.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn days(connection: &Connection, limiter: &str) -> Result<Vec<Day>, FileError> {
    let mut find =
        connection.prepare_cached("SELECT day FROM usage_days WHERE rule = ? ORDER BY day")?;
    Ok(find.query_map([limiter], |row| row.get(0).map(Day))?.collect::<Result<_, _>>()?)
}

pub(super) fn read(
    connection: &Connection,
    limiter: &str,
    days: &[Day],
    clients: Clients,
) -> Result<Lines, FileError> {
    let sql = "SELECT id, line FROM usage WHERE rule = ? AND day = ? AND id BETWEEN ? AND ?";
    let (mut find, mut lines) = (connection.prepare_cached(sql)?, Lines::new());
    let (first, last) = clients.digests().into_inner();
    for &day in days {
        let bounds = (limiter, day.0, first.to_be_bytes(), last.to_be_bytes());
        for row in find.query_map(bounds, |row| row.try_into())? {
            let (id, line): ([u8; 16], String) = row?;
            lines.push((day, u128::from_be_bytes(id), parse(&line)?));
        }
    }
    Ok(lines)
}
