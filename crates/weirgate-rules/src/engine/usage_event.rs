//! Removes the usage-only event from a stream whose client did not ask for usage.
//!
//! The event has no choices, and many clients take the first choice of each event without looking.

use std::io::{self, Write};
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
    *response.body_mut() = Body::streamed(Filtered {
        inner,
        gzip,
        filter: Filter::default(),
        unread: Bytes::new(),
        end: None,
    });
}

type Next = Option<Result<Frame<Bytes>, BodyError>>;

struct Filtered {
    inner: Body,
    gzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    filter: Filter,
    /// What the filter has left of the last chunk.
    unread: Bytes,
    /// The inner body's last item, kept until the held-back bytes have been sent.
    end: Option<Next>,
}

impl Filtered {
    fn decode(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        let Some(gzip) = &mut self.gzip else { return Ok(chunk) };
        gzip.write_all(&chunk).and_then(|()| gzip.flush())?;
        Ok(std::mem::take(gzip.get_mut()).into())
    }
}

impl http_body::Body for Filtered {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        loop {
            if let Some(end) = &mut self.end {
                return Poll::Ready(end.take());
            }
            let passed = if self.unread.is_empty() {
                match ready!(Pin::new(&mut self.inner).poll_frame(cx)) {
                    Some(Ok(frame)) if frame.is_data() => {
                        self.unread = self.decode(frame.into_data().unwrap_or_default())?;
                        continue;
                    }
                    end => {
                        self.end = Some(end);
                        self.filter.finish()
                    }
                }
            } else {
                let Self { filter, unread, .. } = &mut *self;
                filter.feed(unread)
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
    /// Takes some of `chunk`, and returns what passes. Events before the first count pass without a copy.
    fn feed(&mut self, chunk: &mut Bytes) -> Bytes {
        if self.held.is_empty() {
            let plain = &chunk[..first_count(chunk).unwrap_or(chunk.len())];
            if let Some(last_end) = memmem::rfind(plain, b"\n\n") {
                self.is_passing = false;
                return chunk.split_to(last_end + 2);
            }
        }
        // After the end of an event that has been held, the rest may need no copy.
        let is_cut = !self.held.is_empty() && chunk.len() > MAX_EVENT;
        let first_end = is_cut.then(|| memmem::find(chunk, b"\n\n")).flatten();
        self.sift(&chunk.split_to(first_end.map_or(chunk.len(), |end| end + 2)))
    }

    fn sift(&mut self, chunk: &[u8]) -> Bytes {
        let searched = self.held.len();
        self.held.extend_from_slice(chunk);
        let mut passed = Vec::with_capacity(self.held.len());
        let mut start = 0;
        for end in memchr_iter(b'\n', chunk).map(|at| searched + at + 1) {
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

fn first_count(text: &[u8]) -> Option<usize> {
    static COUNT: LazyLock<memmem::Finder<'_>> = LazyLock::new(|| memmem::Finder::new("_tokens"));
    COUNT.find(text)
}

fn is_only_usage(event: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Chunk {
        choices: Option<Vec<IgnoredAny>>,
        usage: Option<IgnoredAny>,
        error: Option<IgnoredAny>,
    }
    if event.len() > MAX_EVENT || first_count(event).is_none() {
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
            for size in [1, 2, 7, 100, 5000, MAX_EVENT + 100, usize::MAX] {
                let mut filter = Filter::default();
                let mut passed = Vec::new();
                for mut chunk in stream.as_bytes().chunks(size).map(Bytes::copy_from_slice) {
                    while !chunk.is_empty() {
                        passed.extend(filter.feed(&mut chunk));
                    }
                }
                passed.extend(filter.finish());
                assert!(
                    passed == [&*kept, last].concat().replace('\n', line_end).as_bytes(),
                    "{size}"
                );
            }
        }
    }
}
