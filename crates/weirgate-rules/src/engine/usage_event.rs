//! Removes the usage-only event from a stream whose client did not ask for usage.
//!
//! The event has no choices, and many clients take the first choice of each event without looking.

use std::io::Write;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body::Frame;
use memchr::{memchr_iter, memmem};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::web::body::{Body, BodyError};

/// A longer event has more than usage in it, and passes as it comes.
const MAX_EVENT: usize = 16 << 10;

/// A response extension that says that Weirgate, and not the client, asked for the usage.
#[derive(Clone, Copy)]
pub(super) struct UnaskedUsage;

/// Must be called after the cost readers are attached to the body, so that they still see the event.
pub(super) fn hide_unasked_usage(response: &mut Response<Body>) {
    if response.extensions_mut().remove::<UnaskedUsage>().is_none()
        || !response.status().is_success()
    {
        return;
    }
    let headers = response.headers_mut();
    let value = |name| headers.get(name).map(|value| value.as_bytes().to_ascii_lowercase());
    // The upstream is asked not to compress, but may do so anyway.
    let gzip = match value(CONTENT_ENCODING).as_deref() {
        _ if value(CONTENT_TYPE).is_some_and(|it| memmem::find(&it, b"json").is_some()) => return,
        None | Some(b"identity") => None,
        Some(b"gzip" | b"x-gzip") => Some(MultiGzDecoder::new(Vec::new()).into()),
        Some(_) => return,
    };
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    let inner = std::mem::replace(response.body_mut(), Body::Whole(Bytes::new()));
    *response.body_mut() =
        Body::streamed(Filtered { inner, gzip, filter: Filter::default(), end: None });
}

type Next = Option<Result<Frame<Bytes>, BodyError>>;

struct Filtered {
    inner: Body,
    gzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    filter: Filter,
    /// The inner body's last item, kept until the held-back bytes have been sent.
    end: Option<Next>,
}

impl http_body::Body for Filtered {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        loop {
            if let Some(end) = &mut self.end {
                return Poll::Ready(end.take());
            }
            let passed = match ready!(Pin::new(&mut self.inner).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => {
                    let mut chunk = frame.into_data().unwrap_or_default();
                    if let Some(gzip) = &mut self.gzip {
                        gzip.write_all(&chunk).and_then(|()| gzip.flush())?;
                        chunk = std::mem::take(gzip.get_mut()).into();
                    }
                    self.filter.feed(chunk)
                }
                end => {
                    self.end = Some(end);
                    self.filter.finish()
                }
            };
            if !passed.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(passed))));
            }
        }
    }
}

/// A client acts on an event only at its end, so holding back its start delays nothing.
#[derive(Default)]
struct Filter {
    /// The start of the current event.
    held: Vec<u8>,
    /// Whether the current event is too long, and has partly passed.
    is_passing: bool,
}

impl Filter {
    fn feed(&mut self, chunk: Bytes) -> Bytes {
        if self.held.is_empty() && chunk.ends_with(b"\n\n") && !has_counts(&chunk) {
            self.is_passing = false;
            return chunk;
        }
        let searched = self.held.len();
        self.held.extend_from_slice(&chunk);
        let mut passed = Vec::with_capacity(self.held.len());
        let mut start = 0;
        for end in memchr_iter(b'\n', &chunk).map(|at| searched + at + 1) {
            let event = &self.held[start..end];
            if event.ends_with(b"\n\n") || event.ends_with(b"\n\r\n") {
                if std::mem::take(&mut self.is_passing) || !is_only_usage(event) {
                    passed.extend_from_slice(event);
                }
                start = end;
            }
        }
        self.held.drain(..start);
        if self.held.len() > MAX_EVENT {
            self.is_passing = true;
            // The last two bytes may begin the event's end.
            passed.extend(self.held.drain(..self.held.len() - 2));
        }
        passed.into()
    }

    fn finish(&mut self) -> Bytes {
        let rest = std::mem::take(&mut self.held);
        if self.is_passing || !is_only_usage(&rest) { rest.into() } else { Bytes::new() }
    }
}

fn has_counts(text: &[u8]) -> bool {
    static COUNT: LazyLock<memmem::Finder<'_>> = LazyLock::new(|| memmem::Finder::new("_tokens"));
    COUNT.find(text).is_some()
}

fn is_only_usage(event: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Chunk {
        choices: Option<Vec<IgnoredAny>>,
        usage: Option<IgnoredAny>,
        error: Option<IgnoredAny>,
    }
    if event.len() > MAX_EVENT || !has_counts(event) {
        return false;
    }
    let lines = event.split(|&byte| byte == b'\n');
    let data = Vec::from_iter(lines.filter_map(|line| line.strip_prefix(b"data:"))).concat();
    serde_json::from_slice(&data).is_ok_and(|Chunk { choices, usage, error }| {
        usage.is_some() && error.is_none() && choices.is_none_or(|choices| choices.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_usage_event_goes_wherever_the_stream_is_split() {
        let usage = "data: {\"choices\":[],\ndata: \"usage\":{\"total_tokens\":3}}\n\n";
        let kept = [
            r#"data: {"choices":[],"prompt_filter_results":[],"usage":null}"#.into(),
            r#"data: {"choices":[{"delta":{}}],"usage":{"total_tokens":3}}"#.into(),
            format!(r#"data: {{"choices":[{{"text":"{}"}}]}}"#, "x".repeat(2 * MAX_EVENT)),
            ": a comment on max_tokens".into(),
        ];
        let kept = kept.map(|event: String| event + "\n\n").concat();
        for (line_end, last) in [("\n", "data: [DONE]\n\n"), ("\r\n", "data: [DONE]"), ("\n", "")] {
            let stream = [&*kept, usage, last].concat().replace('\n', line_end);
            for size in [1, 2, 7, 100, 5000, usize::MAX] {
                let mut filter = Filter::default();
                let chunks = stream.as_bytes().chunks(size).map(Bytes::copy_from_slice);
                let mut passed = Vec::from_iter(chunks.flat_map(|chunk| filter.feed(chunk)));
                passed.extend(filter.finish());
                assert!(
                    passed == [&*kept, last].concat().replace('\n', line_end).as_bytes(),
                    "{size}"
                );
            }
        }
    }
}
