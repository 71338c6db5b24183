//! Eviction, which keeps a memory store within its caps.
//!
//! Expired counters go first, and then those with the lowest [`EvictionScore`]. Finding them means
//! scanning a shard, which is too slow to do for each new key. So a scan leaves a [`Ranking`] for
//! later evictions. Scores fall and counters expire as time passes, so the shards are scanned again
//! in turn, at a pace that keeps a flood of new keys cheap.
//!
//! Each [`Class`] has its own ranking and its own share of the store, so a flood in one class
//! cannot push out all of another. Concurrency slots are never evicted.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::id::Id;
use super::ranking::{Candidate, LIST_BASE_BYTES, LIST_BYTES_PER_COUNTER, Next, Ranking};
use super::shard::{Slot, TABLE_BASE_BYTES, TABLE_BYTES_PER_COUNTER};
use super::table::{SHARDS, Table, shard_of};
use crate::algorithm::{Class, EvictionScore, StoredCounter};

const BYTES_PER_COUNTER: usize = TABLE_BYTES_PER_COUNTER + LIST_BYTES_PER_COUNTER;
/// The memory that even an empty store may take, with 32 KiB for scans and small allocations.
const BASE_BYTES: usize = size_of::<Table>()
    + SHARDS * (TABLE_BASE_BYTES + 3 * LIST_BASE_BYTES + size_of::<Pinned>())
    + (32 << 10);

/// Scans have a budget of steps: one for the shard, and one for each of its counters. The budget
/// grows with time, and with each counter that is added.
const MICROS_PER_STEP: u64 = 50;
const STEPS_PER_ADDED_COUNTER: usize = 2;
/// The most steps that one check spends: enough to scan a store of 8,192 counters.
const MAX_STEPS: usize = SHARDS + 8192;

/// In a full store, pinned counters keep up to this many eighths.
const PINNED_EIGHTHS: usize = 7;
/// Calendar counters keep up to this many quarters of the rest.
const CALENDAR_QUARTERS: usize = 3;

const WARN_EVERY_MICROS: u64 = 60_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Caps {
    pub max_keys: usize,
    pub max_bytes: usize,
}

impl Caps {
    /// The name and value of the cap that `table` exceeds, if any.
    fn exceeded_by(self, table: &Table) -> Option<(&'static str, usize)> {
        if table.len() > self.max_keys {
            Some(("max_keys", self.max_keys))
        } else if counter_bytes(table) > self.bytes_for_counters() {
            Some(("max_bytes", self.max_bytes))
        } else {
            None
        }
    }

    fn are_half_unused(self, table: &Table) -> bool {
        table.len() <= self.max_keys / 2 && counter_bytes(table) <= self.bytes_for_counters() / 2
    }

    fn bytes_for_counters(self) -> usize {
        self.max_bytes.saturating_sub(BASE_BYTES).max(self.max_bytes / 2)
    }
}

fn counter_bytes(table: &Table) -> usize {
    table.len() * BYTES_PER_COUNTER + table.log_bytes()
}

/// What eviction needs to know about a counter, such as one that has just been added or has grown.
#[derive(Clone, Copy)]
pub(super) struct CounterInfo {
    candidate: Candidate,
    class: Class,
    is_calendar: bool,
    pub is_new: bool,
}

impl CounterInfo {
    pub fn of(hash: u64, stored: &StoredCounter, now: u64) -> Self {
        let candidate = Candidate { hash, eviction_score: EvictionScore::of(stored, now) };
        Self {
            candidate,
            class: Class::of(stored),
            is_calendar: stored.is_calendar(),
            is_new: false,
        }
    }
}

pub(super) struct Evictor {
    caps: Caps,
    /// Exists from when a cap is reached until the store is half empty.
    state: Mutex<Option<Box<EvictionState>>>,
    /// Whether `state` is `Some`, so that a store with room takes no lock.
    is_evicting: AtomicBool,
    evictions: AtomicU64,
}

impl Evictor {
    pub fn new(caps: Caps) -> Self {
        Self { caps, state: Mutex::new(None), is_evicting: false.into(), evictions: 0.into() }
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// Evicts other counters until the caps hold, after `added_counters` were inserted or grew. No shard
    /// may be locked. `on_evict` gets each evicted counter, with the index of its shard.
    pub fn make_room(
        &self,
        table: &Table,
        added_counters: &[CounterInfo],
        on_evict: impl Fn(usize, Id, &StoredCounter),
    ) {
        if !self.is_evicting.load(Relaxed) && self.caps.exceeded_by(table).is_none() {
            return;
        }
        let mut guard = self.state.lock();
        let time = table.clock.micros();
        let state = guard.get_or_insert_with(|| {
            self.is_evicting.store(true, Relaxed);
            Box::new(EvictionState::new(time))
        });
        let round = Round { table, added_counters, time };
        state.earn_steps(&round);
        // A store that has just been loaded can be far over its cap. Scan all shards first, or
        // eviction would empty the first ones scanned.
        while added_counters.is_empty() && state.unscanned > 0 {
            state.scan_next(&round);
        }

        let mut evicted_at = None;
        let mut shards_left = SHARDS;
        while let Some(cap) = self.caps.exceeded_by(table) {
            if shards_left > 0 && state.steps > 0 {
                shards_left -= 1;
                state.scan_next(&round);
                continue;
            }
            match state.next(&round) {
                Some((Next::Evict(candidate), class)) => {
                    if let Some(Slot { id, stored }) = state.evict(&round, candidate, class) {
                        on_evict(shard_of(candidate.hash), id, &stored);
                        self.evictions.fetch_add(1, Relaxed);
                        evicted_at = Some(cap);
                    }
                }
                Some((Next::Scan(shard), _)) => _ = state.scan(&round, shard),
                None if state.unscanned > 0 => state.scan_next(&round),
                None => break,
            }
        }
        for &added_counter in added_counters {
            state.add(added_counter);
            if added_counter.is_new && added_counter.class == Class::Pinned {
                state.count_pinned(
                    shard_of(added_counter.candidate.hash),
                    added_counter.is_calendar,
                    1,
                );
            }
        }

        let warning = evicted_at.filter(|_| state.should_warn(time));
        drop(guard);
        if let Some((setting, value)) = warning {
            tracing::warn!(
                "the memory store has reached {setting} = {value}, so it forgets the clients that \
                 have used least; raise it if that is too soon"
            );
        }
    }

    /// Frees the ranking of a store that has room again.
    pub fn free_ranking(&self, table: &Table) {
        if self.is_evicting.load(Relaxed) && self.caps.are_half_unused(table) {
            let mut state = self.state.lock();
            self.is_evicting.store(false, Relaxed);
            *state = None;
        }
    }
}

/// The arguments of one call of [`Evictor::make_room`].
struct Round<'a> {
    table: &'a Table,
    added_counters: &'a [CounterInfo],
    time: u64,
}

impl Round<'_> {
    /// A counter that has just been charged must not be evicted, however low its score.
    fn protects(&self, hash: u64) -> bool {
        self.added_counters.iter().any(|added_counter| { added_counter.candidate.hash } == hash)
    }
}

struct EvictionState {
    rates: ClassRanking,
    calendars: ClassRanking,
    pinned: ClassRanking,
    /// The pinned counters in each shard, as of its last scan plus the changes since.
    pinned_in_shard: [Pinned; SHARDS],
    all_pinned: Pinned,
    next_shard: usize,
    /// How many shards have never been scanned.
    unscanned: usize,
    /// The budget for scanning the shards in turn. The last scan can overdraw it.
    steps: isize,
    earned_until: u64,
    warned_at: Option<u64>,
}

/// A count of pinned counters. The table cannot track it, since any check may pin a counter.
#[derive(Clone, Copy, Default)]
struct Pinned {
    counters: i32,
    calendars: i32,
}

/// The ranking of one class.
struct ClassRanking {
    ranking: Ranking,
    /// The counters found in the shard that is being scanned, each with its expiry time.
    found: Vec<(Candidate, u64)>,
}

impl ClassRanking {
    fn new() -> Self {
        Self { ranking: Ranking::new(), found: Vec::new() }
    }
}

impl EvictionState {
    fn new(time: u64) -> Self {
        Self {
            rates: ClassRanking::new(),
            calendars: ClassRanking::new(),
            pinned: ClassRanking::new(),
            pinned_in_shard: [Pinned::default(); SHARDS],
            all_pinned: Pinned::default(),
            next_shard: 0,
            unscanned: SHARDS,
            steps: 0,
            earned_until: time,
            warned_at: None,
        }
    }

    fn of_class(&mut self, class: Class) -> Option<&mut ClassRanking> {
        match class {
            Class::Rate => Some(&mut self.rates),
            Class::Calendar => Some(&mut self.calendars),
            Class::Pinned => Some(&mut self.pinned),
            Class::Concurrency => None,
        }
    }

    fn add(&mut self, CounterInfo { candidate, class, .. }: CounterInfo) {
        if let Some(ranked) = self.of_class(class) {
            ranked.ranking.add(candidate);
        }
    }

    /// The next step, in the class that is over its share. Another class is used only if that class
    /// has nothing to evict.
    fn next(&mut self, round: &Round<'_>) -> Option<(Next, Class)> {
        use Class::{Calendar, Pinned, Rate};

        let near = round
            .added_counters
            .first()
            .map_or(0, |added_counter| shard_of(added_counter.candidate.hash));
        let (all, pinned) = (round.table.len(), self.all_pinned.counters.max(0) as usize);
        let calendars =
            round.table.calendars().saturating_sub(self.all_pinned.calendars.max(0) as usize);
        let order = if 8 * pinned > PINNED_EIGHTHS * all {
            [Pinned, Rate, Calendar]
        } else if 4 * calendars > CALENDAR_QUARTERS * all.saturating_sub(pinned) {
            [Calendar, Rate, Pinned]
        } else {
            [Rate, Calendar, Pinned]
        };
        let choices = if self.unscanned == 0 { order.len() } else { 1 };
        let next_of = |class| Some((self.of_class(class)?.ranking.next(near)?, class));
        order.into_iter().take(choices).find_map(next_of)
    }

    fn earn_steps(&mut self, round: &Round<'_>) {
        let by_time = round.time.saturating_sub(self.earned_until) / MICROS_PER_STEP;
        self.earned_until = round.time.min(self.earned_until + by_time * MICROS_PER_STEP);
        let earned = if self.unscanned > 0 {
            MAX_STEPS
        } else {
            by_time.min(MAX_STEPS as u64) as usize
                + round.added_counters.len() * STEPS_PER_ADDED_COUNTER
        };
        self.steps = (self.steps + earned as isize).min(MAX_STEPS as isize);
    }

    fn scan_next(&mut self, round: &Round<'_>) {
        let counters = self.scan(round, self.next_shard);
        self.steps -= 1 + counters as isize;
        self.next_shard = (self.next_shard + 1) % SHARDS;
        self.unscanned = self.unscanned.saturating_sub(1);
    }

    /// Removes a shard's expired counters, and ranks the rest. Returns how many counters it had.
    fn scan(&mut self, round: &Round<'_>, at: usize) -> usize {
        let table = round.table;
        let mut shard = table.shard(at).lock();
        let counters = shard.slots.len();
        let now = table.now(&mut shard, round.time);
        let before = std::mem::take(&mut self.pinned_in_shard[at]);
        self.all_pinned.counters -= before.counters;
        self.all_pinned.calendars -= before.calendars;
        table.drop_expired(&mut shard, at, now, |id, stored| {
            let CounterInfo { candidate, class, is_calendar, .. } =
                CounterInfo::of(table.hash(id), stored, now);
            if let Some(ranked) = self.of_class(class).filter(|_| !round.protects(candidate.hash)) {
                ranked.found.push((candidate, stored.ends()));
                if class == Class::Pinned {
                    self.count_pinned(at, is_calendar, 1);
                }
            }
        });
        drop(shard);
        for ClassRanking { ranking, found } in
            [&mut self.rates, &mut self.calendars, &mut self.pinned]
        {
            ranking.replace(at, found);
            found.clear();
        }
        counters
    }

    fn count_pinned(&mut self, shard: usize, is_calendar: bool, change: i32) {
        for pinned in [&mut self.pinned_in_shard[shard], &mut self.all_pinned] {
            pinned.counters += change;
            pinned.calendars += if is_calendar { change } else { 0 };
        }
    }

    /// Removes `candidate`, unless its score has risen or it has left `class` since it was ranked.
    /// Returns the removed counter, unless it had expired.
    fn evict(&mut self, round: &Round<'_>, candidate: Candidate, class: Class) -> Option<Slot> {
        let table = round.table;
        let hash = candidate.hash;
        if round.protects(hash) {
            return None;
        }
        let at = shard_of(hash);
        let mut shard = table.shard(at).lock();
        let now = table.now(&mut shard, round.time);
        let slot = shard.slots.find(hash, |slot| table.hash(slot.id) == hash)?;
        let id = slot.id;
        let live = (slot.stored.ends() > now).then(|| CounterInfo::of(hash, &slot.stored, now));
        let is_outdated = |live: &CounterInfo| {
            live.candidate.eviction_score > candidate.eviction_score || live.class != class
        };
        if let Some(live) = live.filter(is_outdated) {
            self.add(live);
            return None;
        }
        if class == Class::Pinned {
            self.count_pinned(at, slot.stored.is_calendar(), -1);
        }
        table.remove(&mut shard, hash, id).filter(|_| live.is_some())
    }

    fn should_warn(&mut self, time: u64) -> bool {
        let is_due = self.warned_at.is_none_or(|last| time >= last + WARN_EVERY_MICROS);
        if is_due {
            self.warned_at = Some(time);
        }
        is_due
    }
}
