//! Whom a look-up is about, and the counters that may be theirs.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;
use weirgate::Key;

use super::Question;
use super::typed::Typed;
use crate::descriptors::{self, Target, for_sent_limits};
use crate::rules::{LimitingRule, Match, Part};
use crate::serve::admin::client::{Client, is_digest};
use crate::serve::body::Problem;
use crate::serve::gateway::{Gateway, Live};

const UNKNOWN_DIGEST: &str = "that is a digest, and no client that this instance has refused has it; \
    give the value as the client sends it";

pub enum Subject {
    Key(Key),
    Typed(Typed),
}

pub struct Candidate<'a> {
    pub found: Match<'a>,
    /// What in a request gives this key, such as `header:x-api-key`.
    pub counted_by: String,
    /// If so, it is listed only if something is recorded.
    pub is_guess: bool,
    /// Whether the tiers' `keys` were searched, which takes the key's value.
    pub has_value: bool,
}

impl Subject {
    pub async fn new(question: &Question, gateway: &Gateway, live: &Live) -> Result<Self, Problem> {
        let values = match Client::new(question.key.as_ref(), question.id.as_deref())? {
            Client::Id(key) => return Ok(Self::Key(key)),
            Client::Values(values) => values,
        };
        // As the log shows a key.
        if let [Value::String(shown)] = values
            && shown.split_whitespace().any(is_digest)
        {
            let key = refused_key(shown.trim(), gateway);
            return key.map(Self::Key).ok_or_else(|| Problem::bad_request(UNKNOWN_DIGEST));
        }
        Ok(Self::Typed(Typed::new(values, live).await?))
    }

    pub fn is_one_key(&self) -> bool {
        matches!(self, Self::Key(_))
    }

    pub fn has_unverified_token(&self) -> bool {
        matches!(self, Self::Typed(typed) if typed.has_unverified_token())
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        match self {
            Self::Key(_) => Vec::new(),
            Self::Typed(typed) => typed.addresses().collect(),
        }
    }

    /// That which a token names. It is empty for the base limit.
    pub fn claimed_tier<'a>(&self, rule: &'a LimitingRule) -> Option<&'a str> {
        let Self::Typed(Typed { claims: Some(claims), .. }) = self else { return None };
        let tiers = &rule.limit.tiers;
        tiers.named_by.as_ref()?.claim()?;
        Some(tiers.claimed_in(claims).map_or("", |tier| &tier.name))
    }

    /// In the order of the rules.
    pub fn candidates<'a>(&self, live: &'a Live) -> Vec<Candidate<'a>> {
        let rules = live.rules.limiting.iter();
        match self {
            Self::Key(key) => rules.filter_map(|rule| by_key(*key, rule, live)).collect(),
            Self::Typed(typed) => match by_descriptors(typed, live) {
                found if !found.is_empty() => found,
                _ => rules.flat_map(|rule| by_values(typed, rule, live)).collect(),
            },
        }
    }
}

impl<'a> Candidate<'a> {
    fn new(found: Match<'a>) -> Self {
        Self { counted_by: found.rule.limit.key_text(), found, is_guess: false, has_value: true }
    }
}

fn refused_key(shown: &str, gateway: &Gateway) -> Option<Key> {
    let tallies = gateway.metrics.rules.lock().clone();
    tallies.values().find_map(|tally| {
        let keys: Vec<Key> = tally.refused.lock().counts().map(|(key, _)| key).collect();
        keys.into_iter().find(|key| key.to_string().eq_ignore_ascii_case(shown))
    })
}

/// Every client meets a rule with this key. Among Envoy's, it is for certain descriptors alone.
fn for_everyone<'a>(rule: &'a Arc<LimitingRule>, live: &Live) -> Option<Candidate<'a>> {
    live.domains.is_none().then(|| Candidate::new(Match::new(rule, Key::from(""), None)))
}

fn by_key<'a>(key: Key, rule: &'a Arc<LimitingRule>, live: &Live) -> Option<Candidate<'a>> {
    let limit = &rule.limit;
    if limit.key == [Part::Global] && key.digest() != Key::from("").digest() {
        return for_everyone(rule, live);
    }
    // A digest does not tell what it is of. Most are of one value that is no address.
    let is_likely = matches!(&limit.key[..], [part] if part.takes_sent() || part.takes_claims());
    let found = Match::new(rule, key, limit.tiers.sharing(&key));
    let is_guess = !is_likely || limit.is_for_sent_limits();
    Some(Candidate { is_guess, has_value: false, ..Candidate::new(found) })
}

fn by_values<'a>(typed: &Typed, rule: &'a Arc<LimitingRule>, live: &Live) -> Vec<Candidate<'a>> {
    if rule.limit.key == [Part::Global] {
        return for_everyone(rule, live).into_iter().collect();
    }
    let mut candidates: Vec<Candidate<'_>> = Vec::new();
    for reading in typed.readings(&rule.limit) {
        let client = Client::Values(&reading.values).checked([&**rule], live);
        if let Ok(found) = client.and_then(|client| client.under(rule, None, live))
            && candidates.iter().all(|known| known.found.key != found.key)
        {
            candidates.push(Candidate {
                counted_by: reading.sources.join(" + "),
                is_guess: reading.is_guess,
                ..Candidate::new(found)
            });
        }
    }
    candidates
}

fn by_descriptors<'a>(typed: &Typed, live: &'a Live) -> Vec<Candidate<'a>> {
    let clients = &live.settings.clients;
    let mut candidates = Vec::new();
    for descriptor in typed.texts.iter().filter_map(|text| descriptors::parse(text).ok()) {
        // A token in Base64 may end in `=`.
        if descriptor.entries.iter().any(|entry| matches!(&*entry.value, b"" | b"=")) {
            continue;
        }
        for domain in live.domains.iter().flat_map(|domains| domains.values()) {
            let in_file = Target::of(&descriptor, domain, &live.rules, clients).found;
            let apart = for_sent_limits(&descriptor.entries, domain, &live.rules, clients);
            candidates.extend(in_file.map(Candidate::new));
            candidates.push(Candidate { is_guess: true, ..Candidate::new(apart) });
        }
    }
    candidates.sort_by_key(|candidate| candidate.found.rule.at);
    candidates
}
