//! The client that a look-up is about.

use serde_json::{Value, json};
use weirgate::Key;
use weirgate_rules::engine::Live;
use weirgate_rules::rules::LimitingRule;
use weirgate_rules::web::problem::Problem;

use super::request::LookupRequest;
use super::terms::{SearchTerms, address_in};
use crate::admin::client::{Client, is_digest};
use crate::admin::known::{noted_by, recall};
use crate::gateway::Gateway;

const UNKNOWN_DIGEST: &str = "that is a digest, and no client that stands out on this instance has it; \
    give the value as the client sends it";

pub struct Subject {
    /// The keys that an id or a digest names.
    pub keys: Vec<KnownKey>,
    /// The values that were given, and the addresses in those keys.
    pub terms: SearchTerms,
}

/// A key whose values are unknown.
pub struct KnownKey {
    pub key: Key,
    /// The key as the lists and the log show it: one word for each part.
    pub shown: String,
}

/// What a look-up by id or digest reveals about the client's keys.
struct KeyHints {
    keys: Vec<KnownKey>,
    /// Words that may each be one part of a displayed key.
    words: Vec<String>,
    /// The values that are neither a digest nor an address.
    values: Vec<Value>,
}

impl Subject {
    pub async fn new(
        request: &LookupRequest,
        gateway: &Gateway,
        live: &Live,
    ) -> Result<Self, Problem> {
        let client = Client::new(request.key.as_ref(), request.id.as_deref())?;
        if let Client::Values(values) = client
            && !values.iter().any(has_digest)
        {
            return Ok(Self { keys: Vec::new(), terms: SearchTerms::new(values, live).await? });
        }
        let rules = live.rules.limiting.iter();
        let noted: Vec<Key> = rules.flat_map(|rule| noted_by(rule, gateway)).collect();
        let KeyHints { mut keys, words, mut values } = match client {
            Client::Id(id) => KeyHints::in_key(match recall(id, &noted) {
                Some(key) => KnownKey::new(key),
                None => KnownKey::as_stored(id, request.rule.as_deref(), gateway),
            }),
            Client::Values(values) => KeyHints::in_values(values),
        };
        for known in noted.into_iter().map(KnownKey::new) {
            if known.is_made_of(&words) && keys.iter().all(|other| other.key != known.key) {
                keys.push(known);
            }
        }
        if keys.is_empty() {
            return Err(Problem::bad_request(UNKNOWN_DIGEST));
        }
        values.extend(words.iter().filter(|word| is_address(word)).map(|word| json!(word)));
        let terms = if values.is_empty() {
            SearchTerms::default()
        } else {
            SearchTerms::new(&values, live).await?
        };
        Ok(Self { keys, terms })
    }

    /// The tier that the token names. Empty for the base limit.
    pub fn claimed_tier<'a>(&self, rule: &'a LimitingRule) -> Option<&'a str> {
        let tiers = &rule.limit.tiers;
        tiers.named_by.as_ref()?.claim()?;
        Some(tiers.claimed_in(self.terms.claims.as_ref()?).map_or("", |tier| &tier.name))
    }
}

impl KeyHints {
    fn in_key(known: KnownKey) -> Self {
        let words = known.shown.split(' ').map(str::to_owned).collect();
        Self { keys: vec![known], words, values: Vec::new() }
    }

    fn in_values(values: &[Value]) -> Self {
        let words = values.iter().filter_map(Value::as_str).flat_map(str::split_whitespace);
        let is_other =
            |value: &&Value| !has_digest(value) && !value.as_str().is_some_and(is_address);
        Self {
            keys: Vec::new(),
            words: words.map(str::to_lowercase).collect(),
            values: values.iter().filter(is_other).cloned().collect(),
        }
    }
}

impl KnownKey {
    fn new(key: Key) -> Self {
        Self { key, shown: key.to_string() }
    }

    /// Takes the displayed form from a ban or an override, which store it.
    fn as_stored(key: Key, rule: Option<&str>, gateway: &Gateway) -> Self {
        let registry = &gateway.engine.store.registry;
        let rule = rule.unwrap_or_default();
        let in_ban = registry.find_ban(rule, &key).map(|ban| ban.client().to_owned());
        let in_override = || Some(registry.find_override(rule, &key)?.client().to_owned());
        Self { key, shown: in_ban.or_else(in_override).unwrap_or_else(|| key.to_string()) }
    }

    pub fn parts(&self) -> usize {
        self.shown.split(' ').count()
    }

    /// A key without a digest consists of addresses, and is found by searching for those.
    pub fn has_digest(&self) -> bool {
        self.shown.split(' ').any(is_digest)
    }

    fn is_made_of(&self, words: &[String]) -> bool {
        self.has_digest() && self.shown.split(' ').all(|part| words.iter().any(|word| word == part))
    }
}

fn has_digest(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.split_whitespace().any(is_digest))
}

fn is_address(word: &str) -> bool {
    address_in(word).is_some()
}
