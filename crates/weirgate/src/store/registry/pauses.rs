//! A pause is stored as a manual ban, under its limiter's name with a suffix. So it reaches other
//! processes as a ban does. Lists of bans leave it out.

use std::time::Duration;

use super::record::{Content, PAUSE_SUFFIX};
use super::{Ban, Change, Record, RecordKind, Registry, Subject, lifetime};
use crate::store::StoreError;
use crate::{Key, Pending};

impl Registry {
    /// The time left of the key's pause.
    #[inline]
    pub(crate) fn find_pause(&self, limiter: &str, key: &Key) -> Option<Duration> {
        if !self.cache.bans.may_have(key) {
            return None;
        }
        let matches_name = |name: &str| name.strip_suffix(PAUSE_SUFFIX) == Some(limiter);
        self.find(RecordKind::Bans, key, matches_name, Ban::of).map(|pause| pause.ttl())
    }

    /// The pause applies in this process at once, even if the store fails.
    pub(crate) fn pause(
        &self,
        limiter: &str,
        key: &Key,
        time: Duration,
    ) -> Pending<Result<(), StoreError>> {
        let content = Content::Ban { offences: 0, is_shadow: false };
        let record = Record::new(&format!("{limiter}{PAUSE_SUFFIX}"), key, content);
        let change = Change::Pause(record.into(), lifetime(time));
        match self.cache.apply(change.clone()) {
            Ok(_) => self.backend.write(change).map(|result| result.map(drop)),
            Err(error) => Pending::ready(Err(error)),
        }
    }

    /// Says whether there was a pause.
    pub(crate) fn resume(&self, limiter: &str, key: &Key) -> Pending<Result<bool, StoreError>> {
        let change = Change::Remove(
            RecordKind::Bans,
            Subject::new(&format!("{limiter}{PAUSE_SUFFIX}"), key),
        );
        let was_known = self.cache.apply(change.clone()).unwrap_or_default();
        self.backend.write(change).map(move |result| Ok(result? || was_known))
    }
}
