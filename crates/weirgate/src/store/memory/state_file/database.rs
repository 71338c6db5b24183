//! The state file's tables, and how to open the file without changing one that is unusable.
//!
//! The file is a redb database. This is version 1 of its layout, which later releases will open. A table that
//! is missing is empty.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | `weirgate` | `version` | 1 |
//! | | `usage source` | the number that tags this store's usage |
//! | `usage` | the day, the rule and the client's digest | a line of usage |
//! | `overrides`, `bans`, `accounts`, `events` | a record's field, as in Redis | its value |
//! | `counters` | a number | a chunk of counters. If two chunks have the same counter, the later chunk holds |
//!
//! Numbers in a chunk are little-endian. A chunk starts with a signed offset of 8 bytes, in microseconds.
//! Adding it to a time in the chunk gives Unix time. Then each counter has these:
//!
//! | Bytes | Is |
//! |---|---|
//! | 16 | its id, from the digest of the key, the rule's name, the kind of quota and the period or window |
//! | 2 | the number of its entries; 0 if it is gone |
//! | 2 | a note for eviction |
//! | 16 for each entry | when it ends, and its units or ticks |

use std::fmt;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::disk::{DryRun, LockedFile};
use super::error::FileError;
use crate::store::registry::RecordKind;

const VERSION: u64 = 1;
pub(super) const ABOUT: TableDefinition<&str, u64> = TableDefinition::new("weirgate");
/// Chunks by their numbers. A counter in a later chunk replaces the same counter in an earlier one.
pub(super) const COUNTERS: TableDefinition<u64, &[u8]> = TableDefinition::new("counters");

/// The file is read only at start, so a cache would be wasted.
const CACHE_BYTES: usize = 4 << 20;

pub(super) fn records(topic: RecordKind) -> TableDefinition<'static, &'static str, &'static str> {
    TableDefinition::new(topic.name())
}

/// `None` if the file lacks the table, as one from an earlier release may.
pub(super) fn read_table<K: redb::Key, V: redb::Value>(
    transaction: &redb::ReadTransaction,
    table: TableDefinition<K, V>,
) -> Result<Option<redb::ReadOnlyTable<K, V>>, FileError> {
    match transaction.open_table(table) {
        Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

pub(super) fn damaged(cause: impl fmt::Display) -> FileError {
    format!(
        "it is damaged, or is not a state file of Weirgate's ({cause}). It has not been changed; \
         restore it, or move it away to start afresh"
    )
    .into()
}

/// Locks and validates the file at `path`, or creates it.
pub(super) fn claim(path: &Path, lock_timeout: Duration) -> Result<LockedFile, FileError> {
    let file = LockedFile::open_within(path, lock_timeout)?;
    if file.is_empty()? {
        return create(path);
    }
    validate(&file)?;
    Ok(file)
}

/// Replaces an empty file, which the caller has locked, with a new database. The database is built
/// in a temporary file, so that a crash or a full disk leaves no partial one.
pub(super) fn create(path: &Path) -> Result<LockedFile, FileError> {
    let path = fs::canonicalize(path)?;
    let draft = path.with_added_extension("new");
    let file = LockedFile::open(&draft)?;
    let made = set_up(&file).and_then(|()| Ok(fs::rename(&draft, &path)?));
    if let Err(cause) = made {
        _ = fs::remove_file(&draft);
        return Err(cause);
    }
    // Not every system can sync a folder.
    _ = path.parent().map(|folder| File::open(folder)?.sync_all());
    Ok(file)
}

fn set_up(file: &LockedFile) -> Result<(), FileError> {
    file.set_len(0)?;
    let database = open(file)?;
    let transaction = database.begin_write()?;
    transaction.open_table(ABOUT)?.insert("version", VERSION)?;
    transaction.open_table(COUNTERS)?;
    for topic in RecordKind::ALL {
        transaction.open_table(records(topic))?;
    }
    Ok(transaction.commit()?)
}

pub(super) fn open(file: &LockedFile) -> Result<Database, FileError> {
    Ok(builder().create_with_backend(file.clone())?)
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn validate(file: &LockedFile) -> Result<(), FileError> {
    let database =
        builder().set_check_integrity_on_open(true).create_with_backend(DryRun::of(file)?);
    let database = database.map_err(damaged)?;
    let about = database.begin_read().map_err(damaged)?.open_table(ABOUT).map_err(damaged)?;
    match about.get("version").map_err(damaged)?.map(|version| version.value()) {
        Some(VERSION) => Ok(()),
        Some(version) => {
            Err(format!("it has version {version}, which needs a later release").into())
        }
        None => Err(damaged("it has no version")),
    }
}
