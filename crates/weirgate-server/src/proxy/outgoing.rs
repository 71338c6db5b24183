//! A request body on its way to the upstream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Sleep, sleep};

use crate::net::{Arriving, Upload};

/// How long to wait for `100 Continue`, which some servers never send.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

// An upstream that responds early may never read the rest of the body, while the client may not
// read the response until it has sent that rest. So a body that stalls this long is dropped.
const TIMEOUT_AFTER_ERROR: Duration = Duration::from_secs(1);
const TIMEOUT_AFTER_SUCCESS: Duration = Duration::from_secs(5);

/// A request body, shared by its clones: the connection reads it, and the proxy may withdraw it.
#[derive(Clone, Default)]
pub struct Outgoing(Option<Arc<Mutex<State>>>);

enum State {
    /// The client sent `Expect: 100-continue`, and the upstream has not replied yet. The timeout
    /// starts when the head is sent.
    AwaitingContinue {
        upload: Upload,
        timeout: Option<Pin<Box<Sleep>>>,
        waker: Waker,
    },
    Flowing {
        upload: Upload,
        last_read: LastRead,
    },
    Withdrawn,
}

/// The result of the last read from the client.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastRead {
    AwaitsClient,
    Taken,
    /// Nothing has been taken since [`WeakUpload::withdraw_if_stalled`] last looked.
    Stale,
}

impl Outgoing {
    /// `supports_continue` is whether the upstream client reports `100 Continue`.
    pub fn new(upload: Upload, supports_continue: bool) -> Self {
        let state = match upload {
            upload if upload.is_end_stream() => return Self::default(),
            upload if upload.rest().is_some_and(Arriving::is_held_back) && supports_continue => {
                State::AwaitingContinue { upload, timeout: None, waker: Waker::noop().clone() }
            }
            upload => State::Flowing { upload, last_read: LastRead::Taken },
        };
        Self(Some(Arc::new(Mutex::new(state))))
    }

    /// Starts sending the body, after `100 Continue`.
    pub fn start_flowing(&self) {
        if let Some(state) = &self.0 {
            state.lock().start_flowing();
        }
    }

    /// Whether the upload is waiting for the client, and not for the upstream.
    pub fn awaits_client(&self) -> bool {
        self.0.as_ref().is_some_and(|state| {
            matches!(*state.lock(), State::Flowing { last_read: LastRead::AwaitsClient, .. })
        })
    }

    /// Completes if buffered body data is evicted from the memory budget before it is sent.
    pub fn lost_its_share(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| match self.0.as_ref().map(|state| state.lock()).as_deref_mut() {
            Some(State::AwaitingContinue { upload, .. } | State::Flowing { upload, .. }) => {
                pin!(upload.lost_its_share()).poll(cx)
            }
            Some(State::Withdrawn) | None => Poll::Pending,
        })
    }

    /// Stops sending the body. The upstream connection cannot be reused afterwards.
    pub fn withdraw(&self) {
        if let Some(state) = &self.0 {
            *state.lock() = State::Withdrawn;
        }
    }
}

/// An upload that was still in progress when the response arrived. The response body owns it.
pub struct LateUpload {
    remainder: WeakUpload,
    is_accepted: bool,
    /// Aborting this task stops the upload and closes the connection.
    task: Option<AbortHandle>,
}

impl LateUpload {
    pub fn new(upload: &Outgoing, status: StatusCode, task: AbortHandle) -> Self {
        let remainder = WeakUpload(upload.0.as_ref().map(Arc::downgrade).unwrap_or_default());
        if !status.is_success() {
            tokio::spawn(remainder.clone().withdraw_if_stalled(TIMEOUT_AFTER_ERROR));
        }
        Self { remainder, is_accepted: status.is_success(), task: Some(task) }
    }

    /// Returns whether the whole body has been sent. If so, dropping `self` no longer aborts the
    /// task.
    pub fn release_if_sent(&mut self) -> bool {
        self.task.take_if(|_| self.remainder.unsent().is_none()).is_some()
    }
}

impl Drop for LateUpload {
    fn drop(&mut self) {
        let Some(task) = self.task.take() else { return };
        if !self.is_accepted {
            self.remainder.unsent().inspect(Outgoing::withdraw);
            return task.abort();
        }
        // An application may accept a request first, and read it afterwards.
        let remainder = self.remainder.clone();
        tokio::spawn(async move {
            if remainder.withdraw_if_stalled(TIMEOUT_AFTER_SUCCESS).await {
                task.abort();
            }
        });
    }
}

/// A weak reference to an upload, so that the body is still dropped with its connection.
#[derive(Clone)]
struct WeakUpload(Weak<Mutex<State>>);

impl WeakUpload {
    fn unsent(&self) -> Option<Outgoing> {
        Some(Outgoing(Some(self.0.upgrade()?))).filter(|body| !body.is_end_stream())
    }

    /// Withdraws the body once the upstream has read nothing for `timeout`. Returns whether it did.
    async fn withdraw_if_stalled(self, timeout: Duration) -> bool {
        while let Some(Outgoing(Some(state))) = self.unsent() {
            match &mut *state.lock() {
                State::Withdrawn => break,
                state @ State::Flowing { last_read: LastRead::Stale, .. } => {
                    *state = State::Withdrawn;
                    return true;
                }
                State::Flowing { last_read: last_read @ LastRead::Taken, .. } => {
                    *last_read = LastRead::Stale;
                }
                State::Flowing { .. } | State::AwaitingContinue { .. } => {}
            }
            drop(state);
            sleep(timeout).await;
        }
        false
    }
}

impl State {
    fn start_flowing(&mut self) {
        if let Self::AwaitingContinue { upload, waker, .. } = self {
            waker.wake_by_ref();
            *self = Self::Flowing { upload: std::mem::take(upload), last_read: LastRead::Taken };
        }
    }

    fn upload(&self) -> Option<&Upload> {
        match self {
            Self::AwaitingContinue { upload, .. } | Self::Flowing { upload, .. } => Some(upload),
            Self::Withdrawn => None,
        }
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(state) = &self.0 else { return Poll::Ready(None) };
        let mut state = state.lock();
        if let State::AwaitingContinue { timeout, waker, .. } = &mut *state {
            waker.clone_from(cx.waker());
            let timeout = timeout.get_or_insert_with(|| Box::pin(sleep(CONTINUE_TIMEOUT)));
            if timeout.as_mut().poll(cx).is_ready() {
                state.start_flowing();
            }
        }
        // A withdrawn body stays pending, since its end or an error would abort the response too.
        let State::Flowing { upload, last_read } = &mut *state else { return Poll::Pending };
        let polled = Pin::new(upload).poll_frame(cx);
        *last_read = if polled.is_pending() { LastRead::AwaitsClient } else { LastRead::Taken };
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|state| state.lock().upload().is_some_and(Body::is_end_stream))
    }

    fn size_hint(&self) -> SizeHint {
        let Some(state) = &self.0 else { return SizeHint::with_exact(0) };
        state.lock().upload().map(Body::size_hint).unwrap_or_default()
    }
}
