use std::ops::Range;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::counter::Counter;
use super::named_quota::{NamedQuota, Salts};
use super::reply::CounterStates;
use crate::algorithm::{Moment, Operation, StoreId, StoredCounter, Term};
use crate::quota::Kind;
use crate::{Key, Quota, clock};

/// The most entries in a batch. A longer list takes several batches.
pub(crate) const MAX_ENTRIES: usize = 64;

/// One counter that a [`Batch`] touches, and what is to be done to it.
///
/// ```
/// # use weirgate::store::{Batch, Reply, Store};
/// # use weirgate::{Limiter, MemoryStore, Quota, Registry};
/// struct Inspected(MemoryStore);
///
/// impl Store for Inspected {
///     fn apply(&self, batch: Batch<'_>) -> Reply {
///         for entry in batch.entries() {
///             assert_eq!((entry.name(), entry.quota()), ("api", Quota::per_minute(5)));
///             assert!(entry.id().ends_with("}:api:s60000000"));
///         }
///         self.0.apply(batch)
///     }
/// #   fn registry(&self) -> Registry { self.0.registry() }
/// }
/// # let limiter = Limiter::new("api", Quota::per_minute(5)).with_store(Inspected(MemoryStore::new()));
/// # assert!(limiter.check("alice").wait().is_allowed());
/// ```
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) named: NamedQuota,
    pub(crate) key: Key,
    pub(crate) operation: Operation,
    pub(crate) term: Term,
    /// A batch is sorted by group. Each group is charged all or not at all. The groups after the
    /// first are shadows, which are charged only if the first group is.
    pub(crate) group: u8,
}

impl Entry {
    pub(crate) fn new(named: NamedQuota, key: Key, operation: Operation) -> Self {
        Self { named, key, operation, term: Term::default(), group: 0 }
    }

    /// The counter's name, the same in every process and release: `{digest}:name:s60000000` is the
    /// key's digest in hex, the limiter's name, the algorithm's letter and the period in
    /// microseconds. A concurrency limit has only `p` there, and a calendar quota has `c`, the
    /// start of its window and its schedule, as in `c1798761600/month/1/UTC`. A quota of money has `$`
    /// before the letter.
    pub fn id(&self) -> String {
        self.id_from("", &self.key.digest_hex())
    }

    pub(crate) fn id_from(&self, prefix: &str, digest_hex: &[u8; 32]) -> String {
        let ascii = |bytes| str::from_utf8(bytes).unwrap_or_default();
        let Quota { kind, period, .. } = self.quota();
        let letter = [kind.letter()];
        let mut digits = itoa::Buffer::new();
        let mut schedule_name = String::new();
        let (number, slash) = match kind {
            Kind::Sliding | Kind::Fixed | Kind::Bucket => (digits.format(period), ""),
            Kind::Calendar(schedule) => {
                schedule_name = schedule.stored_name();
                (digits.format(self.term.id), "/")
            }
            Kind::Concurrency => ("", ""),
        };
        let client = ascii(digest_hex);
        let colon = if self.quota().is_money() { ":$" } else { ":" };
        [
            prefix,
            "{",
            client,
            "}:",
            self.name(),
            colon,
            ascii(&letter),
            number,
            slash,
            &schedule_name,
        ]
        .concat()
    }

    /// The name of the limiter.
    pub fn name(&self) -> &str {
        &self.named.name
    }

    /// The key that is counted.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The quota that applies to the counter.
    pub fn quota(&self) -> Quota {
        self.named.quota()
    }

    /// The start of a calendar quota's window, or 0 for any other quota.
    #[cfg(feature = "remote")]
    pub(crate) fn window_start(&self) -> u64 {
        if self.quota().is_calendar() { self.term.id } else { 0 }
    }

    /// Whether this entry is for the counter of `named` and `key`, given the same store and window.
    pub(crate) fn is_counter(&self, named: &NamedQuota, key: &Key) -> bool {
        self.named.salts.secret == named.salts.secret && self.key == *key
    }

    /// Whether resetting this entry resets that counter. A reset may know a key only by its digest.
    pub(crate) fn resets(&self, salts: Salts, key: &Key) -> bool {
        self.named.salts == salts
            && (self.key == *key || self.key.is_only_digest() && self.key.digest() == key.digest())
    }
}

/// Checks, peeks, settlements or resets of up to 64 different counters, to be applied atomically.
///
/// ```
/// use std::time::Duration;
/// use weirgate::store::{Batch, Counter, Reply};
///
/// /// What a store that saves nothing would reply: every counter is unused.
/// fn apply(batch: Batch<'_>, now: Duration) -> Reply {
///     let mut counters = vec![Counter::default(); batch.entries().len()];
///     Reply::ready(Ok(batch.decide(now, &mut counters)))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Batch<'a> {
    entries: Entries<'a>,
    began: Option<Instant>,
}

#[derive(Clone, Debug)]
enum Entries<'a> {
    Borrowed(&'a [&'a Entry]),
    Owned(Vec<Entry>),
}

impl<'a> Batch<'a> {
    /// `began` is set if the caller has waited for an earlier batch.
    pub(crate) fn new(entries: &'a [&'a Entry], began: Option<Instant>) -> Self {
        Self { entries: Entries::Borrowed(entries), began }
    }

    /// The counters to load. No two are the same.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> + Clone {
        let len = match &self.entries {
            Entries::Borrowed(entries) => entries.len(),
            Entries::Owned(entries) => entries.len(),
        };
        (0..len).map(|at| self.entry(at))
    }

    #[inline]
    fn entry(&self, at: usize) -> &Entry {
        match &self.entries {
            Entries::Borrowed(entries) => entries[at],
            Entries::Owned(entries) => &entries[at],
        }
    }

    /// When the caller began to wait. A list of charges can take several batches, so count from
    /// here if they are to share one deadline.
    pub fn began(&self) -> Instant {
        self.began.unwrap_or_else(Instant::now)
    }

    /// Whether it resets a counter whose key is [known only by its digest](Key::from_digest).
    pub(crate) fn resets_by_digest(&self) -> bool {
        self.entries()
            .any(|entry| entry.operation == Operation::Reset && entry.key.is_only_digest())
    }

    /// The range of indexes of each [group](Entry::group).
    pub(crate) fn groups(&self) -> impl Iterator<Item = Range<usize>> {
        let len = self.entries().len();
        let mut start = 0;
        std::iter::from_fn(move || {
            let group = (start < len).then(|| self.entry(start).group)?;
            let end = (start + 1..len).find(|&at| self.entry(at).group != group).unwrap_or(len);
            Some(std::mem::replace(&mut start, end)..end)
        })
    }

    pub(crate) fn entries_at(&self, indexes: Range<usize>) -> impl Iterator<Item = &Entry> + Clone {
        indexes.map(|at| self.entry(at))
    }

    /// A copy that can move into a future or to another thread.
    pub fn into_owned(self) -> Batch<'static> {
        let entries = Entries::Owned(self.entries().cloned().collect());
        Batch { entries, began: Some(self.began()) }
    }

    /// Applies the batch to `counters`, one for each entry and in their order, at the time `now`.
    /// Every process that shares the store must count `now` from the same origin.
    pub fn decide(&self, now: Duration, counters: &mut [Counter]) -> CounterStates {
        let now = clock::micros(now);
        let generation = fastrand::u16(..StoredCounter::GENERATIONS);
        let mut states = CounterStates(SmallVec::new());
        let mut first_admits = None;
        for group in self.groups() {
            let entries = self.entries_at(group.clone());
            let counters = counters.get_mut(group.start..).unwrap_or_default();
            let has_room = entries.clone().zip(&*counters).all(|(entry, Counter(stored))| {
                entry.named.prepared.admits(stored, entry.operation, now)
            });
            let is_charged = *first_admits.get_or_insert(has_room) && has_room;
            for (entry, Counter(stored)) in entries.zip(counters) {
                let prepared = &entry.named.prepared;
                let operation = entry.operation.in_store(StoreId::SHARED);
                let at = Moment { time: now, generation, term: entry.term };
                let state = prepared.apply(stored, operation, is_charged, at);
                let mark = prepared.mark(state, now, stored.generation(), StoreId::SHARED);
                states.0.push((state, mark));
            }
        }
        states
    }
}

#[cfg(all(test, feature = "redis"))]
mod tests {
    use super::*;
    use crate::algorithm::{Cause, Held};
    use crate::store::Store;
    use crate::{Algorithm, ManualClock, MemoryStore, RedisStore};

    /// Each operation gets a counter of its own, whose key is its index.
    fn apply(store: &dyn Store, algorithm: Algorithm, operations: &[Operation]) -> CounterStates {
        let quota = "10/1h".parse::<Quota>().unwrap().with_algorithm(algorithm);
        let named = NamedQuota::new("api".into(), quota);
        let entry = |(at, &operation)| Entry::new(named.clone(), Key::from(at), operation);
        let entries: Vec<Entry> = operations.iter().enumerate().map(entry).collect();
        store.apply(Batch::new(&Vec::from_iter(&entries), None)).0.wait().unwrap()
    }

    fn figures(states: &CounterStates) -> Vec<(Cause, u64)> {
        states.0.iter().map(|(state, _)| (state.cause, state.remaining())).collect()
    }

    #[test]
    fn each_entry_of_a_batch_has_its_own_operation() {
        use Cause::{CostTooHigh, LimitReached, Room};
        use Operation::{Check, Peek, Reset, Settle};

        let redis = testkit::Redis::start();
        let clock = ManualClock::new();
        let in_memory = MemoryStore::builder().clock(clock.clone()).build();
        let settings = RedisStore::builder().timeout(testkit::TIMEOUT).clock(clock);
        let in_redis = settings.open(redis.url()).unwrap();
        for store in [&in_memory as &dyn Store, &in_redis] {
            for algorithm in Algorithm::ALL {
                let apply = |operations: &[Operation]| apply(store, algorithm, operations);
                let held = Held { cost: 6, mark: apply(&[Check(6); 4]).0[2].1 };

                // A peek without room stops the check, and not the corrections.
                let refused = apply(&[Check(1), Peek(5), Settle { held, cost: 1 }, Reset]);
                assert_eq!(
                    figures(&refused),
                    [(Room, 4), (LimitReached, 4), (Room, 9), (Room, 10)]
                );
                assert_eq!(figures(&apply(&[Check(1), Peek(11)])), [(Room, 4), (CostTooHigh, 4)]);

                let admitted = apply(&[Peek(4), Check(1), Settle { held, cost: 20 }, Check(2)]);
                assert_eq!(figures(&admitted), [(Room, 4), (Room, 3), (Room, 0), (Room, 8)]);
            }
        }
    }
}
