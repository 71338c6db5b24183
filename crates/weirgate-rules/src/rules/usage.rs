//! Finds the rules whose usage a request to a `usage_path` asks for.

use std::sync::Arc;

use ahash::AHashMap;
use weirgate::http::{Head, Rejection};

use super::match_mode::MatchMode;
use super::matches::{Match, Matches};
use super::request::Request;
use super::rule::LimitingRule;
use super::usage_path::UsagePath;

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

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rules whose usage the request asks for, if any. The flag says whether further rules need the
    /// token to be verified first.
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
            .filter(|rule| rule.conditions.hold_on_sender(request, MatchMode::Any))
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
