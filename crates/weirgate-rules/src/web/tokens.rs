//! Headers whose values are lists of tokens, such as `Connection: close, upgrade`.

use http::{HeaderMap, HeaderName, HeaderValue};

pub fn tokens(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let items = line.as_bytes().split(|&byte| byte == b',');
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub fn has_token(line: &HeaderValue, token: &str) -> bool {
    tokens(line).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}

pub fn header_has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    headers.get_all(name).iter().any(|line| has_token(line, token))
}
