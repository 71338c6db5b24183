//! The keys that have lately come near a quota's limit, for whoever raises events.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::name::Name;
use crate::{Key, Quota};

/// A key that finds the list full is noted by its next request.
const MAX_WATCHED: usize = 100_000;

/// A key that may have crossed a threshold.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Watched {
    pub limiter: String,
    pub key: Key,
    pub label: Option<Arc<str>>,
    /// The plan of its last charge.
    pub(crate) plan: Vec<Quota>,
    /// Whether its counters may hold estimates that have yet to be settled.
    pub(crate) has_estimates: bool,
    /// The quota that has refused it, when it had used nearly all.
    pub(crate) refused_by: Option<Quota>,
}

#[derive(Default)]
pub(crate) struct Watchlist {
    /// The lowest threshold in percent, or 0 if there is none.
    pub(super) percent: AtomicU32,
    keys: Mutex<HashMap<(Name, Key), Watched, ahash::RandomState>>,
}

impl Watchlist {
    #[inline]
    pub fn percent(&self) -> Option<u32> {
        Some(self.percent.load(Relaxed)).filter(|percent| *percent > 0)
    }

    pub fn add(
        &self,
        limiter: &Name,
        key: &Key,
        new: impl FnOnce() -> Watched,
        note: impl FnOnce(&mut Watched),
    ) {
        let mut keys = self.keys.lock();
        if keys.len() < MAX_WATCHED {
            note(keys.entry((limiter.clone(), *key)).or_insert_with(new));
        }
    }

    pub(super) fn take(&self) -> Vec<Watched> {
        std::mem::take(&mut *self.keys.lock()).into_values().collect()
    }
}
