//! The methods that a rule matches. Many frameworks let a POST override its method in a header or a field.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::LazyLock;

use weirgate::http::Head;

use super::attributes::BodyState;
use super::match_mode::MatchMode;
use super::request::Request;
use crate::content::{self, Field};

/// CGI and WSGI servers read `_` as `-`.
const OVERRIDE_HEADERS: [&str; 6] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x_http_method_override",
    "x_http_method",
    "x_method_override",
];

const URL_ENCODED: &[u8] = b"application/x-www-form-urlencoded";

pub static OVERRIDE_FIELD: LazyLock<Field> =
    LazyLock::new(|| "_method".parse().expect("this is a field"));

/// An empty list matches every method.
#[derive(Clone, Default)]
pub struct Methods(pub Vec<Method>);

impl Methods {
    fn cover(&self, method: &[u8]) -> bool {
        self.0.iter().any(|ours| ours.covers(method))
    }

    /// Whether a POST's method override can change the outcome.
    pub fn depend_on_override(&self, mode: MatchMode) -> bool {
        !self.0.is_empty() && self.cover(b"POST") == (mode == MatchMode::All)
    }

    /// Whether the request's method matches. `None` if that depends on a form that is unread or unreadable.
    #[inline]
    pub fn hold(&self, request: &Request<'_, impl Head>, mode: MatchMode) -> Option<bool> {
        if self.0.is_empty() { Some(true) } else { self.hold_listed(request, mode) }
    }

    #[inline(never)]
    fn hold_listed(&self, request: &Request<'_, impl Head>, mode: MatchMode) -> Option<bool> {
        if request.method != b"POST" || !self.depend_on_override(mode) {
            return Some(self.cover(request.method));
        }
        let in_query = content::in_query(request.target.query, &OVERRIDE_FIELD);
        let in_body = request.attributes.content().and_then(|content| content.get(&OVERRIDE_FIELD));
        let in_fields = in_query.iter().chain(in_body).flat_map(|found| &found.values);
        let lines = OVERRIDE_HEADERS.iter().flat_map(|name| request.head.header_lines(name));
        let mut named = lines.chain(in_fields.map(Vec::as_slice)).flat_map(|line| {
            line.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|name| !name.is_empty())
        });
        let as_post = mode == MatchMode::All;
        if named.any(|method| self.cover(method) != as_post) {
            return Some(!as_post);
        }
        let is_unknown = match request.attributes.body {
            BodyState::NoBody => false,
            BodyState::Unread => true,
            // File uploads are routinely too large to read, so they count as plain POSTs.
            BodyState::Unreadable => has_type(request, URL_ENCODED),
            BodyState::Read(_) => in_body.is_some_and(|found| found.ambiguity.is_some()),
        };
        (!is_unknown || !is_form(request)).then_some(as_post)
    }
}

/// Rack also reads a body without a type as a form.
fn is_form(request: &Request<'_, impl Head>) -> bool {
    request.head.header_lines("content-type").all(<[u8]>::is_empty)
        || has_type(request, URL_ENCODED)
        || is_multipart(request)
}

pub fn is_multipart(request: &Request<'_, impl Head>) -> bool {
    has_type(request, b"multipart/")
}

fn has_type(request: &Request<'_, impl Head>, start: &[u8]) -> bool {
    let mut lines = request.head.header_lines("content-type");
    lines.any(|line| line.get(..start.len()).is_some_and(|its| its.eq_ignore_ascii_case(start)))
}

#[derive(Clone)]
pub struct Method(String);

impl Method {
    /// Applications serve `HEAD` with their `GET` handler.
    fn covers(&self, method: &[u8]) -> bool {
        method.eq_ignore_ascii_case(self.0.as_bytes())
            || (self.0 == "GET" && method.eq_ignore_ascii_case(b"HEAD"))
    }
}

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphabetic() || c == '-') {
            return Err(format!(
                "{text:?} is not a method; write a list such as [\"GET\", \"POST\"]"
            ));
        }
        Ok(Self(text.to_ascii_uppercase()))
    }
}

impl Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
