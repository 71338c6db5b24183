//! Remembered refusals, so that a flood from a refused client costs Redis almost nothing.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::algorithm::NEVER;
use crate::store::{Batch, Readings};
use crate::{Key, Quota};

const PLACES: usize = 4096;
/// Another instance may reset or refund meanwhile, and we would not know. In microseconds.
const LONGEST: u64 = 1_000_000;

/// A list of charges, and how often room had come free for its keys when it was asked.
#[derive(PartialEq, Eq)]
pub(super) struct Question {
    charges: SmallVec<[(u128, Key, Quota, u64); 1]>,
    explains_refusal: bool,
    changes: u64,
}

struct Refusal {
    question: Question,
    readings: Readings,
    heard: u64,
    until: u64,
}

/// Each list has one place, and a newer refusal takes it over.
pub(super) struct Refusals {
    places: Box<[Mutex<Option<Box<Refusal>>>]>,
    changes: Box<[AtomicU64]>,
    hasher: ahash::RandomState,
}

impl Refusals {
    pub fn new() -> Self {
        Self {
            places: (0..PLACES).map(|_| Mutex::default()).collect(),
            changes: (0..PLACES).map(|_| AtomicU64::default()).collect(),
            hasher: ahash::RandomState::new(),
        }
    }

    fn index(&self, of: impl std::hash::Hash) -> usize {
        self.hasher.hash_one(of) as usize % PLACES
    }

    pub fn question(&self, batch: &Batch<'_>) -> Question {
        let changes = batch
            .entries()
            .map(|entry| self.changes[self.index(entry.key)].load(Ordering::Acquire));
        let charges =
            batch.entries().map(|entry| (entry.rule.salt(), entry.key, entry.quota(), entry.cost));
        Question {
            charges: charges.collect(),
            explains_refusal: batch.explains_refusal,
            changes: changes.sum(),
        }
    }

    /// Voids what is remembered, or about to be, of any list with one of the batch's keys.
    pub fn forget(&self, batch: &Batch<'_>) {
        batch.entries().for_each(|entry| {
            _ = self.changes[self.index(entry.key)].fetch_add(1, Ordering::AcqRel);
        });
    }

    pub fn recall(&self, question: &Question, now: u64) -> Option<Readings> {
        let place = self.places[self.index(&question.charges)].lock();
        let refusal = place
            .as_ref()
            .filter(|r| r.question == *question && (r.heard..r.until).contains(&now))?;
        let (mut readings, age) = (refusal.readings.clone(), now - refusal.heard);
        for (reading, _) in &mut readings.0 {
            reading.reset = reading.reset.saturating_sub(age);
            if reading.wait != NEVER {
                reading.wait = reading.wait.saturating_sub(age);
            }
        }
        Some(readings)
    }

    /// Redis decided at some time `during` the call. The refusal ends as if that was the start, and
    /// its waits count as if it was the end, so that neither makes a wait untrue.
    pub fn remember(&self, question: Question, readings: &Readings, during: Range<u64>) {
        let waits = readings.0.iter().map(|(reading, _)| reading.wait).filter(|&wait| wait > 0);
        if let Some(wait) = waits.min().or(question.explains_refusal.then_some(LONGEST)) {
            let place = &self.places[self.index(&question.charges)];
            let (heard, until) = (during.end, during.start + wait.min(LONGEST));
            *place.lock() =
                Some(Box::new(Refusal { question, readings: readings.clone(), heard, until }));
        }
    }
}
