//! Waiting until a charge is admitted.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::line::{Full, Place};
use super::receipt::Receipt;
use super::run::Run;
use super::settings::Settings;
use crate::background::Unstoppable;
use crate::store::Operation;
use crate::{Clock, Key, Pending, clock};

const MOST_AT_ONCE: u64 = 256;

/// Takes a place in the line, and asks the store whenever it may have room.
pub(super) fn wait<T: Send + 'static>(
    limiter: Arc<Settings>,
    key: Key,
    max_wait: Duration,
    prepare: impl Fn(Operation) -> Run + Send + Sync + 'static,
    answer: fn(&mut Run) -> T,
) -> Pending<T> {
    Pending::later(async move {
        let check = prepare(Operation::Check);
        let last_try = match limiter.lines.join(key, limiter.max_waiters) {
            _ if check.is_foregone() => check,
            Ok(place) => {
                return answer(
                    &mut take_turn(place, limiter.store.clock(), max_wait, prepare).await,
                );
            }
            Err(Full { behind_others: true }) => crowded_out(prepare(Operation::Peek)),
            Err(Full { behind_others: false }) => check,
        };
        last_try.finish(answer).await
    })
}

async fn take_turn(
    place: Place,
    clock: Clock,
    max_wait: Duration,
    prepare: impl Fn(Operation) -> Run,
) -> Run {
    let deadline = clock.micros() + clock::micros(max_wait);
    let keep = |run: &mut Run| std::mem::replace(run, Run::new(Operation::Peek));
    while before(&clock, deadline, |cx| place.poll_turn(cx)).await {
        let run = match prepare(Operation::Check).finish(keep).now() {
            Ok(run) => run,
            // If the caller leaves while the store is deciding, what it charged goes back.
            Err(later) => {
                let run =
                    Unstoppable::new(later, |mut run| drop(Receipt::new(&mut run).refund())).await;
                place.let_through(run.repeats_that_fit().min(MOST_AT_ONCE) as usize);
                run
            }
        };
        let room_at = run.decision().retry_after().map(|wait| clock.micros() + clock::micros(wait));
        let Some(time) = room_at.filter(|&time| time <= deadline) else { return run };
        if place.hold_up_line() {
            before(&clock, time, |cx| place.poll_nudged(cx)).await;
        }
    }
    drop(place);
    crowded_out(prepare(Operation::Peek)).finish(keep).await
}

fn crowded_out(mut run: Run) -> Run {
    run.crowded_out = true;
    run
}

/// Whether `event` happens before the clock shows `time`.
async fn before(clock: &Clock, time: u64, event: impl Fn(&Context<'_>) -> Poll<()>) -> bool {
    let mut alarm = None;
    poll_fn(|cx| match event(cx) {
        Poll::Ready(()) => Poll::Ready(true),
        Poll::Pending => {
            Pin::new(alarm.get_or_insert_with(|| clock.alarm(time))).poll(cx).map(|()| false)
        }
    })
    .await
}
