//! A rule as the file states it, and a rule with its limiter.

use weirgate::Limiter;
use weirgate::http::Head;

use super::conditions::Conditions;
use super::index::Index;
use super::key::Part;
use super::limit::Limit;
use super::request::Request;
use super::value::Value;
use crate::content::Field;

#[derive(Clone)]
pub struct Rule {
    pub name: String,
    pub conditions: Conditions,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    Exempt,
    Deny,
    Limit(Box<Limit>),
}

impl Rule {
    pub fn limit(&self) -> Option<&Limit> {
        if let Action::Limit(limit) = &self.action { Some(limit) } else { None }
    }

    /// Whether the rule is written in a file. The rules for limits that Envoy sends are implicit.
    pub fn is_written(&self) -> bool {
        !self.limit().is_some_and(Limit::is_for_sent_limits)
    }

    /// The fields of the body that the rule reads.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        let of_conditions = self.conditions.body.iter().map(|(field, _)| field);
        of_conditions.chain(self.limit().into_iter().flat_map(Limit::fields))
    }

    pub fn scope(&self) -> String {
        scope(&self.conditions, self.limit())
    }
}

/// The rules that exempt, or those that deny.
pub struct RuleList {
    pub rules: Vec<Rule>,
    index: Index,
}

impl RuleList {
    pub(super) fn new(rules: Vec<Rule>) -> Self {
        let conditions: Vec<_> = rules.iter().map(|rule| &rule.conditions).collect();
        Self { index: Index::new(&conditions, (0..rules.len()).collect()), rules }
    }

    #[inline]
    pub(super) fn candidates(
        &self,
        request: &Request<'_, impl Head>,
    ) -> impl Iterator<Item = &Rule> {
        let indices = (!self.rules.is_empty()).then(|| self.index.candidates(request));
        indices.into_iter().flatten().map(|at| &self.rules[at])
    }
}

/// A rule that limits, with the limiter that counts for it.
pub struct LimitingRule {
    /// The rule's index among the limiting rules.
    pub at: usize,
    pub conditions: Conditions,
    pub limit: Limit,
    pub limiter: Limiter,
    /// Whether the key or the tier comes from a claim.
    pub(super) counts_by_token: bool,
    /// Whether the key comes from the body.
    pub(super) counts_by_body: bool,
}

impl LimitingRule {
    pub(super) fn new(at: usize, conditions: Conditions, limit: Limit, limiter: Limiter) -> Self {
        let counts_by_token = limit.claims().next().is_some();
        let counts_by_body = limit.parts().any(|part| part.field().is_some());
        Self { at, conditions, limit, limiter, counts_by_token, counts_by_body }
    }

    pub fn scope(&self) -> String {
        scope(&self.conditions, Some(&self.limit))
    }

    /// A part of the key whose field the body lacks, so that the client's address is used instead.
    pub fn missing_field(&self, request: &Request<'_, impl Head>) -> Option<&Part> {
        let content = request.attributes.content()?;
        let is_absent = |field: &Field| content.get(field).is_none();
        self.limit.key.iter().find(|part| {
            part.choices().iter().filter_map(Part::field).any(is_absent)
                && part
                    .value(request, &self.conditions, self.limit.spelling)
                    .is_ok_and(|value| matches!(value, Value::Missing))
        })
    }

    pub(super) fn tells_paths_apart(&self) -> bool {
        !self.conditions.paths.is_empty() || self.limit.key.contains(&Part::Path)
    }
}

/// Describes the requests that a rule matches.
fn scope(conditions: &Conditions, limit: Option<&Limit>) -> String {
    if limit.is_some_and(Limit::is_custom) { "the JSON API".into() } else { conditions.to_string() }
}
