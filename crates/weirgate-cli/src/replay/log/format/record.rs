//! One request, made from the fields of its line.

use std::net::IpAddr;

use memchr::{memchr, memmem};
use weirgate::http::Head;

use super::fields::{Fields, Slot};
use super::sender::Sender;

/// They name the client in a log that has no peer.
pub const CLIENT_HEADERS: [&str; 3] = [FORWARDED_FOR, "x-real-ip", "cf-connecting-ip"];
const FORWARDED_FOR: &str = "x-forwarded-for";

/// The start of the year 2200, which is as far as the store's clock goes.
const END_OF_TIME: u64 = 7_258_118_400_000_000;

/// The headers that the rules read, in lower case. Records keep no others.
pub struct Wanted {
    pub headers: Vec<String>,
    /// The one in which proxies name the client.
    pub forwarding: String,
}

#[derive(Debug)]
pub struct Record {
    /// When the request arrived, in microseconds since 1970.
    pub time: u64,
    pub sender: Sender,
    /// The peer, where the server has itself found the sender behind it.
    pub proxy: Option<IpAddr>,
    pub status: Option<u16>,
    /// Those of the response.
    pub bytes: Option<u64>,
    /// The method, the target and the user agent. The first two are empty if the request line is garbage.
    text: Box<[u8]>,
    method_len: u32,
    target_len: u32,
    headers: Vec<(Box<str>, Box<[u8]>)>,
}

impl Record {
    /// `None` without a client.
    pub fn new(time: i64, fields: &Fields<'_>, wanted: &Wanted) -> Option<Self> {
        let time = u64::try_from(time).ok().filter(|&time| time < END_OF_TIME)?;
        let (sender, proxy) = sender(fields)?;
        let (method, path, query) = request(fields).unwrap_or_default();
        let question_mark = if query.is_empty() { &b""[..] } else { b"?" };
        let agent = fields.header("user-agent").next().unwrap_or_default();
        let mut record = Self {
            time,
            sender,
            proxy,
            status: fields.number(Slot::Status).filter(|status| (100..600).contains(status)),
            bytes: fields.number(Slot::BodyBytes).or_else(|| fields.number(Slot::AllBytes)),
            text: [method, path, question_mark, query, agent].concat().into(),
            method_len: method.len() as u32,
            target_len: (path.len() + question_mark.len() + query.len()) as u32,
            headers: Vec::new(),
        };
        for name in wanted.headers.iter().filter(|&name| *name != wanted.forwarding) {
            let host = || fields.get(Slot::Host).or(host_of(path)).or(fields.get(Slot::ServerName));
            match &**name {
                "host" if let Some(host) = host() => record.add_header(name, host),
                _ => fields.header(name).for_each(|value| record.add_header(name, value)),
            }
        }
        record.add_forwarded(fields, &wanted.forwarding);
        Some(record)
    }

    fn add_header(&mut self, name: &str, value: &[u8]) {
        self.headers.push((name.into(), value.into()));
    }

    /// Where the log lacks the header `name`, what it has for `X-Forwarded-For` stands in.
    fn add_forwarded(&mut self, fields: &Fields<'_>, name: &str) {
        if fields.header(name).next().is_some() {
            return fields.header(name).for_each(|value| self.add_header(name, value));
        }
        let list = fields.header(FORWARDED_FOR).next_back().or(fields.get(Slot::Forwarded));
        match list.filter(|list| Sender::parse(list).as_ref() != Some(&self.sender)) {
            Some(list) if name == "forwarded" => {
                for address in list.split(|&byte| byte == b',') {
                    self.add_header(name, &[b"for=\"", address.trim_ascii(), b"\""].concat());
                }
            }
            Some(list) => self.add_header(name, list),
            None => {}
        }
    }

    /// The method and the target.
    pub fn request(&self) -> Option<(&[u8], &[u8])> {
        let (method, rest) = self.text.split_at(self.method_len as usize);
        (self.target_len > 0).then(|| (method, &rest[..self.target_len as usize]))
    }

    pub fn user_agent(&self) -> Option<&[u8]> {
        let start = self.method_len as usize + self.target_len as usize;
        Some(&self.text[start..]).filter(|agent| !agent.is_empty())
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

/// With the proxy that the server has looked behind, if it has.
fn sender(fields: &Fields<'_>) -> Option<(Sender, Option<IpAddr>)> {
    let peer = fields.get(Slot::Peer).and_then(Sender::parse);
    if let Some(client) = fields.get(Slot::Client).and_then(Sender::parse) {
        let proxy = match peer {
            Some(Sender::Address(peer)) if Sender::Address(peer) != client => Some(peer),
            _ => None,
        };
        return Some((client, proxy));
    }
    let forwarded = || {
        let in_headers = CLIENT_HEADERS.iter().filter_map(|name| fields.header(name).next_back());
        let mut lists = fields.get(Slot::Forwarded).into_iter().chain(in_headers);
        lists.find_map(|list| Sender::parse(Sender::last_of(list)))
    };
    Some((peer.or_else(forwarded)?, None))
}

/// The method, the target, and the query where it stands apart. `None` for garbage.
fn request<'a>(fields: &'a Fields<'_>) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
    let (method, target, query) = if let Some(line) = fields.get(Slot::RequestLine) {
        let (method, rest) = first_word(line);
        (method, first_word(rest).0, None)
    } else {
        let method = fields.get(Slot::Method).unwrap_or_default();
        match fields.get(Slot::Target) {
            Some(target) => (method, target, None),
            None => (method, fields.get(Slot::Path)?, fields.get(Slot::Query)),
        }
    };
    let is_method = method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte));
    let is_target = target.starts_with(b"/") || target == b"*" || target.contains(&b':');
    let query = query.filter(|_| !target.contains(&b'?')).unwrap_or_default();
    (is_method && is_target).then(|| (method, target, query.strip_prefix(b"?").unwrap_or(query)))
}

/// With what follows it.
fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    text.split_at(memchr(b' ', text).unwrap_or(text.len()))
}

/// For a target that is a whole URL, as load balancers write it.
fn host_of(target: &[u8]) -> Option<&[u8]> {
    let start = memmem::find(target, b"://").filter(|_| !target.starts_with(b"/"))? + 3;
    target[start..].split(|byte| b"/?".contains(byte)).next()
}
