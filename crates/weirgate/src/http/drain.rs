//! Reading a refused upload to its end, so that its sender gets to read the refusal.
//!
//! Some clients send a whole upload before they read. If the server closes the connection on the upload,
//! they get a broken pipe in place of the refusal.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use futures_util::{Stream, StreamExt};

use super::head::Head;
use crate::timer::Delay;

const MAX_BYTES: u64 = 64 << 20;
const MAX_TIME: Duration = Duration::from_secs(30);
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// Whether the request's headers say that a body follows.
pub fn announces_body(request: &impl Head) -> bool {
    request.header_lines("content-length").any(|length| length != b"0")
        || request.header_lines("transfer-encoding").next().is_some()
}

/// Reads `chunks`, the sizes of an upload's pieces. Returns whether the upload ended within the
/// limits on size and time.
pub async fn drain<E>(announced: u64, chunks: impl Stream<Item = Result<usize, E>>) -> bool {
    let began = Instant::now();
    let mut chunks = pin!(chunks);
    let mut size = 0;
    while announced.max(size) <= MAX_BYTES
        && let Some(time_left) = MAX_TIME.checked_sub(began.elapsed())
    {
        match select(chunks.next(), Delay::new(time_left.min(MAX_SILENCE))).await {
            Either::Left((None, _)) => return true,
            Either::Left((Some(Ok(len)), _)) => size += len as u64,
            Either::Left((Some(Err(_)), _)) | Either::Right(_) => break,
        }
    }
    false
}
