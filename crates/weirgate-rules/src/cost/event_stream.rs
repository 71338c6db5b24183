//! The binary event streams of Amazon Bedrock.
//!
//! A message starts with a prelude: its total length and its headers' length, in 4 big-endian bytes
//! each, and a checksum of those. Then come the headers, the payload and another checksum.

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use serde::Deserialize;

use super::scanner::{Scanner, Sink};

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// A longer message counts as an event, but is not read.
const MAX_MESSAGE: usize = 1 << 20;

/// The encoded `:message-type` headers that mark an error, each with its value's type and length.
const ERROR_HEADERS: [&[u8]; 2] =
    [b":message-type\x07\0\x09exception", b":message-type\x07\0\x05error"];

#[derive(Default)]
pub struct EventStream {
    /// The bytes of the current message so far.
    message: Vec<u8>,
    /// How many bytes are left to skip of a message that is too long.
    skipping: usize,
}

/// Bedrock's `invoke` API wraps each of the model's events in Base64.
#[derive(Deserialize)]
struct Wrapped {
    bytes: String,
}

impl EventStream {
    pub fn feed(&mut self, mut chunk: &[u8], sink: &mut impl Sink) {
        while !chunk.is_empty() {
            if self.skipping > 0 {
                let skipped = self.skipping.min(chunk.len());
                self.skipping -= skipped;
                chunk = &chunk[skipped..];
                continue;
            }
            let wanted = self.length().unwrap_or(PRELUDE) - self.message.len();
            let (taken, rest) = chunk.split_at(wanted.min(chunk.len()));
            self.message.extend_from_slice(taken);
            chunk = rest;
            match self.length() {
                Some(length) if length > MAX_MESSAGE => {
                    self.skipping = length - PRELUDE;
                    sink.end_document();
                }
                Some(length) if length == self.message.len() => self.read_message(sink),
                _ => continue,
            }
            self.message.clear();
        }
    }

    /// The length of the current message, once its prelude has arrived.
    fn length(&self) -> Option<usize> {
        (self.message.len() >= PRELUDE).then(|| self.number_at(0).max(PRELUDE + CHECKSUM))
    }

    fn number_at(&self, at: usize) -> usize {
        self.message[at..].first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes) as usize)
    }

    fn read_message(&self, sink: &mut impl Sink) {
        let inner = &self.message[PRELUDE..self.message.len() - CHECKSUM];
        let Some((headers, payload)) = inner.split_at_checked(self.number_at(4)) else { return };
        if ERROR_HEADERS.iter().any(|header| memmem::find(headers, header).is_some()) {
            return sink.fail();
        }
        let wrapped = serde_json::from_slice::<Wrapped>(payload).ok();
        let unwrapped = wrapped.and_then(|wrapped| BASE64_STANDARD.decode(wrapped.bytes).ok());
        Scanner::default().feed(unwrapped.as_deref().unwrap_or(payload), sink);
    }
}
