//! Warnings about rules that need something that no log shows.

use weirgate_rules::cost::Source;
use weirgate_rules::rules::{Conditions, LimitingRule, Part, Rules};
use weirgate_rules::text::duration;

/// One warning for each such need.
pub fn of(rules: &Rules) -> impl Iterator<Item = String> {
    let unlimited = rules
        .without_limit()
        .map(|rule| (&*rule.name, Vec::from_iter(of_conditions(&rule.conditions))));
    let limiting = rules.limiting.iter().map(|rule| (rule.limiter.name(), of_limit(rule)));
    unlimited.chain(limiting).flat_map(|(name, spots)| {
        spots.into_iter().map(move |spot| format!("the rule {name} {spot}"))
    })
}

/// Warnings for the rules that read the query, if the log has none, like Weirgate's own access log.
pub fn of_queries(rules: &Rules) -> impl Iterator<Item = String> {
    let unlimited = rules.without_limit().filter(|rule| !rule.conditions.query.is_empty());
    let limiting = rules.limiting.iter().filter(|rule| {
        !rule.conditions.query.is_empty()
            || rule.limit.parts().any(|part| matches!(part, Part::Query(_)))
    });
    let names = unlimited.map(|rule| &*rule.name).chain(limiting.map(|rule| rule.limiter.name()));
    names.map(|name| format!("the rule {name} reads the query, and no request in this log has one"))
}

fn of_conditions(conditions: &Conditions) -> Option<String> {
    let why =
        "has a condition on the body, which a log does not show, so only a query can match it";
    (!conditions.body.is_empty()).then(|| why.into())
}

fn of_limit(LimitingRule { conditions, limit, .. }: &LimitingRule) -> Vec<String> {
    let mut spots = Vec::from_iter(of_conditions(conditions));
    let unseen = limit.parts().filter(|part| part.claim().is_some() || part.field().is_some());
    spots.extend(unseen.map(|part| {
        format!("reads {part}, which a log does not show; a key falls back on the address, and a tier on the base limit")
    }));
    if let Some(source) = limit.cost_source.as_ref().filter(|source| **source != Source::Bytes) {
        spots.push(format!(
            "takes its cost from {source}, which a log does not show, so the reserved cost was used instead"
        ));
    }
    if let Some(time) = limit.max_delay.filter(|_| limit.has_quotas()) {
        spots.push(format!(
            "would delay requests for up to {}, and they count as refused here, since a log does not show how clients would slow down",
            duration(time)
        ));
    }
    spots
}
