//! Removes concurrency limits, and such capacities, from the rules, since a log does not show which requests overlapped.

use weirgate::Quota;
use weirgate_rules::rules::{Action, Rule};

/// Returns a warning for each. A rule with nothing else to count is removed entirely.
pub fn leave_out(rules: &mut Vec<Rule>) -> Vec<String> {
    let mut warnings = Vec::new();
    rules.retain_mut(|Rule { name, action, .. }| {
        let Action::Limit(limit) = action else { return true };
        let has_slots = limit.all_quotas().any(Quota::is_concurrency);
        let capacity = limit.capacity.take_if(|capacity| capacity.is_concurrency());
        let left_out = capacity.map(|capacity| format!("the capacity {capacity}"));
        for what in has_slots.then(|| "a concurrency limit".into()).into_iter().chain(left_out) {
            warnings.push(format!(
                "the rule {name} has {what}, which was left out, since a log does not show when requests end"
            ));
        }
        if limit.rates().next().is_none() {
            return false;
        }
        for quotas in
            limit.tiers.all.iter_mut().map(|tier| &mut tier.quotas).chain([&mut limit.quotas])
        {
            quotas.retain(|quota| !quota.is_concurrency());
            quotas.extend(quotas.is_empty().then_some(Quota::UNLIMITED));
        }
        true
    });
    warnings
}
