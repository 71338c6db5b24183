//! Opening the file, and making it if there is none.
//!
//! The format is version 1, in SQLite's `user_version`. It has counters as `Counter::to_bytes` writes them,
//! and records and lines of usage as an export has them. Keys are stored as digests.
//!
//! Commits go to the `-wal` file, which is moved into the database from 16 MiB. If another program keeps
//! reading, that file grows up to `max_bytes`, and then the store counts as full.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, MAIN_DB, OpenFlags};

use super::config::Config;
use super::error::FileError;
use super::wal;
use crate::store::usage::Source;

/// `Weir` in ASCII.
const APPLICATION_ID: i32 = 0x5765_6972;
const VERSION: i32 = 1;
/// Each check writes at least one page. Smaller ones split a long sliding window over too many.
pub(super) const PAGE_BYTES: u64 = 2048;

/// Times are in microseconds of Unix time, and days count from 1970.
const TABLES: &str = "
    CREATE TABLE store (source INTEGER NOT NULL, time INTEGER NOT NULL, skew INTEGER NOT NULL);
    CREATE TABLE counters (id BLOB NOT NULL UNIQUE, expires INTEGER NOT NULL, state BLOB NOT NULL);
    CREATE TABLE records (
        version INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, field BLOB NOT NULL,
        ends INTEGER NOT NULL, expires INTEGER NOT NULL, value BLOB, UNIQUE (kind, field)
    );
    CREATE INDEX records_by_expiry ON records (expires);
    CREATE TABLE usage (
        rule TEXT, day INTEGER, id BLOB, line TEXT NOT NULL, PRIMARY KEY (rule, day, id)
    ) WITHOUT ROWID;
    CREATE TABLE usage_days (
        rule TEXT, day INTEGER, clients INTEGER NOT NULL, PRIMARY KEY (rule, day)
    ) WITHOUT ROWID;
    CREATE TABLE usage_writers (id INTEGER PRIMARY KEY, last_batch INTEGER NOT NULL, day INTEGER NOT NULL);";

/// Only SQLite may open the file while there is one. Closing any other handle would drop this process's locks.
pub(super) fn connect(config: &Config) -> Result<Connection, FileError> {
    let _folder = if is_ours(config).unwrap_or(false) { None } else { Some(claim(config)?) };
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(&config.path, flags)?;
    if connection.is_readonly(MAIN_DB)? {
        return Err(FileError::ReadOnly);
    }
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_prepared_statement_cache_capacity(32);
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        // The tables come before the log, so that the mark is in the file itself.
        0 => connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; BEGIN IMMEDIATE; {TABLES}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};
             INSERT INTO store VALUES ({}, 0, 0); COMMIT",
            Source::random().0
        ))?,
        VERSION => {}
        _ => return Err(FileError::LaterRelease),
    }
    // With `NORMAL`, a commit does not wait for the disk, and a power cut leaves the file whole.
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON;
         PRAGMA cache_size = -8000; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {}; PRAGMA max_page_count = {}",
        4 * wal::checkpoint_bytes(config),
        config.max_bytes / PAGE_BYTES,
    ))?;
    // The first read opens the log.
    connection.query_row("SELECT source FROM store", [], |_| Ok(()))?;
    Ok(connection)
}

/// Makes sure that the file is ours or new, and returns the folder's lock. So one process at a time makes it.
fn claim(config: &Config) -> Result<File, FileError> {
    let folder = File::open(config.folder())?;
    folder.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => FileError::Busy,
        TryLockError::Error(error) => error.into(),
    })?;
    match fs::metadata(&config.path) {
        Ok(found) if found.is_file() && (found.len() == 0 || is_ours(config)?) => {}
        Ok(_) => return Err(FileError::Foreign),
        Err(error) if error.kind() == ErrorKind::NotFound => create(config)?,
        Err(error) => return Err(error.into()),
    }
    Ok(folder)
}

/// Reads the header alone. A usual connection would write to another program's database, to finish its log.
fn is_ours(config: &Config) -> Result<bool, FileError> {
    if !config.path.is_file() {
        return Ok(false);
    }
    let path = percent_encode(config.path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(format!("file:{path}?immutable=1"), flags)?;
    // During a checkpoint the header can count pages that are not there yet, which this lets pass.
    connection.pragma_update(None, "writable_schema", true)?;
    let id: i32 = connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
    Ok(id == APPLICATION_ID)
}

fn create(config: &Config) -> io::Result<()> {
    // If the file was deleted, running processes may still use these.
    for suffix in ["-wal", "-shm"] {
        match fs::remove_file(config.beside(suffix)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    // It will hold clients' addresses, so other users may not read it.
    File::options().write(true).create_new(true).mode(0o660).open(&config.path).map(drop)
}
