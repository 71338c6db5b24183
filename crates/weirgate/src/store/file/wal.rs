//! The write-ahead log, to which each commit goes: taking it to the disk, and keeping it short.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rusqlite::Connection;

use super::config::Config;
use super::error::FileError;
use super::schema::PAGE_BYTES;

/// The size from which the log is moved into the file.
pub(super) fn checkpoint_bytes(config: &Config) -> u64 {
    (config.max_bytes / 8).min(16 << 20)
}

/// A number that changes with each commit of any process.
pub(super) fn commits(connection: &Connection) -> Result<u64, FileError> {
    let of_others: i64 =
        connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
    Ok(of_others.cast_unsigned().wrapping_add(connection.total_changes()))
}

/// Takes all commits so far to the disk. It takes no lock, so checks go on.
pub(super) fn sync(config: &Config) -> Result<(), FileError> {
    Ok(File::open(config.beside("-wal"))?.sync_data()?)
}

/// Moves a long log into the file, and starts it anew.
pub(super) fn trim(connection: &mut Connection, config: &Config) -> Result<(), FileError> {
    let (mut logged, mut moved) = checkpoint(connection, "NOOP")?;
    if config.health.needs_room.swap(false, Relaxed) || logged >= checkpoint_bytes(config) {
        // Most of it moves while checks go on. If a reader holds that up, stopping them would not help.
        (_, moved) = checkpoint(connection, "PASSIVE")?;
        if moved >= logged {
            connection.busy_handler(Some(|tries| {
                std::thread::sleep(Duration::from_micros(50));
                tries < 2000
            }))?;
            // The first commit to a new log waits for the disk, so this thread tries to be the one that makes it.
            let restart = "PRAGMA wal_checkpoint(RESTART); UPDATE store SET time = time + 1";
            let restarted = connection.execute_batch(restart);
            connection.busy_timeout(Duration::ZERO)?;
            restarted?;
            (logged, moved) = checkpoint(connection, "NOOP")?;
        }
    }
    config.health.is_log_full.store(logged >= config.max_bytes && moved < logged, Relaxed);
    Ok(())
}

/// How many bytes the log has, and how many of them are in the file. It is busy while another process moves them.
fn checkpoint(connection: &Connection, mode: &str) -> Result<(u64, u64), FileError> {
    let mut statement = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    let (is_busy, logged, moved): (bool, i64, i64) =
        statement.query_row([], |row| row.try_into())?;
    let bytes = |pages: i64| pages.max(0).cast_unsigned() * PAGE_BYTES;
    if is_busy { Err(FileError::Busy) } else { Ok((bytes(logged), bytes(moved))) }
}
