//! One request, built from the fields of its log line.

use std::borrow::Cow;
use std::net::IpAddr;

use memchr::{memchr, memchr2, memmem};
use weirgate::http::Head;

use super::fields::{Fields, Slot};
use super::sender::{Sender, UNIX_SOCKET};

/// The headers that identify the client in a log that has no peer address.
pub const CLIENT_HEADERS: [&str; 3] = [FORWARDED_FOR, "x-real-ip", "cf-connecting-ip"];
const FORWARDED_FOR: &str = "x-forwarded-for";

/// The most of a user agent that is shown.
pub const MAX_USER_AGENT: usize = 512;

/// The start of the year 2200, which is as far as the store's clock goes.
const MAX_TIME: u64 = 7_258_118_400_000_000;

/// The headers that the rules read, in lower case. Records keep no others.
pub struct Wanted {
    pub headers: Vec<String>,
    /// The header in which proxies forward the client's address.
    pub forwarding: String,
}

#[derive(Debug)]
pub struct Record {
    /// When the request arrived, in microseconds since 1970.
    pub time: u64,
    pub sender: Sender,
    /// The peer's address, if the server has itself resolved the sender behind it.
    pub proxy: Option<IpAddr>,
    pub status: Option<u16>,
    /// The size of the response.
    pub bytes: Option<u64>,
    /// The method, the target and the user agent, concatenated. The first two are empty if the
    /// request line is garbage.
    text: Box<[u8]>,
    method_len: u32,
    target_len: u32,
    headers: Vec<(Box<str>, Box<[u8]>)>,
}

impl Record {
    /// `None` without a client or a time. `time` is lazy, so that the time of a wrapper, which has
    /// no client, is never parsed.
    pub fn new(
        time: impl FnOnce() -> Option<i64>,
        fields: &Fields<'_>,
        wanted: &Wanted,
    ) -> Option<Self> {
        let (sender, proxy) = sender(fields)?;
        let time = u64::try_from(time()?).ok().filter(|&time| time < MAX_TIME)?;
        let (method, path, query) = request(fields).unwrap_or_default();
        let question_mark = if query.is_empty() { &b""[..] } else { b"?" };
        let agent = fields.header("user-agent").next().unwrap_or_default();
        let mut record = Self {
            time,
            sender,
            proxy,
            status: fields
                .number(Slot::Status)
                .filter(|it| (100..600).contains(it))
                .map(|it| it as u16),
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

    /// Adds the forwarding header `name`. If the log lacks it, the value of `X-Forwarded-For` is
    /// used.
    fn add_forwarded(&mut self, fields: &Fields<'_>, name: &str) {
        if fields.header(name).next().is_some() {
            return fields.header(name).for_each(|value| self.add_header(name, value));
        }
        let list = fields.header(FORWARDED_FOR).next_back().or(stand_in_for_forwarded(fields));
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

    /// The user agent, for display. It is cut at a `?` or `=`, since a misread format may have a
    /// URL or a cookie there. A long one loses its middle, since a crawler may name itself last.
    pub fn user_agent(&self) -> Option<Cow<'_, [u8]>> {
        let agent = &self.text[self.method_len as usize + self.target_len as usize..];
        match &agent[..memchr2(b'?', b'=', agent).unwrap_or(agent.len())] {
            [] => None,
            agent if agent.len() <= MAX_USER_AGENT => Some(agent.into()),
            agent => {
                let half = MAX_USER_AGENT / 2 - 1;
                Some([&agent[..half], "…".as_bytes(), &agent[agent.len() - half..]].concat().into())
            }
        }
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

/// The sender, and the proxy behind which the server has resolved it, if any.
fn sender(fields: &Fields<'_>) -> Option<(Sender, Option<IpAddr>)> {
    let forwarded = || {
        let in_headers = CLIENT_HEADERS.iter().filter_map(|name| fields.header(name).next_back());
        let mut lists = stand_in_for_forwarded(fields).into_iter().chain(in_headers);
        lists.find_map(|list| Sender::parse(Sender::last_of(list)))
    };
    let peer = match fields.get(Slot::Peer).or(fields.get(Slot::PeerName)) {
        Some(UNIX_SOCKET) => forwarded().or_else(|| Sender::parse(UNIX_SOCKET)),
        peer => peer.and_then(Sender::parse),
    };
    Some(match (fields.get(Slot::Client).and_then(Sender::parse), peer) {
        (Some(Sender::Address(client)), Some(Sender::Address(peer))) => {
            (Sender::Address(client), Some(peer).filter(|&peer| peer != client))
        }
        // A member named `client` may well be an application's name.
        (Some(Sender::Name(_)) | None, Some(peer)) => (peer, None),
        (Some(client), _) => (client, None),
        (None, None) => (forwarded()?, None),
    })
}

fn stand_in_for_forwarded<'a>(fields: &'a Fields<'_>) -> Option<&'a [u8]> {
    fields.get(Slot::Forwarded).or_else(|| fields.get(Slot::Client).filter(|it| it.contains(&b',')))
}

/// The method, the target, and the query if it is logged separately. `None` for garbage.
fn request<'a>(fields: &'a Fields<'_>) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
    let line = fields.get(Slot::RequestLine);
    // Logstash's `request` holds only the target.
    let (method, target, query) = if let Some(line) = line.filter(|line| !line.starts_with(b"/")) {
        let (method, rest) = first_word(line);
        (method, first_word(rest).0, None)
    } else {
        let method = fields.get(Slot::Method);
        match fields.get(Slot::Target).or(method.and(line)) {
            Some(target) => (method.unwrap_or_default(), target, None),
            None => (method.unwrap_or_default(), fields.get(Slot::Path)?, fields.get(Slot::Query)),
        }
    };
    let is_method = method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte));
    let is_target = target.starts_with(b"/") || target == b"*" || target.contains(&b':');
    let query = query.filter(|_| memchr(b'?', target).is_none()).unwrap_or_default();
    (is_method && is_target).then(|| (method, target, query.strip_prefix(b"?").unwrap_or(query)))
}

/// Splits `text` into its first word and the rest.
fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    text.split_at(memchr(b' ', text).unwrap_or(text.len()))
}

/// The host in a target that is an absolute URL, as load balancers log it.
fn host_of(target: &[u8]) -> Option<&[u8]> {
    let start = memmem::find(target, b"://").filter(|_| !target.starts_with(b"/"))? + 3;
    target[start..].split(|byte| b"/?".contains(byte)).next()
}
