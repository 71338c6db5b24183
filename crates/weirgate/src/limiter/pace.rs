//! Waiting until a charge is admitted.

use std::time::Duration;

use super::part::Part;
use super::queue::{Full, Turn};
use super::reservation::{Reservations, Settlement};
use super::transaction::{Caller, Transaction};
use crate::background::Unstoppable;
use crate::{Clock, clock};

const MAX_AT_ONCE: u64 = 256;

/// Joins the line of the first part's limiter and key, and asks the store whenever it may
/// have room. Returns the last try.
pub(super) async fn wait(parts: &[Part<'_>], caller: Caller, max_wait: Duration) -> Transaction {
    let Part { limiter, key, .. } = &parts[0];
    if Transaction::check(parts, caller).is_foregone() {
        return try_once(parts, caller, None).await;
    }
    match limiter.queues.join(*key, limiter.max_waiters) {
        Ok(turn) => take_turn(parts, caller, turn, limiter.store.clock(), max_wait).await,
        Err(Full { behind_others: false }) => try_once(parts, caller, None).await,
        Err(Full { behind_others: true }) => turn_away(parts).await,
    }
}

async fn take_turn(
    parts: &[Part<'_>],
    caller: Caller,
    turn: Turn,
    clock: Clock,
    max_wait: Duration,
) -> Transaction {
    let deadline = clock.micros() + clock::micros(max_wait);
    while turn.comes_by(&clock, deadline).await {
        let transaction = try_once(parts, caller, Some(&turn)).await;
        let room_at =
            transaction.decision().retry_after().map(|wait| clock.micros() + clock::micros(wait));
        let Some(time) = room_at.filter(|&time| time <= deadline) else { return transaction };
        turn.hold_up_line(&clock, time, None).await;
    }
    drop(turn);
    turn_away(parts).await
}

pub(super) async fn try_once(
    parts: &[Part<'_>],
    caller: Caller,
    turn: Option<&Turn>,
) -> Transaction {
    let later = match Transaction::check(parts, caller).finish(|transaction| transaction).now() {
        Ok(transaction) => return transaction,
        Err(later) => later,
    };
    if let Some(turn) = turn {
        turn.expect_answer(&parts[0].limiter.store.clock());
    }
    // If the caller leaves while the store is deciding, what it charged goes back.
    let transaction = Unstoppable::new(later, refund).await;
    if let Some(turn) = turn {
        turn.let_through(transaction.repeats_that_fit().min(MAX_AT_ONCE) as usize);
    }
    transaction
}

async fn turn_away(parts: &[Part<'_>]) -> Transaction {
    Transaction::turn_away(parts).finish(|transaction| transaction).await
}

fn refund(abandoned: Transaction) {
    drop(Reservations::of(abandoned).settle(Settlement::Refund).map(|writes| writes.send()));
}
