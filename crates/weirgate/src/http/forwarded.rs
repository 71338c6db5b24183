//! Reading forwarding headers from the right, where the trusted proxies wrote. Whatever a client
//! put on the left cannot change how the rest is read.

use std::net::IpAddr;

/// The hops in one line, nearest first. `None` is a hop that cannot be read.
pub(super) fn hops(line: &[u8], rfc_7239: bool) -> impl Iterator<Item = Option<IpAddr>> {
    let elements = split_from_right(line, b',', rfc_7239).filter(|element| !element.is_empty());
    elements.map(move |element| node(if rfc_7239 { for_value(element)? } else { element }))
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

/// Reads `192.0.2.1`, `192.0.2.1:80`, `2001:db8::1` or `[2001:db8::1]:80`.
fn node(bytes: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(bytes).ok()?;
    let without_port = || match text.strip_prefix('[') {
        Some(rest) => Some(rest.split_once(']')?.0),
        None => Some(text.split_once(':')?.0),
    };
    text.parse().ok().or_else(|| without_port()?.parse().ok())
}
