//! Splits a response body into JSON documents: one, a list of them, or one for each line, event or
//! message.

use std::io;

use memchr::memchr;

use super::event_stream::EventStream;
use super::scanner::{Scanner, Sink};

pub struct Documents<S> {
    pub sink: S,
    scanner: Scanner,
    framing: Framing,
}

enum Framing {
    Whole { has_begun: bool },
    Lines(Line),
    EventStream(EventStream),
}

/// Whether the current line has had anything but whitespace so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Blank,
    Begun,
}

impl<S: Sink> Documents<S> {
    pub fn new(sink: S, content_type: &[u8]) -> Self {
        let is = |name: &str| content_type.starts_with(name.as_bytes());
        let framing = if is("text/event-stream") || is("application/x-ndjson") {
            Framing::Lines(Line::Blank)
        } else if is("application/vnd.amazon.eventstream") {
            Framing::EventStream(EventStream::default())
        } else {
            Framing::Whole { has_begun: false }
        };
        Self { sink, scanner: Scanner::default(), framing }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        match &mut self.framing {
            &mut Framing::Lines(line) => self.feed_lines(line, chunk),
            Framing::EventStream(stream) => stream.feed(chunk, &mut self.sink),
            Framing::Whole { has_begun } => {
                if let Some(&first) = chunk.trim_ascii_start().first()
                    && !std::mem::replace(has_begun, true)
                    && first == b'['
                {
                    self.sink.begin_list();
                }
                self.scanner.feed(chunk, &mut self.sink);
            }
        }
    }

    fn feed_lines(&mut self, mut line: Line, chunk: &[u8]) {
        let (mut start, mut wanted_from) = (0, self.sink.unwanted(chunk));
        while let Some(end) = line_length(&chunk[start..]).map(|length| start + length) {
            let text = &chunk[start..end];
            match (line, text.trim_ascii_end()) {
                // A blank line ends an event, even one that is not valid JSON.
                (Line::Blank, []) if !self.scanner.is_between_documents() => {
                    self.scanner = Scanner::default();
                }
                (Line::Blank, []) => {}
                // An event that cannot hold a count is not scanned, which is many times faster.
                (Line::Blank, [event @ .., b'}'])
                    if self.scanner.is_between_documents()
                        && event.iter().take(8).any(|&byte| byte == b'{')
                        && end <= wanted_from =>
                {
                    self.sink.end_document();
                }
                _ => self.scanner.feed(text, &mut self.sink),
            }
            (line, start) = (Line::Blank, end);
            if wanted_from < start {
                wanted_from = start + self.sink.unwanted(&chunk[start..]);
            }
        }
        let rest = &chunk[start..];
        self.scanner.feed(rest, &mut self.sink);
        self.framing =
            Framing::Lines(if rest.trim_ascii().is_empty() { line } else { Line::Begun });
    }
}

/// The length of the first line, with its end. Every other line of a stream is empty, and needs no search.
#[inline]
fn line_length(text: &[u8]) -> Option<usize> {
    if text.starts_with(b"\n") { Some(1) } else { memchr(b'\n', text).map(|at| at + 1) }
}

/// Lets a decompressor write its output here.
impl<S: Sink> io::Write for Documents<S> {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.feed(chunk);
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
