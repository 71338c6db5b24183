//! Discards what a client still sends after its response, like nginx's lingering close.
//!
//! Closing a socket with unread input resets the connection, and the client may lose the response.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use weirgate_rules::config::Limits;

const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The most time and bytes to spend on discarding one client's input.
#[derive(Clone, Copy)]
pub(super) struct DiscardLimits {
    time: Duration,
    pub bytes: u64,
}

impl From<&Limits> for DiscardLimits {
    fn from(limits: &Limits) -> Self {
        Self { time: limits.discard_timeout, bytes: limits.max_discard_size }
    }
}

/// Input that can be thrown away.
pub(super) trait Discardable {
    /// Discards some input and returns its size. Returns `None` at the end or on an error.
    async fn skip(&mut self) -> Option<usize>;
}

impl DiscardLimits {
    /// Discards `input` until it ends or a limit is reached.
    pub async fn discard(self, input: &mut impl Discardable) {
        let deadline = Instant::now() + self.time;
        let mut bytes = 0;
        while bytes <= self.bytes && Instant::now() < deadline {
            match timeout_at(deadline.min(Instant::now() + READ_TIMEOUT), input.skip()).await {
                Ok(Some(size)) => bytes += size as u64,
                Ok(None) | Err(_) => break,
            }
        }
    }

    /// Shuts down the write side, and discards input until the client closes.
    pub async fn linger(self, mut stream: TcpStream) {
        if stream.shutdown().await.is_ok() {
            self.discard(&mut stream).await;
        }
    }
}

impl Discardable for TcpStream {
    async fn skip(&mut self) -> Option<usize> {
        // A socket that is always readable must not starve the worker's other tasks.
        tokio::task::coop::consume_budget().await;
        self.readable().await.ok()?;
        match self.try_read(&mut [0; 16 << 10]) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => Some(0),
            Ok(0) | Err(_) => None,
            Ok(size) => Some(size),
        }
    }
}
