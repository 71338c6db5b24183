//! A receipt's stored form: the version, and then a record for each counter.
//!
//! A record is nine little-endian words, the limiter's name and the encoded key. The words are the
//! limit, the burst, the period, the cost, the mark's time, the estimates, the flat cost, the flags
//! and the length of the name.
//!
//! Version 2 adds calendar quotas and those in flight. Their records go on with a word for the start of
//! the window or the holder of the place, a byte of length, and the quota's text. A receipt without such
//! records has version 1, so that release 0.1 reads it.

use std::time::Duration;

use super::item::{Cost, Home, Item};
use crate::algorithm::{Held, Mark, StoreId, StoredCounter, TIME_BITS, Term};
use crate::{Algorithm, Key, Quota};

const WORDS: usize = 9;

/// Where the flags have what. The lowest byte is the kind of quota. Release 0.1 writes no store, and
/// ignores it.
const LOCAL_BIT: u32 = 8;
const GENERATION_BIT: u32 = 16;
const STORE_BIT: u32 = 32;

pub(super) struct Record<'a> {
    pub name: &'a str,
    pub quota: Quota,
    pub key: Key,
    pub held: Held,
    pub cost: Cost,
    pub home: Home,
    /// Without its lifetime.
    pub term: Term,
}

pub(super) fn write<'a>(charges: impl Iterator<Item = (&'a Item, Held)> + Clone) -> Vec<u8> {
    let is_version_1 = charges.clone().all(|(item, _)| item.entry.quota().kind.is_algorithm());
    let mut bytes = vec![if is_version_1 { 1 } else { 2 }];
    charges.for_each(|(item, held)| write_record(item, held, &mut bytes));
    bytes
}

fn write_record(item: &Item, Held { cost, mark }: Held, bytes: &mut Vec<u8>) {
    let Quota { limit, burst, period, kind } = item.entry.quota();
    let Cost { estimates, flat, .. } = item.cost;
    let name = item.entry.name().as_bytes();
    let flags = u64::from(mark.store.0) << STORE_BIT
        | u64::from(mark.generation) << GENERATION_BIT
        | u64::from(item.home == Home::Local) << LOCAL_BIT
        | u64::from(kind.number());
    let words: [u64; WORDS] =
        [limit, burst, period, cost, mark.time, estimates, flat, flags, name.len() as u64];
    bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
    bytes.extend(name);
    bytes.extend(&*item.entry.key.encoded());
    if !kind.is_algorithm() {
        let text = item.entry.quota().to_string();
        bytes.extend(item.entry.term.id.to_le_bytes());
        bytes.push(text.len() as u8);
        bytes.extend(text.as_bytes());
    }
}

/// What follows the version, if that is one that we know.
pub(super) fn records(bytes: &[u8]) -> Option<&[u8]> {
    if let [1 | 2, records @ ..] = bytes { Some(records) } else { None }
}

/// Takes a record from the start of `rest`.
pub(super) fn read<'a>(rest: &mut &'a [u8]) -> Option<Record<'a>> {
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
        cost: Cost { total: cost, estimates, flat },
        home: if flags >> LOCAL_BIT & 1 == 1 { Home::Local } else { Home::Store },
        term,
    })
}

fn read_text(rest: &mut &[u8]) -> Option<(Quota, Term)> {
    let id = u64::from_le_bytes(rest.split_off(..size_of::<u64>())?.try_into().ok()?);
    let len = *rest.split_off_first()?;
    let quota = str::from_utf8(rest.split_off(..usize::from(len))?).ok()?.parse().ok()?;
    (id >> StoredCounter::VALUE_BITS == 0).then_some((quota, Term { id, lifetime: 0 }))
}
