//! Keeps the cache equal to a table of records.
//!
//! Each write gives its row the next version, under one lock. So a process is up to date once it has read all
//! rows past the last version that it knows. A removal leaves a row without a value.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::PAGE;
use super::cache::{Edit, MAX_EARNED_BANS, RecordKind, RegistryCache};
use super::record::{NEVER, Record, Span, Subject};
use super::slot::{LOCAL, Origin, Slot};
use super::stored::warn_of_unreadable;
use crate::clock;

/// A row stays this long after its record, so that every process that is in touch learns of its end.
const GRACE: Duration = Duration::from_secs(600);

pub(crate) struct Row {
    version: u64,
    /// `None` if the row is from a later release.
    name: Option<(RecordKind, Subject)>,
    /// `None` if the record was removed.
    value: Option<String>,
}

impl Row {
    pub fn new(version: i64, kind: &str, field: &[u8], value: Option<&[u8]>) -> Self {
        let topic = RecordKind::ALL.into_iter().find(|topic| topic.name() == kind);
        let subject = str::from_utf8(field).ok().and_then(Subject::from_field);
        let value = value.map(|value| String::from_utf8_lossy(value).into());
        Self { version: version.cast_unsigned(), name: topic.zip(subject), value }
    }

    #[cfg(feature = "postgres")]
    pub fn lifts_ban(&self) -> bool {
        matches!((&self.name, &self.value), (Some((RecordKind::Bans, _)), None))
    }
}

pub(crate) struct Replica {
    cache: Arc<RegistryCache>,
    /// The cache has all changes up to this version.
    pub version: u64,
    /// The table's time at the last read.
    pub now: u64,
    /// How many reads from the beginning have been started.
    scan: u32,
    is_scanning: bool,
}

impl Replica {
    pub fn new(cache: Arc<RegistryCache>) -> Self {
        Self { cache, version: 0, now: 0, scan: 0, is_scanning: false }
    }

    /// Makes the next read start from the beginning, and then drop the records that it has not found.
    pub fn restart(&mut self) {
        (self.version, self.scan, self.is_scanning) = (0, self.scan.wrapping_add(1), true);
    }

    /// Whether rows may have come and gone since the last read.
    pub fn may_have_missed(&self, now: u64) -> bool {
        now > self.now + clock::micros(GRACE) / 2
    }

    /// The rows whose records were forgotten before this time can be deleted.
    pub fn expired_before(&self) -> i64 {
        self.now.saturating_sub(clock::micros(GRACE)).cast_signed()
    }

    /// Whether to delete the bans that have ended too, although their offences would still count.
    pub fn has_many_bans(&self) -> bool {
        self.cache.bans.len() > MAX_EARNED_BANS / 10 * 9
    }

    /// Takes up to a [`PAGE`] of rows, which were read at the table's time `now`. This process's clock is
    /// `ahead` of that. Returns whether the cache has caught up.
    pub fn apply(&mut self, rows: Vec<Row>, now: u64, ahead: i64) -> bool {
        self.now = now;
        let is_last = rows.len() < PAGE;
        rows.into_iter().for_each(|row| self.apply_row(row, ahead));
        if is_last && std::mem::take(&mut self.is_scanning) {
            for records in RecordKind::ALL.map(|topic| self.cache.of(topic)) {
                let gone =
                    records.subjects(|origin, _| origin != LOCAL && origin.scan != self.scan);
                gone.iter().for_each(|subject| _ = records.remove(subject));
            }
        }
        is_last
    }

    fn apply_row(&mut self, Row { version, name, value }: Row, ahead: i64) {
        self.version = version;
        let Some((topic, subject)) = name else { return };
        let records = self.cache.of(topic);
        let local =
            |time: u64| if time == NEVER { NEVER } else { time.saturating_add_signed(ahead) };
        let stored = value.as_ref().and_then(|value| Record::from_value(subject.clone(), value));
        let stored = stored.map(|(record, span)| {
            (record, Span { ends: local(span.ends), forgotten: local(span.forgotten) })
        });
        // A read from the beginning also finds rows from before the outage in which a local ban was earned.
        let ends = stored.as_ref().map_or(0, |(_, span)| span.ends);
        let is_newer = |slot: Slot| slot.origin == LOCAL && slot.span.ends > ends;
        if self.is_scanning && records.get(&subject).is_some_and(is_newer) {
            return;
        }
        let Some((record, span)) = stored else {
            records.remove(&subject);
            return value.into_iter().for_each(|_| warn_of_unreadable(topic));
        };
        if topic == RecordKind::Bans && records.len() > MAX_EARNED_BANS {
            records.forget_ended_near(subject.digest, self.cache.clock.unix_micros());
        }
        let origin = Origin { version, scan: self.scan };
        records.put(Slot { record: record.into(), span, origin });
    }

    /// The edits that store pauses, and bans that were earned during an outage. Both are in the cache first.
    pub fn local_edits(&self, except: &HashSet<Subject>) -> Vec<Edit> {
        let bans = &self.cache.bans;
        if !bans.has_local() {
            return Vec::new();
        }
        let local = bans.subjects(|origin, _| origin == LOCAL);
        let slots = local.iter().filter(|it| !except.contains(*it)).filter_map(|it| bans.get(it));
        slots.take(PAGE).map(|slot| Edit::put(RecordKind::Bans, slot.record, slot.span)).collect()
    }
}
