use std::borrow::BorrowMut;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use siphasher::sip128::{Hasher128, SipHasher13};
use smol_str::SmolStr;

use super::{Counter, Readings};
use crate::algorithm::{Mark, Meter, Moment, State};
use crate::{Key, Quota, clock};

/// The most entries in a batch. Longer lists are charged in turn.
pub(crate) const MOST_ENTRIES: usize = 64;

/// Whether a hash is keyed with a secret of this process, as it must be where clients choose what
/// is hashed, or is the same in every run.
#[derive(Clone, Copy)]
pub(super) enum Hashing {
    Secret,
    Repeatable,
}

impl Hashing {
    pub fn hasher(self) -> SipHasher13 {
        static KEYS: LazyLock<[u64; 2]> =
            LazyLock::new(|| [0, 1].map(|n| RandomState::new().hash_one(n)));
        match self {
            Self::Secret => SipHasher13::new_with_keys(KEYS[0], KEYS[1]),
            Self::Repeatable => SipHasher13::new(),
        }
    }
}

/// A limiter's name with one of its quotas.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub name: SmolStr,
    pub meter: Meter,
    /// Digests of all that identifies a counter apart from the key, one for each [`Hashing`].
    pub salts: [u128; 2],
    /// 2^48 divided by the burst, to find the share that is left without dividing.
    pub per_unit: u64,
}

impl Rule {
    pub fn new(name: SmolStr, quota: Quota) -> Self {
        let salts = [Hashing::Secret, Hashing::Repeatable].map(|hashing| {
            let mut salt = hashing.hasher();
            // No long key starts with 0, so a salt is never a key's digest.
            salt.write(&[0, quota.algorithm as u8]);
            salt.write_u64(quota.period);
            salt.write(name.as_bytes());
            salt.finish128().as_u128()
        });
        Self { name, meter: Meter::new(quota), salts, per_unit: (1 << 48) / quota.burst.max(1) }
    }

    /// Equal for rules that share their counters.
    pub fn salt(&self) -> u128 {
        self.salts[Hashing::Secret as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    /// Charge every entry, or none.
    Check,
    Peek,
    /// Turn what each entry holds into its cost.
    Settle,
    Reset,
}

impl Operation {
    /// Whether it is pointless once its caller has gone, as a settlement or a reset is not.
    pub fn is_question(self) -> bool {
        matches!(self, Self::Check | Self::Peek)
    }
}

/// An earlier charge, which is being settled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Held {
    pub cost: u64,
    pub mark: Mark,
}

/// One counter that a [`Batch`] touches.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) rule: Rule,
    pub(crate) key: Key,
    pub(crate) cost: u64,
    pub(crate) held: Held,
}

impl Entry {
    /// The counter's name, the same in every process and release: `{digest}:name:s60000000` is the
    /// key's digest in hex, the limiter's name, the algorithm's letter and the period in
    /// microseconds.
    pub fn id(&self) -> String {
        self.id_after("")
    }

    pub(crate) fn id_after(&self, prefix: &str) -> String {
        let Quota { algorithm, period, .. } = self.quota();
        let (digest, letter, mut digits) =
            (self.key.digest_hex(), [algorithm.letter()], itoa::Buffer::new());
        let ascii = |bytes| str::from_utf8(bytes).unwrap_or_default();
        [prefix, "{", ascii(&digest), "}:", self.name(), ":", ascii(&letter), digits.format(period)]
            .concat()
    }

    /// The name of the limiter.
    pub fn name(&self) -> &str {
        &self.rule.name
    }

    /// Who is counted.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The quota to judge by.
    pub fn quota(&self) -> Quota {
        self.rule.meter.quota
    }
}

/// A check, peek, settlement or reset of up to 64 different counters, to be applied atomically.
#[derive(Clone, Debug)]
pub struct Batch<'a> {
    pub(crate) operation: Operation,
    /// Set for a peek that only completes the figures of a refusal.
    pub(crate) explains_refusal: bool,
    entries: Entries<'a>,
    began: Option<Instant>,
}

#[derive(Clone, Debug)]
enum Entries<'a> {
    Borrowed(&'a [&'a Entry]),
    Owned(Vec<Entry>),
}

impl<'a> Batch<'a> {
    pub(crate) fn new(
        operation: Operation,
        entries: &'a [&'a Entry],
        began: Option<Instant>,
    ) -> Self {
        Self { operation, explains_refusal: false, entries: Entries::Borrowed(entries), began }
    }

    /// The counters to load. No two are the same.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> + Clone {
        let len = match &self.entries {
            Entries::Borrowed(entries) => entries.len(),
            Entries::Owned(entries) => entries.len(),
        };
        (0..len).map(|at| match &self.entries {
            Entries::Borrowed(entries) => entries[at],
            Entries::Owned(entries) => &entries[at],
        })
    }

    /// When the caller began to wait. Count the deadline from here: a list of charges can take
    /// several batches, and they share one deadline.
    pub fn began(&self) -> Instant {
        self.began.unwrap_or_else(Instant::now)
    }

    #[cfg(feature = "redis")]
    pub(crate) fn follows_another(&self) -> bool {
        self.began.is_some()
    }

    /// A copy that can move into a future or to another thread.
    pub fn into_owned(self) -> Batch<'static> {
        let entries = Entries::Owned(self.entries().cloned().collect());
        let Self { operation, explains_refusal, .. } = self;
        Batch { operation, explains_refusal, entries, began: Some(self.began()) }
    }

    /// Does the batch's work on `counters`, one for each entry and in their order, at the time
    /// `now`. Every process that shares the store must count `now` from the same origin.
    pub fn decide(&self, now: Duration, counters: &mut [Counter]) -> Readings {
        let generation = fastrand::u16(..State::GENERATIONS);
        let mut states: Vec<_> = counters.iter_mut().map(|c| (&mut c.0, generation)).collect();
        self.decide_states(clock::micros(now), &mut states)
    }

    /// Each state comes with the generation that it gets if it is created.
    pub(super) fn decide_states(
        &self,
        now: u64,
        states: &mut [(impl BorrowMut<State>, u16)],
    ) -> Readings {
        let charging = self.operation == Operation::Check
            && self.entries().zip(&*states).all(|(entry, (state, _))| {
                entry.rule.meter.read(state.borrow(), entry.cost, now).wait == 0
            });
        let lines = self.entries().zip(states).map(|(entry, (state, generation))| {
            let (meter, state) = (&entry.rule.meter, (*state).borrow_mut());
            let at = Moment { time: now, generation: *generation };
            let mut still_asked = 0;
            match self.operation {
                Operation::Check if charging => meter.spend(state, entry.cost, at),
                Operation::Check | Operation::Peek => still_asked = entry.cost,
                Operation::Settle => {
                    meter.settle(state, entry.held.cost, entry.held.mark, entry.cost, at);
                }
                Operation::Reset => *state = State::default(),
            }
            let reading = meter.read(state, still_asked, now);
            (reading, meter.mark(now, reading.reset, state.generation()))
        });
        Readings(lines.collect())
    }
}
