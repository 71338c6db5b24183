//! A receipt: a permit as bytes, to be settled in another process.
//!
//! It has the version, and then a record for each counter. A record is nine little-endian words, the
//! limiter's name and the encoded key. The words are the limit, the burst, the period, the cost, the mark's
//! time, the estimates, the flat cost, the flags and the length of the name.
//!
//! Version 2 adds calendar quotas and concurrency limits. Their records go on with a word for the start of
//! the window or the holder of the slot, a byte of length, and the quota's text. Version 1 is still read.
//!
//! Version 3 is written only where version 2 will not do. A total, money or a soft quota has its text too, with a
//! limit of 0. A record of the kind 255 is for the usage record: its first words are the units, the money and
//! the day, its estimates are 1 or 0, and it goes on with a byte of length and the model.

use std::sync::Arc;
use std::time::Duration;

use super::handle::Limiter;
use super::item::{Cost, Item, Items, Location};
use super::part::Details;
use super::permit::{Draft, Permit};
use super::quotas::Plan;
use super::reservation::{Phase, Reservation, Reservations, Settlement, Writes};
use super::settings::Settings;
use super::tally::Tally;
use super::transaction::Transaction;
use crate::algorithm::{Held, Mark, Operation, StoreId, StoredCounter, TIME_BITS, Term};
use crate::decision::Statuses;
use crate::store::usage::{Amounts, clean};
use crate::store::{Day, StoreError};
use crate::{Algorithm, Decision, Error, Key, Pending, Quota, QuotaStatus};

const VERSION: u8 = 3;
/// The kinds of record that version 3 adds.
const BY_TEXT: u8 = 254;
const TALLY: u8 = 255;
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
        let mut tallies = Vec::new();
        let (writes, mut open) = self.with_reservations(|reservations| {
            let used = reservations.used();
            let writes = used.map(|used| reservations.settle(Settlement::Cost(used)));
            // A receipt may never be settled, and then its reserved charge stands.
            for tally in &mut reservations.tallies {
                if tally.settle(Settlement::Keep) {
                    write_tally(tally, &mut tallies);
                }
            }
            (writes, reservations.take_all())
        });
        drop(writes.map(Writes::send));
        open.retain(|reservation| reservation.phase == Phase::Open);
        for slot in open.iter().filter(|reservation| reservation.is_slot()) {
            slot.limiter.leases.hand_over(slot.term.id);
        }
        // A slot in memory has no lease while a permit holds it, so start one.
        drop(renew(open.iter().filter(|reservation| reservation.limiter.memory.is_some())));

        let is_new = !tallies.is_empty() || open.iter().any(|it| kind_of(it.quota) == BY_TEXT);
        let mut bytes = vec![if is_new { VERSION } else { 2 }];
        open.iter().for_each(|reservation| write_record(reservation, &mut bytes));
        bytes.append(&mut tallies);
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
        let (open, tallies) = read(bytes, limiter)?;
        let mut statuses = Statuses::for_charges(1);
        for Reservation { limiter, quota, .. } in &open {
            statuses.push(QuotaStatus::unknown(limiter.quotas.name(), *quota, 0));
        }
        if open.is_empty() {
            statuses.push(QuotaStatus::unknown(&"".into(), Quota::per_second(0), 0));
        }
        let mut draft = Draft::default();
        open.into_iter().for_each(|reservation| draft.reservations().push(|| reservation));
        draft.reservations().tallies = tallies;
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
        Ok(renew(read(bytes, limiter)?.0.iter()))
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

fn kind_of(quota: Quota) -> u8 {
    let is_new = quota.is_money() || quota.is_total() || quota.is_soft() || quota.is_unlimited();
    if is_new { BY_TEXT } else { quota.kind.number() }
}

fn write_record(reservation: &Reservation, bytes: &mut Vec<u8>) {
    let Reservation { quota, key, held: Held { cost, mark }, term, location, .. } = *reservation;
    let Quota { limit, burst, period, .. } = quota;
    let Cost { estimates, flat, .. } = reservation.cost;
    let flags = u64::from(mark.store.0) << STORE_BIT
        | u64::from(mark.generation) << GENERATION_BIT
        | u64::from(location == Location::Local) << LOCAL_BIT
        | u64::from(kind_of(quota));
    let words = [limit, burst, period, cost, mark.time, estimates, flat, flags];
    write_head(words, &reservation.limiter, &key, bytes);
    if usize::from(kind_of(quota)) >= Algorithm::ALL.len() {
        let shown =
            if kind_of(quota) == BY_TEXT { quota.counter_text() } else { quota.to_string() };
        bytes.extend(term.id.to_le_bytes());
        write_text(&shown, bytes);
    }
}

fn write_tally(tally: &Tally, bytes: &mut Vec<u8>) {
    let Amounts { units, money, .. } = tally.reserved;
    let words = [units, money, tally.day.0.into(), 0, 0, tally.is_estimate.into(), 0, TALLY.into()];
    write_head(words, &tally.limiter, &tally.key, bytes);
    write_text(tally.details.model.as_deref().unwrap_or_default(), bytes);
}

fn write_head(words: [u64; WORDS - 1], limiter: &Settings, key: &Key, bytes: &mut Vec<u8>) {
    let name = limiter.quotas.name().as_bytes();
    bytes.extend(words.into_iter().chain([name.len() as u64]).flat_map(u64::to_le_bytes));
    bytes.extend(name);
    bytes.extend(&*key.encoded());
}

fn write_text(text: &str, bytes: &mut Vec<u8>) {
    bytes.push(text.len() as u8);
    bytes.extend(text.as_bytes());
}

fn read(
    bytes: &[u8],
    find: impl Fn(&str) -> Option<Limiter>,
) -> Result<(Vec<Reservation>, Vec<Tally>), Error> {
    let damaged = || Error::new("this is not a receipt, or it is damaged");
    let [1..=VERSION, records @ ..] = bytes else { return Err(damaged()) };
    let mut rest = records;
    let (mut reservations, mut tallies) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (words, name, key) = read_head(&mut rest).ok_or_else(damaged)?;
        let unknown = || Error::new(format!("the receipt is for {name:?}, which is unknown here"));
        let limiter = find(name).filter(|limiter| limiter.name() == name).ok_or_else(unknown)?;
        let limiter = limiter.0.for_this_thread();
        match words {
            [.., flags, _] if flags == u64::from(TALLY) => {
                tallies.push(read_tally(words, limiter, key, &mut rest).ok_or_else(damaged)?);
            }
            _ => {
                reservations.push(read_record(words, limiter, key, &mut rest).ok_or_else(damaged)?);
            }
        }
    }
    Ok((reservations, tallies))
}

/// Takes a record's words, name and key from the start of `rest`.
fn read_head<'a>(rest: &mut &'a [u8]) -> Option<([u64; WORDS], &'a str, Key)> {
    let (words, _) = rest.split_off(..WORDS * size_of::<u64>())?.as_chunks();
    let words: [u64; WORDS] = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
    let name = str::from_utf8(rest.split_off(..usize::try_from(words[WORDS - 1]).ok()?)?).ok()?;
    let (key, after_key) = Key::decode(rest)?;
    *rest = after_key;
    Some((words, name, key))
}

fn read_record(
    words: [u64; WORDS],
    limiter: Arc<Settings>,
    key: Key,
    rest: &mut &[u8],
) -> Option<Reservation> {
    let [limit, burst, period, cost, time, estimates, flat, flags, _] = words;
    if cost > burst || time >> TIME_BITS != 0 {
        return None;
    }
    let (quota, term) = match Algorithm::ALL.get(usize::from(flags as u8)) {
        Some(&algorithm) => {
            let quota = Quota::new(limit, Duration::from_micros(period)).ok()?;
            (quota.with_burst(burst).ok()?.with_algorithm(algorithm), Term::default())
        }
        None => match read_quota(rest)? {
            (quota, term) if flags as u8 == BY_TEXT => (with_limits(quota, limit, burst)?, term),
            read => Some(read).filter(|(quota, _)| quota.kind.number() == flags as u8)?,
        },
    };
    let mark = Mark {
        time,
        generation: (flags >> GENERATION_BIT) as u16,
        store: StoreId((flags >> STORE_BIT) as u32),
    };
    let location = if flags >> LOCAL_BIT & 1 == 1 { Location::Local } else { Location::Store };
    let all = Cost { total: cost, estimates, flat, is_given: false };
    Some(Reservation::new(limiter, key, quota, Held { cost, mark }, all, term, location))
}

fn with_limits(quota: Quota, limit: u64, burst: u64) -> Option<Quota> {
    if quota.is_rate() || quota.is_concurrency() {
        let limited = quota.with_limit(limit).ok()?;
        return if quota.is_bucket() { limited.with_burst(burst).ok() } else { Some(limited) };
    }
    (limit <= burst && burst <= quota.unlimited().burst).then_some(Quota { limit, burst, ..quota })
}

fn read_tally(
    words: [u64; WORDS],
    limiter: Arc<Settings>,
    key: Key,
    rest: &mut &[u8],
) -> Option<Tally> {
    let [units, money, day, _, _, estimates, ..] = words;
    Some(Tally {
        limiter,
        key,
        plan: Plan::None,
        details: Details { model: clean(read_text(rest)?), ..Details::default() },
        day: Some(Day(day.try_into().ok()?)).filter(|day| *day <= Day::MAX)?,
        reserved: Amounts { requests: 1, units, money },
        is_estimate: estimates > 0,
        is_recorded: true,
        is_near: false,
        phase: Phase::Open,
    })
}

fn read_text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let len = *rest.split_off_first()?;
    str::from_utf8(rest.split_off(..usize::from(len))?).ok()
}

/// The term has no lifetime here.
fn read_quota(rest: &mut &[u8]) -> Option<(Quota, Term)> {
    let id = u64::from_le_bytes(rest.split_off(..size_of::<u64>())?.try_into().ok()?);
    let quota = read_text(rest)?.parse().ok()?;
    (id >> StoredCounter::VALUE_BITS == 0).then_some((quota, Term { id, lifetime: 0 }))
}
