//! Copies bytes in both directions after a 101 response.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static> Transport for T {}

/// The upstream's end of a tunnel. The mutex makes it `Clone`, as a response extension must be.
#[derive(Clone)]
pub struct Upgraded(Arc<Mutex<Option<Box<dyn Transport>>>>, Bytes);

impl Upgraded {
    /// `buffered` is what has been read from the upstream beyond the response head.
    pub fn new(socket: Box<dyn Transport>, buffered: Bytes) -> Self {
        Self(Arc::new(Mutex::new(Some(socket))), buffered)
    }

    /// `buffered` is what has been read from the client beyond the request head.
    pub(super) async fn join(
        self,
        mut client: impl Transport,
        buffered: Bytes,
    ) -> std::io::Result<()> {
        let Some(mut upstream) = self.0.lock().take() else { return Ok(()) };
        client.write_all(&self.1).await?;
        upstream.write_all(&buffered).await?;
        upstream.flush().await?;
        drop((self, buffered));
        tokio::io::copy_bidirectional(&mut client, &mut upstream).await.map(drop)
    }
}
