//! Charges whose counters are all in memory.
//!
//! Memory cannot fail or keep us waiting, and all its stores can be locked together. So such a charge
//! is one step, with nothing to roll back and nothing to allocate.
//!
//! Each function returns `None` if the charge is not its kind, and has then charged nothing. What none of
//! them takes is a [transaction](super::transaction): shadows, money, and keys that are banned or paused, or have
//! just earned a ban.

use std::hint::cold_path;
use std::sync::Arc;

use smallvec::SmallVec;

use super::item::{Cost, Location};
use super::part::{self, Part, PartList};
use super::permit::{Draft, Permit};
use super::refusal::Refusal;
use super::report::{self, LimiterKey};
use super::reservation::{Reservation, Reservations};
use super::settings::{Path, Settings};
use crate::algorithm::{Cause, CounterState, Held, Mark, Term, Window, slots};
use crate::aside::aside;
use crate::decision::Statuses;
use crate::quota::Kind;
use crate::reused::Reused;
use crate::store::memory::{Access, CheckOf, Counters, Fingerprint, apply_all, try_check_pair};
use crate::store::{INLINE, MAX_ENTRIES, NamedQuota};
use crate::{Decision, Key, Quota, QuotaStatus};

/// One part of a charge, with its quotas looked up.
struct Request<'a> {
    limiter: &'a Settings,
    quotas: &'a [NamedQuota],
    key: &'a Key,
    cost: u64,
}

/// Checks one counter. Its decision needs no list, so it can stay in registers.
#[inline(always)]
pub(super) fn check_one(
    limiter: &Settings,
    quotas: &[NamedQuota],
    key: &Key,
    cost: u64,
) -> Option<QuotaStatus> {
    let [named] = quotas else { return None };
    check_counter(limiter, counters_for(limiter, key)?, named, key, cost)
}

/// The same for a limiter that records usage.
#[inline]
pub(super) fn check_recorded(part: &Part<'_>) -> Option<QuotaStatus> {
    let Part { limiter, key, plan, .. } = part;
    let counters = counters_of(limiter)?;
    let derived = limiter.plan_of(key, plan, false);
    let [named] = &*limiter.quotas.under(derived.as_ref().unwrap_or(plan)) else { return None };
    if limiter.is_stopped(key) {
        return None;
    }
    check_counter(limiter, counters, named, key, part.cost())
}

#[inline(always)]
fn check_counter(
    limiter: &Settings,
    counters: &Arc<Counters>,
    named: &NamedQuota,
    key: &Key,
    cost: u64,
) -> Option<QuotaStatus> {
    let fingerprint = counters.fingerprint(key);
    let state = if named.is_plain {
        Access::new(counters, named, fingerprint, CheckOf(cost)).apply()
    } else {
        aside(move || check_calendar(counters, named, fingerprint, cost))?
    };
    conclude_one(limiter, named, key, state)
}

/// The same for a permit, unless the quota is a calendar or a concurrency limit.
#[inline(always)]
pub(super) fn acquire_one(part: &Part<'_>) -> Option<Result<Permit, Refusal>> {
    let Part { limiter, key, .. } = part;
    let [named] = &*part.quotas() else { return None };
    needs_no_term(named)?;
    let counters = counters_for(limiter, key)?;
    let access = Access::new(counters, named, counters.fingerprint(key), CheckOf(part.cost()));
    let (state, mark) = access.apply_with_mark();
    let status = conclude_one(limiter, named, key, state)?;
    if !state.has_room() {
        return Some(Err(Refusal::new(Decision::single(status))));
    }
    let mut draft = Draft::default();
    reserve(draft.reservations(), part, true, named.quota(), mark, Term::default());
    Some(Ok(draft.admit(Decision::single(status))))
}

/// Takes a slot of a limiter that has `auto` and nothing else, while there is room.
pub(super) fn acquire_slot(part: &Part<'_>) -> Option<Permit> {
    let Part { limiter, key, weight, .. } = part;
    let (pool, memory) = limiter.pool.as_ref().zip(limiter.memory.as_ref())?;
    let [named] = &*part.quotas() else { return None };
    if !named.quota().is_unlimited()
        || limiter.shadow
        || limiter.recorder.is_some()
        || memory.counters().may_have_record(key)
    {
        return None;
    }
    let mut draft = Draft::default();
    draft.add_share(pool.take_if_open(*key, (*weight).into())?);
    let status = conclude_one(limiter, named, key, CounterState::new(named.quota().burst, 0, 0))?;
    Some(draft.admit(Decision::single(status)))
}

#[inline(always)]
fn conclude_one(
    limiter: &Settings,
    named: &NamedQuota,
    key: &Key,
    state: CounterState,
) -> Option<QuotaStatus> {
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
fn check_calendar(
    counters: &Arc<Counters>,
    named: &NamedQuota,
    key: Fingerprint,
    cost: u64,
) -> Option<CounterState> {
    if named.quota().is_money() {
        return None;
    }
    let likely = Term { id: named.last_window_start(), lifetime: 0 };
    let access = Access::new(counters, named, key, (CheckOf(cost), likely));
    let time = counters.clock().micros();
    let window = named.window_at(counters.clock().to_unix(time))?;
    Some(window.correct(access.with_term(key, window.term_in_memory()).apply_at(time)))
}

/// Checks one unit against all the limiter's quotas. The caller makes the decision, since a pointer is
/// quicker to return.
#[inline(always)]
pub(super) fn check_key(limiter: &Settings, key: &Key) -> Option<Reused<Statuses>> {
    counters_for(limiter, key)?;
    check_list(&[Request { limiter, quotas: &limiter.quotas.without_plan(), key, cost: 1 }])
}

/// Checks any parts that fit in a batch, unless two of them are on one counter.
pub(super) fn check_parts(parts: &[Part<'_>]) -> Option<Reused<Statuses>> {
    match parts {
        [first, second] if has_no_record(first) && has_no_record(second) => {
            check_list(&[request(first, &first.quotas()), request(second, &second.quotas())])
        }
        _ if !parts.iter().all(has_no_record) => None,
        [part] => check_list(&[request(part, &part.quotas())]),
        parts => with_requests(parts, check_list),
    }
}

/// The same for keys that may be in the registry.
pub(super) fn check_with_overrides(parts: &[Part<'_>]) -> Option<Reused<Statuses>> {
    if parts.iter().all(has_no_record) {
        return None;
    }
    with_requests(&overridden(parts, false)?, check_list)
}

/// The same for a permit, with its concurrency slots.
pub(super) fn acquire_parts(parts: &[Part<'_>]) -> Option<Result<Permit, Refusal>> {
    if parts.iter().all(has_no_record) {
        acquire_list(parts)
    } else {
        acquire_list(&overridden(parts, true)?)
    }
}

#[inline(always)]
fn has_no_record(part: &Part<'_>) -> bool {
    counters_for(&part.limiter, &part.key).is_some()
}

/// The parts under their keys' overrides. `None` if a key is banned or paused.
#[inline(never)]
fn overridden<'a>(parts: &[Part<'a>], holds_slots: bool) -> Option<PartList<'a>> {
    parts.iter().try_for_each(|part| counters_of(&part.limiter).map(drop))?;
    let mut parts = PartList::from(parts);
    for Part { limiter, key, plan, .. } in &mut parts {
        if limiter.is_stopped(key) {
            return None;
        }
        if let Some(derived) = limiter.plan_of(key, plan, holds_slots) {
            *plan = derived;
        }
    }
    Some(parts)
}

#[inline(always)]
fn check_list(requests: &[Request<'_>]) -> Option<Reused<Statuses>> {
    let mut statuses = Statuses::for_charges(requests.len());
    if check_two(requests, &mut statuses).is_none() {
        charge_many(requests, false, &mut statuses, |_, _, _, _| {})?;
    }
    conclude(requests, statuses)
}

fn acquire_list(parts: &[Part<'_>]) -> Option<Result<Permit, Refusal>> {
    with_requests(parts, |requests| {
        let mut statuses = Statuses::for_charges(requests.len());
        let mut draft = Draft::default();
        let reservations = draft.reservations();
        charge_many(requests, true, &mut statuses, |at, quota, mark, term| {
            let is_estimate = part::is_estimate(parts, at);
            reserve(reservations, &parts[at], is_estimate, quota, mark, term);
        })?;
        if statuses.is_refusal() {
            reservations.clear();
        }
        Some(draft.decide(Decision::of_list(conclude(requests, statuses)?)))
    })
}

#[inline(always)]
fn conclude(requests: &[Request<'_>], statuses: Reused<Statuses>) -> Option<Reused<Statuses>> {
    let mut is_reported = false;
    for request in requests {
        if request.limiter.bans_for_refusals() && statuses.is_refusal() {
            return None;
        }
        is_reported |= report::is_wanted(request.limiter);
    }
    if is_reported { report_all(requests, statuses) } else { Some(statuses) }
}

/// Two quotas of one part, or two parts with one quota each.
#[inline(always)]
fn check_two(requests: &[Request<'_>], statuses: &mut Statuses) -> Option<()> {
    let [first, second] = match requests {
        [request] if let [one, other] = request.quotas => {
            needs_no_term(one)?;
            needs_no_term(other)?;
            let counters = counters_of(request.limiter)?;
            let key = counters.fingerprint(request.key);
            let check = CheckOf(request.cost);
            [Access::new(counters, one, key, check), Access::new(counters, other, key, check)]
        }
        [one, other] => [lone_access(one)?, lone_access(other)?],
        _ => return None,
    };
    let [first_state, second_state] = try_check_pair(first, second)?;
    push_status(statuses, first.named, first_state);
    push_status(statuses, second.named, second_state);
    Some(())
}

#[inline(always)]
fn lone_access<'a>(request: &Request<'a>) -> Option<Access<'a, CheckOf>> {
    let [named] = request.quotas else { return None };
    needs_no_term(named)?;
    let counters = counters_of(request.limiter)?;
    Some(Access::new(counters, named, counters.fingerprint(request.key), CheckOf(request.cost)))
}

#[inline(always)]
fn needs_no_term(named: &NamedQuota) -> Option<()> {
    named.is_plain.then_some(())
}

/// `each` gets the position of each counter's request, and what a reservation of that counter needs.
#[inline(never)]
fn charge_many(
    requests: &[Request<'_>],
    holds_slots: bool,
    statuses: &mut Statuses,
    mut each: impl FnMut(usize, Quota, Mark, Term),
) -> Option<()> {
    let mut accesses: SmallVec<[Access<'_, (CheckOf, Term)>; INLINE]> = SmallVec::new();
    let mut origins: SmallVec<[(usize, Option<Window>); INLINE]> = SmallVec::new();
    for (at, request) in requests.iter().enumerate() {
        let counters = counters_of(request.limiter)?;
        let key = counters.fingerprint(request.key);
        for named in request.quotas {
            let (window, task) = match named.quota().kind {
                _ if named.quota().is_money() => return None,
                Kind::Calendar(_) => {
                    let window = named.window_at(counters.clock().unix_micros())?;
                    (Some(window), (CheckOf(request.cost), window.term_in_memory()))
                }
                Kind::Concurrency => {
                    (None, (CheckOf(1), holds_slots.then(slots::holder_in_memory)?))
                }
                _ => (None, (CheckOf(request.cost), Term::default())),
            };
            let access = Access::new(counters, named, key, task);
            let needs_merging = accesses.iter().any(|other| other.is_same_counter(&access));
            if needs_merging || accesses.len() == MAX_ENTRIES {
                return None;
            }
            statuses.link(at, accesses.len());
            accesses.push(access);
            origins.push((at, window));
        }
    }
    let mut origins = origins.iter();
    apply_all(&accesses, |access, state, mark| {
        let Some(&(at, window)) = origins.next() else { return };
        push_status(statuses, access.named, window.map_or(state, |window| window.correct(state)));
        each(at, access.named.quota(), mark, access.term());
    });
    Some(())
}

#[inline(always)]
fn counters_of(limiter: &Settings) -> Option<&Arc<Counters>> {
    match &limiter.memory {
        Some(memory) if limiter.path != Path::Transaction => Some(memory.counters()),
        _ => {
            cold_path();
            None
        }
    }
}

/// The same, unless the limiter records usage, or the registry may have something on `key`.
#[inline(always)]
fn counters_for<'a>(limiter: &'a Settings, key: &Key) -> Option<&'a Arc<Counters>> {
    match &limiter.memory {
        Some(memory) if limiter.path == Path::Inline && !memory.counters().may_have_record(key) => {
            Some(memory.counters())
        }
        _ => {
            cold_path();
            None
        }
    }
}

#[inline(always)]
fn with_requests<T>(parts: &[Part<'_>], decide: impl FnOnce(&[Request<'_>]) -> T) -> T {
    let mut quotas: SmallVec<[_; INLINE]> = SmallVec::new();
    parts.iter().for_each(|part| quotas.push(part.quotas()));
    let mut requests: SmallVec<[_; INLINE]> = SmallVec::new();
    parts.iter().zip(&quotas).for_each(|(part, quotas)| requests.push(request(part, quotas)));
    decide(&requests)
}

#[inline(always)]
fn request<'a>(part: &'a Part<'_>, quotas: &'a [NamedQuota]) -> Request<'a> {
    Request { limiter: &part.limiter, quotas, key: &part.key, cost: part.cost() }
}

#[inline(always)]
fn reserve(
    reservations: &mut Reservations,
    part: &Part<'_>,
    is_estimate: bool,
    quota: Quota,
    mark: Mark,
    term: Term,
) {
    let mut cost = Cost::default();
    cost.add(quota, part, is_estimate);
    let (limiter, held) = (part.limiter.to_arc(), Held { cost: cost.total, mark });
    reservations.push(
        #[inline(always)]
        || Reservation::new(limiter, part.key, quota, held, cost, term, Location::Store),
    );
}

#[inline(always)]
fn status(named: &NamedQuota, state: CounterState) -> QuotaStatus {
    QuotaStatus::new(&named.name, named.quota(), state)
}

#[inline(always)]
fn push_status(statuses: &mut Statuses, named: &NamedQuota, state: CounterState) {
    statuses.push_state(&named.name, &named.prepared.quota, state);
}

fn report_all(requests: &[Request<'_>], statuses: Reused<Statuses>) -> Option<Reused<Statuses>> {
    let limiter_key = requests.iter().flat_map(|&Request { limiter, key, quotas, .. }| {
        std::iter::repeat_n(LimiterKey { limiter, key }, quotas.len())
    });
    let decision = Decision::of_list(statuses);
    report::list(&decision, limiter_key);
    decision.into_list()
}
