//! A request, whatever the framework.

use std::borrow::Cow;

/// What the limiter reads of a framework's request. [`Gate`](super::Gate) has an example.
pub trait Head {
    /// The method, such as `GET`.
    fn method_name(&self) -> &str;

    /// The value of each line of a header, in the order they came. Letter case in `name` must not
    /// matter.
    fn header_lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]>;

    /// The pattern of the route that the request has matched, such as `/users/{id}`. By default the
    /// framework has no such notion.
    fn matched_route(&self) -> Option<Cow<'_, str>> {
        None
    }
}

/// Whether `name` can be the name of a header (a token of RFC 9110).
pub(super) fn is_header_name(name: &str) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(is_token)
}
