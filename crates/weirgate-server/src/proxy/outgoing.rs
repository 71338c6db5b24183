//! A client's upload on its way to the upstream.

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

use crate::net::Upload;

/// Some servers never say `100 Continue`, so a body waits for it only this long.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

// An upstream that answers early may never read the rest of the upload, and a client may not read
// the answer before it has sent the rest. So a rest that does not move for this long is dropped.
const TIMEOUT_AFTER_ERROR: Duration = Duration::from_secs(1);
const TIMEOUT_AFTER_SUCCESS: Duration = Duration::from_secs(5);

/// A request's body. Clones share it: the connection reads it, while the proxy may take it back.
#[derive(Clone, Default)]
pub struct Outgoing(Option<Arc<Mutex<State>>>);

enum State {
    /// The client holds the body back, and the upstream has yet to ask for it. The time starts
    /// when the head is sent.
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

/// What came of the last read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastRead {
    AwaitsClient,
    Taken,
    /// Nothing has been taken since [`WeakUpload::withdraw_if_stalled`] last looked.
    Stale,
}

impl Outgoing {
    /// `supports_continue` says whether the upstream's `100 Continue` can be heard.
    pub fn new(upload: Upload, supports_continue: bool) -> Self {
        let state = match upload {
            upload if upload.is_end_stream() => return Self::default(),
            upload if upload.is_held_back() && supports_continue => {
                State::AwaitingContinue { upload, timeout: None, waker: Waker::noop().clone() }
            }
            upload => State::Flowing { upload, last_read: LastRead::Taken },
        };
        Self(Some(Arc::new(Mutex::new(state))))
    }

    /// The upstream has asked for it.
    pub fn start_flowing(&self) {
        if let Some(state) = &self.0 {
            state.lock().start_flowing();
        }
    }

    /// Whether it is the client who keeps the upstream waiting.
    pub fn awaits_client(&self) -> bool {
        self.0.as_ref().is_some_and(|state| {
            matches!(*state.lock(), State::Flowing { last_read: LastRead::AwaitsClient, .. })
        })
    }

    /// Ends if what has been read ahead must give way before the upstream has taken it.
    pub fn lost_its_room(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| match self.0.as_ref().map(|state| state.lock()).as_deref_mut() {
            Some(State::AwaitingContinue { upload, .. } | State::Flowing { upload, .. }) => {
                pin!(upload.lost_its_room()).poll(cx)
            }
            Some(State::Withdrawn) | None => Poll::Pending,
        })
    }

    /// Sends no more of it. The connection to the upstream is then of no further use.
    pub fn withdraw(&self) {
        if let Some(state) = &self.0 {
            *state.lock() = State::Withdrawn;
        }
    }
}

/// An upload whose answer has come before its end. It is dropped with the answer's body.
pub struct LateUpload {
    remainder: WeakUpload,
    is_accepted: bool,
    /// Aborting it ends the sending, and closes the connection.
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

    /// Says whether it has all been taken, and if so leaves the task alone from now on.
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

/// What is left of a body. It does not keep the body from being dropped with its connection.
#[derive(Clone)]
struct WeakUpload(Weak<Mutex<State>>);

impl WeakUpload {
    fn unsent(&self) -> Option<Outgoing> {
        Some(Outgoing(Some(self.0.upgrade()?))).filter(|body| !body.is_end_stream())
    }

    /// Withdraws it once the upstream has taken none of it for `timeout`, and says whether it did.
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
        // An end or an error would end the response too.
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
