//! Waiting until a charge is admitted.

use std::time::Duration;

use super::line::{Full, Turn};
use super::part::Part;
use super::receipt::Receipt;
use super::run::{Caller, Run};
use crate::background::Unstoppable;
use crate::{Clock, clock};

const MOST_AT_ONCE: u64 = 256;

/// Joins the line of the first part's limiter and key, and asks the store whenever it may
/// have room. Returns the last try.
pub(super) async fn wait(parts: &[Part], caller: Caller, max_wait: Duration) -> Run {
    let Part { limiter, key, .. } = &parts[0];
    if Run::check(parts, caller).is_foregone() {
        return try_once(parts, caller, None).await;
    }
    match limiter.lines.join(*key, limiter.max_waiters) {
        Ok(turn) => take_turn(parts, caller, turn, limiter.store.clock(), max_wait).await,
        Err(Full { behind_others: false }) => try_once(parts, caller, None).await,
        Err(Full { behind_others: true }) => turn_away(parts).await,
    }
}

async fn take_turn(
    parts: &[Part],
    caller: Caller,
    turn: Turn,
    clock: Clock,
    max_wait: Duration,
) -> Run {
    let deadline = clock.micros() + clock::micros(max_wait);
    while turn.comes_by(&clock, deadline).await {
        let run = try_once(parts, caller, Some(&turn)).await;
        let room_at = run.decision().retry_after().map(|wait| clock.micros() + clock::micros(wait));
        let Some(time) = room_at.filter(|&time| time <= deadline) else { return run };
        turn.hold_up_line(&clock, time, None).await;
    }
    drop(turn);
    turn_away(parts).await
}

pub(super) async fn try_once(parts: &[Part], caller: Caller, turn: Option<&Turn>) -> Run {
    let later = match Run::check(parts, caller).finish(|run| run).now() {
        Ok(run) => return run,
        Err(later) => later,
    };
    if let Some(turn) = turn {
        turn.expect_answer(&parts[0].limiter.store.clock());
    }
    // If the caller leaves while the store is deciding, what it charged goes back.
    let run = Unstoppable::new(later, |run| drop(Receipt::new(run).refund())).await;
    if let Some(turn) = turn {
        turn.let_through(run.repeats_that_fit().min(MOST_AT_ONCE) as usize);
    }
    run
}

async fn turn_away(parts: &[Part]) -> Run {
    Run::turn_away(parts).finish(|run| run).await
}
