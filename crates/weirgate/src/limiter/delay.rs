//! Delays a request instead of refusing it.
//!
//! Pacing serves a client, which waits as long as it may still pass. Delaying serves a server,
//! whose requests come from strangers. So a request that is unlikely to pass in time is refused at
//! once, and one key's queue never blocks another's.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use super::item::Item;
use super::pace::try_once;
use super::part::Part;
use super::queue::{Forecast, Ticket, Waiter};
use super::transaction::{Caller, Transaction};
use crate::Clock;
use crate::algorithm::Cause;

/// The quota that a request has to wait for.
#[derive(Clone, Copy)]
struct Obstacle<'a> {
    part: &'a Part<'a>,
    forecast: Forecast,
}

/// Returns the last attempt. `give_up` is first polled when the request has to wait.
pub(super) async fn wait(parts: &[Part<'_>], caller: Caller, give_up: impl Future) -> Transaction {
    let request = Delayed::new(parts);
    let ticket = Ticket::next();
    let mut give_up = pin!(give_up);
    let mut waiting: Option<(Waiter, Obstacle<'_>)> = None;

    if let Some(obstacle) = request.queue_ahead()
        && !Transaction::check(parts, caller).is_final()
    {
        match request.join(obstacle, ticket) {
            Some(waiter) => waiting = Some((waiter, obstacle)),
            None => return request.refuse(obstacle).await,
        }
        // The waiters ahead may not share this request's other charges, so check those now. The
        // request has joined the queue first, to keep its rank.
        if parts.len() > 1
            && let Some(transaction) = Box::pin(request.final_refusal()).await
        {
            return transaction;
        }
    }
    let obstacle = loop {
        if let Some((waiter, obstacle)) = &waiting {
            let deadline = request.deadline(obstacle.part);
            let is_ready = waiter.wait_until_ready(&request.clock, deadline);
            if unless(give_up.as_mut(), is_ready).await != Some(true) {
                break *obstacle;
            }
        }
        let obstacle = {
            // Boxed, so that the many requests that wait do not carry its size.
            let waiter = waiting.as_ref().map(|(waiter, _)| waiter);
            let transaction = Box::pin(try_once(parts, caller, waiter)).await;
            let Some(obstacle) = request.obstacle(&transaction) else { return transaction };
            obstacle
        };
        let same_queue = waiting.take().filter(|(_, last)| std::ptr::eq(last.part, obstacle.part));
        let Some(waiter) =
            same_queue.map(|(waiter, _)| waiter).or_else(|| request.join(obstacle, ticket))
        else {
            break obstacle;
        };
        let time = obstacle.forecast.room_at.min(request.deadline(obstacle.part));
        let has_room = waiter.block_queue(&request.clock, time, Some(obstacle.forecast));
        if unless(give_up.as_mut(), has_room).await.is_none() {
            break obstacle;
        }
        waiting = Some((waiter, obstacle));
    };
    drop(waiting);
    request.refuse(obstacle).await
}

/// The refusal that [`wait`] would give at once, without charging. `None` if the request may yet
/// pass.
pub(super) async fn refusal(parts: &[Part<'_>]) -> Option<Transaction> {
    let transaction = Transaction::peek(parts).finish(|transaction| transaction).await;
    let request = Delayed::new(parts);
    let is_allowed = transaction.decision().is_allowed();
    if !is_allowed && request.obstacle(&transaction).is_none() {
        return Some(transaction);
    }
    let obstacle = request.queue_ahead().filter(|&obstacle| request.is_too_late(obstacle))?;
    Some(request.refused_for(transaction, obstacle))
}

/// Runs `work`, and returns `None` if `give_up` ends first.
pub(super) async fn unless<T>(
    mut give_up: Pin<&mut impl Future>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| match give_up.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(cx).map(Some),
    })
    .await
}

struct Delayed<'a> {
    parts: &'a [Part<'a>],
    clock: Clock,
    began: u64,
}

impl<'a> Delayed<'a> {
    fn new(parts: &'a [Part<'a>]) -> Self {
        let clock = parts[0].limiter.store.clock();
        Self { parts, began: clock.micros(), clock }
    }

    fn deadline(&self, part: &Part<'_>) -> u64 {
        self.began + part.max_delay
    }

    /// The obstacle that earlier requests with one of this request's keys are waiting for.
    fn queue_ahead(&self) -> Option<Obstacle<'a>> {
        let delayed = self.parts.iter().filter(|part| part.max_delay > 0 && part.cost() > 0);
        let obstacles = delayed.filter_map(|part| {
            Some(Obstacle { part, forecast: part.limiter.queues.forecast(&part.key)? })
        });
        obstacles.max_by_key(|&obstacle| self.passes_at(obstacle))
    }

    /// Of the quotas that refused, the one that has room last. `None` unless the request may wait
    /// for all of them.
    fn obstacle(&self, transaction: &Transaction) -> Option<Obstacle<'a>> {
        if !transaction.is_refused() {
            return None;
        }
        let now = self.clock.micros();
        let mut last: Option<Obstacle<'a>> = None;
        for item in transaction.items().iter().filter(|item| !item.is_shadow()) {
            let Some(state) = item.state_with_pause().filter(|state| !state.has_room()) else {
                continue;
            };
            let part = self.parts.iter().find(|part| is_of(item, part))?;
            let quota = item.entry.quota();
            let room_at = now + state.wait;
            // A concurrency slot can come free at any time.
            let soonest = if quota.is_concurrency() { now + 1 } else { room_at };
            if state.cause != Cause::LimitReached || soonest > self.deadline(part) {
                return None;
            }
            if last.is_none_or(|last| last.forecast.room_at < room_at) {
                let forecast = Forecast { quota, room_at, units: part.cost() };
                last = Some(Obstacle { part, forecast });
            }
        }
        last
    }

    /// The earliest time at which the request can pass from the back of the queue, if no waiter
    /// leaves.
    fn passes_at(&self, Obstacle { part, forecast }: Obstacle<'_>) -> u64 {
        let ahead = part.limiter.queues.units(&part.key);
        forecast.admits(ahead.saturating_add(part.cost()))
    }

    fn is_too_late(&self, obstacle: Obstacle<'_>) -> bool {
        self.passes_at(obstacle) > self.deadline(obstacle.part)
    }

    fn join(&self, obstacle: Obstacle<'_>, ticket: Ticket) -> Option<Waiter> {
        let Obstacle { part, forecast } = obstacle;
        let is_in_time = |units| forecast.admits(units) <= self.deadline(part);
        let Part { limiter, key, .. } = part;
        limiter.queues.join_fairly(*key, ticket, part.cost(), limiter.max_waiters, is_in_time)
    }

    /// A refusal that the request is not allowed to wait out.
    async fn final_refusal(&self) -> Option<Transaction> {
        let transaction = Transaction::peek(self.parts).finish(|transaction| transaction).await;
        (transaction.is_refused() && self.obstacle(&transaction).is_none()).then_some(transaction)
    }

    async fn refuse(&self, obstacle: Obstacle<'_>) -> Transaction {
        let transaction = Transaction::peek(self.parts).finish(|transaction| transaction);
        self.refused_for(transaction.await, obstacle)
    }

    /// Turns a peek into a refusal. Any room in the quota belongs to the waiters ahead, so the wait
    /// includes them.
    fn refused_for(&self, transaction: Transaction, obstacle: Obstacle<'_>) -> Transaction {
        let Obstacle { part, forecast } = obstacle;
        let time = self.passes_at(obstacle).max(forecast.room_at);
        let wait = time.saturating_sub(self.clock.micros()).max(1);
        transaction
            .refused_for(wait, |item| is_of(item, part) && item.entry.quota() == forecast.quota)
    }
}

fn is_of(item: &Item, part: &Part<'_>) -> bool {
    item.limiter.is_same(&part.limiter) && item.entry.key == part.key
}
