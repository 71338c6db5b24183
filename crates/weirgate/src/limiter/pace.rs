//! Waiting until a charge is admitted.

use std::time::Duration;

use super::part::Part;
use super::queue::{Full, Waiter};
use super::reservation::{Reservations, Settlement};
use super::transaction::{Caller, Transaction};
use crate::background::Unstoppable;
use crate::{Clock, clock};

const MAX_CONCURRENT: u64 = 256;

/// Joins the wait queue of the first part's limiter and key, and checks again whenever there may be
/// room. Returns the last attempt.
pub(super) async fn wait(parts: &[Part<'_>], caller: Caller, max_wait: Duration) -> Transaction {
    let Part { limiter, key, .. } = &parts[0];
    if Transaction::check(parts, caller).is_final() {
        return try_once(parts, caller, None).await;
    }
    match limiter.queues.join(*key, limiter.max_waiters) {
        Ok(waiter) => wait_in_queue(parts, caller, waiter, limiter.store.clock(), max_wait).await,
        Err(Full { behind_others: false }) => try_once(parts, caller, None).await,
        Err(Full { behind_others: true }) => refuse_waiter(parts).await,
    }
}

async fn wait_in_queue(
    parts: &[Part<'_>],
    caller: Caller,
    waiter: Waiter,
    clock: Clock,
    max_wait: Duration,
) -> Transaction {
    let deadline = clock.micros() + clock::micros(max_wait);
    while waiter.wait_until_ready(&clock, deadline).await {
        let transaction = try_once(parts, caller, Some(&waiter)).await;
        let room_at =
            transaction.decision().retry_after().map(|wait| clock.micros() + clock::micros(wait));
        let Some(time) = room_at.filter(|&time| time <= deadline) else { return transaction };
        waiter.block_queue(&clock, time, None).await;
    }
    drop(waiter);
    refuse_waiter(parts).await
}

pub(super) async fn try_once(
    parts: &[Part<'_>],
    caller: Caller,
    waiter: Option<&Waiter>,
) -> Transaction {
    let later = match Transaction::check(parts, caller).finish(|transaction| transaction).now() {
        Ok(transaction) => return transaction,
        Err(later) => later,
    };
    if let Some(waiter) = waiter {
        waiter.expect_reply(&parts[0].limiter.store.clock());
    }
    // If the caller is dropped while the store is deciding, the charge is refunded.
    let transaction = Unstoppable::new(later, refund).await;
    if let Some(waiter) = waiter {
        waiter.let_through(transaction.repeats_that_fit().min(MAX_CONCURRENT) as usize);
    }
    transaction
}

async fn refuse_waiter(parts: &[Part<'_>]) -> Transaction {
    Transaction::refuse_waiter(parts).finish(|transaction| transaction).await
}

fn refund(abandoned: Transaction) {
    drop(Reservations::settle_now(abandoned, Settlement::Refund));
}
