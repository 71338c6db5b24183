//! A check whose counters are all in memory.
//!
//! Memory cannot fail or keep us waiting, and all its stores can be locked together. So such a check
//! is one step, with nothing to take back, and it borrows all that it needs. Any other check gets
//! `None` here, and takes a [run](super::run).

use smallvec::SmallVec;

use super::quotas::InForce;
use super::report::{self, Judged};
use super::settings::Settings;
use crate::algorithm::Operation;
use crate::decision::Standings;
use crate::store::memory::{Access, apply_together};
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
    let reading = counters.access(named, counters.fingerprint(key), Operation::Check(cost)).apply();
    let standing = || Standing::new(&named.name, named.quota(), reading);
    if report::is_wanted(limiter) {
        report::single(limiter, *key, standing());
    }
    Some(standing())
}

#[inline(always)]
pub(super) fn check_list(asks: &[Ask<'_>]) -> Option<Decision> {
    let mut accesses: SmallVec<[Access<'_>; INLINE]> = SmallVec::new();
    for ask in asks {
        let counters = enforcing_memory(ask.limiter)?.counters();
        let key = counters.fingerprint(ask.key);
        let of_other_charges = accesses.len();
        for named in ask.quotas.iter() {
            let access = counters.access(named, key, Operation::Check(ask.cost));
            let needs_merging =
                accesses[..of_other_charges].iter().any(|other| other.is_same_counter(&access));
            if needs_merging || accesses.len() == MOST_ENTRIES {
                return None;
            }
            accesses.push(access);
        }
    }

    let mut standings = Standings::for_charges(asks.len());
    apply_together(&accesses, |access, reading, _| {
        standings.push(Standing::new(&access.named.name, access.named.quota(), reading));
    });
    if asks.len() > 1 {
        for (standing, (charge, _)) in each_counter(asks).enumerate() {
            standings.link(charge, standing);
        }
    }

    let decision = Decision::combine(standings, false, None);
    if asks.iter().any(|ask| report::is_wanted(ask.limiter)) {
        let judged =
            each_counter(asks).map(|(_, ask)| Judged { limiter: ask.limiter, key: ask.key });
        report::list(&decision, judged);
    }
    Some(decision)
}

/// A shadow is judged in a step of its own, after the others.
#[inline(always)]
fn enforcing_memory(limiter: &Settings) -> Option<&MemoryStore> {
    limiter.memory.as_ref().filter(|_| !limiter.shadow)
}

/// For each counter in turn, its charge and that charge's place in the list.
#[inline(always)]
fn each_counter<'a>(asks: &'a [Ask<'a>]) -> impl Iterator<Item = (usize, &'a Ask<'a>)> + Clone {
    asks.iter().enumerate().flat_map(|(at, ask)| std::iter::repeat_n((at, ask), ask.quotas.len()))
}
