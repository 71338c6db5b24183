//! Writes a request in HTTP/1.1.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRAILER};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use hyper::body::{Body, Frame};
use tokio::io::AsyncWrite;
use weirgate_rules::web::tokens::has_token;

use crate::proxy::error::UpstreamError;
use crate::proxy::headers::ForwardingHeaders;
use crate::proxy::outgoing::Outgoing;

/// Reading from the client pauses while this many bytes wait to be written.
const MAX_UNWRITTEN: usize = 64 << 10;

/// Headers that are never forwarded as trailers, since no rule has seen trailers.
const NEVER_TRAILERS: [&str; 12] = [
    "authorization",
    "cache-control",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "host",
    "max-forwards",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
];

/// Writes one request's head and body.
pub struct Sender {
    /// `None` once the whole body has been read from the client.
    body: Option<(Outgoing, Coding)>,
}

enum Coding {
    /// The number of bytes still to come.
    Length(u64),
    /// Holds the `Trailer` headers, which announce the trailers.
    Chunked(Vec<HeaderValue>),
}

impl Sender {
    /// Writes the head to `output`. Sets the framing headers itself, so they always match the body.
    pub fn start(
        head: &Parts,
        forwarding: &ForwardingHeaders<'_>,
        body: &Outgoing,
        output: &mut Vec<u8>,
    ) -> Self {
        output.extend_from_slice(head.method.as_str().as_bytes());
        output.push(b' ');
        output.extend_from_slice(
            head.uri.path_and_query().map_or("/", PathAndQuery::as_str).as_bytes(),
        );
        output.extend_from_slice(b" HTTP/1.1\r\n");
        let mut length = None;
        for (name, value) in &head.headers {
            if name == CONTENT_LENGTH {
                length = value.to_str().ok().and_then(|digits| digits.parse::<u64>().ok());
            } else {
                write_header(name, value, output);
            }
        }
        forwarding.for_each(|name, value| write_header(name, value, output));
        let coding = match length {
            _ if body.is_end_stream() => length.map(|_| Coding::Length(0)),
            Some(length) => Some(Coding::Length(length)),
            None => Some(Coding::Chunked(head.headers.get_all(TRAILER).iter().cloned().collect())),
        };
        match coding {
            Some(Coding::Length(length)) => _ = write!(output, "content-length: {length}\r\n"),
            Some(Coding::Chunked(_)) => output.extend_from_slice(b"transfer-encoding: chunked\r\n"),
            None => {}
        }
        output.extend_from_slice(b"\r\n");
        Self { body: coding.map(|coding| (body.clone(), coding)) }
    }

    /// Completes when the whole request has been written.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Vec<u8>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<Result<(), UpstreamError>> {
        loop {
            self.take_upload(cx, output)?;
            if output.is_empty() {
                ready!(Pin::new(socket).poll_flush(cx))?;
                return if self.body.is_none() { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
            match ready!(Pin::new(&mut *socket).poll_write(cx, output))? {
                0 => return Poll::Ready(Err(io::Error::from(io::ErrorKind::WriteZero).into())),
                written => drop(output.drain(..written)),
            }
        }
    }

    fn take_upload(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Vec<u8>,
    ) -> Result<(), UpstreamError> {
        while output.len() < MAX_UNWRITTEN
            && let Some((body, coding)) = &mut self.body
            && let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx)
        {
            let trailers = match frame
                .transpose()
                .map_err(|_| UpstreamError::IncompleteRequest)?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => {
                    coding.write_data(&data, output)?;
                    // End the body at its stated length, since the upstream may respond before the
                    // client's end-of-stream arrives.
                    if !matches!(coding, Coding::Length(0)) {
                        continue;
                    }
                    None
                }
                Some(Err(frame)) => frame.into_trailers().ok(),
                None => None,
            };
            coding.write_end(trailers.unwrap_or_default(), output)?;
            self.body = None;
        }
        Ok(())
    }
}

impl Coding {
    fn write_data(&mut self, data: &Bytes, output: &mut Vec<u8>) -> Result<(), UpstreamError> {
        match self {
            Self::Length(left) => {
                *left =
                    left.checked_sub(data.len() as u64).ok_or(UpstreamError::IncompleteRequest)?;
                output.extend_from_slice(data);
            }
            // An empty chunk would end the body.
            Self::Chunked(_) if data.is_empty() => {}
            Self::Chunked(_) => {
                _ = write!(output, "{:X}\r\n", data.len());
                output.extend_from_slice(data);
                output.extend_from_slice(b"\r\n");
            }
        }
        Ok(())
    }

    fn write_end(&self, trailers: HeaderMap, output: &mut Vec<u8>) -> Result<(), UpstreamError> {
        let announced = match self {
            Self::Length(0) => return Ok(()),
            Self::Length(_) => return Err(UpstreamError::IncompleteRequest),
            Self::Chunked(announced) => announced,
        };
        output.extend_from_slice(b"0\r\n");
        for (name, value) in &trailers {
            let is_announced = announced.iter().any(|line| has_token(line, name.as_str()));
            if is_announced && !NEVER_TRAILERS.contains(&name.as_str()) {
                write_header(name, value, output);
            }
        }
        output.extend_from_slice(b"\r\n");
        Ok(())
    }
}

#[inline]
fn write_header(name: &HeaderName, value: &HeaderValue, output: &mut Vec<u8>) {
    output.extend_from_slice(name.as_ref());
    output.extend_from_slice(b": ");
    output.extend_from_slice(value.as_bytes());
    output.extend_from_slice(b"\r\n");
}
