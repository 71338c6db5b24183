//! Starting a charge that the inlined fast path has not taken.

use std::future::pending;
use std::pin::pin;

use futures_util::future::{FusedFuture, FutureExt};

use super::part::{self, Part};
use super::permit::{Draft, Permit};
use super::refusal::Refusal;
use super::reservation::{Reservations, Settlement};
use super::shape::Wait;
use super::transaction::{Caller, Transaction};
use super::{delay, fast_path, offences, pace, pool, tally};
use crate::quota::MAX_PERIOD;
use crate::store::StoreError;
use crate::{Decision, Pending, Quota, clock};

pub(super) fn check(parts: &[Part<'_>], wait: Wait) -> Pending<Decision> {
    if !tally::is_wanted(parts) {
        return decide(parts, wait);
    }
    if let ([part], Wait::Never) = (parts, wait)
        && let Some(status) = fast_path::check_recorded(part)
    {
        let decision = Decision::single(status);
        tally::record_check(part, &decision);
        return Pending::ready(decision);
    }
    and_then(parts, wait, decide(parts, wait), |parts, decision| {
        parts.iter().for_each(|part| tally::record_check(part, decision));
    })
}

/// Passes the result to `record`, also if the caller leaves while a charge is made that will stand.
fn and_then<T: Send + 'static>(
    parts: &[Part<'_>],
    wait: Wait,
    result: Pending<T>,
    record: fn(&[Part<'_>], &T),
) -> Pending<T> {
    let later = match result.now() {
        Ok(value) => {
            record(parts, &value);
            return Pending::ready(value);
        }
        Err(later) => later,
    };
    let owned = part::to_static(parts);
    let recorded = later.map(move |value| {
        record(&owned, &value);
        value
    });
    if wait == Wait::Never && !has_pool(parts) { recorded.unstoppable() } else { recorded }
}

fn decide(parts: &[Part<'_>], wait: Wait) -> Pending<Decision> {
    if wait == Wait::Never
        && let Some(list) = fast_path::check_with_overrides(parts)
    {
        return Pending::ready(Decision::of_list(list));
    }
    if has_pool(parts) {
        let acquired = share(part::to_static(parts), wait, Caller::CannotHoldSlot, pending::<()>());
        return Pending::later(async move {
            match acquired.await {
                Ok(permit) => permit.decision().clone(),
                Err(refusal) => refusal.decision().clone(),
            }
        });
    }
    if parts.iter().any(|part| part.limiter.bans_for_kept_charges()) {
        return charge(parts, wait, Caller::CannotHoldSlot, keep).then(|counted| counted);
    }
    charge(parts, wait, Caller::CannotHoldSlot, |transaction| transaction.report())
}

/// A check cannot be refunded, so it counts towards a ban before its decision is given.
fn keep(transaction: Transaction) -> Pending<Decision> {
    let decision = transaction.report();
    Reservations::settle_now(transaction, Settlement::Keep).map(|_| decision)
}

pub(super) fn acquire(parts: &[Part<'_>], wait: Wait) -> Pending<Result<Permit, Refusal>> {
    if tally::is_wanted(parts) {
        and_then(parts, wait, admit(parts, wait), tally::attach)
    } else {
        admit(parts, wait)
    }
}

fn admit(parts: &[Part<'_>], wait: Wait) -> Pending<Result<Permit, Refusal>> {
    if wait == Wait::Never
        && let Some(acquired) = fast_path::acquire_parts(parts)
    {
        return Pending::ready(acquired);
    }
    if let [part] = parts
        && let Some(permit) = fast_path::acquire_slot(part)
    {
        return Pending::ready(Ok(permit));
    }
    if has_pool(parts) {
        return Pending::later(share(
            part::to_static(parts),
            wait,
            Caller::CanHoldSlot,
            pending::<()>(),
        ));
    }
    charge(parts, wait, Caller::CanHoldSlot, into_permit)
}

pub(super) fn acquire_unless(
    parts: Vec<Part<'static>>,
    give_up: impl Future,
) -> impl Future<Output = Result<Permit, Refusal>> {
    let recorded = tally::is_wanted(&parts).then(|| parts.clone());
    share(parts, Wait::Delay, Caller::CanHoldSlot, give_up)
        .inspect(move |acquired| recorded.iter().for_each(|parts| tally::attach(parts, acquired)))
}

fn has_pool(parts: &[Part<'_>]) -> bool {
    parts.iter().any(|part| part.limiter.pool.is_some())
}

/// Passes the quotas, and then the capacities if there are any. Both waits count towards one deadline.
#[expect(clippy::manual_async_fn, reason = "each waiting request would hold its arguments twice")]
fn share(
    parts: Vec<Part<'static>>,
    wait: Wait,
    caller: Caller,
    give_up: impl Future,
) -> impl Future<Output = Result<Permit, Refusal>> {
    async move {
        let clock = parts[0].limiter.store.clock();
        let began = clock.micros();
        let mut give_up = pin!(give_up.fuse());
        first_syncs(&parts).await;
        let transaction = match wait {
            Wait::Pace(max_wait) => Box::pin(pace::wait(&parts, caller, max_wait)).await,
            _ if parts.iter().any(|part| part.max_delay > 0) => {
                Box::pin(delay::wait(&parts, caller, give_up.as_mut())).await
            }
            _ => pace::try_once(&parts, caller, None).await,
        };
        if give_up.is_terminated() {
            return into_permit(transaction);
        }
        if !has_pool(&parts) || !transaction.is_admitted() {
            return conclude(transaction, into_permit).await;
        }
        let transaction = match parts.iter().any(|part| part.limiter.shadow) {
            true => conclude(transaction, |transaction| transaction).await,
            false => transaction,
        };
        let wait_left = |part: &Part<'_>| {
            let own = match wait {
                Wait::Pace(max_wait) => clock::micros(max_wait).min(MAX_PERIOD),
                _ if part.max_delay > 0 => part.max_delay,
                _ => return None,
            };
            Some((began + own).saturating_sub(clock.micros()))
        };
        pool::admit(&parts, transaction, wait_left, give_up).await
    }
}

pub(super) fn early_refusal(parts: Vec<Part<'static>>) -> Pending<Option<Refusal>> {
    Pending::later(async move {
        let transaction = delay::refusal(&parts).await?;
        Some(conclude(transaction, |transaction| Refusal::new(transaction.report())).await)
    })
}

pub(super) fn peek(parts: &[Part<'_>]) -> Pending<Decision> {
    with_registries(parts, |parts| Transaction::peek(parts).finish(|done| done.decision()))
}

pub(super) fn spend(parts: &[Part<'_>]) -> Pending<Decision> {
    pool::correct(parts, Transaction::spend);
    parts.iter().for_each(|part| tally::record_correction(part, false));
    let spent = with_registries(parts, |parts| {
        Transaction::spend(parts).finish(Transaction::refusing_overdrafts)
    });
    spent.then(|transaction| transaction.finish(|done| done.report())).unstoppable()
}

pub(super) fn refund(parts: &[Part<'_>]) -> Pending<Decision> {
    pool::correct(parts, Transaction::refund);
    parts.iter().for_each(|part| tally::record_correction(part, true));
    with_registries(parts, |parts| Transaction::refund(parts).finish(|done| done.decision()))
}

pub(super) fn remove_ban(parts: Vec<Part<'static>>) -> Pending<Result<bool, StoreError>> {
    let Part { limiter, key, .. } = parts[0].clone();
    let removed = limiter.registry().sync().then(move |synced| {
        if !limiter.registry().remembers_ban(limiter.quotas.name(), &key) {
            return Pending::ready(synced.map(|()| false));
        }
        // In this order, or a request in between would earn a new ban.
        let reset =
            Transaction::reset(&parts, Quota::can_earn_ban).finish(Transaction::into_result);
        reset.then(move |reset| match reset {
            Ok(()) => limiter.registry().forget_ban(limiter.quotas.name(), &key),
            Err(error) => Pending::ready(Err(error)),
        })
    });
    removed.unstoppable()
}

fn into_permit(transaction: Transaction) -> Result<Permit, Refusal> {
    let (decision, mut draft) = (transaction.report(), Draft::default());
    draft.reservations().add(transaction.items());
    draft.decide(decision)
}

/// Makes the charges through their stores, and gives the finished transaction to `output`.
fn charge<T: Send + 'static>(
    parts: &[Part<'_>],
    wait: Wait,
    caller: Caller,
    output: fn(Transaction) -> T,
) -> Pending<T> {
    if wait == Wait::Never {
        return with_registries(parts, move |parts| {
            let transaction = Transaction::check(parts, caller);
            if parts.iter().any(|part| part.limiter.bans_for_refusals()) {
                let finished = transaction.finish(|finished| finished);
                finished.then(offences::ban_refused).map(output).unstoppable()
            } else {
                transaction.finish(output)
            }
        });
    }
    let parts = part::to_static(parts);
    Pending::later(async move {
        first_syncs(&parts).await;
        let transaction = match wait {
            Wait::Pace(max_wait) => pace::wait(&parts, caller, max_wait).await,
            _ => delay::wait(&parts, caller, pending::<()>()).await,
        };
        conclude(transaction, output).await
    })
}

/// Starts any ban that a finished transaction has earned, and gives the transaction to `output`.
fn conclude<T: Send + 'static>(
    transaction: Transaction,
    output: fn(Transaction) -> T,
) -> Pending<T> {
    offences::ban_refused(transaction).map(output).unstoppable()
}

/// Calls `start` once this process knows the stored bans and overrides. Only its first calls have to wait.
fn with_registries<T: Send + 'static>(
    parts: &[Part<'_>],
    start: impl FnOnce(&[Part<'_>]) -> Pending<T> + Send + 'static,
) -> Pending<T> {
    match first_syncs(parts).now() {
        Ok(()) => start(parts),
        Err(syncs) => {
            let parts = part::to_static(parts);
            syncs.then(move |()| start(&parts)).in_background()
        }
    }
}

fn first_syncs(parts: &[Part<'_>]) -> Pending<()> {
    let syncs = parts.iter().filter_map(|part| part.limiter.registry.get()?.first_sync());
    syncs.fold(Pending::ready(()), |earlier, next| earlier.then(|()| next))
}
