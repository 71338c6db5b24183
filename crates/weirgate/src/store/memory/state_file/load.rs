//! Loads a store from its state file.

use std::sync::Arc;

use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable};

use super::error::FileError;
use super::{chunk, database, usage};
use crate::store::memory::counters::Counters;
use crate::store::memory::shard::Slot;
use crate::store::memory::table::shard_of;
use crate::store::registry::{self, LOCAL, Record, RecordKind, RegistryCache, Subject};

/// The next free chunk number, and the total size of the chunks.
pub(super) struct Loaded {
    pub next_chunk: u64,
    pub bytes: usize,
}

pub(super) fn all(database: &Database, counters: &Arc<Counters>) -> Result<Loaded, FileError> {
    let transaction = database.begin_read()?;
    for topic in RecordKind::ALL {
        records(&transaction, topic, counters.cache())?;
    }
    usage::load(&transaction, &counters.book)?;
    let loaded = chunks(&transaction, counters)?;
    // The file may come from a store with a higher cap.
    counters.grown(&[]);
    Ok(loaded)
}

fn records(
    transaction: &ReadTransaction,
    topic: RecordKind,
    cache: &RegistryCache,
) -> Result<(), FileError> {
    let cached = cache.of(topic);
    let table = database::read_table(transaction, database::records(topic))?;
    for row in table.as_ref().map(ReadableTable::iter).transpose()?.into_iter().flatten() {
        let (field, value) = row?;
        let subject = Subject::from_field(field.value());
        match subject.and_then(|subject| Record::from_value(subject, value.value())) {
            Some((record, span)) => {
                cached.put(registry::Slot { record: record.into(), span, origin: LOCAL });
            }
            None => registry::warn_of_unreadable(topic),
        }
    }
    cached.unsaved.get_or_init(Default::default);
    cached.sweep(cache.clock.unix_micros());
    Ok(())
}

fn chunks(transaction: &ReadTransaction, counters: &Counters) -> Result<Loaded, FileError> {
    let table = &counters.table;
    let mut loaded = Loaded { next_chunk: 0, bytes: 0 };
    for row in transaction.open_table(database::COUNTERS)?.iter()? {
        let (number, bytes) = row?;
        loaded.next_chunk = number.value().saturating_add(1);
        loaded.bytes += bytes.value().len();
        let read = chunk::read(bytes.value(), &table.clock, |id, stored| {
            let hash = table.hash(id);
            let mut shard = table.shard(shard_of(hash)).lock();
            table.remove(&mut shard, hash, id);
            if stored.ends() > 0 {
                table.insert(&mut shard, hash, Slot { id, stored });
            }
        });
        read.ok_or("some counters cannot be read")?;
    }
    Ok(loaded)
}
