//! A log line, as a record of one request.

mod common;
mod json;

use std::net::{IpAddr, SocketAddr};

use weirgate::http::Head;

/// The headers that the rules read, in lower case. Records keep no others.
#[derive(Clone)]
pub struct Wanted {
    pub headers: Vec<String>,
    /// The one in which proxies name the client.
    pub forwarding: String,
    /// Whether they count the responses' bytes.
    pub bytes: bool,
}

#[derive(Debug, PartialEq)]
pub enum Sender {
    Address(IpAddr),
    /// From a server that looks up its clients' names.
    Name(Box<str>),
}

impl Sender {
    fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let address = text.parse().ok().or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip()));
        let is_name = || {
            text.starts_with(char::is_alphanumeric)
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c))
        };
        address.map(Self::Address).or_else(|| {
            (text.len() < 256 && is_name()).then(|| Self::Name(text.to_lowercase().into()))
        })
    }
}

#[derive(Debug)]
pub struct Record {
    /// When the request arrived, in microseconds since 1970.
    pub time: u64,
    pub sender: Sender,
    /// The peer, where the server has itself found the sender behind it.
    pub proxy: Option<IpAddr>,
    pub status: Option<u16>,
    /// Those of the response's body.
    pub bytes: Option<u64>,
    /// The method, a space and the target. Empty if the request line is garbage.
    line: Box<[u8]>,
    headers: Vec<(Box<str>, Box<[u8]>)>,
}

impl Record {
    fn new(time: i64, sender: Sender) -> Option<Self> {
        // Up to the year 2200, as far as the store's clock goes.
        let time = u64::try_from(time).ok().filter(|&time| time < 7_258_118_400_000_000)?;
        Some(Self {
            time,
            sender,
            proxy: None,
            status: None,
            bytes: None,
            line: Box::default(),
            headers: Vec::new(),
        })
    }

    fn set_request(&mut self, method: &[u8], target: &[u8]) {
        let is_method = !method.is_empty()
            && method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte));
        if is_method && (target.starts_with(b"/") || target == b"*" || target.contains(&b':')) {
            self.line = [method, b" ", target].concat().into();
        }
    }

    fn add_header(&mut self, name: &str, value: &[u8], wanted: &Wanted) {
        if let Some(name) = wanted
            .headers
            .iter()
            .chain([&wanted.forwarding])
            .find(|wanted| wanted.eq_ignore_ascii_case(name))
            && !matches!(value, b"" | b"-" | b"REDACTED")
        {
            self.headers.push((name.as_str().into(), value.into()));
        }
    }

    /// Adds what the log gives as `X-Forwarded-For`, in the form of the configured header.
    fn add_forwarded(&mut self, addresses: &[u8], wanted: &Wanted) {
        if wanted.forwarding != "forwarded" {
            return self.add_header(&wanted.forwarding, addresses, wanted);
        }
        for address in addresses.split(|&byte| byte == b',') {
            self.add_header(
                "forwarded",
                &[b"for=\"", address.trim_ascii(), b"\""].concat(),
                wanted,
            );
        }
    }

    /// The method and the target.
    pub fn request(&self) -> Option<(&[u8], &[u8])> {
        memchr::memchr(b' ', &self.line).map(|at| (&self.line[..at], &self.line[at + 1..]))
    }
}

impl Head for Record {
    fn method_name(&self) -> &str {
        self.request().and_then(|(method, _)| str::from_utf8(method).ok()).unwrap_or_default()
    }

    fn header_lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.headers
            .iter()
            .filter(move |(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| &**value)
    }
}

pub struct Parser {
    wanted: Wanted,
    times: common::Times,
}

impl Parser {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, times: common::Times::default() }
    }

    /// `None` if the line has no client or no time.
    pub fn parse(&mut self, line: &[u8]) -> Option<Record> {
        if line.starts_with(b"{") {
            json::parse(line, &self.wanted)
        } else {
            common::parse(line, &mut self.times, &self.wanted)
        }
    }
}
