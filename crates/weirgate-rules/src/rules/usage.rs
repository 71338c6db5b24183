//! The paths at which clients read their own use.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ahash::AHashMap;
use weirgate::http::{Head, Rejection};

use super::demand::Demand;
use super::matches::{Match, Matches};
use super::path::Target;
use super::request::Request;
use super::rule::LimitingRule;
use crate::text::printable;

/// Decoded, as a request's path is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UsagePath(Vec<u8>);

impl UsagePath {
    fn of(target: &Target<'_>) -> Option<Self> {
        target.canonical(|_| true).map(Self)
    }
}

impl FromStr for UsagePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.starts_with('/') && !text.contains(['*', '?', '#']);
        let path = Self::of(&Target::parse(text.as_bytes())).filter(|_| is_plain);
        path.ok_or_else(|| format!("{text:?} is not one path, such as /usage"))
    }
}

impl fmt::Display for UsagePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0))
    }
}

pub struct UsagePaths(AHashMap<UsagePath, Vec<Arc<LimitingRule>>>);

impl UsagePaths {
    pub(super) fn new(rules: &[Arc<LimitingRule>]) -> Self {
        let mut by_path = AHashMap::<_, Vec<_>>::new();
        for rule in rules {
            if let Some(path) = &rule.limit.usage_path {
                by_path.entry(path.clone()).or_default().push(rule.clone());
            }
        }
        Self(by_path)
    }

    /// The rules whose figures the request asks for. There are none for any other request. It also
    /// says whether more of them wait for the token to be checked.
    pub fn asked(
        &self,
        request: &Request<'_, impl Head>,
    ) -> Result<(Matches<'_>, bool), Rejection> {
        let mut matches = Matches::default();
        let mut is_open = false;
        if self.0.is_empty() || !matches!(request.method, b"GET" | b"HEAD") {
            return Ok((matches, is_open));
        }
        let rules = UsagePath::of(request.target).and_then(|path| self.0.get(&path));
        for rule in rules
            .into_iter()
            .flatten()
            .filter(|rule| rule.conditions.hold_on_sender(request, Demand::AnyReading))
        {
            if rule.needs_token(request) {
                is_open = true;
            } else {
                matches.0.push(Match::of(rule, request)?);
            }
        }
        Ok((matches, is_open))
    }
}
