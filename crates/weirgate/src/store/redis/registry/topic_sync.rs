//! Keeping one topic's cache in sync: how far it is up to date, and which records Redis has lost.
//!
//! Each change has a version, and the later one wins. So a record that a full read does not find,
//! or finds in an earlier version, has been lost, and is written back.

use super::call::{NEVER_STORED, Reply, Restoration};
use super::tombstones::Tombstones;
use crate::store::redis::config::Config;
use crate::store::registry::{
    self, LOCAL, MAX_EARNED_BANS, NEVER, Origin, PAGE, Record, RecordKind, RegistryCache, Slot,
    Span, Subject,
};

/// A record with less time left may be gone from Redis. In microseconds.
const MIN_TIME_LEFT: u64 = 5_000_000;

pub(super) struct TopicSync {
    pub topic: RecordKind,
    /// The cache has all changes up to this version.
    pub version: u64,
    /// Whether Redis may have later changes.
    pub is_behind: bool,
    /// `None` until a full read has had its first page.
    pub epoch: Option<String>,
    /// How many full reads have been started.
    scan: u32,
    is_scanning: bool,
    tombstones: Tombstones,
    /// The records to write back, from the end. Tombstones are last, so they are written first.
    pub lost: Vec<Subject>,
}

impl TopicSync {
    pub fn new(topic: RecordKind) -> Self {
        Self {
            topic,
            version: 0,
            is_behind: true,
            epoch: None,
            scan: 0,
            is_scanning: true,
            tombstones: Tombstones::default(),
            lost: Vec::new(),
        }
    }

    /// Starts to read all records, since changes may have been missed or lost. The cached records
    /// apply meanwhile.
    pub fn start_full_read(&mut self) {
        let tombstones = std::mem::take(&mut self.tombstones);
        *self = Self { scan: self.scan.wrapping_add(1), tombstones, ..Self::new(self.topic) };
    }

    /// Marks the bans and pauses that exist only in this process for writing to Redis. They count
    /// as made just after `last_seen`, so any later change in Redis wins.
    pub fn adopt_local_records(&self, last_seen: u64, cache: &RegistryCache) {
        let records = cache.of(self.topic);
        let local = records.subjects(|origin, _| origin == LOCAL);
        for slot in local.iter().filter_map(|subject| records.get(subject)) {
            // Reads go page by page through the versions, so those of two instances should differ.
            let version = last_seen.max(self.version) + fastrand::u64(1..1_000_000);
            records.put(Slot { origin: Origin { version, scan: NEVER_STORED }, ..slot });
        }
    }

    /// Returns whether Redis still has the same epoch, and starts a full read if not.
    pub fn check_epoch(&mut self, epoch: &str) -> bool {
        let is_same = self.epoch.as_ref().is_none_or(|known| known == epoch);
        if !is_same {
            self.start_full_read();
        }
        is_same
    }

    pub fn apply_page(&mut self, page: &Reply, cache: &RegistryCache, config: &Config) {
        if !self.check_epoch(&page.epoch) {
            return;
        }
        self.apply_rows(page, cache, config);
        self.epoch = Some(page.epoch.clone());
        self.version = page.number;
        self.is_behind = page.rows.len() == PAGE;
        if !self.is_behind && std::mem::take(&mut self.is_scanning) {
            let horizon = cache.clock.unix_micros() + MIN_TIME_LEFT;
            let records = cache.of(self.topic);
            self.lost = records.subjects(|origin, span| {
                origin != LOCAL && origin.scan != self.scan && span.forgotten > horizon
            });
            let is_gone = |subject: &Subject| {
                records.get(subject).is_none_or(|slot| slot.span.forgotten <= horizon)
            };
            self.lost.extend(self.tombstones.missed_by(self.scan, self.version).filter(is_gone));
        }
    }

    pub fn apply_rows(&mut self, reply: &Reply, cache: &RegistryCache, config: &Config) {
        let records = cache.of(self.topic);
        let now = cache.clock.unix_micros();
        // An injected clock is Redis's too, and may have jumped since the call.
        let redis_now = if config.injected_time().is_some() { now } else { reply.now };
        let to_local_time = |time: u64| {
            if time == NEVER { NEVER } else { time.saturating_add(now).saturating_sub(redis_now) }
        };
        for (field, version, value) in &reply.rows {
            let Some(subject) = Subject::from_field(field) else { continue };
            let known = records.get(&subject);
            let known_version = known.as_ref().map_or(0, |slot| slot.origin.version);
            let removed = self.tombstones.version(&subject);
            // A write without effect returns no version. The next read brings the version.
            let version = if *version == 0 { known_version.max(removed).max(1) } else { *version };
            let origin = Origin { version, scan: self.scan };
            // A version without a value was evicted, unless it is later than the cached one.
            let is_stale = version < known_version.max(removed)
                || (version == known_version && value.is_empty());
            if is_stale {
                continue;
            }
            if value.is_empty() {
                // Lifting a ban resets its counters. A cached refusal from before would earn a new
                // ban.
                if let (RecordKind::Bans, Some(deny_cache)) = (self.topic, &config.deny_cache) {
                    deny_cache.invalidate_all();
                }
                records.remove(&subject);
                self.tombstones.add(subject, origin);
            } else if let Some((record, span)) = Record::from_value(subject.clone(), value) {
                // Redis does not tell which ended bans it has dropped at its cap.
                if self.topic == RecordKind::Bans && records.len() > MAX_EARNED_BANS {
                    records.forget_ended_near(record.subject.digest, now);
                }
                let span = Span {
                    ends: to_local_time(span.ends),
                    forgotten: to_local_time(span.forgotten),
                };
                // When a short record has ended, the longer one that it replaced must not come back.
                let cuts_short = known.is_some_and(|slot| {
                    slot.origin.version < version && slot.span.ends > span.ends
                });
                if span.ends != NEVER && (cuts_short || removed > 0) {
                    self.tombstones.add(subject, origin);
                } else {
                    self.tombstones.remove(&subject);
                }
                records.put(Slot { record: record.into(), span, origin });
            } else {
                records.remove(&subject);
                registry::warn_of_unreadable(self.topic);
            }
        }
    }

    /// The next page of records to write back, in their current state.
    pub fn next_restorations(&self, cache: &RegistryCache) -> impl Iterator<Item = Restoration> {
        let now = cache.clock.unix_micros();
        self.lost.iter().rev().take(PAGE).filter_map(move |subject| {
            match (cache.of(self.topic).get(subject), self.tombstones.version(subject)) {
                (Some(slot), _) if slot.origin != LOCAL && slot.span.forgotten > now => {
                    Some(Restoration::Record(slot))
                }
                (_, 0) => None,
                (_, version) => Some(Restoration::Tombstone(subject.clone(), version)),
            }
        })
    }

    /// Notes that a page has been written back. The reply has the epoch that this write made, or
    /// none if the known epoch was stale.
    pub fn apply_restored(&mut self, reply: Reply) {
        self.lost.truncate(self.lost.len().saturating_sub(PAGE));
        if reply.epoch.is_empty() {
            self.is_behind = true;
        } else {
            self.epoch = Some(reply.epoch);
        }
    }
}
