//! Paced checks, polled by hand so that each step is certain.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use tokio::time::Instant;
use weirgate::charge::{Parts, Waiting};
use weirgate::{Charge, Clock, Decision, Limiter, MemoryStore, Pending, Reason};

use crate::bed::*;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

pub struct Waiter(Pending<Decision>, Arc<Woken>);

impl Waiter {
    fn join(limiter: &Limiter, cost: u64, max_wait: f64) -> Self {
        Self::of(limiter.charge("a").cost(cost).pace(seconds(max_wait)))
    }

    pub fn of<'a>(charge: Charge<'a, impl Parts<'a>, impl Waiting>) -> Self {
        Self(charge.check(), Arc::new(Woken(true.into())))
    }

    fn is_woken(&self) -> bool {
        self.1.0.load(SeqCst)
    }

    /// Polls only after a wake, as a runtime does.
    pub fn poll(&mut self) -> Option<Reason> {
        let waker = self.1.0.swap(false, SeqCst).then(|| self.1.clone().into())?;
        match Pin::new(&mut self.0).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(decision) => Some(decision.reason()),
            Poll::Pending => None,
        }
    }
}

pub const ADMITTED: Option<Reason> = Some(Reason::WithinLimit);

const WAYS_TO_WAIT: [fn(Charge, std::time::Duration) -> Waiter; 2] =
    [|charge, time| Waiter::of(charge.pace(time)), |charge, time| Waiter::of(charge.delay(time))];

fn drained(text: &str) -> (Bed, Limiter) {
    let bed = Bed::memory();
    let limiter = bed.limiter(text, BUCKET);
    passes(&limiter, "a", 10);
    (bed, limiter)
}

#[test]
fn a_cheap_check_does_not_overtake_a_costly_one() {
    let (bed, limiter) = drained("3/3s");
    let mut line = [3, 1, 1].map(|cost| Waiter::join(&limiter, cost, 60.0));
    for (time, expected) in [
        (0.0, [None; 3]),
        (2.9, [None; 3]),
        (3.0, [ADMITTED, None, None]),
        (4.0, [None, ADMITTED, None]),
        (5.0, [None, None, ADMITTED]),
    ] {
        bed.at(time);
        assert_eq!(line.each_mut().map(Waiter::poll), expected, "at {time}");
    }
}

#[test]
fn only_the_first_is_woken_and_only_when_its_time_has_come() {
    let (bed, limiter) = drained("1/10s");
    let mut line = [(); 2].map(|()| Waiter::join(&limiter, 1, 60.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [None; 2]);
    bed.at(9.999);
    assert_eq!(line.each_ref().map(Waiter::is_woken), [false, false]);
    bed.at(10.0);
    assert_eq!(line.each_ref().map(Waiter::is_woken), [true, false]);
}

#[test]
fn a_clone_with_another_store_has_its_own_queue() {
    let (_bed, limiter) = drained("3/3s");
    let mut first = Waiter::join(&limiter, 3, 60.0);
    assert_eq!(first.poll(), None);

    let elsewhere = limiter.with_store(weirgate::MemoryStore::new());
    assert_eq!(Waiter::join(&elsewhere, 1, 60.0).poll(), ADMITTED);
}

#[test]
fn a_cancelled_waiter_costs_nothing() {
    let (bed, limiter) = drained("1/10s");
    let [mut first, mut second] = [(); 2].map(|()| Waiter::join(&limiter, 1, 60.0));
    assert_eq!((first.poll(), second.poll()), (None, None));
    bed.at(10.0);
    drop(first);
    assert_eq!(second.poll(), ADMITTED);
}

#[test]
fn max_wait_holds_in_the_queue_too() {
    let (bed, limiter) = drained("1/10s");
    let [mut first, mut hasty] = [60.0, 5.0].map(|max_wait| Waiter::join(&limiter, 1, max_wait));
    assert_eq!((first.poll(), hasty.poll()), (None, None));
    bed.at(5.0);
    assert_eq!((first.poll(), hasty.poll()), (None, Some(Reason::LimitReached)));
}

#[test]
fn waiters_are_bounded_and_hopeless_ones_do_not_wait() {
    let limiter = drained("1/10s").1.with_max_waiters(2);
    assert_eq!(Waiter::join(&limiter, 2, 60.0).poll(), Some(Reason::CostTooHigh));
    let mut line = [(); 3].map(|()| Waiter::join(&limiter, 1, 60.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [None, None, Some(Reason::LimitReached)]);
}

#[test]
fn a_reset_wakes_the_queue() {
    let (_bed, limiter) = drained("1/1h");
    let mut waiter = Waiter::join(&limiter, 1, 7200.0);
    assert_eq!(waiter.poll(), None);
    limiter.reset("a").wait().unwrap();
    assert_eq!(waiter.poll(), ADMITTED);
}

#[test]
fn a_check_that_nobody_awaits_holds_up_no_other() {
    let (bed, limiter) = drained("1/10s");
    let [_idle, mut awaited] = [(); 2].map(|()| Waiter::join(&limiter, 1, 60.0));
    assert_eq!(awaited.poll(), None);
    assert_eq!(
        [0, 2].map(|cost| Waiter::join(&limiter, cost, 60.0).poll()),
        [ADMITTED, Some(Reason::CostTooHigh)]
    );
    bed.at(10.0);
    assert_eq!(awaited.poll(), ADMITTED);
}

#[test]
fn while_there_is_room_nobody_waits_for_another_round_trip() {
    let redis = testkit::Redis::start();
    let limiter = Bed::redis(&redis.url()).limiter("1000/1m", SLIDING);
    redis.process.signal("STOP");
    let mut line = [(); 100].map(|()| Waiter::join(&limiter, 1, 60.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [None; 100]);
    redis.process.signal("CONT");
    testkit::eventually("the last is admitted, unaided by the others", || {
        line[99].poll() == ADMITTED
    });
}

#[test]
fn once_there_is_room_again_the_queue_moves_at_once() {
    let bed = Bed::new(|clock| Arc::new(crate::own_store::Table::new(clock)));
    let limiter = bed.limiter("3/1m", FIXED);
    assert_eq!(passes(&limiter, "a", 3), 3);
    let mut line = [(); 4].map(|()| Waiter::join(&limiter, 1, 600.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [None; 4]);
    bed.at(60.0);
    assert_eq!(line[0].poll(), ADMITTED);
    assert_eq!(line.each_ref().map(Waiter::is_woken)[1..], [true, true, false]);
    assert_eq!(line[2].poll(), ADMITTED);
}

#[test]
fn waiters_sit_a_pause_out_or_are_resumed() {
    for wait in WAYS_TO_WAIT {
        let bed = Bed::memory();
        let limiter = bed.limiter("5/1s", SLIDING);
        let join = |max_wait| wait(limiter.charge("a"), seconds(max_wait));
        limiter.pause("a", seconds(10.0)).wait().unwrap();
        assert_eq!(join(5.0).poll(), Some(Reason::LimitReached));

        let mut line = [join(60.0), join(60.0)];
        assert_eq!(line.each_mut().map(Waiter::poll), [None; 2]);
        bed.at(10.0);
        assert_eq!(line.each_mut().map(Waiter::poll), [ADMITTED; 2]);

        limiter.pause("a", seconds(10.0)).wait().unwrap();
        let mut waiter = join(60.0);
        assert_eq!(waiter.poll(), None);
        assert!(limiter.resume("a").wait().unwrap());
        assert_eq!(waiter.poll(), ADMITTED);
    }
}

/// Moves the clock on in steps of 5 ms, and gives the time at which `waiter` is admitted.
fn admission(bed: &Bed, waiter: &mut Waiter, from: f64) -> Option<f64> {
    (0..400).map(|step| from + f64::from(step) / 200.0).find(|&time| {
        bed.at(time);
        // It may wake itself.
        (0..3).any(|_| waiter.poll() == ADMITTED)
    })
}

#[test]
fn waiters_that_are_not_polled_are_passed_and_keep_their_rank() {
    for wait in WAYS_TO_WAIT {
        let (bed, limiter) = drained("1/1s");
        let join = || wait(limiter.charge("a"), seconds(1000.0));
        let mut idle = [(); 100].map(|()| join());
        assert_eq!(idle.each_mut().map(Waiter::poll), [None; 100]);
        let [mut third, mut fourth] = [join(), join()];
        assert_eq!((third.poll(), fourth.poll()), (None, None));
        assert!(admission(&bed, &mut third, 0.0).is_some_and(|time| (1.0..1.05).contains(&time)));

        assert_eq!((fourth.poll(), idle[1].poll(), idle[0].poll()), (None, None, None));
        bed.at(2.1);
        assert_eq!((fourth.poll(), idle[1].poll(), idle[0].poll()), (None, None, ADMITTED));
    }
}

#[test]
fn a_waiter_that_is_polled_is_never_passed() {
    let (bed, limiter) = drained("50/1s");
    assert!(limiter.charge("a").cost(40).check().wait().is_allowed());
    let mut line = [50, 1, 50, 1].map(|cost| Waiter::join(&limiter, cost, 60.0));
    assert_eq!(line.each_mut().map(Waiter::poll), [None; 4]);
    let mut order = Vec::new();
    for tenth in 1..40 {
        bed.at(f64::from(tenth) / 10.0);
        order.extend((0..4).rev().filter(|&at| line[at].poll() == ADMITTED));
    }
    assert_eq!(order, [0, 1, 2, 3]);
}

#[tokio::test]
async fn the_body_of_a_buffered_loop_can_pace_too() {
    let limiter = Limiter::new("api", "1/50ms".parse().unwrap());
    let paced = || limiter.charge("a").pace(seconds(10.0)).check();
    let mut checks = stream::repeat_with(paced).take(4).buffered(4);
    while let Some(decision) = checks.next().await {
        assert_eq!([decision, paced().await].map(|it| it.reason()), [Reason::WithinLimit; 2]);
    }
}

#[tokio::test]
async fn a_blocking_wait_passes_the_task_that_it_blocks() {
    let limiter = Limiter::new("api", "1/200ms".parse().unwrap());
    let paced = || limiter.charge("a").pace(seconds(10.0)).check();
    assert!(paced().await.is_allowed());
    let task = tokio::spawn(paced());
    tokio::task::yield_now().await;

    assert_eq!(paced().wait().reason(), Reason::WithinLimit);
    assert_eq!(task.await.unwrap().reason(), Reason::WithinLimit);
}

pub fn on_tokio(quota: &str) -> Limiter {
    let store = MemoryStore::builder().clock(Clock::tokio()).build();
    Limiter::new("api", quota.parse().unwrap()).with_store(store)
}

#[tokio::test(start_paused = true)]
async fn checks_and_pacing_follow_a_paused_runtime() {
    let (limiter, began) = (on_tokio("1/1h"), Instant::now());
    assert_eq!(passes(&limiter, "a", 2), 1);
    tokio::time::advance(seconds(3600.0)).await;
    std::thread::scope(|others| {
        others.spawn(|| assert_eq!(passes(&limiter, "a", 2), 1));
    });

    let paced = async || {
        assert!(limiter.charge("a").pace(Duration::MAX).check().await.is_allowed());
        began.elapsed()
    };
    let times = future::join_all([paced(), paced(), paced()]).await;
    assert_eq!(times, [2, 3, 4].map(Duration::from_hours));
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_is_not_woken_at_each_step() {
    let limiter = on_tokio("1/1s");
    let polls = Cell::new(0);
    let waiters = (0..2000).map(|_| {
        let mut check = limiter.charge("a").pace(Duration::MAX).check();
        let polls = &polls;
        future::poll_fn(move |cx| {
            polls.set(polls.get() + 1);
            Pin::new(&mut check).poll(cx)
        })
    });
    // tokio's budget for one task would add polls of its own.
    let decisions = tokio::task::unconstrained(future::join_all(waiters)).await;
    assert!(decisions.iter().all(Decision::is_allowed));
    assert!(polls.get() < 2000 * 50, "{polls:?}");
}
