//! A check whose counters are all in memory.
//!
//! Memory cannot fail or keep us waiting, and all its stores can be locked together. So such a check
//! is one step, with nothing to take back, and it borrows all that it needs. Any other check gets
//! `None` here, and takes a [run](super::run).

use super::quotas::InForce;
use super::report::{self, Judged};
use super::settings::Settings;
use crate::aside::aside;
use crate::decision::Standings;
use crate::store::memory::{CheckOf, apply_together};
use crate::store::{INLINE, MOST_ENTRIES, NamedQuota};
use crate::{Decision, Key, MemoryStore, Standing};

/// One charge, borrowed.
pub(super) struct Ask<'a> {
    pub limiter: &'a Settings,
    pub quotas: InForce<'a>,
    pub key: &'a Key,
    pub cost: u64,
}

/// The first case: one charge on one counter.
#[inline(always)]
pub(super) fn check_one(
    limiter: &Settings,
    quotas: &[NamedQuota],
    key: &Key,
    cost: u64,
) -> Option<Standing> {
    let [named] = quotas else { return None };
    let counters = enforcing_memory(limiter)?.counters();
    let reading = counters.access(named, counters.fingerprint(key), CheckOf(cost)).apply();
    let standing = || Standing::new(&named.name, named.quota(), reading);
    if report::is_wanted(limiter) {
        report::single(limiter, *key, standing());
    }
    Some(standing())
}

/// Any list that fits in a batch, unless two of its charges are on one counter.
#[inline(always)]
pub(super) fn check_list(asks: &[Ask<'_>]) -> Option<Decision> {
    // It is the same code each time. With a bound that it knows, the compiler keeps it on the stack.
    match asks.iter().map(|ask| ask.quotas.len()).sum() {
        2 => check_counters::<2>(asks, 2),
        counters @ ..=INLINE => aside(|| check_counters::<INLINE>(asks, counters)),
        counters @ ..=MOST_ENTRIES => aside(|| check_counters::<MOST_ENTRIES>(asks, counters)),
        _ => None,
    }
}

#[inline(always)]
fn check_counters<const MOST: usize>(asks: &[Ask<'_>], counters: usize) -> Option<Decision> {
    let mut standings = Standings::for_charges(asks.len());
    let first = asks.first()?;
    let mut accesses = [enforcing_memory(first.limiter)?.counters().placeholder(first.quotas.first()?); MOST];
    let mut next = 0;
    for (charge, ask) in asks.iter().enumerate() {
        let store = enforcing_memory(ask.limiter)?.counters();
        let key = store.fingerprint(ask.key);
        let of_earlier_charges = next;
        for named in ask.quotas.iter() {
            let access = store.access(named, key, CheckOf(ask.cost));
            for earlier in &accesses[..of_earlier_charges] {
                if earlier.is_same_counter(&access) {
                    return None;
                }
            }
            accesses[next] = access;
            standings.link(charge, next);
            next += 1;
        }
    }
    let accesses = &accesses[..counters];
    apply_together::<MOST, _>(accesses, |access, reading, _| {
        standings.push(Standing::new(&access.named.name, access.named.quota(), reading));
    });

    let decision = Decision::combine(standings, false, None);
    if asks.iter().any(|ask| report::is_wanted(ask.limiter)) {
        let judged = asks.iter().flat_map(|ask| {
            std::iter::repeat_n(Judged { limiter: ask.limiter, key: ask.key }, ask.quotas.len())
        });
        report::list(&decision, judged);
    }
    Some(decision)
}

/// A shadow is judged in a step of its own, after the others.
#[inline(always)]
fn enforcing_memory(limiter: &Settings) -> Option<&MemoryStore> {
    limiter.memory.as_ref().filter(|_| !limiter.shadow)
}
