//! What a field in a line of text looks like, and so where it may end.

use jiff::fmt::strtime::BrokenDownTime;
use memchr::{memchr, memchr2, memchr3};

use super::sender::{Sender, UNIX_SOCKET};
use super::time;

/// A port from this one up is taken for a client's ephemeral port, and a lower one for a server's.
const CLIENT_PORTS: u16 = 10_000;

#[derive(Clone, PartialEq, Eq)]
pub enum Shape {
    /// Any text. It matches as little as the rest of the line allows.
    Text,
    /// Text without spaces.
    Word,
    /// A word that may be a server's name, and is not the start of a wrapper or a list.
    ServerName,
    Address,
    AddressOrName,
    /// An address with no port, or with a client's port.
    ClientAddress,
    /// A dash, or a list that ends in a client's address.
    Addresses,
    /// A method, a space and more.
    RequestLine,
    /// Digits, perhaps with a sign; or a dash.
    Number,
    Status,
    Time,
    /// A time in this `strptime` pattern.
    TimeLike(Box<str>),
    Spaces,
    BeforeSlash,
    /// Nothing, at the end of the line.
    End,
}

impl Shape {
    /// Whether the field's end can be found without a delimiter after it.
    pub fn ends_by_itself(&self) -> bool {
        !matches!(
            self,
            Self::Text
                | Self::Word
                | Self::ServerName
                | Self::Address
                | Self::AddressOrName
                | Self::ClientAddress
                | Self::Addresses
                | Self::RequestLine
        )
    }

    /// The first offset, from `from` on, at which a field at the start of `text` may end, if the
    /// literal `then` must follow it. `None` if there is no such offset in `text`.
    #[inline(always)]
    pub fn next_end(&self, text: &[u8], then: &[u8], from: usize) -> Option<usize> {
        match self {
            Self::Word
            | Self::ServerName
            | Self::Address
            | Self::AddressOrName
            | Self::ClientAddress => end_of_word(text, then, from),
            Self::Text | Self::Addresses | Self::RequestLine => end_of_text(text, then, from),
            _ if from > 0 => None,
            Self::Number | Self::Status => {
                let sign = usize::from(matches!(text.first(), Some(b'+' | b'-')));
                Some(sign + run(&text[sign..], u8::is_ascii_digit))
            }
            Self::Time => time::length(text),
            Self::TimeLike(pattern) => {
                BrokenDownTime::parse_prefix(&**pattern, text).ok().map(|(_, length)| length)
            }
            Self::Spaces => Some(run(text, |&byte| byte == b' ')),
            Self::BeforeSlash => memchr(b'/', text),
            Self::End => text.is_empty().then_some(0),
        }
    }

    #[inline(always)]
    pub fn accepts(&self, value: &[u8]) -> bool {
        match self {
            Self::ServerName => {
                memchr2(b'/', b',', value).is_none() && time::length(value) != Some(value.len())
            }
            Self::Address => {
                looks_like_ipv4(value) || Sender::address(value).is_some() || value == UNIX_SOCKET
            }
            Self::AddressOrName => Sender::parse(value).is_some(),
            Self::ClientAddress => !value.contains(&b',') && ends_in_client(value),
            Self::Addresses => value == b"-" || ends_in_client(value),
            Self::RequestLine => {
                let method = run(value, u8::is_ascii_uppercase);
                method > 0 && value.get(method) == Some(&b' ')
            }
            Self::Number => !value.is_empty(),
            // HAProxy logs -1, and Envoy 0, for a request that got no response.
            Self::Status => value.len() == 3 || matches!(value, b"-" | b"-1" | b"0"),
            _ => true,
        }
    }
}

/// A fast check that saves parsing the usual address twice.
fn looks_like_ipv4(text: &[u8]) -> bool {
    let add_dot = |dots, byte: &u8| match byte {
        b'0'..=b'9' => Some(dots),
        b'.' => Some(dots + 1),
        _ => None,
    };
    text.iter().try_fold(0, add_dot) == Some(3)
}

fn run(text: &[u8], is_part: impl Fn(&u8) -> bool) -> usize {
    text.iter().position(|byte| !is_part(byte)).unwrap_or(text.len())
}

#[inline]
fn end_of_word(text: &[u8], then: &[u8], from: usize) -> Option<usize> {
    if text[..from.min(text.len())].last().is_some_and(u8::is_ascii_whitespace) {
        return None;
    }
    let rest = text.get(from..)?;
    let next = then.first().copied().unwrap_or(b' ');
    Some(from + memchr3(b' ', b'\t', next, rest).unwrap_or(rest.len()))
}

#[inline]
fn end_of_text(text: &[u8], then: &[u8], from: usize) -> Option<usize> {
    match then.first() {
        None => (from == 0).then_some(text.len()),
        Some(b'"') if from == 0 => closing_quote(text),
        Some(b'"') => None,
        Some(&next) => {
            // A list, such as that of X-Forwarded-For, goes on after its commas.
            let is_in_list = |at: usize| then == b" " && text[..at].ends_with(b",");
            let offsets = memchr::memchr_iter(next, text.get(from..)?);
            offsets.map(|at| from + at).find(|&at| !is_in_list(at))
        }
    }
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut end = 0;
    loop {
        end += memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            return Some(end);
        }
        end += 2;
    }
}

/// Whether `list` ends in a client's address. Only its port distinguishes an upstream's address.
fn ends_in_client(list: &[u8]) -> bool {
    let last = Sender::last_of(list);
    let socket =
        str::from_utf8(last).ok().and_then(|last| last.parse::<std::net::SocketAddr>().ok());
    Sender::address(last).is_some() && socket.is_none_or(|socket| socket.port() >= CLIENT_PORTS)
}
