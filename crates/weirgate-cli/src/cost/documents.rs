//! An answer's body as JSON documents: one, a list of them, or one for each line or event.

use std::io;

use memchr::memchr;

use super::scanner::{Scanner, Sink};

pub struct Documents<S> {
    pub sink: S,
    scanner: Scanner,
    /// `None` unless the body is a stream of lines.
    line: Option<Line>,
    has_begun: bool,
}

/// How much of the present line has passed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Blank,
    Begun,
}

impl<S: Sink> Documents<S> {
    pub fn new(sink: S, content_type: &[u8]) -> Self {
        let is_stream = [&b"text/event-stream"[..], b"application/x-ndjson"]
            .iter()
            .any(|name| content_type.starts_with(name));
        Self {
            sink,
            scanner: Scanner::default(),
            line: is_stream.then_some(Line::Blank),
            has_begun: false,
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        match self.line {
            Some(line) => self.feed_lines(line, chunk),
            None => self.feed_whole(chunk),
        }
    }

    fn feed_whole(&mut self, chunk: &[u8]) {
        if !self.has_begun
            && let Some(&first) = chunk.trim_ascii_start().first()
        {
            self.has_begun = true;
            if first == b'[' {
                self.sink.begin_list();
            }
        }
        self.scanner.feed(chunk, &mut self.sink);
    }

    fn feed_lines(&mut self, mut line: Line, mut chunk: &[u8]) {
        let may_want_some = self.sink.may_want(chunk);
        while let Some(end) = memchr(b'\n', chunk) {
            let (text, rest) = chunk.split_at(end + 1);
            match (line, text.trim_ascii_end()) {
                // An event ends here, even one that is not JSON.
                (Line::Blank, []) if !self.scanner.is_between_documents() => {
                    self.scanner = Scanner::default();
                }
                (Line::Blank, []) => {}
                // Most events are only counted, which is many times quicker.
                (Line::Blank, [start @ .., b'}'])
                    if self.scanner.is_between_documents()
                        && start.iter().take(8).any(|&byte| byte == b'{')
                        && !(may_want_some && self.sink.may_want(text)) =>
                {
                    self.sink.end_document();
                }
                _ => self.scanner.feed(text, &mut self.sink),
            }
            line = Line::Blank;
            chunk = rest;
        }
        self.scanner.feed(chunk, &mut self.sink);
        self.line = Some(if chunk.trim_ascii().is_empty() { line } else { Line::Begun });
    }
}

/// For a decompressor to write to.
impl<S: Sink> io::Write for Documents<S> {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.feed(chunk);
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
