//! The fields that a log line can have, and their names in each log format.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::shape::Shape;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    /// The other end of the connection.
    Peer,
    /// The peer, in a field that may hold a host name.
    PeerName,
    /// The client, as the server has resolved it behind its proxies.
    Client,
    /// An `X-Forwarded-For` value that is logged under another name.
    Forwarded,
    /// When the request arrived.
    Start,
    /// When the line was written.
    Time,
    /// The day, where `Time` is only the time of day.
    Date,
    /// How long the request took, in seconds.
    Seconds,
    /// How long the request took: in seconds if it has a fraction, and else in milliseconds.
    TimeTaken,
    /// How long the request took, in one of Caddy's formats.
    Duration,
    RequestLine,
    Method,
    /// The path and the query.
    Target,
    Path,
    Query,
    Host,
    /// Used if the line has no `Host`.
    ServerName,
    Status,
    BodyBytes,
    /// The size of the response, including its headers.
    AllBytes,
    /// Why Caddy wrote the line.
    Event,
    /// More fields, in JSON.
    Json,
    /// The line inside a wrapper.
    Message,
}

const SLOTS: usize = Slot::Message as usize + 1;

/// Where a parsed value is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning<Name> {
    Nothing,
    Slot(Slot),
    /// A request header. An underscore in its name stands for a dash.
    Header(Name),
}

impl Meaning<Box<str>> {
    pub fn as_deref(&self) -> Meaning<&str> {
        match self {
            Self::Nothing => Meaning::Nothing,
            Self::Slot(slot) => Meaning::Slot(*slot),
            Self::Header(name) => Meaning::Header(name),
        }
    }
}

impl<Name> Meaning<Name> {
    pub fn map<Other>(self, change: impl FnOnce(Name) -> Other) -> Meaning<Other> {
        match self {
            Self::Nothing => Meaning::Nothing,
            Self::Slot(slot) => Meaning::Slot(slot),
            Self::Header(name) => Meaning::Header(change(name)),
        }
    }
}

/// The meaning and shape of an nginx variable, a W3C field or a JSON member.
pub fn named(name: &str) -> (Meaning<&str>, Shape) {
    let slot = |slot, shape| (Meaning::Slot(slot), shape);
    let header = |name| (Meaning::Header(name), Shape::Text);
    match name {
        "remote_addr" | "remote_ip" | "remote_address" | "c-ip" | "ClientAddr" => {
            slot(Slot::Peer, Shape::Address)
        }
        "downstream_remote_address" | "remoteIp" => slot(Slot::Peer, Shape::Address),
        "remote_host" => slot(Slot::PeerName, Shape::AddressOrName),
        "client" | "client_ip" | "ClientIP" | "proxy_protocol_addr" => {
            slot(Slot::Client, Shape::Word)
        }
        "ClientHost" => slot(Slot::Forwarded, Shape::Text),
        "start_time" | "StartUTC" | "StartLocal" | "EdgeStartTimestamp" => {
            slot(Slot::Start, Shape::Time)
        }
        "time_local" | "time_iso8601" | "msec" | "ts" | "timestamp" | "@timestamp" => {
            slot(Slot::Time, Shape::Time)
        }
        "timestamp(ms)" | "EdgeEndTimestamp" => slot(Slot::Time, Shape::Time),
        "time" => slot(Slot::Time, Shape::Word),
        "date" => slot(Slot::Date, Shape::Word),
        "request_time" => slot(Slot::Seconds, Shape::Word),
        "time-taken" => slot(Slot::TimeTaken, Shape::Word),
        "request" => slot(Slot::RequestLine, Shape::Text),
        "request_method" | "method" | "http_method" | "verb" | "cs-method" => {
            slot(Slot::Method, Shape::Word)
        }
        "RequestMethod" | "ClientRequestMethod" | "requestMethod" => {
            slot(Slot::Method, Shape::Word)
        }
        // Read as one word, so that a path before it can have spaces.
        "server_protocol" => (Meaning::Nothing, Shape::Word),
        "request_uri" | "cs-uri" | "RequestPath" | "ClientRequestURI" | "x-envoy-origin-path" => {
            slot(Slot::Target, Shape::Text)
        }
        "requestUrl" => slot(Slot::Target, Shape::Text),
        "uri" | "document_uri" | "path" | "cs-uri-stem" | "ClientRequestPath" => {
            slot(Slot::Path, Shape::Text)
        }
        "args" | "query_string" | "request_query" | "cs-uri-query" => {
            slot(Slot::Query, Shape::Text)
        }
        "host" | "http_host" | "authority" | ":authority" | "cs-host" | "x-host-header" => {
            slot(Slot::Host, Shape::Word)
        }
        "RequestHost" | "ClientRequestHost" => slot(Slot::Host, Shape::Word),
        // In CloudFront's logs, `cs(Host)` is the distribution's own name.
        "server_name" | "vhost" | "cs(Host)" => slot(Slot::ServerName, Shape::ServerName),
        "status" | "response_code" | "sc-status" | "DownstreamStatus" | "EdgeResponseStatus" => {
            slot(Slot::Status, Shape::Status)
        }
        "body_bytes_sent"
        | "bytes"
        | "size"
        | "DownstreamContentSize"
        | "EdgeResponseBodyBytes" => slot(Slot::BodyBytes, Shape::Number),
        "bytes_sent" | "sc-bytes" | "EdgeResponseBytes" | "responseSize" => {
            slot(Slot::AllBytes, Shape::Number)
        }
        "user_agent" | "user-agent" | "userAgent" | "ClientRequestUserAgent" => {
            header("user-agent")
        }
        "referer" | "referrer" | "http_referrer" | "ClientRequestReferer" => header("referer"),
        "x_forwarded_for" | "x-forwarded-for" | "X-Forwarded-For" => header("x-forwarded-for"),
        _ => header_in(name).map_or((Meaning::Nothing, Shape::Text), header),
    }
}

/// The request header that `name` stands for, in the logs of nginx, W3C's format or Traefik.
fn header_in(name: &str) -> Option<&str> {
    let of_w3c = || name.strip_prefix("cs(")?.strip_suffix(')');
    let of_traefik =
        || name.strip_prefix("request_").filter(|rest| rest.starts_with(char::is_uppercase));
    name.strip_prefix("http_").or_else(of_w3c).or_else(of_traefik)
}

/// A name and a value.
type Header<'a> = (&'a str, Cow<'a, [u8]>);

/// The values in one line, without their escapes.
#[derive(Default)]
pub struct Fields<'a> {
    slots: [Cow<'a, [u8]>; SLOTS],
    headers: SmallVec<[Header<'a>; 8]>,
    /// The `strptime` pattern, if the format specifies one.
    pub time_pattern: Option<&'a str>,
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn set(&mut self, meaning: Meaning<&'a str>, value: Cow<'a, [u8]>) {
        match (meaning, &*value) {
            // Logs write a dash for a missing value, and for a size of 0.
            (Meaning::Slot(slot @ (Slot::BodyBytes | Slot::AllBytes)), b"-") => {
                self.slots[slot as usize] = Cow::Borrowed(b"0");
            }
            (Meaning::Nothing, _) | (_, b"" | b"-") | (Meaning::Header(_), b"REDACTED") => {}
            (Meaning::Slot(slot), _) => self.slots[slot as usize] = value,
            (Meaning::Header(name), _) => self.headers.push((name, value)),
        }
    }

    pub fn get(&self, slot: Slot) -> Option<&[u8]> {
        Some(&*self.slots[slot as usize]).filter(|value| !value.is_empty())
    }

    pub fn number(&self, slot: Slot) -> Option<u64> {
        let digits = self.get(slot)?;
        let digits = digits.strip_suffix(b".0").unwrap_or(digits);
        let add = |sum: u64, &digit| {
            sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
        };
        digits.strip_prefix(b"+").unwrap_or(digits).iter().try_fold(0, add)
    }

    /// The values of the header `name`, which must be in lower case.
    pub fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        let is_alike = |(logged, wanted): (u8, u8)| {
            logged.to_ascii_lowercase() == wanted || (logged, wanted) == (b'_', b'-')
        };
        let named = self.headers.iter().filter(move |(logged, _)| {
            logged.len() == name.len() && logged.bytes().zip(name.bytes()).all(is_alike)
        });
        named.map(|(_, value)| &**value)
    }
}
