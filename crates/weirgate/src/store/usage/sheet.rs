//! One limiter's usage that has not been written yet. This is all that a check touches.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use spin::mutex::SpinMutex;

use super::book::OTHERS_DIGEST;
use super::day::Day;
use super::line::{Line, OTHERS, Source, Sum};
use crate::Key;

pub(super) const SHARDS: usize = 64;

pub(crate) struct Sheet {
    shards: [CachePadded<SpinMutex<HashTable<Row>, spin::Yield>>; SHARDS],
    hasher: ahash::RandomState,
}

#[derive(Clone)]
pub(super) struct Row {
    pub key: Key,
    pub day: Day,
    pub is_named: bool,
    pub line: Line,
}

/// Whose use a sum is.
pub(crate) struct Client<'a> {
    pub key: &'a Key,
    pub label: Option<&'a Arc<str>>,
    /// Whether the operator knows the client, so that it is never summed with others.
    pub is_named: bool,
}

impl Sheet {
    pub(super) fn new() -> Self {
        Self {
            shards: std::array::from_fn(|_| CachePadded::default()),
            hasher: ahash::RandomState::new(),
        }
    }

    /// A shard with `max_rows` takes a new row only if `is_known` says so, or the client is named.
    #[inline]
    pub(super) fn add(
        &self,
        client: &Client<'_>,
        day: Day,
        sum: Sum,
        max_rows: usize,
        is_known: impl Fn() -> bool,
    ) {
        let hash = self.hasher.hash_one(client.key);
        let mut rows = self.shards[(hash >> 32) as usize % SHARDS].lock();
        if let Some(row) = rows.find_mut(hash, |row| row.key == *client.key && row.day == day) {
            row.is_named |= client.is_named;
            return row.line.add(sum, Source::NEW);
        }
        if rows.len() >= max_rows && !client.is_named && !is_known() {
            drop(rows);
            return self.add_to_others(day, sum);
        }
        let line = Line { label: client.label.cloned(), sums: [sum].into() };
        let row = Row { key: *client.key, day, is_named: client.is_named, line };
        rows.insert_unique(hash, row, |row| self.hasher.hash_one(row.key));
    }

    #[cold]
    fn add_to_others(&self, day: Day, sum: Sum) {
        let (key, label) = (Key::from_digest(OTHERS_DIGEST.to_be_bytes()), OTHERS.into());
        let others = Client { key: &key, label: Some(&label), is_named: true };
        self.add(&others, day, sum, 0, (|| true) as fn() -> bool);
    }

    /// Empties the sheet. A shard keeps room for as many rows as it had.
    pub(super) fn take(&self) -> Vec<Row> {
        let mut rows = Vec::with_capacity(self.len());
        for shard in &self.shards {
            let len = shard.lock().len();
            let empty = HashTable::with_capacity(len);
            let taken = std::mem::replace(&mut *shard.lock(), empty);
            rows.extend(taken);
        }
        rows
    }

    pub(super) fn copy(&self) -> Vec<Row> {
        self.shards.iter().flat_map(|shard| shard.lock().clone()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }
}
