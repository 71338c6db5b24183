//! A receipt: a permit as bytes, to be settled in another process.
//!
//! It has the version, and then a record for each counter. A record is nine little-endian words, the
//! limiter's name and the encoded key. The words are the limit, the burst, the period, the cost, the mark's
//! time, the estimates, the flat cost, the flags and the length of the name.
//!
//! Version 2 adds calendar quotas and concurrency limits. Their records go on with a word for the start of
//! the window or the holder of the slot, a byte of length, and the quota's text. Version 1 is still read.

use std::time::Duration;

use super::handle::Limiter;
use super::item::{Cost, Item, Items, Location};
use super::permit::{Draft, Permit};
use super::reservation::{Phase, Reservation, Reservations, Settlement, Writes};
use super::transaction::Transaction;
use crate::algorithm::{Held, Mark, Operation, StoreId, StoredCounter, TIME_BITS, Term};
use crate::decision::Statuses;
use crate::store::StoreError;
use crate::{Algorithm, Decision, Error, Key, Pending, Quota, QuotaStatus};

const VERSION: u8 = 2;
const WORDS: usize = 9;

/// The bit offsets in the flags. The lowest byte is the kind of quota. Release 0.1 neither writes
/// nor reads the store's id.
const LOCAL_BIT: u32 = 8;
const GENERATION_BIT: u32 = 16;
const STORE_BIT: u32 = 32;

impl Permit {
    /// Turns the permit into a receipt, to be settled in another process that shares the store.
    ///
    /// ```
    /// use weirgate::{Limiter, Permit, Quota};
    ///
    /// let tokens = Limiter::new("tokens", Quota::per_minute(1000));
    /// let receipt: Vec<u8> = tokens.charge("alice").cost(800).acquire().wait()?.into_bytes();
    ///
    /// Permit::from_bytes(&receipt, |_name| Some(tokens.clone()))?.settle(300);
    /// assert_eq!(tokens.peek("alice").wait().remaining(), 700);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// The bytes hold the keys, and are neither secret nor signed. It is up to you that they are
    /// settled only once. A store in memory gives back only what it was charged itself, so after a
    /// restart nothing comes back. Any clone of the permit is left empty, and recorded use is settled now.
    ///
    /// The slots are then held only until their [lease](Limiter::with_lease) ends, unless it is
    /// [renewed](Self::renew). If you have held the permit for a while, half a lease may be left.
    pub fn into_bytes(self) -> Vec<u8> {
        let (writes, mut open) = self.with_reservations(|reservations| {
            let used = reservations.used();
            let writes = used.map(|used| reservations.settle(Settlement::Cost(used)));
            (writes, reservations.take_all())
        });
        drop(writes.map(Writes::send));
        open.retain(|reservation| reservation.phase == Phase::Open);
        for slot in open.iter().filter(|reservation| reservation.is_slot()) {
            slot.limiter.leases.hand_over(slot.term.id);
        }
        // A slot in memory has no lease while a permit holds it, so start one.
        drop(renew(open.iter().filter(|reservation| reservation.limiter.memory.is_some())));

        let mut bytes = vec![VERSION];
        open.iter().for_each(|reservation| write_record(reservation, &mut bytes));
        bytes
    }

    /// Reads what [`into_bytes`](Self::into_bytes) wrote. `limiter` finds a limiter by its name. The
    /// permit's decision has the quotas, and [no figures](QuotaStatus::is_known).
    ///
    /// # Errors
    ///
    /// If the bytes are not a receipt, or a limiter is not found.
    pub fn from_bytes(
        bytes: &[u8],
        limiter: impl Fn(&str) -> Option<Limiter>,
    ) -> Result<Self, Error> {
        let open = read(bytes, limiter)?;
        let mut statuses = Statuses::for_charges(1);
        for Reservation { limiter, quota, .. } in &open {
            statuses.push(QuotaStatus::unknown(limiter.quotas.name(), *quota, 0));
        }
        if open.is_empty() {
            statuses.push(QuotaStatus::unknown(&"".into(), Quota::per_second(0), 0));
        }
        let mut draft = Draft::default();
        open.into_iter().for_each(|reservation| draft.reservations().push(reservation));
        Ok(draft.admit(Decision::of_list(statuses)))
    }

    /// Starts the lease of a [receipt](Self::into_bytes)'s slots afresh. The result says whether it has
    /// slots, and all were still held. A slot whose lease has run out is not taken again.
    ///
    /// ```
    /// use weirgate::{Limiter, Permit};
    ///
    /// let jobs = Limiter::new("jobs", "1 at once".parse()?);
    /// let receipt = jobs.acquire("acme").wait()?.into_bytes();
    ///
    /// assert!(Permit::renew(&receipt, |_name| Some(jobs.clone()))?.wait()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`from_bytes`](Self::from_bytes).
    pub fn renew(
        bytes: &[u8],
        limiter: impl Fn(&str) -> Option<Limiter>,
    ) -> Result<Pending<Result<bool, StoreError>>, Error> {
        Ok(renew(read(bytes, limiter)?.iter()))
    }

    /// Drops a permit that was read from a receipt, without settling it or freeing its slots.
    #[doc(hidden)]
    pub fn forget(self) {
        self.with_reservations(Reservations::take_all);
    }

    /// Frees the slots of a permit that was read from a receipt, and leaves its charges as they are.
    #[doc(hidden)]
    pub fn free_slots(self) -> Pending<Result<(), StoreError>> {
        let mut slots = Items::default();
        let all = self.with_reservations(Reservations::take_all);
        slots.extend(all.iter().filter(|each| each.is_slot()).map(Reservation::to_item));
        Transaction::release(slots)
    }
}

fn renew<'a>(all: impl Iterator<Item = &'a Reservation>) -> Pending<Result<bool, StoreError>> {
    let mut renewals = Items::default();
    renewals.extend(all.filter(|each| each.is_slot()).map(Reservation::to_item));
    for item in renewals.iter_mut() {
        item.entry.term.lifetime = item.limiter.lease;
        item.send(Operation::Renew { revives: false });
    }
    Transaction::settle(renewals).finish(|transaction| {
        let is_held = |item: &Item| item.state.is_some_and(|state| state.has_room());
        let all_held = !transaction.items().is_empty() && transaction.items().iter().all(is_held);
        transaction.into_result().map(|()| all_held)
    })
}

fn write_record(reservation: &Reservation, bytes: &mut Vec<u8>) {
    let Reservation { quota, key, held: Held { cost, mark }, term, location, .. } = *reservation;
    let Quota { limit, burst, period, kind } = quota;
    let Cost { estimates, flat, .. } = reservation.cost;
    let name = reservation.limiter.quotas.name().as_bytes();
    let flags = u64::from(mark.store.0) << STORE_BIT
        | u64::from(mark.generation) << GENERATION_BIT
        | u64::from(location == Location::Local) << LOCAL_BIT
        | u64::from(kind.number());
    let words: [u64; WORDS] =
        [limit, burst, period, cost, mark.time, estimates, flat, flags, name.len() as u64];
    bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
    bytes.extend(name);
    bytes.extend(&*key.encoded());
    if !kind.is_algorithm() {
        let text = quota.to_string();
        bytes.extend(term.id.to_le_bytes());
        bytes.push(text.len() as u8);
        bytes.extend(text.as_bytes());
    }
}

fn read(bytes: &[u8], find: impl Fn(&str) -> Option<Limiter>) -> Result<Vec<Reservation>, Error> {
    let damaged = || Error::new("this is not a receipt, or it is damaged");
    let [1..=VERSION, records @ ..] = bytes else { return Err(damaged()) };
    let mut rest = records;
    let mut reservations = Vec::new();
    while !rest.is_empty() {
        let Record { name, quota, key, held, cost, location, term } =
            read_record(&mut rest).ok_or_else(damaged)?;
        let unknown = || Error::new(format!("the receipt is for {name:?}, which is unknown here"));
        let limiter = find(name).filter(|limiter| limiter.name() == name).ok_or_else(unknown)?;
        let (limiter, settled, phase) = (limiter.0.for_this_thread(), cost.total, Phase::Open);
        reservations.push(Reservation {
            limiter,
            key,
            quota,
            held,
            cost,
            settled,
            term,
            location,
            phase,
        });
    }
    Ok(reservations)
}

struct Record<'a> {
    name: &'a str,
    quota: Quota,
    key: Key,
    held: Held,
    cost: Cost,
    location: Location,
    /// The term has no lifetime here.
    term: Term,
}

/// Takes a record from the start of `rest`.
fn read_record<'a>(rest: &mut &'a [u8]) -> Option<Record<'a>> {
    let (words, _) = rest.split_off(..WORDS * size_of::<u64>())?.as_chunks();
    let [limit, burst, period, cost, time, estimates, flat, flags, name_len] =
        std::array::from_fn(|at| u64::from_le_bytes(words[at]));
    let name = str::from_utf8(rest.split_off(..usize::try_from(name_len).ok()?)?).ok()?;
    let (key, after_key) = Key::decode(rest)?;
    *rest = after_key;
    if cost > burst || time >> TIME_BITS != 0 {
        return None;
    }

    let (quota, term) = match Algorithm::ALL.get(usize::from(flags as u8)) {
        Some(&algorithm) => {
            let quota = Quota::new(limit, Duration::from_micros(period)).ok()?;
            (quota.with_burst(burst).ok()?.with_algorithm(algorithm), Term::default())
        }
        None => read_text(rest).filter(|(quota, _)| quota.kind.number() == flags as u8)?,
    };
    let mark = Mark {
        time,
        generation: (flags >> GENERATION_BIT) as u16,
        store: StoreId((flags >> STORE_BIT) as u32),
    };
    Some(Record {
        name,
        quota,
        key,
        held: Held { cost, mark },
        cost: Cost { total: cost, estimates, flat, is_given: false },
        location: if flags >> LOCAL_BIT & 1 == 1 { Location::Local } else { Location::Store },
        term,
    })
}

fn read_text(rest: &mut &[u8]) -> Option<(Quota, Term)> {
    let id = u64::from_le_bytes(rest.split_off(..size_of::<u64>())?.try_into().ok()?);
    let len = *rest.split_off_first()?;
    let quota = str::from_utf8(rest.split_off(..usize::from(len))?).ok()?.parse().ok()?;
    (id >> StoredCounter::VALUE_BITS == 0).then_some((quota, Term { id, lifetime: 0 }))
}
