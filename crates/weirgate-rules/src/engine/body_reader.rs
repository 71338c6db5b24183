//! Reading a request's body for the rules. The upload keeps what was read, for the application.

use std::sync::Arc;

use crate::config::Limits;
use crate::content::{Content, Format, Unsupported};
use crate::rules::Rules;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use weirgate::Key;

use crate::web::budget::{Budget, Full, Share, lost};
use crate::web::problem::Problem;
use crate::web::read_ahead::{Ahead, ReadAhead};

/// A body of up to this size takes no share of the budget, since a connection's own buffer is as large. So a
/// login gets through even when the budget is full.
const FREE_BYTES: usize = 8 << 10;

pub struct BodyReader<'a> {
    pub limits: &'a Limits,
    pub max_size: usize,
    pub budget: &'a Arc<Budget>,
    pub client: Key,
}

/// The part of the body that has been read.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// A frame that is not among the bytes: the trailers, or the data that did not fit.
    last: Option<Frame<Bytes>>,
    share: Option<Share>,
}

impl BodyReader<'_> {
    pub async fn read(
        &self,
        headers: &HeaderMap,
        upload: &mut ReadAhead<impl Body<Data = Bytes> + Unpin>,
        rules: &Rules,
    ) -> Result<Content, Problem> {
        let format = Format::of(headers).map_err(|Unsupported(why)| {
            Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_body", why)
        })?;
        self.check_length(upload)?;
        let mut buffer = Buffer::default();
        let result = self.take_all(upload, &mut buffer).await;
        let bytes = Bytes::from(buffer.bytes);
        let content = result.map(|()| rules.read_body(&bytes, &format));
        upload.put_back(Ahead { bytes, last: buffer.last, share: buffer.share });
        content
    }

    /// Reads a whole body that is not forwarded.
    pub async fn take(
        &self,
        mut upload: ReadAhead<impl Body<Data = Bytes> + Unpin>,
    ) -> Result<Bytes, Problem> {
        self.check_length(&upload)?;
        let mut buffer = Buffer::default();
        self.take_all(&mut upload, &mut buffer).await?;
        Ok(buffer.bytes.into())
    }

    fn check_length(&self, upload: &impl Body) -> Result<(), Problem> {
        let max = self.max_size;
        if upload.size_hint().lower() > max as u64 { Err(Problem::too_large(max)) } else { Ok(()) }
    }

    async fn take_all(
        &self,
        upload: &mut ReadAhead<impl Body<Data = Bytes> + Unpin>,
        buffer: &mut Buffer,
    ) -> Result<(), Problem> {
        while !upload.is_end_stream() {
            let frame = tokio::select! {
                biased;
                () = lost(&mut buffer.share) => return Err(Problem::too_many_bodies()),
                frame = async { upload.frame().await.transpose().map_err(drop) } => frame,
                // The timer is made lazily, since most bodies arrive with their head.
                () = async { tokio::time::sleep(self.limits.upstream_timeout).await } => {
                    return Err(Problem::too_slow());
                }
            };
            let Some(frame) = frame.map_err(|()| Problem::incomplete_body())? else { break };
            let Some(data) = buffer.last.insert(frame).data_ref().cloned() else { break };
            self.grow(buffer, data.len(), upload)?;
            buffer.bytes.extend_from_slice(&data);
            buffer.last = None;
        }
        Ok(())
    }

    /// Grows the buffer as bytes arrive, so that a client cannot hold memory just by announcing a length.
    fn grow(&self, buffer: &mut Buffer, more: usize, rest: &impl Body) -> Result<(), Problem> {
        let needed = buffer.bytes.len() + more;
        let before = buffer.bytes.capacity();
        if needed > self.max_size {
            return Err(Problem::too_large(self.max_size));
        }
        if needed <= before {
            return Ok(());
        }
        let whole = rest.size_hint().exact().map_or(usize::MAX, |rest| needed + rest as usize);
        let after = needed.max(2 * before).min(whole).min(self.max_size);
        let shared = match &mut buffer.share {
            Some(share) => share.grow(after - before),
            None if after <= FREE_BYTES => Ok(()),
            none => self.budget.take(self.client, after).map(|share| *none = Some(share)),
        };
        shared.map_err(|Full| Problem::too_many_bodies())?;
        buffer.bytes.reserve_exact(after - buffer.bytes.len());
        Ok(())
    }
}
