//! Waiting until a charge is admitted.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::line::{Full, Place};
use super::part::Part;
use super::receipt::Receipt;
use super::run::Run;
use crate::background::Unstoppable;
use crate::{Clock, clock};

const MOST_AT_ONCE: u64 = 256;

/// Takes a place in the line of the first part's limiter and key, and asks the store whenever it may
/// have room. Returns the last try.
pub(super) async fn wait(parts: &[Part], max_wait: Duration) -> Run {
    let Part { limiter, key, .. } = &parts[0];
    if Run::check(parts).is_foregone() {
        return try_once(parts, None).await;
    }
    match limiter.lines.join(*key, limiter.max_waiters) {
        Ok(place) => take_turn(parts, place, limiter.store.clock(), max_wait).await,
        Err(Full { behind_others: false }) => try_once(parts, None).await,
        Err(Full { behind_others: true }) => turn_away(parts).await,
    }
}

async fn take_turn(parts: &[Part], place: Place, clock: Clock, max_wait: Duration) -> Run {
    let deadline = clock.micros() + clock::micros(max_wait);
    while before(&clock, deadline, |cx| place.poll_turn(cx)).await {
        let run = try_once(parts, Some(&place)).await;
        let room_at = run.decision().retry_after().map(|wait| clock.micros() + clock::micros(wait));
        let Some(time) = room_at.filter(|&time| time <= deadline) else { return run };
        if place.hold_up_line() {
            before(&clock, time, |cx| place.poll_nudged(cx)).await;
        }
    }
    drop(place);
    turn_away(parts).await
}

async fn try_once(parts: &[Part], place: Option<&Place>) -> Run {
    let later = match Run::check(parts).finish(|run| run).now() {
        Ok(run) => return run,
        Err(later) => later,
    };
    // If the caller leaves while the store is deciding, what it charged goes back.
    let run = Unstoppable::new(later, |run| drop(Receipt::new(run).refund())).await;
    if let Some(place) = place {
        place.let_through(run.repeats_that_fit().min(MOST_AT_ONCE) as usize);
    }
    run
}

async fn turn_away(parts: &[Part]) -> Run {
    Run::turn_away(parts).finish(|run| run).await
}

/// Whether `event` happens before the clock shows `time`.
async fn before(clock: &Clock, time: u64, event: impl Fn(&Context<'_>) -> Poll<()>) -> bool {
    let mut alarm = None;
    poll_fn(|cx| {
        if event(cx).is_ready() {
            return Poll::Ready(true);
        }
        let alarm = alarm.get_or_insert_with(|| clock.alarm(time));
        Pin::new(alarm).poll(cx).map(|()| false)
    })
    .await
}
