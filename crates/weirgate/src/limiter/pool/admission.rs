//! Takes a request that has passed its quotas through the pools of its limiters.

use std::pin::Pin;
use std::sync::Arc;

use smallvec::SmallVec;
use weirgate_capacity::Request;

use super::Pool;
use super::entry::{Entry, Foreseen, Started, Stopped};
use crate::algorithm::CounterState;
use crate::limiter::part::{self, Part};
use crate::limiter::permit::{Draft, Permit};
use crate::limiter::refusal::Refusal;
use crate::limiter::report::{self, LimiterKey};
use crate::limiter::reservation::Settlement;
use crate::limiter::transaction::Transaction;
use crate::quota::{MAX_PERIOD, SECOND};
use crate::{Decision, Quota, QuotaStatus, Reason, clock};

/// Refunds its charges when it is dropped, as it is when the request is shed or its caller leaves.
#[derive(Default)]
struct Provisional(Draft);

impl Drop for Provisional {
    fn drop(&mut self) {
        drop(self.0.reservations().settle(Settlement::Refund).send());
    }
}

/// `transaction` has admitted `parts`. `wait_left` gives the microseconds that a part may still wait, if it has
/// a deadline of its own.
pub(in crate::limiter) async fn admit(
    parts: &[Part<'_>],
    mut transaction: Transaction,
    wait_left: impl Fn(&Part<'_>) -> Option<u64>,
    mut give_up: Pin<&mut impl Future>,
) -> Result<Permit, Refusal> {
    let mut held = Provisional::default();
    held.0.reservations().add(transaction.items());
    for (at, pool) in in_order(parts) {
        let part = &parts[at];
        let allowed = clock::micros(pool.capacity.max_delay()).min(MAX_PERIOD);
        let own_wait = wait_left(part);
        let request = Request {
            client: part.key,
            weight: part.weight.into(),
            cost: if pool.is_concurrency() { 1 } else { part.cost() },
            max_wait: own_wait.unwrap_or(allowed),
            may_be_held: own_wait.is_none() && pool.capacity.max_delay.is_none(),
        };
        if request.cost == 0 {
            continue;
        }
        let entry = Entry { pool, request, max_waiters: part.limiter.max_waiters };
        let started = if part.limiter.shadow {
            let (foreseen, started) = Box::pin(entry.foresee()).await;
            match foreseen {
                Foreseen::Start => {}
                Foreseen::Delay => held.0.note_shadow_delay(part.limiter.quotas.name()),
                Foreseen::Shed => transaction.refuse_in_shadow(&part.limiter, SECOND),
            }
            started
        } else {
            match entry.enter(give_up.as_mut()).await {
                Ok(started) => Some(started),
                Err(stopped) => return Err(refuse(part, &stopped)),
            }
        };
        let Some(Started { share, charged }) = started else { continue };
        if let Some(mut charged) = charged {
            charged.settle_like(part::is_estimate(parts, at), part.has_cost);
            held.0.reservations().add(charged.items());
        }
        held.0.add_share(share);
    }
    Ok(std::mem::take(&mut held.0).admit(transaction.report()))
}

/// Nobody holds a slot while waiting for units, and all take their slots in one order.
fn in_order<'a>(parts: &'a [Part<'_>]) -> SmallVec<[(usize, &'a Arc<Pool>); 2]> {
    let with_pool = |(at, part): (usize, &'a Part<'_>)| Some((at, part.limiter.pool.as_ref()?));
    let mut pools: SmallVec<[_; 2]> = parts.iter().enumerate().filter_map(with_pool).collect();
    pools.sort_by_key(|(_, pool)| {
        (pool.is_concurrency(), pool.counter.is_none(), Arc::as_ptr(pool))
    });
    // A request takes one slot, however many of its keys a limiter counts.
    pools.dedup_by(|(_, one), (_, other)| one.is_concurrency() && Arc::ptr_eq(one, other));
    pools
}

/// The client's own quotas had room and were not charged, so the decision shows none of them.
fn refuse(part: &Part<'_>, &Stopped { reason, wait }: &Stopped) -> Refusal {
    let state = match reason {
        Reason::CostTooHigh => CounterState::new(0, 0, 0).cost_too_high(),
        _ => CounterState::new(0, wait, wait),
    };
    let status = QuotaStatus::new(part.limiter.quotas.name(), Quota::UNLIMITED, state);
    let decision = Decision::single(status).refused_for(reason);
    report::list(&decision, std::iter::once(LimiterKey { limiter: &part.limiter, key: &part.key }));
    Refusal::new(decision)
}

/// Makes a charge that needs no room, or a refund, in the capacities over time too.
pub(in crate::limiter) fn correct(parts: &[Part<'_>], correction: fn(&[Part<'_>]) -> Transaction) {
    for part in parts {
        let Some(pool) = part.limiter.pool.as_ref().filter(|pool| !pool.is_concurrency()) else {
            continue;
        };
        let own = pool.counter.iter().map(|counter| counter.part(pool.key, part.cost(), true));
        own.for_each(|own| drop(correction(&[own]).finish(drop)));
    }
}
