//! Removes concurrency limits from the rules, since a log does not show which requests overlapped.

use std::time::Duration;

use weirgate::Quota;
use weirgate_rules::rules::{Action, Rule};

/// Returns the names of the rules that had one. A rule with no other quota is removed entirely.
pub fn leave_out(rules: &mut Vec<Rule>) -> Vec<String> {
    let unlimited = Quota::new(1_000_000_000, Duration::from_secs(1)).ok();
    let mut names = Vec::new();
    rules.retain_mut(|Rule { name, action, .. }| {
        let Action::Limit(limit) = action else { return true };
        if !limit.all_quotas().any(Quota::is_concurrency) {
            return true;
        }
        names.push(name.clone());
        if limit.all_quotas().all(Quota::is_concurrency) {
            return false;
        }
        for quotas in
            limit.tiers.all.iter_mut().map(|tier| &mut tier.quotas).chain([&mut limit.quotas])
        {
            quotas.retain(|quota| !quota.is_concurrency());
            quotas.extend(unlimited.filter(|_| quotas.is_empty()));
        }
        true
    });
    names
}
