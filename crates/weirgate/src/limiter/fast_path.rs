//! A plain check whose counters are all in memory.
//!
//! Memory cannot fail or keep us waiting, and all its stores can be locked together. So such a check
//! is one step, with nothing to take back, and it borrows all that it needs.
//!
//! A `try_` function returns `None` if the check is not its kind, and has then charged nothing. What
//! none of them takes goes through a [run](super::transaction), as do peeks, reservations, and keys
//! that have a ban, an override or a pause, or have just earned a ban.

use std::sync::Arc;

use smallvec::SmallVec;

use super::item::Item;
use super::report::{self, Judged};
use super::settings::Settings;
use crate::algorithm::{Cause, CounterState, Term, Window};
use crate::aside::aside;
use crate::decision::Statuses;
use crate::quota::Kind;
use crate::reused::Reused;
use crate::store::memory::{Access, CheckOf, Counters, Fingerprint, apply_all, try_check_pair};
use crate::store::{INLINE, MAX_ENTRIES, NamedQuota};
use crate::{Decision, Key, MemoryStore, QuotaStatus};

/// One charge, borrowed.
pub(super) struct Ask<'a> {
    pub limiter: &'a Settings,
    pub quotas: &'a [NamedQuota],
    pub key: &'a Key,
    pub cost: u64,
}

/// One charge on one counter. Its decision needs no list, so it can stay in registers.
#[inline(always)]
pub(super) fn try_one(
    limiter: &Settings,
    quotas: &[NamedQuota],
    key: &Key,
    cost: u64,
) -> Option<QuotaStatus> {
    let [named] = quotas else { return None };
    let counters = enforcing_memory(limiter, key)?.counters();
    let fingerprint = counters.fingerprint(key);
    let state = if named.quota().kind.is_algorithm() {
        Access::new(counters, named, fingerprint, CheckOf(cost)).apply()
    } else {
        aside(move || try_calendar(counters, named, fingerprint, cost))?
    };
    if state.cause == Cause::LimitReached && limiter.bans_for_refusals() {
        return None;
    }
    if report::is_wanted(limiter) {
        report::single(limiter, *key, status(named, state));
    }
    Some(status(named, state))
}

/// The window is most likely that of the last check, so its counter is fetched while the clock is read.
#[inline(always)]
fn try_calendar(
    counters: &Arc<Counters>,
    named: &NamedQuota,
    key: Fingerprint,
    cost: u64,
) -> Option<CounterState> {
    let likely = Term { id: named.last_window_start(), lifetime: 0 };
    let access = Access::new(counters, named, key, (CheckOf(cost), likely));
    let time = counters.clock().micros();
    let window = named.window_at(counters.clock().to_unix(time))?;
    Some(window.correct(access.with_term(key, window.term_in_memory()).apply_at(time)))
}

/// Any list that fits in a batch, unless two of its charges are on one counter. The caller makes the
/// decision, since a pointer is quicker to return.
#[inline(always)]
pub(super) fn try_list(asks: &[Ask<'_>]) -> Option<Reused<Statuses>> {
    let mut statuses = Statuses::for_charges(asks.len());
    if try_two(asks, &mut statuses).is_none() {
        try_many(asks, None, &mut statuses)?;
    }
    conclude(asks, statuses)
}

/// The same, for a caller that can hold places. If the list passes, `holder` has one in each quota in
/// flight.
pub(super) fn try_holding(asks: &[Ask<'_>], holder: Term) -> Option<Reused<Statuses>> {
    let mut statuses = Statuses::for_charges(asks.len());
    try_many(asks, Some(holder), &mut statuses)?;
    conclude(asks, statuses)
}

#[inline(always)]
fn conclude(asks: &[Ask<'_>], statuses: Reused<Statuses>) -> Option<Reused<Statuses>> {
    let mut is_reported = false;
    for ask in asks {
        if ask.limiter.bans_for_refusals() && statuses.is_refusal() {
            return None;
        }
        is_reported |= report::is_wanted(ask.limiter);
    }
    if is_reported { report_all(asks, statuses) } else { Some(statuses) }
}

/// Gives back a place that is held in memory.
pub(super) fn try_release(item: &Item) -> Option<()> {
    let Item { limiter, entry, .. } = item;
    let counters = limiter.memory.as_ref()?.counters();
    let task = (item.release(), entry.term);
    Access::new(counters, &entry.named, counters.fingerprint(&entry.key), task).apply();
    limiter.queues.nudge(&entry.key);
    Some(())
}

/// Two quotas of one charge, or two charges with one each.
#[inline(always)]
fn try_two(asks: &[Ask<'_>], statuses: &mut Statuses) -> Option<()> {
    let [first, second] = match asks {
        [ask] if let [one, other] = ask.quotas => {
            needs_no_term(one)?;
            needs_no_term(other)?;
            let counters = enforcing_memory(ask.limiter, ask.key)?.counters();
            let key = counters.fingerprint(ask.key);
            let check = CheckOf(ask.cost);
            [Access::new(counters, one, key, check), Access::new(counters, other, key, check)]
        }
        [one, other] => [lone_access(one)?, lone_access(other)?],
        _ => return None,
    };
    let [first_state, second_state] = try_check_pair(first, second)?;
    statuses.push(status(first.named, first_state));
    statuses.push(status(second.named, second_state));
    Some(())
}

#[inline(always)]
fn lone_access<'a>(ask: &Ask<'a>) -> Option<Access<'a, CheckOf>> {
    let [named] = ask.quotas else { return None };
    needs_no_term(named)?;
    let counters = enforcing_memory(ask.limiter, ask.key)?.counters();
    Some(Access::new(counters, named, counters.fingerprint(ask.key), CheckOf(ask.cost)))
}

#[inline(always)]
fn needs_no_term(named: &NamedQuota) -> Option<()> {
    named.quota().kind.is_algorithm().then_some(())
}

fn try_many(asks: &[Ask<'_>], holder: Option<Term>, statuses: &mut Statuses) -> Option<()> {
    let mut accesses: SmallVec<[Access<'_, (CheckOf, Term)>; INLINE]> = SmallVec::new();
    let mut windows: SmallVec<[Option<Window>; INLINE]> = SmallVec::new();
    for (charge, ask) in asks.iter().enumerate() {
        let counters = enforcing_memory(ask.limiter, ask.key)?.counters();
        let key = counters.fingerprint(ask.key);
        for named in ask.quotas {
            let (window, task) = match named.quota().kind {
                Kind::Calendar(_) => {
                    let window = named.window_at(counters.clock().unix_micros())?;
                    (Some(window), (CheckOf(ask.cost), window.term_in_memory()))
                }
                Kind::Concurrency => (None, (CheckOf(1), holder?)),
                _ => (None, (CheckOf(ask.cost), Term::default())),
            };
            let access = Access::new(counters, named, key, task);
            let needs_merging = accesses.iter().any(|other| other.is_same_counter(&access));
            if needs_merging || accesses.len() == MAX_ENTRIES {
                return None;
            }
            statuses.link(charge, accesses.len());
            accesses.push(access);
            windows.push(window);
        }
    }
    let mut windows = windows.iter();
    apply_all(&accesses, |access, state, _| {
        let window = windows.next().copied().flatten();
        statuses.push(status(access.named, window.map_or(state, |window| window.correct(state))));
    });
    Some(())
}

/// A shadow is judged in a step of its own, after the others.
#[inline(always)]
fn enforcing_memory<'a>(limiter: &'a Settings, key: &Key) -> Option<&'a MemoryStore> {
    let memory = limiter.memory.as_ref().filter(|_| !limiter.shadow)?;
    let is_watched =
        limiter.watch.as_ref().is_some_and(|watch| watch.may_apply(limiter.quotas.name(), key));
    (!is_watched).then_some(memory)
}

#[inline(always)]
fn status(named: &NamedQuota, state: CounterState) -> QuotaStatus {
    QuotaStatus::new(&named.name, named.quota(), state)
}

fn report_all(asks: &[Ask<'_>], statuses: Reused<Statuses>) -> Option<Reused<Statuses>> {
    let judged = asks.iter().flat_map(|ask| {
        std::iter::repeat_n(Judged { limiter: ask.limiter, key: ask.key }, ask.quotas.len())
    });
    let decision = Decision::of_list(statuses);
    report::list(&decision, judged);
    decision.into_list()
}
