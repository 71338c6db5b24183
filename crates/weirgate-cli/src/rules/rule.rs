//! A rule as it was written, and a rule at work.

use weirgate::Limiter;

use super::conditions::Conditions;
use super::key::Part;
use super::limit::Limit;

#[derive(Clone)]
pub struct Rule {
    pub name: String,
    pub conditions: Conditions,
    /// `None` for a rule that exempts.
    pub limit: Option<Limit>,
}

impl Rule {
    pub fn scope(&self) -> String {
        scope(&self.conditions, self.limit.as_ref())
    }
}

/// A rule that limits, with the limiter that counts for it.
pub struct LimitingRule {
    /// Its place among the rules that limit.
    pub at: usize,
    pub conditions: Conditions,
    pub limit: Limit,
    pub limiter: Limiter,
}

impl LimitingRule {
    pub fn scope(&self) -> String {
        scope(&self.conditions, Some(&self.limit))
    }

    pub(super) fn tells_paths_apart(&self) -> bool {
        !self.conditions.paths.is_empty() || self.limit.key.contains(&Part::Path)
    }
}

/// Which requests a rule is for, in words.
fn scope(conditions: &Conditions, limit: Option<&Limit>) -> String {
    if limit.is_some_and(Limit::is_custom) { "the JSON API".into() } else { conditions.to_string() }
}
