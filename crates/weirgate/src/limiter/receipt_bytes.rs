//! Version 1 of a receipt's stored form: the version, and then a record for each counter.
//!
//! A record is nine little-endian words, the limiter's name and the encoded key. The words are the
//! limit, the burst, the period, the cost, the mark's time, the estimates, the flat cost, the flags
//! and the length of the name.

use std::time::Duration;

use super::item::{Cost, Home, Item};
use crate::algorithm::{Held, Mark, StoreId, TIME_BITS};
use crate::{Algorithm, Key, Quota};

pub(super) const VERSION: u8 = 1;
const WORDS: usize = 9;

/// Where the flags have what. The lowest byte is the algorithm. Release 0.1 writes no store, and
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
}

pub(super) fn write(item: &Item, Held { cost, mark }: Held, bytes: &mut Vec<u8>) {
    let Quota { limit, burst, period, algorithm } = item.entry.quota();
    let Cost { estimates, flat, .. } = item.cost;
    let name = item.entry.name().as_bytes();
    let flags = u64::from(mark.store.0) << STORE_BIT
        | u64::from(mark.generation) << GENERATION_BIT
        | u64::from(item.home == Home::Local) << LOCAL_BIT
        | algorithm as u64;
    let words: [u64; WORDS] =
        [limit, burst, period, cost, mark.time, estimates, flat, flags, name.len() as u64];
    bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
    bytes.extend(name);
    bytes.extend(&*item.entry.key.encoded());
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

    let algorithm = *Algorithm::ALL.get(usize::from(flags as u8))?;
    let quota = Quota::new(limit, Duration::from_micros(period)).ok()?;
    let quota = quota.with_burst(burst).ok()?.with_algorithm(algorithm);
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
    })
}
