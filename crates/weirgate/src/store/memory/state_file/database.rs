//! The file's tables, and opening it so that one which we cannot use is left as it is.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read};
use std::path::Path;

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{
    Builder, Database, DatabaseError, ReadableDatabase, ReadableTable, StorageBackend,
    TableDefinition, TableError,
};

use super::Fault;
use crate::store::registry::Topic;

const VERSION: u64 = 1;
const ABOUT: TableDefinition<&str, u64> = TableDefinition::new("weirgate");
/// Chunks by their numbers. A counter in a later one replaces that in an earlier.
pub(super) const COUNTERS: TableDefinition<u64, &[u8]> = TableDefinition::new("counters");

/// The file is read only at start, so a cache would be wasted.
const CACHE_BYTES: usize = 4 << 20;
const IN_USE: &str = "another process has it open; give each instance a file of its own";

pub(super) fn records(topic: Topic) -> TableDefinition<'static, &'static str, &'static str> {
    TableDefinition::new(topic.name())
}

pub(super) fn damaged(cause: impl fmt::Display) -> Fault {
    format!(
        "it is damaged, or is not a state file of Weirgate's ({cause}). It has not been changed; \
         restore it, or move it away to start afresh"
    )
    .into()
}

pub(super) fn open(path: &Path) -> Result<Database, Fault> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = match options.read(true).write(true).create(true).truncate(false).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err("its folder does not exist".into());
        }
        result => result?,
    };
    if !file.metadata()?.is_file() {
        return Err("it is not a file".into());
    }
    let is_new = match examine(&file) {
        Ok(is_new) => is_new,
        // A file that is being written can look damaged.
        Err(_) if is_in_use(path) => return Err(IN_USE.into()),
        Err(fault) => return Err(fault),
    };
    let database = match builder().create_with_backend(FileBackend::new(file)) {
        Err(DatabaseError::DatabaseAlreadyOpen) => return Err(IN_USE.into()),
        result => result?,
    };
    if is_new {
        let transaction = database.begin_write()?;
        transaction.open_table(ABOUT)?.insert("version", VERSION)?;
        transaction.open_table(COUNTERS)?;
        for topic in Topic::ALL {
            transaction.open_table(records(topic))?;
        }
        transaction.commit()?;
    }
    Ok(database)
}

/// For a file that has been open before, and has failed.
pub(super) fn reopen(path: &Path) -> Result<Database, Fault> {
    Ok(builder().open(path)?)
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn is_in_use(path: &Path) -> bool {
    matches!(builder().open_read_only(path), Err(DatabaseError::DatabaseAlreadyOpen))
}

/// Returns whether the file is yet to be set up. Opening a database writes to it, so this opens a copy.
fn examine(file: &File) -> Result<bool, Fault> {
    let copy = copy_of(file)?;
    let database = builder().set_check_integrity_on_open(true).create_with_backend(copy);
    let database = database.map_err(damaged)?;
    let transaction = database.begin_read().map_err(damaged)?;
    let about = match transaction.open_table(ABOUT) {
        Err(TableError::TableDoesNotExist(_)) if transaction.list_tables()?.next().is_none() => {
            return Ok(true);
        }
        result => result.map_err(damaged)?,
    };
    match about.get("version").map_err(damaged)?.map(|version| version.value()) {
        Some(VERSION) => Ok(false),
        Some(version) => {
            Err(format!("it has version {version}, which needs a later release").into())
        }
        None => Err(damaged("it has no version")),
    }
}

fn copy_of(mut file: &File) -> Result<InMemoryBackend, Fault> {
    const START: &[u8] = b"redb";
    let copy = InMemoryBackend::new();
    let mut piece = vec![0; 1 << 20];
    let mut len = 0;
    loop {
        let size = file.read(&mut piece)?;
        if size == 0 {
            return Ok(copy);
        }
        // So that a large file of another kind is not read to its end.
        if len == 0 && !piece[..size].starts_with(START) {
            return Err(damaged("it is no redb database"));
        }
        copy.set_len(len + size as u64)?;
        copy.write(len, &piece[..size])?;
        len += size as u64;
    }
}
