//! Writes changes to the state file.
//!
//! Changed counters are appended. Once the file has grown enough, all counters are rewritten, a few
//! shards with each save, and then the older chunks are deleted.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::Database;

use super::chunk::{self, Chunks};
use super::disk::LockedFile;
use super::error::FileError;
use super::load::Loaded;
use super::{database, usage};
use crate::store::memory::book::Unsaved;
use crate::store::memory::counters::Counters;
use crate::store::memory::shard::Slot;
use crate::store::memory::table::SHARDS;
use crate::store::registry::{RecordKind, Subject};

const SHARDS_AT_A_TIME: usize = 64;
/// A rewrite starts when the chunks take twice what the counters need, plus this much.
const SLACK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// One transaction.
    Usual,
    /// As many transactions as it takes to write what earlier saves have missed.
    Everything,
}

pub(super) struct Writer {
    path: PathBuf,
    file: LockedFile,
    /// `None` after a failure, from which redb recovers only by being opened again.
    database: Option<Database>,
    counters: Arc<Counters>,
    next_chunk: u64,
    /// The total size of the chunks in the file.
    bytes: usize,
    rewrite: Option<Rewrite>,
    /// Whether some changes will be in the file only when the rewrite has ended.
    is_behind: bool,
    /// The records that have changed, for each topic.
    unsaved: [HashSet<Subject>; RecordKind::ALL.len()],
    unsaved_usage: Unsaved,
}

#[derive(Clone, Copy)]
struct Rewrite {
    first_chunk: u64,
    older_bytes: usize,
    next_shard: usize,
}

impl Writer {
    pub fn new(
        path: &Path,
        file: LockedFile,
        database: Database,
        counters: Arc<Counters>,
        loaded: Loaded,
    ) -> Self {
        Self {
            path: path.into(),
            file,
            database: Some(database),
            counters,
            next_chunk: loaded.next_chunk,
            bytes: loaded.bytes,
            rewrite: None,
            is_behind: false,
            unsaved: Default::default(),
            unsaved_usage: Unsaved::default(),
        }
    }

    pub fn save(&mut self, extent: Extent) -> Result<(), FileError> {
        if let Some(usage) = self.counters.usage.get() {
            pollster::block_on(usage.flush())?;
        }
        self.recreate_if_removed()?;
        let journal = self.counters.journal.as_ref();
        if journal.is_some_and(|journal| journal.take_gaps()) {
            self.fall_behind();
        }
        loop {
            self.step().inspect_err(|_| {
                self.database = None;
                self.fall_behind();
            })?;
            if !self.is_behind || extent == Extent::Usual {
                return Ok(());
            }
        }
    }

    /// Writes to a file that has been removed would succeed, and be lost.
    fn recreate_if_removed(&mut self) -> Result<(), FileError> {
        let _placeholder = if self.file.is_at(&self.path)? {
            if !self.file.is_empty()? {
                return Ok(());
            }
            self.file.clone()
        } else {
            self.path.parent().map(std::fs::create_dir_all).transpose()?;
            let found = LockedFile::open(&self.path)?;
            if !found.is_empty()? {
                return Err("another file has taken its place; restart to use that one".into());
            }
            found
        };
        self.file = database::create(&self.path)?;
        tracing::warn!(file = %self.path.display(), "the state file was removed, and is written anew");
        self.database = None;
        self.bytes = 0;
        self.unsaved_usage = usage::everything(&self.counters.book);
        self.fall_behind();
        for (topic, unsaved) in RecordKind::ALL.into_iter().zip(&mut self.unsaved) {
            unsaved.extend(self.counters.cache().of(topic).subjects(|_, _| true));
        }
        Ok(())
    }

    fn fall_behind(&mut self) {
        self.is_behind = true;
        self.rewrite = None;
    }

    /// Commits one transaction, unless there is nothing to write.
    fn step(&mut self) -> Result<(), FileError> {
        let mut chunks = Chunks::new(self.counters.clock());
        self.add_changed(&mut chunks);
        let rewrite = self.rewrite.or_else(|| self.start_rewrite_if_due());
        let rewrite = rewrite.map(|rewrite| {
            let next_shard = rewrite.next_shard + SHARDS_AT_A_TIME;
            self.add_shards(rewrite.next_shard..next_shard, &mut chunks);
            Rewrite { next_shard, ..rewrite }
        });
        let finished = rewrite.filter(|rewrite| rewrite.next_shard == SHARDS);
        for (topic, unsaved) in RecordKind::ALL.into_iter().zip(&mut self.unsaved) {
            if let Some(newer) = self.counters.cache().of(topic).unsaved.get() {
                unsaved.extend(std::mem::take(&mut *newer.lock()));
            }
        }
        let has_records = self.unsaved.iter().any(|unsaved| !unsaved.is_empty());
        let has_usage = usage::collect(&self.counters.book, &mut self.unsaved_usage);
        if has_records || has_usage || !chunks.all.is_empty() || finished.is_some() {
            self.commit(&chunks, finished.map(|rewrite| rewrite.first_chunk))?;
        }
        self.rewrite = rewrite;
        if let Some(rewrite) = finished {
            self.bytes -= rewrite.older_bytes;
            self.rewrite = None;
            self.is_behind = false;
        }
        Ok(())
    }

    fn start_rewrite_if_due(&self) -> Option<Rewrite> {
        let table = &self.counters.table;
        // A log entry takes twice as many bytes in the file as in memory.
        let needed = table.len() * chunk::USUAL_BYTES + 2 * table.log_bytes();
        let is_due = self.is_behind || self.bytes > 2 * needed + SLACK_BYTES;
        is_due.then_some(Rewrite {
            first_chunk: self.next_chunk,
            older_bytes: self.bytes,
            next_shard: 0,
        })
    }

    fn add_changed(&self, chunks: &mut Chunks) {
        let Counters { table, journal: Some(journal), .. } = &*self.counters else { return };
        let mut ids = Vec::new();
        for at in 0..SHARDS {
            journal.take(at, &mut ids);
            if !ids.is_empty() {
                let mut shard = table.shard(at).lock();
                for &id in &ids {
                    chunks.add(id, shard.find(table.hash(id), id).as_deref());
                }
            }
        }
    }

    fn add_shards(&self, shards: Range<usize>, chunks: &mut Chunks) {
        let Counters { table, journal: Some(journal), .. } = &*self.counters else { return };
        let now = table.clock.micros();
        for at in shards {
            for Slot { id, stored } in table.shard(at).lock().slots.iter() {
                if stored.ends() > now && journal.keeps(stored) {
                    chunks.add(*id, Some(stored));
                }
            }
        }
    }

    /// Writes `chunks` and the changed records and usage, and deletes the chunks before
    /// `first_kept`.
    fn commit(&mut self, chunks: &Chunks, first_kept: Option<u64>) -> Result<(), FileError> {
        let database = match &self.database {
            Some(database) => database,
            None => self.database.insert(database::open(&self.file)?),
        };
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(database::COUNTERS)?;
        // A commit that fails may have reached the disk, so its numbers are not used again.
        for chunk in &chunks.all {
            self.next_chunk += 1;
            table.insert(self.next_chunk - 1, &chunk[..])?;
        }
        if let Some(first_kept) = first_kept {
            table.retain_in(..first_kept, |_, _| false)?;
        }
        drop(table);
        for (topic, unsaved) in RecordKind::ALL.into_iter().zip(&self.unsaved) {
            let mut table = transaction.open_table(database::records(topic))?;
            for subject in unsaved {
                match self.counters.cache().of(topic).get(subject) {
                    Some(slot) => {
                        table.insert(&*subject.field(), &*slot.record.value(slot.span))?
                    }
                    None => table.remove(&*subject.field())?,
                };
            }
        }
        usage::save(&transaction, &self.counters.book, &self.unsaved_usage)?;
        transaction.commit()?;
        self.unsaved_usage = Unsaved::default();
        self.bytes += chunks.all.iter().map(Vec::len).sum::<usize>();
        self.unsaved = Default::default();
        Ok(())
    }
}
