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

/// So much needs no share of the budget, since a connection's own buffer is as large. A login therefore
/// gets through, however many clients fill the budget.
const FREE_BYTES: usize = 8 << 10;

pub struct BodyReader<'a> {
    pub limits: &'a Limits,
    pub max_size: usize,
    pub budget: &'a Arc<Budget>,
    pub client: Key,
}

/// What has come so far.
#[derive(Default)]
struct Taken {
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
        let mut taken = Taken::default();
        let result = self.take_all(upload, &mut taken).await;
        let bytes = Bytes::from(taken.bytes);
        let content = result.map(|()| rules.read_body(&bytes, &format));
        upload.put_back(Ahead { bytes, last: taken.last, share: taken.share });
        content
    }

    /// For a body that goes no further.
    pub async fn take(
        &self,
        mut upload: ReadAhead<impl Body<Data = Bytes> + Unpin>,
    ) -> Result<Bytes, Problem> {
        self.check_length(&upload)?;
        let mut taken = Taken::default();
        self.take_all(&mut upload, &mut taken).await?;
        Ok(taken.bytes.into())
    }

    fn check_length(&self, upload: &impl Body) -> Result<(), Problem> {
        let most = self.max_size;
        if upload.size_hint().lower() > most as u64 {
            Err(Problem::too_large(most))
        } else {
            Ok(())
        }
    }

    async fn take_all(
        &self,
        upload: &mut ReadAhead<impl Body<Data = Bytes> + Unpin>,
        taken: &mut Taken,
    ) -> Result<(), Problem> {
        while !upload.is_end_stream() {
            let frame = tokio::select! {
                biased;
                () = lost(&mut taken.share) => return Err(Problem::too_many_bodies()),
                frame = async { upload.frame().await.transpose().map_err(drop) } => frame,
                // Lazily, since most bodies have come with their head.
                () = async { tokio::time::sleep(self.limits.upstream_timeout).await } => {
                    return Err(Problem::too_slow());
                }
            };
            let Some(frame) = frame.map_err(|()| Problem::incomplete_body())? else { break };
            let Some(data) = taken.last.insert(frame).data_ref().cloned() else { break };
            self.make_room(taken, data.len(), upload)?;
            taken.bytes.extend_from_slice(&data);
            taken.last = None;
        }
        Ok(())
    }

    /// Memory is taken as the bytes come, so a client cannot hold any by announcing them.
    fn make_room(&self, taken: &mut Taken, more: usize, rest: &impl Body) -> Result<(), Problem> {
        let needed = taken.bytes.len() + more;
        let before = taken.bytes.capacity();
        if needed > self.max_size {
            return Err(Problem::too_large(self.max_size));
        }
        if needed <= before {
            return Ok(());
        }
        let whole = rest.size_hint().exact().map_or(usize::MAX, |rest| needed + rest as usize);
        let after = needed.max(2 * before).min(whole).min(self.max_size);
        let shared = match &mut taken.share {
            Some(share) => share.grow(after - before),
            None if after <= FREE_BYTES => Ok(()),
            none => self.budget.take(self.client, after).map(|share| *none = Some(share)),
        };
        shared.map_err(|Full| Problem::too_many_bodies())?;
        taken.bytes.reserve_exact(after - taken.bytes.len());
        Ok(())
    }
}
