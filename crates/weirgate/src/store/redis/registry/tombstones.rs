//! The records that are known to have been removed, so that none comes back when Redis loses data.

use std::collections::HashMap;

use crate::store::registry::{Origin, Subject};

/// As in registry.lua. In microseconds, as versions are.
const RETENTION: u64 = 30 * 86_400_000_000;
/// Past this many tombstones, the older half are dropped. Redis still has those.
const MAX_TOMBSTONES: usize = 200_000;

/// The tombstones of one topic.
#[derive(Default)]
pub(super) struct Tombstones(HashMap<Subject, Origin>);

impl Tombstones {
    pub fn version(&self, subject: &Subject) -> u64 {
        self.0.get(subject).map_or(0, |origin| origin.version)
    }

    pub fn add(&mut self, subject: Subject, origin: Origin) {
        if self.0.len() >= MAX_TOMBSTONES {
            let mut versions = Vec::from_iter(self.0.values().map(|origin| origin.version));
            let median = *versions.select_nth_unstable(MAX_TOMBSTONES / 2).1;
            self.0.retain(|_, origin| origin.version > median);
        }
        self.0.insert(subject, origin);
    }

    pub fn remove(&mut self, subject: &Subject) {
        self.0.remove(subject);
    }

    /// The unexpired tombstones that a full read has not found.
    pub fn missed_by(&mut self, scan: u32, latest_version: u64) -> impl Iterator<Item = Subject> {
        self.0.retain(|_, origin| origin.version + RETENTION > latest_version);
        let missed = self.0.iter().filter(move |(_, origin)| origin.scan != scan);
        missed.map(|(subject, _)| subject.clone())
    }
}
