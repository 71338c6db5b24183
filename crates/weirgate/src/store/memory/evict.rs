//! Keeping a store within its caps.
//!
//! Counters that have ended go first, and then the coldest. Finding them means surveying a shard,
//! which is too slow to do for each new key. So a survey leaves a [`Ranking`] for later evictions.
//! Counters cool and end as time passes, so the shards are surveyed again in turn, at a pace that
//! keeps a flood of new keys cheap.
//!
//! Each [`Class`] has a ranking, and a share of the store. So a flood of one cannot push out all of
//! another. Places in flight are never dropped.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::id::Id;
use super::ranking::{Candidate, LIST_BASE_BYTES, LIST_BYTES_PER_COUNTER, Next, Ranking};
use super::shard::{Slot, TABLE_BASE_BYTES, TABLE_BYTES_PER_COUNTER};
use super::table::{SHARDS, Table, shard_of};
use crate::algorithm::{Class, EvictionScore, StoredCounter};

const BYTES_PER_COUNTER: usize = TABLE_BYTES_PER_COUNTER + LIST_BYTES_PER_COUNTER;
/// What a store may take whatever it holds, with 32 KiB for surveys and small things.
const BASE_BYTES: usize = size_of::<Table>()
    + SHARDS * (TABLE_BASE_BYTES + 3 * LIST_BASE_BYTES + size_of::<Pinned>())
    + (32 << 10);

/// Surveying takes a step for a shard, and one for each of its counters. These are earned by time,
/// and by the counters that come in.
const MICROS_PER_STEP: u64 = 50;
const STEPS_PER_NEWCOMER: usize = 2;
/// The most that one check spends: enough for a store of 8,192 counters.
const MAX_STEPS: usize = SHARDS + 8192;

/// In a full store, pinned counters keep up to so many in eight.
const PINNED_IN_EIGHT: usize = 7;
/// Of the other counters, those of calendar quotas keep up to so many in four.
const CALENDARS_IN_FOUR: usize = 3;

const WARN_EVERY_MICROS: u64 = 60_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Caps {
    pub max_keys: usize,
    pub max_bytes: usize,
}

impl Caps {
    /// The setting that the table is over, and its value.
    fn passed_by(self, table: &Table) -> Option<(&'static str, usize)> {
        if table.len() > self.max_keys {
            Some(("max_keys", self.max_keys))
        } else if counter_bytes(table) > self.bytes_for_counters() {
            Some(("max_bytes", self.max_bytes))
        } else {
            None
        }
    }

    fn are_far_above(self, table: &Table) -> bool {
        table.len() <= self.max_keys / 2 && counter_bytes(table) <= self.bytes_for_counters() / 2
    }

    fn bytes_for_counters(self) -> usize {
        self.max_bytes.saturating_sub(BASE_BYTES).max(self.max_bytes / 2)
    }
}

fn counter_bytes(table: &Table) -> usize {
    table.len() * BYTES_PER_COUNTER + table.log_bytes()
}

/// A counter that is new, or now takes more memory.
#[derive(Clone, Copy)]
pub(super) struct Newcomer {
    candidate: Candidate,
    class: Class,
    is_calendar: bool,
    pub is_new: bool,
}

impl Newcomer {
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
    /// There is one from when a cap is reached until the store has half emptied.
    crowding: Mutex<Option<Box<Crowding>>>,
    /// Whether there is one, so that a store with room takes no lock.
    is_crowded: AtomicBool,
    evictions: AtomicU64,
}

impl Evictor {
    pub fn new(caps: Caps) -> Self {
        Self { caps, crowding: Mutex::new(None), is_crowded: false.into(), evictions: 0.into() }
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// Follows the insertion or growth of `newcomers`, once no shard is locked. It drops other
    /// counters until the caps hold, and tells `on_evict` of each, with its shard.
    pub fn make_room(
        &self,
        table: &Table,
        newcomers: &[Newcomer],
        on_evict: impl Fn(usize, Id, &StoredCounter),
    ) {
        if !self.is_crowded.load(Relaxed) && self.caps.passed_by(table).is_none() {
            return;
        }
        let mut guard = self.crowding.lock();
        let time = table.clock.micros();
        let crowding = guard.get_or_insert_with(|| {
            self.is_crowded.store(true, Relaxed);
            Box::new(Crowding::new(time))
        });
        let round = Round { table, newcomers, time };
        crowding.earn_steps(&round);
        // A store that has just been loaded can be far over its cap. It would empty the first shards
        // that it surveys.
        while newcomers.is_empty() && crowding.unsurveyed > 0 {
            crowding.survey_next(&round);
        }

        let mut evicted_at = None;
        let mut shards_left = SHARDS;
        while let Some(cap) = self.caps.passed_by(table) {
            if shards_left > 0 && crowding.steps > 0 {
                shards_left -= 1;
                crowding.survey_next(&round);
                continue;
            }
            match crowding.next(&round) {
                Some((Next::Evict(candidate), class)) => {
                    if let Some(Slot { id, stored }) = crowding.evict(&round, candidate, class) {
                        on_evict(shard_of(candidate.hash), id, &stored);
                        self.evictions.fetch_add(1, Relaxed);
                        evicted_at = Some(cap);
                    }
                }
                Some((Next::Survey(shard), _)) => _ = crowding.survey(&round, shard),
                None if crowding.unsurveyed > 0 => crowding.survey_next(&round),
                None => break,
            }
        }
        for &newcomer in newcomers {
            crowding.add(newcomer);
            if newcomer.is_new && newcomer.class == Class::Pinned {
                crowding.count_pinned(shard_of(newcomer.candidate.hash), newcomer.is_calendar, 1);
            }
        }

        let warning = evicted_at.filter(|_| crowding.should_warn(time));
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
        if self.is_crowded.load(Relaxed) && self.caps.are_far_above(table) {
            let mut crowding = self.crowding.lock();
            self.is_crowded.store(false, Relaxed);
            *crowding = None;
        }
    }
}

/// One call of [`Evictor::make_room`].
struct Round<'a> {
    table: &'a Table,
    newcomers: &'a [Newcomer],
    time: u64,
}

impl Round<'_> {
    /// A client that has just been counted must stay counted, however cold it is.
    fn spares(&self, hash: u64) -> bool {
        self.newcomers.iter().any(|newcomer| { newcomer.candidate.hash } == hash)
    }
}

struct Crowding {
    rates: Ranked,
    calendars: Ranked,
    pinned: Ranked,
    /// What the last survey of each shard has found, with those that came and went since; and the sum.
    pinned_in_shard: [Pinned; SHARDS],
    all_pinned: Pinned,
    next_shard: usize,
    /// How many shards have never been surveyed.
    unsurveyed: usize,
    /// What may be spent on surveys in turn. The last one can overdraw it.
    steps: isize,
    earned_until: u64,
    warned_at: Option<u64>,
}

/// A number of pinned counters. The table cannot keep it, since any check may pin one.
#[derive(Clone, Copy, Default)]
struct Pinned {
    counters: i32,
    calendars: i32,
}

/// The counters of one class.
struct Ranked {
    ranking: Ranking,
    /// Those of the shard that is being surveyed, each with its end.
    found: Vec<(Candidate, u64)>,
}

impl Ranked {
    fn new() -> Self {
        Self { ranking: Ranking::new(), found: Vec::new() }
    }
}

impl Crowding {
    fn new(time: u64) -> Self {
        Self {
            rates: Ranked::new(),
            calendars: Ranked::new(),
            pinned: Ranked::new(),
            pinned_in_shard: [Pinned::default(); SHARDS],
            all_pinned: Pinned::default(),
            next_shard: 0,
            unsurveyed: SHARDS,
            steps: 0,
            earned_until: time,
            warned_at: None,
        }
    }

    fn of_class(&mut self, class: Class) -> Option<&mut Ranked> {
        match class {
            Class::Rate => Some(&mut self.rates),
            Class::Calendar => Some(&mut self.calendars),
            Class::Pinned => Some(&mut self.pinned),
            Class::Concurrency => None,
        }
    }

    fn add(&mut self, Newcomer { candidate, class, .. }: Newcomer) {
        if let Some(ranked) = self.of_class(class) {
            ranked.ranking.add(candidate);
        }
    }

    /// From the class that is over its share. Another gives way only if that has nothing to give.
    fn next(&mut self, round: &Round<'_>) -> Option<(Next, Class)> {
        use Class::{Calendar, Pinned, Rate};

        let near = round.newcomers.first().map_or(0, |newcomer| shard_of(newcomer.candidate.hash));
        let (all, pinned) = (round.table.len(), self.all_pinned.counters.max(0) as usize);
        let calendars =
            round.table.calendars().saturating_sub(self.all_pinned.calendars.max(0) as usize);
        let order = if 8 * pinned > PINNED_IN_EIGHT * all {
            [Pinned, Rate, Calendar]
        } else if 4 * calendars > CALENDARS_IN_FOUR * all.saturating_sub(pinned) {
            [Calendar, Rate, Pinned]
        } else {
            [Rate, Calendar, Pinned]
        };
        let choices = if self.unsurveyed == 0 { order.len() } else { 1 };
        let next_of = |class| Some((self.of_class(class)?.ranking.next(near)?, class));
        order.into_iter().take(choices).find_map(next_of)
    }

    fn earn_steps(&mut self, round: &Round<'_>) {
        let by_time = round.time.saturating_sub(self.earned_until) / MICROS_PER_STEP;
        self.earned_until = round.time.min(self.earned_until + by_time * MICROS_PER_STEP);
        let earned = if self.unsurveyed > 0 {
            MAX_STEPS
        } else {
            by_time.min(MAX_STEPS as u64) as usize + round.newcomers.len() * STEPS_PER_NEWCOMER
        };
        self.steps = (self.steps + earned as isize).min(MAX_STEPS as isize);
    }

    fn survey_next(&mut self, round: &Round<'_>) {
        let counters = self.survey(round, self.next_shard);
        self.steps -= 1 + counters as isize;
        self.next_shard = (self.next_shard + 1) % SHARDS;
        self.unsurveyed = self.unsurveyed.saturating_sub(1);
    }

    /// Drops what has ended in a shard, and ranks the rest. Returns how many counters it had.
    fn survey(&mut self, round: &Round<'_>, at: usize) -> usize {
        let table = round.table;
        let mut shard = table.shard(at).lock();
        let counters = shard.slots.len();
        let now = table.now(&mut shard, round.time);
        let before = std::mem::take(&mut self.pinned_in_shard[at]);
        self.all_pinned.counters -= before.counters;
        self.all_pinned.calendars -= before.calendars;
        table.drop_ended(&mut shard, at, now, |id, stored| {
            let Newcomer { candidate, class, is_calendar, .. } =
                Newcomer::of(table.hash(id), stored, now);
            if let Some(ranked) = self.of_class(class).filter(|_| !round.spares(candidate.hash)) {
                ranked.found.push((candidate, stored.ends()));
                if class == Class::Pinned {
                    self.count_pinned(at, is_calendar, 1);
                }
            }
        });
        drop(shard);
        for Ranked { ranking, found } in [&mut self.rates, &mut self.calendars, &mut self.pinned] {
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

    /// Drops `candidate`, unless it has been used since it was ranked in `class`. Returns it, if it
    /// still mattered.
    fn evict(&mut self, round: &Round<'_>, candidate: Candidate, class: Class) -> Option<Slot> {
        let table = round.table;
        let hash = candidate.hash;
        if round.spares(hash) {
            return None;
        }
        let at = shard_of(hash);
        let mut shard = table.shard(at).lock();
        let now = table.now(&mut shard, round.time);
        let slot = shard.slots.find(hash, |slot| table.hash(slot.id) == hash)?;
        let id = slot.id;
        let live = (slot.stored.ends() > now).then(|| Newcomer::of(hash, &slot.stored, now));
        let is_warmer = |live: &Newcomer| {
            live.candidate.eviction_score > candidate.eviction_score || live.class != class
        };
        if let Some(live) = live.filter(is_warmer) {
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
