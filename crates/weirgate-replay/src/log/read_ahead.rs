//! Reads the logs on a separate thread, since parsing takes about as long as replaying.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};

use weirgate_rules::config::UserError;

use super::format::Record;
use super::merge::Logs;
use super::options::ReadOptions;
use super::parse_stats::ParseStats;
use super::sorter::Disorder;

const BATCH: usize = 512;
const BATCHES_AHEAD: usize = 8;

/// Calls `play` with each record, in the order of [`Logs::next`].
pub fn read(
    paths: &[PathBuf],
    options: &ReadOptions,
    mut play: impl FnMut(&Record) -> Result<(), UserError>,
) -> Result<(ParseStats, Disorder), UserError> {
    let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
    // Batches go back to the reader, since memory is freed fastest by the thread that allocated it.
    let (recycler, played) = mpsc::channel();
    std::thread::scope(|scope| {
        let reader = scope.spawn(move || send_all(Logs::open(paths, options)?, sender, played));
        for batch in batches {
            batch.iter().try_for_each(&mut play)?;
            _ = recycler.send(batch);
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn send_all(
    mut logs: Logs<'_>,
    sender: SyncSender<Vec<Record>>,
    played: Receiver<Vec<Record>>,
) -> Result<(ParseStats, Disorder), UserError> {
    loop {
        let mut batch = played.try_recv().unwrap_or_default();
        batch.clear();
        while batch.len() < BATCH
            && let Some(record) = logs.next()?
        {
            batch.push(record);
        }
        if batch.is_empty() || sender.send(batch).is_err() {
            return Ok(logs.finish());
        }
    }
}
