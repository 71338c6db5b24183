//! Picks numbers and short strings out of JSON that arrives in chunks.
//!
//! The crates that parse JSON or events incrementally buffer each string or event whole, and one of
//! those may be 50 MB. This scanner holds a few hundred bytes. It follows only brackets, commas and
//! quotes, and validates nothing, so it also skips the `data:` prefixes of an event stream.

use std::io::Write;

use memchr::{memchr, memchr2};
use weirgate::Dollars;

use super::outcome::{Cost, Ending};

/// A longer name, string or number is truncated.
pub const MAX_TEXT: usize = 256;

/// Receives the values that a [`Scanner`] finds, each with its JSON pointer in the current
/// document.
pub trait Sink {
    /// Whether a top-level list is a document. If not, each of its items is one.
    const READS_LISTS: bool;

    /// Whether the list or object at `pointer` may contain a value that the sink wants.
    fn enters(&self, pointer: &[u8]) -> bool;

    /// How many bytes at the start of `text` the sink has no use for. It is far quicker than scanning them.
    fn unwanted(&self, _text: &[u8]) -> usize {
        0
    }

    /// Turns a number's text into what [`number`](Self::number) gets.
    fn parse(&self, text: &[u8]) -> Option<u64> {
        units(text)
    }

    fn number(&mut self, pointer: &[u8], units: u64);

    /// Receives a string, still escaped and perhaps truncated.
    fn text(&mut self, _pointer: &[u8], _text: &[u8]) {}

    /// Called when the body's framing reports an error.
    fn fail(&mut self) {}

    /// Called when the body turns out to be one list.
    fn begin_list(&mut self) {}

    fn end_document(&mut self);

    fn cost(&self, ending: Ending) -> Cost;
}

/// Parses a cost, and rounds a fraction up. `None` for a negative number.
pub fn units(text: &[u8]) -> Option<u64> {
    let text = text.trim_ascii();
    text.first().filter(|byte| byte.is_ascii_digit())?;
    Some(str::from_utf8(text).ok()?.parse::<f64>().ok()?.ceil() as u64)
}

/// Parses dollars into billionths, and rounds up. `None` for a negative number.
pub fn nanodollars(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    let dollars = Dollars::from_number(text.strip_prefix('$').unwrap_or(text), 0);
    // A number that is too large is no reason to charge nothing.
    dollars.map(Dollars::nanos).or_else(|| units(text.as_bytes()).map(|_| u64::MAX))
}

/// [`units`] or [`nanodollars`].
pub type Parse = fn(&[u8]) -> Option<u64>;

#[derive(Default)]
pub struct Scanner {
    token: Token,
    /// The text of the current token.
    text: Vec<u8>,
    pointer: Vec<u8>,
    /// The open lists and objects that the sink has entered.
    entered: Vec<Level>,
    /// How many lists and objects are open that the sink has not entered.
    skipped: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Token {
    #[default]
    None,
    Number,
    Text,
    /// In a string, after a backslash.
    Escape,
}

struct Level {
    /// The length of this list's or object's pointer.
    start: usize,
    next: Next,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Name,
    Member,
    Item(u64),
}

impl Scanner {
    pub fn is_between_documents(&self) -> bool {
        self.entered.is_empty()
    }

    pub fn feed<S: Sink>(&mut self, mut bytes: &[u8], sink: &mut S) {
        while !bytes.is_empty() {
            let taken = match self.token {
                Token::None => self.find_token(bytes, sink),
                Token::Number => self.read_number(bytes, sink),
                Token::Text => self.read_text(bytes, sink),
                Token::Escape => {
                    self.keep(&bytes[..1]);
                    self.token = Token::Text;
                    1
                }
            };
            bytes = &bytes[taken..];
        }
    }

    /// Returns how many bytes it has consumed, as `read_number` and `read_text` do.
    fn find_token<S: Sink>(&mut self, bytes: &[u8], sink: &mut S) -> usize {
        let found = if self.skipped > 0 {
            bytes.iter().position(|byte| b"\"{}[]".contains(byte))
        } else if !self.is_between_documents() {
            bytes.iter().position(|byte| byte.is_ascii_digit() || b"\"{}[],-".contains(byte))
        } else if S::READS_LISTS {
            memchr2(b'{', b'[', bytes)
        } else {
            memchr(b'{', bytes)
        };
        let Some(at) = found else { return bytes.len() };
        self.text.clear();
        match bytes[at] {
            b'"' => self.token = Token::Text,
            b'{' => self.open(Next::Name, sink),
            b'[' => self.open(Next::Item(0), sink),
            b'}' | b']' => self.close(sink),
            b',' => self.advance(),
            _ => {
                self.token = Token::Number;
                return at;
            }
        }
        at + 1
    }

    fn read_number(&mut self, bytes: &[u8], sink: &mut impl Sink) -> usize {
        let end = bytes.iter().position(|byte| !byte.is_ascii_digit() && !b"+-.eE".contains(byte));
        let digits = &bytes[..end.unwrap_or(bytes.len())];
        self.keep(digits);
        if end.is_some() {
            self.end_token(sink);
        }
        digits.len()
    }

    fn read_text(&mut self, bytes: &[u8], sink: &mut impl Sink) -> usize {
        let Some(at) = memchr2(b'"', b'\\', bytes) else {
            self.keep(bytes);
            return bytes.len();
        };
        if bytes[at] == b'"' {
            self.keep(&bytes[..at]);
            self.end_token(sink);
        } else {
            self.keep(&bytes[..=at]);
            self.token = Token::Escape;
        }
        at + 1
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.skipped == 0 {
            let room = MAX_TEXT - self.text.len();
            self.text.extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }

    fn end_token(&mut self, sink: &mut impl Sink) {
        let is_text = std::mem::take(&mut self.token) == Token::Text;
        let Some(level) = self.entered.last_mut().filter(|_| self.skipped == 0) else { return };
        if level.next == Next::Name {
            level.next = Next::Member;
            self.pointer.truncate(level.start);
            push_name(&mut self.pointer, &self.text);
        } else if let Some(units) = sink.parse(&self.text) {
            sink.number(&self.pointer, units);
        } else if is_text {
            sink.text(&self.pointer, &self.text);
        }
    }

    fn open(&mut self, next: Next, sink: &impl Sink) {
        let has_name = self.entered.last().is_some_and(|level| level.next != Next::Name);
        let enters = self.skipped == 0 && has_name && sink.enters(&self.pointer);
        if !enters && !self.is_between_documents() {
            self.skipped += 1;
            return;
        }
        self.entered.push(Level { start: self.pointer.len(), next });
        if next != Next::Name {
            self.pointer.extend_from_slice(b"/0");
        }
    }

    fn close(&mut self, sink: &mut impl Sink) {
        if self.skipped > 0 {
            self.skipped -= 1;
        } else if let Some(level) = self.entered.pop() {
            self.pointer.truncate(level.start);
            if self.is_between_documents() {
                sink.end_document();
            }
        }
    }

    fn advance(&mut self) {
        let Some(level) = self.entered.last_mut() else { return };
        self.pointer.truncate(level.start);
        level.next = match level.next {
            Next::Item(index) => {
                _ = write!(self.pointer, "/{}", index + 1);
                Next::Item(index + 1)
            }
            Next::Name | Next::Member => Next::Name,
        };
    }
}

/// Appends a member's `name`, which still has its JSON escapes, to `pointer`.
fn push_name(pointer: &mut Vec<u8>, name: &[u8]) {
    pointer.push(b'/');
    if !name.iter().any(|byte| b"\\/~".contains(byte)) {
        return pointer.extend_from_slice(name);
    }
    let name: String = serde_json::from_slice(&[b"\"", name, b"\""].concat()).unwrap_or_default();
    pointer.extend(name.replace('~', "~0").replace('/', "~1").into_bytes());
}
