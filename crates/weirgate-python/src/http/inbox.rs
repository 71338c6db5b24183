//! A body that Python feeds.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::sync::lock;

/// It wakes nobody, since the exchange is polled again after each feeding.
#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    chunks: VecDeque<io::Result<Bytes>>,
    has_ended: bool,
    is_wanted: bool,
    /// The bytes still to come, if the request says so.
    announced: Option<u64>,
}

impl Inbox {
    pub fn of_length(announced: Option<u64>) -> Self {
        Self(Arc::new(Mutex::new(State {
            announced,
            has_ended: announced == Some(0),
            ..State::default()
        })))
    }

    /// `None` says that the sender has gone.
    pub fn feed(&self, chunk: Option<&[u8]>, is_last: bool) {
        let mut state = lock(&self.0);
        match chunk {
            Some([]) => {}
            Some(chunk) => state.chunks.push_back(Ok(Bytes::copy_from_slice(chunk))),
            None => state.chunks.push_back(Err(io::ErrorKind::UnexpectedEof.into())),
        }
        state.has_ended = is_last;
    }

    /// Whether it has been read in vain since the last call.
    pub fn take_wanted(&self) -> bool {
        std::mem::take(&mut lock(&self.0).is_wanted)
    }
}

impl Body for Inbox {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut state = lock(&self.0);
        let Some(chunk) = state.chunks.pop_front() else {
            state.is_wanted = !state.has_ended;
            return if state.has_ended { Poll::Ready(None) } else { Poll::Pending };
        };
        let len = chunk.as_ref().map_or(0, Bytes::len) as u64;
        state.announced = state.announced.map(|left| left.saturating_sub(len));
        Poll::Ready(Some(chunk.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        let state = lock(&self.0);
        state.has_ended && state.chunks.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.0).announced.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
