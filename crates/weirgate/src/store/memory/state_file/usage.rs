//! The usage record in the state file: a row for each limiter, day and client.

use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::database::{ABOUT, read_table};
use super::error::FileError;
use crate::store::memory::book::{MemoryBook, Unsaved};
use crate::store::usage::{Day, Line, Source};

const USAGE: TableDefinition<(u32, &str, u128), &str> = TableDefinition::new("usage");
const SOURCE: &str = "usage source";

pub(super) fn load(transaction: &ReadTransaction, book: &MemoryBook) -> Result<(), FileError> {
    let mut contents = book.0.lock();
    contents.unsaved = Some(Unsaved::default());
    if let Some(source) = transaction.open_table(ABOUT)?.get(SOURCE)? {
        contents.source = Source(source.value().try_into()?);
    }
    let Some(table) = read_table(transaction, USAGE)? else { return Ok(()) };
    for row in table.iter()? {
        let (key, line) = row?;
        let (day, limiter, digest) = key.value();
        let line = Line::parse(line.value()).ok_or("some usage cannot be read")?;
        let days = contents.limiters.entry(limiter.into()).or_default();
        days.lines.entry(Day(day)).or_default().insert(digest, line);
        days.len += 1;
    }
    Ok(())
}

/// Moves the book's changes into `unsaved`, and says whether that has any.
pub(super) fn collect(book: &MemoryBook, unsaved: &mut Unsaved) -> bool {
    let newer = book.0.lock().unsaved.replace(Unsaved::default()).unwrap_or_default();
    unsaved.first_kept = newer.first_kept.or(unsaved.first_kept);
    for (limiter, mut lines) in newer.lines {
        unsaved.lines.entry(limiter).or_default().append(&mut lines);
    }
    unsaved.first_kept.is_some() || !unsaved.lines.is_empty()
}

pub(super) fn everything(book: &MemoryBook) -> Unsaved {
    let mut all = Unsaved::default();
    for (limiter, days) in &book.0.lock().limiters {
        let keys = days.lines.iter().flat_map(|(day, lines)| lines.keys().map(|it| (*day, *it)));
        all.lines.insert(limiter.clone(), keys.collect());
    }
    all
}

pub(super) fn save(
    transaction: &WriteTransaction,
    book: &MemoryBook,
    unsaved: &Unsaved,
) -> Result<(), FileError> {
    let source = book.0.lock().source;
    transaction.open_table(ABOUT)?.insert(SOURCE, u64::from(source.0))?;
    let mut table = transaction.open_table(USAGE)?;
    if let Some(first_kept) = unsaved.first_kept {
        table.retain_in(..(first_kept.0, "", 0), |_, _| false)?;
    }
    for (limiter, keys) in &unsaved.lines {
        for (day, digest) in keys {
            let contents = book.0.lock();
            let line = contents.limiters.get(limiter).and_then(|it| it.lines.get(day)?.get(digest));
            let text = line.map(Line::to_string);
            drop(contents);
            if let Some(text) = text {
                table.insert((day.0, &**limiter, *digest), &*text)?;
            }
        }
    }
    Ok(())
}
