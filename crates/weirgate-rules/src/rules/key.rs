//! The parts of a rule's key, and how each is taken from a request.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::HeaderName;
use weirgate::Key;
use weirgate::http::{Head, Rejection};

use super::conditions::Conditions;
use super::request::{Client, Request};
use super::value::{CLAIM_PREFIX, Spelling, Value};
use crate::content::Field;

#[derive(Clone, PartialEq, Eq)]
pub enum Part {
    Ip,
    Network(Prefixes),
    Global,
    Bearer,
    Path,
    Header(String),
    Cookie(String),
    Query(String),
    Body(Field),
    Claim(String),
    /// Whichever of these parts the request has. Claims are sorted first, and an address last.
    Either(Vec<Part>),
    /// A value that the caller of the JSON API supplies.
    Custom,
    /// The value of an entry with this key, in one of Envoy's descriptors.
    Entry(String),
    /// All the entries of a descriptor.
    Descriptor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Prefixes {
    ipv4: u8,
    /// `None` means the setting `ipv6_prefix`.
    ipv6: Option<u8>,
}

impl Part {
    pub fn value<'a>(
        &self,
        request: &Request<'a, impl Head>,
        conditions: &Conditions,
        spelling: Spelling,
    ) -> Result<Value<'a>, Rejection> {
        let sent = match self {
            Self::Ip | Self::Network(_) => None,
            Self::Custom | Self::Entry(_) | Self::Descriptor => None,
            Self::Global => Some(Cow::default()),
            Self::Path => conditions.path_of(request.target).map(Cow::from),
            Self::Bearer => self.only(request.bearer()?.map(Cow::from), spelling)?,
            Self::Header(name) => self.only(request.header(name)?.map(Cow::from), spelling)?,
            Self::Cookie(name) => self.only(request.cookies(name), spelling)?,
            Self::Query(name) => self.only(request.parameters(name), spelling)?,
            Self::Body(field) => {
                let values = request.field(field).map_err(|ambiguity| self.reject(ambiguity))?;
                self.only(values, spelling)?
            }
            Self::Claim(name) => {
                let Some(claims) = request.claims()? else { return Ok(Value::Missing) };
                let text = claims.text(name).map(|text| text.as_bytes().into());
                let claimed = self.only(text, spelling)?.and_then(|value| claims.client(value));
                return Ok(claimed.map_or(Value::Missing, Value::Claimed));
            }
            Self::Either(parts) => {
                let mut values = Vec::new();
                for part in parts {
                    match part.value(request, conditions, spelling)? {
                        Value::Missing => {}
                        Value::Sent(value) => values.push(value),
                        claimed @ Value::Claimed(_) => return Ok(claimed),
                    }
                }
                self.only(values, Spelling::Exact)?
            }
        };
        Ok(sent.map_or(Value::Missing, Value::Sent))
    }

    /// Returns the single value, and rejects values that differ: the application might use one that was not
    /// counted.
    #[inline]
    fn only<'a>(
        &self,
        values: impl IntoIterator<Item = Cow<'a, [u8]>>,
        spelling: Spelling,
    ) -> Result<Option<Cow<'a, [u8]>>, Rejection> {
        let mut first = None;
        for value in values {
            let value = spelling.apply(value).map_err(|why| self.reject(why))?;
            if first.as_ref().is_some_and(|first| *first != value) {
                return Err(self.reject("has more than one value"));
            }
            first = Some(value);
        }
        Ok(first.filter(|value| !value.is_empty()))
    }

    #[cold]
    fn reject(&self, why: &str) -> Rejection {
        Rejection::bad_request(format!("{self} {why}"))
    }

    /// Parses a value as the rules file or the admin API writes it, where `jwt:` marks a claim.
    pub fn named<'a>(&self, text: &'a str, spelling: Spelling) -> Option<Value<'a>> {
        let spelled = |text: &'a str| spelling.apply(text.as_bytes().into()).ok();
        match text.strip_prefix(CLAIM_PREFIX) {
            Some(claim) if self.takes_claims() => spelled(claim).map(Value::Claimed),
            _ if self.takes_claims() && !self.takes_sent() => spelled(text).map(Value::Claimed),
            _ => spelled(text).map(Value::Sent),
        }
    }

    #[inline]
    pub fn key(&self, value: &Value<'_>, client: &Client) -> Key {
        value.key().unwrap_or_else(|| match (self.prefixes(), client.address) {
            (Some(prefixes), Some(address)) => prefixes.key(address, client.key),
            _ => client.key,
        })
    }

    fn prefixes(&self) -> Option<Prefixes> {
        if let Self::Network(prefixes) = self.address()? { Some(*prefixes) } else { None }
    }

    /// The choice that is an address, if there is one.
    pub fn address(&self) -> Option<&Self> {
        self.choices().last().filter(|last| last.is_address())
    }

    /// The alternatives of an `or`, or else the part itself.
    pub fn choices(&self) -> &[Self] {
        match self {
            Self::Either(parts) => parts,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Ip | Self::Network(_))
    }

    pub fn takes_claims(&self) -> bool {
        self.choices().iter().any(|part| part.claim().is_some())
    }

    /// Whether the value can be a text that the client chooses.
    pub fn takes_sent(&self) -> bool {
        let is_other = |part: &Self| {
            part.is_address() || matches!(part, Self::Claim(_) | Self::Global | Self::Path)
        };
        !self.choices().iter().all(is_other)
    }

    /// The header that the part is taken from.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Bearer | Self::Claim(_) => Some("authorization"),
            Self::Cookie(_) => Some("cookie"),
            Self::Header(name) => Some(name),
            _ => None,
        }
    }

    pub fn claim(&self) -> Option<&str> {
        if let Self::Claim(name) = self { Some(name) } else { None }
    }

    pub fn field(&self) -> Option<&Field> {
        if let Self::Body(field) = self { Some(field) } else { None }
    }

    fn parse_one(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        Ok(match (&*kind.trim().to_lowercase(), name.trim()) {
            ("ip", "") => Self::Ip,
            (kind, "") if let Some(bits) = kind.strip_prefix("ip/") => Self::Network(bits.parse()?),
            ("global", "") => Self::Global,
            ("bearer", "") => Self::Bearer,
            ("path", "") => Self::Path,
            ("custom", "") => Self::Custom,
            ("header", name) if name.parse::<HeaderName>().is_ok() => {
                Self::Header(name.to_lowercase())
            }
            ("cookie", name) if !name.is_empty() => Self::Cookie(name.into()),
            ("query", name) if !name.is_empty() => Self::Query(name.into()),
            ("body", name) if !name.is_empty() => Self::Body(name.parse()?),
            ("jwt", name) if !name.is_empty() => Self::Claim(name.into()),
            _ => {
                return Err(format!(
                    "{text:?} is not a key; use ip, global, bearer, path, header:NAME, cookie:NAME, \
                     query:NAME, body:NAME, jwt:CLAIM, ip/24 or custom"
                ));
            }
        })
    }
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let choices: Vec<&[&str]> = words.split(|word| word.eq_ignore_ascii_case("or")).collect();
        if choices.len() == 1 {
            return Self::parse_one(text);
        }
        let parts = choices.iter().map(|words| Self::parse_one(&words.join(" ")));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        let is_always_there =
            |part: &&Self| matches!(part, Self::Global | Self::Path | Self::Custom);
        if let Some(part) = parts.iter().find(is_always_there) {
            return Err(format!("{part} is never missing, so it cannot be combined with or"));
        }
        if parts.iter().filter(|part| part.is_address()).count() > 1 {
            return Err("an address is never missing, so an or can have only one".into());
        }
        parts.sort_by_key(|part| (part.claim().is_none(), part.is_address()));
        Ok(Self::Either(parts))
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::Network(Prefixes { ipv4, ipv6: None }) => write!(f, "ip/{ipv4}"),
            Self::Network(Prefixes { ipv4, ipv6: Some(ipv6) }) => write!(f, "ip/{ipv4}/{ipv6}"),
            Self::Global => f.write_str("global"),
            Self::Bearer => f.write_str("bearer"),
            Self::Path => f.write_str("path"),
            Self::Custom => f.write_str("custom"),
            Self::Entry(key) => f.write_str(key),
            Self::Descriptor => f.write_str("descriptor"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Body(field) => write!(f, "body:{field}"),
            Self::Claim(name) => write!(f, "jwt:{name}"),
            Self::Either(parts) => {
                f.write_str(&parts.iter().map(Self::to_string).collect::<Vec<_>>().join(" or "))
            }
        }
    }
}

impl Prefixes {
    /// The key of the network that has `address`. `own` is the key of the address alone.
    fn key(self, address: IpAddr, own: Key) -> Key {
        let network = |ipv6| Key::from_network(address, self.ipv4, ipv6);
        match self.ipv6 {
            Some(ipv6) => network(ipv6),
            // The IPv6 prefix makes no difference to an IPv4 address, even one that is written as IPv6.
            None if network(0) == network(128) => network(0),
            None => own,
        }
    }
}

impl FromStr for Prefixes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = |text: &str, max| text.parse().ok().filter(|bits| (1..=max).contains(bits));
        let prefixes = match text.split_once('/') {
            None => bits(text, 32).map(|ipv4| Self { ipv4, ipv6: None }),
            Some((ipv4, ipv6)) => bits(ipv4, 32)
                .zip(bits(ipv6, 128))
                .map(|(ipv4, ipv6)| Self { ipv4, ipv6: Some(ipv6) }),
        };
        prefixes.ok_or_else(|| {
            format!("ip/{text} is not a network; give 1 to 32 bits for IPv4, and perhaps 1 to 128 for IPv6, as in ip/24/48")
        })
    }
}
