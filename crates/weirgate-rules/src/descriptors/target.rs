//! Finds the rule and the key under which each descriptor of a request is counted.

use std::net::IpAddr;

use weirgate::http::Clients;
use weirgate::{Charge, Key, Quota};

use super::message::{Descriptor, Entry};
use super::tree::{Domain, RateLimit};
use crate::rules::{Match, Rules};

/// How one descriptor is counted.
#[derive(Default)]
pub struct Target<'a> {
    /// The `rate_limit` in the configuration that applies.
    pub rate_limit: Option<&'a RateLimit>,
    /// The rule and the key. `None` if nothing is counted.
    pub found: Option<Match<'a>>,
    /// The limit that Envoy sent with the descriptor.
    pub sent: Option<Quota>,
    /// Whether the configuration has the descriptor, with or without a limit.
    pub is_known: bool,
    /// Whether another descriptor's limit replaces this one's.
    pub is_replaced: bool,
}

/// Returns one target for each descriptor, in order.
pub fn targets<'a>(
    descriptors: &[Descriptor],
    domain: &'a Domain,
    rules: &'a Rules,
    clients: &Clients,
) -> Vec<Target<'a>> {
    let mut all: Vec<_> =
        descriptors.iter().map(|each| Target::of(each, domain, rules, clients)).collect();
    let rate_limits = all.iter().filter_map(|target| target.rate_limit);
    let replaced: Vec<&String> = rate_limits.flat_map(|limit| &limit.replaces).collect();
    for target in all.iter_mut().filter(|target| target.found.is_some()) {
        if target.rate_limit.is_some_and(|limit| replaced.contains(&&limit.name)) {
            *target = Target { is_replaced: true, ..Target::default() };
        }
    }
    all
}

impl<'a> Target<'a> {
    pub fn of(
        descriptor: &Descriptor,
        domain: &'a Domain,
        rules: &'a Rules,
        clients: &Clients,
    ) -> Self {
        let entries = &descriptor.entries;
        let node = domain.top.find(entries);
        let rate_limit = node.and_then(|node| node.rate_limit.as_ref());
        let found = rate_limit.and_then(|limit| {
            let keys = limit.counted_by.iter().map(|part| key_of_value(part.of(entries), clients));
            let key = keys.reduce(Key::join).unwrap_or_else(|| Key::from(""));
            Some(Match::new(&rules.limiting[limit.rule?], key, None))
        });
        let sent = descriptor.limit.as_ref();
        let Some(sent) = sent.and_then(|limit| limit.unit().quota(limit.requests_per_unit)) else {
            return Self { rate_limit, found, is_known: node.is_some(), ..Self::default() };
        };
        let is_kept = |found: &Match<'_>| {
            rate_limit.is_some_and(|limit| keeps_configured_rule(limit, found, sent))
        };
        let found = found
            .filter(is_kept)
            .unwrap_or_else(|| for_sent_limits(entries, domain, rules, clients));
        Self { found: Some(found), sent: Some(sent), ..Self::default() }
    }

    pub fn is_unlimited(&self) -> bool {
        self.rate_limit.is_some_and(|limit| limit.rule.is_none())
    }

    /// An operator's override takes precedence over the limit that Envoy sent.
    pub fn charge(&self) -> Option<Charge<'a>> {
        let found = self.found.as_ref()?;
        Some(match self.sent.filter(|_| found.overridden.is_none()) {
            Some(sent) => found.charge().plan(sent),
            None => found.charge(),
        })
    }
}

/// Matches a descriptor to its domain's rule for the limits that Envoy sends.
pub fn for_sent_limits<'a>(
    entries: &[Entry],
    domain: &Domain,
    rules: &'a Rules,
    clients: &Clients,
) -> Match<'a> {
    Match::new(&rules.limiting[domain.for_sent_limits], key_of_descriptor(entries, clients), None)
}

/// Whether a descriptor that comes with a limit is still counted under its configured rule. It is
/// if both limits use the same counter, or if the key has a ban or an override under that rule. A
/// rule in shadow mode never qualifies, since a sent limit is always enforced.
fn keeps_configured_rule(
    limit: &RateLimit,
    Match { rule, key, .. }: &Match<'_>,
    sent: Quota,
) -> bool {
    let has_same_window = |own: &Quota| own.with_limit(sent.limit()).is_ok_and(|own| own == sent);
    let has_same_counter = !limit.is_shared && rule.limit.quotas.iter().any(has_same_window);
    let has_ban_or_override = || {
        let registry = rule.limiter.registry();
        let name = rule.limiter.name();
        registry.find_ban(name, key).is_some() || registry.find_override(name, key).is_some()
    };
    !limit.is_shadow && (has_same_counter || has_ban_or_override())
}

/// The key of an entry's value. An IP address becomes an address key, so that the log and the
/// status page can show it.
pub fn key_of_value(value: &[u8], clients: &Clients) -> Key {
    let of_address = || {
        // Every IP address has a dot or a colon among its first five bytes.
        value.iter().take(5).find(|&&byte| byte == b'.' || byte == b':')?;
        let text = str::from_utf8(value).ok()?;
        let (address, prefix) = text.split_once('/').unzip();
        let key = clients.key(address.unwrap_or(text).parse::<IpAddr>().ok()?);
        // Accept a prefix length only in the form in which IPv6 keys are displayed.
        (prefix.is_none() || key.to_string() == text).then_some(key)
    };
    of_address().unwrap_or_else(|| Key::from(value))
}

pub fn key_of_descriptor(entries: &[Entry], clients: &Clients) -> Key {
    let keys =
        entries.iter().map(|entry| Key::from(&entry.key).join(key_of_value(&entry.value, clients)));
    keys.reduce(Key::join).unwrap_or_else(|| Key::from(""))
}
