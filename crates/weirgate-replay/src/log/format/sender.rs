use std::fmt;
use std::net::{IpAddr, SocketAddr};

const MAX_NAME: usize = 255;
/// What nginx logs as the peer of a Unix socket.
pub const UNIX_SOCKET: &[u8] = b"unix:";

/// Who sent a request, according to its log line.
#[derive(Debug, PartialEq)]
pub enum Sender {
    Address(IpAddr),
    /// A host name, from a server that does reverse DNS lookups.
    Name(Box<str>),
}

impl Sender {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_name = |text: &&str| {
            text.len() <= MAX_NAME
                && text.starts_with(char::is_alphanumeric)
                // A time of day is not a name.
                && (text.contains(char::is_alphabetic) || !text.contains(':'))
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c))
        };
        let name = || Some(Self::Name(str::from_utf8(text).ok().filter(is_name)?.into()));
        Self::address(text).map(Self::Address).or_else(name)
    }

    /// Parses an IP address, with or without a port or a zone.
    pub fn address(text: &[u8]) -> Option<IpAddr> {
        let text = str::from_utf8(text).ok()?;
        let with_port = || Some(text.parse::<SocketAddr>().ok()?.ip());
        let in_brackets = || text.strip_prefix('[')?.strip_suffix(']')?.parse().ok();
        let with_zone = || text.split_once('%')?.0.parse().ok().filter(IpAddr::is_ipv6);
        text.parse().ok().or_else(with_port).or_else(in_brackets).or_else(with_zone)
    }

    /// The last address in a list such as `X-Forwarded-For`, which is the nearest hop.
    pub fn last_of(list: &[u8]) -> &[u8] {
        list.rsplit(|&byte| byte == b',').next().unwrap_or(list).trim_ascii()
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}
