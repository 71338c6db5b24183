//! Waiting until a charge is admitted.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::line::{Full, Place};
use super::receipt::Receipt;
use super::run::Run;
use super::settings::Settings;
use crate::pending::Unstoppable;
use crate::store::Operation;
use crate::{Clock, Key, Pending, clock};

/// Takes a place in the line now, and asks the store whenever it may have room.
pub(super) fn wait<T: Send + 'static>(
    limiter: &Settings,
    key: Key,
    max_wait: Duration,
    prepare: impl Fn(Operation) -> Run + Send + Sync + 'static,
    answer: fn(&mut Run) -> T,
) -> Pending<T> {
    let clock = limiter.store.clock();
    let deadline = clock.micros() + clock::micros(max_wait);
    match limiter.lines.join(key, limiter.max_waiters) {
        Ok(place) => {
            Pending::later(
                async move { answer(&mut take_turn(place, clock, deadline, prepare).await) },
            )
        }
        Err(Full { behind_others: true }) => crowded_out(prepare(Operation::Peek)).finish(answer),
        Err(Full { behind_others: false }) => prepare(Operation::Check).finish(answer),
    }
}

async fn take_turn(
    place: Place,
    clock: Clock,
    deadline: u64,
    prepare: impl Fn(Operation) -> Run,
) -> Run {
    let keep = |run: &mut Run| std::mem::replace(run, Run::new(Operation::Peek));
    if !before(&clock, deadline, |cx| place.poll_first(cx)).await {
        drop(place);
        return crowded_out(prepare(Operation::Peek)).finish(keep).await;
    }
    loop {
        let run = match prepare(Operation::Check).finish(keep).now() {
            Ok(run) => run,
            // If the caller leaves while the store is deciding, what it charged goes back.
            Err(later) => {
                Unstoppable::new(later, |mut run| drop(Receipt::new(&mut run).refund())).await
            }
        };
        match run.decision().retry_after().map(|wait| clock.micros() + clock::micros(wait)) {
            Some(time) if time <= deadline => {
                before(&clock, time, |cx| place.poll_nudged(cx)).await
            }
            _ => return run,
        };
    }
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
