//! Remembered refusals, so that a flood from a refused client costs Redis almost nothing.
//!
//! What Redis said of each counter of a refused list is kept, and every later reply about one of
//! those counters brings it up to date. So a refusal from here has the figures that Redis would
//! give, but for what other instances have done in the last second.
//!
//! In a busy sliding window units come free all the time, and only Redis knows how many. It is asked
//! about that until the refusals become a flood. They then show less as remaining than there is, and
//! their waits stay true.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::level::Level;
use crate::Clock;
use crate::algorithm::{Cause, CounterState, Mark, Operation};
use crate::store::{Batch, CounterStates, Entry};

const MEMOS: usize = 4096;
/// Another instance may reset or refund meanwhile, and we would not know. In microseconds.
const LONGEST: u64 = 1_000_000;
/// So many refusals that reach Redis within that time are a flood.
const FLOOD: u32 = 16;

/// Each counter has one memo, and a newer refusal takes it over.
pub(super) struct Refusals {
    memos: Box<[Memo]>,
    hasher: ahash::RandomState,
    clock: Clock,
}

#[derive(Default)]
struct Memo {
    known: Mutex<Option<Box<Known>>>,
    /// How many settlements and resets have been sent for the counters of this memo.
    corrections: AtomicU64,
}

/// When an entry was sent.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    memo: usize,
    corrections: u64,
    time: u64,
}

/// What Redis said last of a counter. It decided at some time from `sent` to `heard`.
struct Known {
    entry: Entry,
    level: Level,
    sent: Stamp,
    heard: u64,
    had_room: bool,
    refusals: Tally,
}

/// How often Redis has refused a list with this counter lately.
#[derive(Clone, Copy)]
struct Tally {
    since: u64,
    count: u32,
}

impl Refusals {
    pub fn new(clock: Clock) -> Self {
        let memos = (0..MEMOS).map(|_| Memo::default()).collect();
        Self { memos, hasher: ahash::RandomState::new(), clock }
    }

    /// One for each entry.
    pub fn stamps(&self, batch: &Batch<'_>) -> SmallVec<[Stamp; 2]> {
        let time = self.clock.micros();
        let stamp = |entry: &Entry| {
            let memo = self.hasher.hash_one((entry.named.salts.secret, entry.key)) as usize % MEMOS;
            let corrections = self.memos[memo].corrections.load(Ordering::Acquire);
            Stamp { memo, corrections, time }
        };
        batch.entries().map(stamp).collect()
    }

    /// The answer to a batch that is known to be refused, or that only explains a refusal.
    pub fn recall(&self, batch: &Batch<'_>, stamps: &[Stamp]) -> Option<CounterStates> {
        let mut states = CounterStates(SmallVec::new());
        for (entry, stamp) in batch.entries().zip(stamps) {
            let (Operation::Check(cost) | Operation::Explain(cost)) = entry.operation else {
                return None;
            };
            // A shadow is not judged if the request is refused.
            if entry.group > 0 {
                states.0.push((CounterState::new(0, 0, 0), Mark::default()));
                continue;
            }
            let known = self.memos[stamp.memo].known.lock();
            states.0.push((known.as_ref()?.state(entry, cost, stamp)?, Mark::default()));
        }
        let could_charge = batch.entries().any(|entry| entry.operation.is_check());
        (states.is_refusal() || !could_charge).then_some(states)
    }

    /// Voids what is known, or about to be, of the counters that the batch corrects. Call it after
    /// sending, so that a check that sees the change is queued behind it.
    pub fn forget(&self, batch: &Batch<'_>, stamps: &[Stamp]) {
        // Memos are found by key.
        if batch.resets_by_digest() {
            return self.forget_all();
        }
        for (entry, stamp) in batch.entries().zip(stamps) {
            if !entry.operation.is_question() {
                self.memos[stamp.memo].corrections.fetch_add(1, Ordering::AcqRel);
            }
        }
    }

    pub fn forget_all(&self) {
        for memo in &self.memos {
            memo.corrections.fetch_add(1, Ordering::AcqRel);
        }
    }

    /// Takes in what Redis said of a counter. Call it in the order of Redis's replies.
    pub fn hear(&self, entry: &Entry, sent: Stamp, level: Level, was_refused: bool) {
        let mut known = self.memos[sent.memo].known.lock();
        let earlier = known
            .as_ref()
            .filter(|known| known.entry.is_counter(&entry.named, &entry.key))
            .map(|known| known.refusals);
        let is_refusal = match entry.operation {
            Operation::Check(_) => was_refused,
            Operation::Explain(_) => true,
            _ => false,
        };
        if earlier.is_some() && !entry.operation.is_question() {
            *known = None;
        } else if earlier.is_some() || is_refusal {
            let cost = entry.operation.asked().unwrap_or(0);
            let had_room = !was_refused || level.state(&entry.named.prepared, cost).has_room();
            let heard = self.clock.micros();
            let mut refusals = earlier
                .filter(|tally| heard < tally.since + LONGEST)
                .unwrap_or(Tally { since: heard, count: 0 });
            refusals.count += u32::from(is_refusal);
            let entry = entry.clone();
            *known = Some(Box::new(Known { entry, level, sent, heard, had_room, refusals }));
        }
    }
}

impl Known {
    /// What is known ends as if Redis had decided at the earliest, and waits count as if it had at
    /// the latest, so that neither makes a wait untrue.
    fn state(&self, entry: &Entry, cost: u64, now: &Stamp) -> Option<CounterState> {
        let prepared = &entry.named.prepared;
        let least_age = now.time.checked_sub(self.heard)?;
        let most_age = now.time.checked_sub(self.sent.time)?;
        let holds = self.entry.is_counter(&entry.named, &entry.key)
            && self.entry.window_start() == entry.window_start()
            && self.entry.quota() == entry.quota()
            && self.sent.corrections == now.corrections
            && most_age < LONGEST
            && (self.level.is_exact_after(prepared, most_age) || self.refusals.count >= FLOOD);
        if !holds {
            return None;
        }
        let state = self.level.after(least_age).state(prepared, cost);
        let was_refused = !self.had_room && self.entry.operation.asked() == Some(cost);
        let is_sure = match state.cause {
            Cause::Room => true,
            // Any instance may release a place at any moment.
            Cause::LimitReached if entry.quota().is_concurrency() => false,
            Cause::LimitReached => was_refused && state.wait + least_age > most_age,
            Cause::CostTooHigh | Cause::Banned => was_refused,
        };
        is_sure.then_some(state)
    }
}
