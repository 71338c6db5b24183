//! An HTTP/1 connection to the upstream, with its buffers.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::AsyncReadExt;

use crate::net::Transport;
use crate::proxy::pool::Poolable;

const MIN_READ: usize = 4 << 10;
const MAX_READ: usize = 128 << 10;

pub struct Connection {
    pub socket: Box<dyn Transport>,
    /// Bytes that have been read but not consumed.
    pub input: Bytes,
    /// Bytes to write. The buffer is reused between requests.
    pub output: Vec<u8>,
    /// Where the next read goes.
    spare: BytesMut,
    /// Doubles whenever a read fills it, up to [`MAX_READ`].
    read_size: usize,
}

impl Connection {
    pub fn new(socket: Box<dyn Transport>) -> Box<Self> {
        let spare = BytesMut::with_capacity(2 * MIN_READ);
        Box::new(Self {
            socket,
            input: Bytes::new(),
            output: Vec::new(),
            spare,
            read_size: MIN_READ,
        })
    }

    /// Appends to `input`, which is empty while this is pending. Returns `false` at EOF.
    pub fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        self.spare.extend_from_slice(&std::mem::take(&mut self.input));
        self.spare.reserve(self.read_size);
        let size = ready!(pin!(self.socket.read_buf(&mut self.spare)).poll(cx))?;
        self.input = self.spare.split().freeze();
        if size >= self.read_size {
            self.read_size = MAX_READ.min(2 * self.read_size);
        }
        Poll::Ready(Ok(size > 0))
    }

    /// Frees grown buffers before the connection goes back to the pool.
    pub fn shrink(&mut self) {
        if self.read_size > MIN_READ {
            self.read_size = MIN_READ;
            self.spare = BytesMut::new();
            self.input = Bytes::new();
        }
        self.output.shrink_to(2 * MIN_READ);
    }
}

impl Poolable for Box<Connection> {
    /// An idle connection that is readable has closed or sent stray bytes. tokio caches readiness,
    /// so this check usually needs no system call.
    fn is_usable(&mut self) -> bool {
        self.poll_more(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}
