use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::Stream;

use super::{PaceError, PacedCharge};
use crate::charge::Parts;
use crate::quota::SECOND;
use crate::{Charge, Pending, clock};

impl<'a, P: Parts<'a>> Charge<'a, P> {
    /// Makes this charge for each item of `stream`, and holds the item back until it is admitted.
    ///
    /// ```
    /// use futures_util::{StreamExt, stream};
    ///
    /// # pollster::block_on(async {
    /// let their_api = weirgate::Limiter::new("their-api", "1/10ms".parse()?);
    ///
    /// let mut pages = their_api.charge(()).pace_stream(stream::iter(1..=3));
    /// while let Some(page) = pages.next().await {
    ///     println!("fetching page {page}");
    /// }
    /// # Ok::<(), weirgate::Error>(()) }).unwrap();
    /// ```
    ///
    /// No item is dropped, however long it has to wait. If no wait is known to help, as under a
    /// limit of 0 or a concurrency limit, the stream logs a warning and checks again each second.
    pub fn pace_stream<S: Stream>(self, stream: S) -> PacedStream<S> {
        let charge = self.pace(Duration::MAX).to_static();
        PacedStream { stream: Box::pin(stream), charge, waiting: None }
    }
}

/// A stream that keeps to a quota. It comes from [`Charge::pace_stream`].
#[must_use = "a stream does nothing until it is polled"]
pub struct PacedStream<S: Stream> {
    stream: Pin<Box<S>>,
    charge: PacedCharge,
    /// An item is fetched before it is charged, so that the stream's end costs nothing.
    waiting: Option<(S::Item, Pending<()>)>,
}

// The item is never pinned, and the stream is pinned in its box.
impl<S: Stream> Unpin for PacedStream<S> {}

impl<S: Stream> Stream for PacedStream<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let Self { stream, charge, waiting } = self.get_mut();
        let (_, admission) = match waiting {
            Some(waiting) => waiting,
            None => match ready!(stream.as_mut().poll_next(cx)) {
                Some(item) => waiting.insert((item, Pending::later(admission(charge.clone())))),
                None => return Poll::Ready(None),
            },
        };
        ready!(Pin::new(admission).poll(cx));
        Poll::Ready(waiting.take().map(|(item, _)| item))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let (least, most) = self.stream.size_hint();
        let held = usize::from(self.waiting.is_some());
        (least.saturating_add(held), most.and_then(|most| most.checked_add(held)))
    }
}

async fn admission(charge: PacedCharge) {
    let mut has_warned = false;
    loop {
        let decision = charge.clone().check().await;
        if decision.is_allowed() {
            return;
        }
        let wait = decision.retry_after().map(clock::micros);
        if wait.is_none() && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("a paced stream stands still, since {}", PaceError::new(decision));
        }
        let clock = charge.clock();
        clock.alarm(clock.micros() + wait.unwrap_or(SECOND)).await;
    }
}

impl<S: Stream> fmt::Debug for PacedStream<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PacedStream").field(&self.charge).finish()
    }
}
