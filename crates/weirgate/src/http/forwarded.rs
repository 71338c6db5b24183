//! Reading forwarding headers from the right, where the trusted proxies wrote. Whatever a client
//! put on the left cannot change how the rest is read.

use std::net::IpAddr;

/// How a header writes its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Addresses with commas between, each perhaps with a port.
    List,
    /// The `for=` pairs of RFC 7239.
    Forwarded,
    /// An address that always has a port, and no brackets even in IPv6.
    WithPort,
}

impl Syntax {
    pub fn of(header: &str) -> Self {
        match header {
            "forwarded" => Self::Forwarded,
            "cloudfront-viewer-address" => Self::WithPort,
            _ => Self::List,
        }
    }
}

/// The hops in one line, nearest first. `None` is a hop that cannot be read.
pub(super) fn hops(line: &[u8], syntax: Syntax) -> impl Iterator<Item = Option<IpAddr>> {
    let elements = split_from_right(line, b',', syntax == Syntax::Forwarded);
    elements.filter(|element| !element.is_empty()).map(move |element| {
        let node = if syntax == Syntax::Forwarded { for_value(element)? } else { element };
        let node = str::from_utf8(node).ok()?;
        // `2001:db8::1:443` can be read both ways.
        if syntax == Syntax::WithPort {
            before_port(node).or_else(|| node.parse().ok())
        } else {
            node.parse().ok().or_else(|| before_port(node))
        }
    })
}

fn split_from_right(text: &[u8], separator: u8, has_quotes: bool) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let mut quoted = false;
        let at = (0..text.len()).rev().find(|&at| {
            let escaped =
                || text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
            quoted ^= has_quotes && text[at] == b'"' && !escaped();
            !quoted && text[at] == separator
        });
        rest = at.map(|at| &text[..at]);
        Some(text[at.map_or(0, |at| at + 1)..].trim_ascii())
    })
}

fn for_value(element: &[u8]) -> Option<&[u8]> {
    let value = split_from_right(element, b';', true).find_map(|pair| {
        let (name, value) = pair.split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    })?;
    Some(value.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(value))
}

/// Reads `192.0.2.1:80`, `[2001:db8::1]:80`, `[2001:db8::1]` or `2001:db8::1:50001`.
fn before_port(node: &str) -> Option<IpAddr> {
    let (address, _) = match node.strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => node.rsplit_once(':')?,
    };
    address.parse().ok()
}
