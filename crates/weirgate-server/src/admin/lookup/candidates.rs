//! The counters that may be a client's.

use std::sync::Arc;

use weirgate::Key;
use weirgate_rules::descriptors::{self, Target, for_sent_limits};
use weirgate_rules::engine::Live;
use weirgate_rules::rules::{LimitingRule, Match, Part};

use super::subject::{KnownKey, Subject};
use super::terms::SearchTerms;
use crate::admin::client::Client;

pub struct Candidate<'a> {
    pub found: Match<'a>,
    /// The key as a list shows it, if only its digest is at hand.
    pub client: Option<String>,
    /// What in a request gives this key, such as `header:x-api-key`.
    pub counted_by: String,
    /// An unlikely candidate is listed only if something is recorded for it.
    pub is_likely: bool,
    /// Whether the tiers' `keys` were searched, which needs the key's value.
    pub has_searched_tiers: bool,
}

impl<'a> Candidate<'a> {
    fn new(found: Match<'a>) -> Self {
        Self {
            client: None,
            counted_by: found.rule.limit.key_text(),
            found,
            is_likely: true,
            has_searched_tiers: true,
        }
    }
}

/// The candidates in the order of the rules. `asked` is the rule that the look-up names.
pub fn of<'a>(subject: &Subject, asked: Option<&str>, live: &'a Live) -> Vec<Candidate<'a>> {
    let described = by_descriptors(&subject.terms, live);
    if !described.is_empty() {
        return described;
    }
    let mut all = Vec::new();
    for rule in &live.rules.limiting {
        let is_asked = asked == Some(rule.limiter.name());
        if rule.limit.key == [Part::Global] {
            let is_matched = is_asked || is_matched_by(&subject.terms, rule);
            all.extend(is_matched.then(|| Candidate::new(Match::new(rule, Key::from(""), None))));
            continue;
        }
        let mut own = by_values(&subject.terms, rule, live);
        for known in &subject.keys {
            match own.iter_mut().find(|it| it.found.key.digest() == known.key.digest()) {
                Some(same) => same.is_likely = true,
                None => own.extend(by_key(known, rule, is_asked)),
            }
        }
        all.extend(own);
    }
    // In Envoy's files, an entry for an exact value beats the entry for any value.
    let is_exact = |it: &Candidate<'_>| it.found.rule.limit.key == [Part::Global];
    if live.domains.is_some() && all.iter().any(is_exact) {
        all.iter_mut().for_each(|it| it.is_likely = is_exact(it));
    }
    all
}

/// Every client matches a global rule. In Envoy's files, such a rule matches only the values in its
/// descriptor.
fn is_matched_by(terms: &SearchTerms, global: &LimitingRule) -> bool {
    let Some(descriptor) = &global.conditions.descriptor else { return true };
    let entries = descriptors::parse(descriptor).map(|it| it.entries).unwrap_or_default();
    entries.iter().any(|entry| terms.texts.iter().any(|text| *entry.value == *text.as_bytes()))
}

fn by_key<'a>(
    known: &KnownKey,
    rule: &'a Arc<LimitingRule>,
    is_asked: bool,
) -> Option<Candidate<'a>> {
    let limit = &rule.limit;
    if known.key.digest() == Key::from("").digest() {
        return None;
    }
    // A digest does not reveal its value, but that is never an address.
    let fits = known.has_digest()
        && known.parts() == limit.key.len()
        && limit.key.iter().any(|part| part.takes_sent() || part.takes_claims())
        && !limit.is_for_sent_limits();
    let tier = limit.tiers.sharing(&known.key);
    let candidate = Candidate::new(Match::new(rule, known.key, tier).with_account_of_key());
    Some(Candidate {
        client: tier.is_none().then(|| known.shown.clone()),
        is_likely: fits || is_asked,
        has_searched_tiers: false,
        ..candidate
    })
}

fn by_values<'a>(
    terms: &SearchTerms,
    rule: &'a Arc<LimitingRule>,
    live: &Live,
) -> Vec<Candidate<'a>> {
    let mut candidates: Vec<Candidate<'_>> = Vec::new();
    for guess in terms.guesses(&rule.limit) {
        let client = Client::Values(&guess.values).checked([&**rule], live);
        if let Ok(found) = client.and_then(|client| client.under(rule, None, live))
            && candidates.iter().all(|known| known.found.key != found.key)
        {
            candidates.push(Candidate {
                counted_by: guess.sources.join(" + "),
                is_likely: !guess.is_unlikely,
                ..Candidate::new(found)
            });
        }
    }
    candidates
}

fn by_descriptors<'a>(terms: &SearchTerms, live: &'a Live) -> Vec<Candidate<'a>> {
    let clients = &live.settings.clients;
    let mut candidates = Vec::new();
    for descriptor in terms.texts.iter().filter_map(|text| descriptors::parse(text).ok()) {
        // A token in Base64 may end in `=`.
        if descriptor.entries.iter().any(|entry| matches!(&*entry.value, b"" | b"=")) {
            continue;
        }
        for domain in live.domains.iter().flat_map(|domains| domains.values()) {
            let in_file = Target::of(&descriptor, domain, &live.rules, clients).found;
            let apart = for_sent_limits(&descriptor.entries, domain, &live.rules, clients);
            candidates.extend(in_file.map(Candidate::new));
            candidates.push(Candidate { is_likely: false, ..Candidate::new(apart) });
        }
    }
    candidates.sort_by_key(|candidate| candidate.found.rule.at);
    candidates
}
