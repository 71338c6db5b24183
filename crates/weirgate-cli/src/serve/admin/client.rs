//! The rule and the client that a call names.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;
use weirgate::Key;

use crate::rules::{LimitingRule, Match, Part, Target};
use crate::serve::body::Problem;
use crate::serve::gateway::Live;
use crate::text::suggestion;

pub fn rule<'a>(name: &str, live: &'a Live) -> Result<&'a Arc<LimitingRule>, Problem> {
    live.rules.named(name).ok_or_else(|| {
        let hint = suggestion(name, live.rules.limiting.iter().map(|rule| rule.limiter.name()));
        let detail = format!("no rule that limits is named {name:?}{hint}");
        Problem::new(StatusCode::NOT_FOUND, "unknown_rule", detail)
    })
}

/// A client as the members `key` and `id` name it.
#[derive(Clone, Copy)]
pub enum Client<'a> {
    /// A value for each part of a rule's key.
    Values(&'a [Value]),
    Id(Key),
}

impl<'a> Client<'a> {
    pub fn new(key: Option<&'a Value>, id: Option<&str>) -> Result<Self, Problem> {
        match (key, id) {
            (Some(_), Some(_)) => Err(Problem::bad_request("give either a key or an id")),
            (None, Some(id)) => match hex::FromHex::from_hex(id) {
                Ok(digest) => Ok(Self::Id(Key::from_digest(digest))),
                Err(_) => Err(Problem::bad_request("an id is 32 hex digits, as the lists give it")),
            },
            (Some(Value::Array(values)), None) => Ok(Self::Values(values)),
            (Some(value), None) => Ok(Self::Values(std::slice::from_ref(value))),
            (None, None) => Ok(Self::Values(&[])),
        }
    }

    /// Refuses the values that are likely meant otherwise, and would be stored to no effect.
    pub fn checked(self, live: &Live) -> Result<Self, Problem> {
        let Self::Values(values) = self else { return Ok(self) };
        for text in values.iter().filter_map(|value| value.get("ip").unwrap_or(value).as_str()) {
            if is_network(text, live) {
                let detail =
                    format!("{text} is a network, and a key is one client; name each address");
                return Err(Problem::bad_request(detail));
            }
            if is_digest(text) {
                return Err(Problem::bad_request(
                    "the key is a digest; give the value as the client sends it, or else its id",
                ));
            }
        }
        Ok(self)
    }

    pub fn key_in(self, rule: &LimitingRule, live: &Live) -> Result<Key, Problem> {
        let values = match self {
            Self::Id(key) => return Ok(key),
            Self::Values([]) if rule.limit.key == [Part::Global] => &[Value::Null],
            Self::Values(values) => values,
        };
        let parts = if rule.limit.is_custom() {
            &vec![Part::Custom; values.len()]
        } else {
            &rule.limit.key
        };
        let keys: Option<Vec<Key>> =
            parts.iter().zip(values).map(|(part, value)| key_of(part, value, live)).collect();
        let key = keys
            .filter(|_| parts.len() == values.len())
            .and_then(|keys| keys.into_iter().reduce(Key::join));
        key.ok_or_else(|| {
            Problem::bad_request(format!(
                "key must be a value for each of: {}",
                rule.limit.key_text()
            ))
        })
    }

    /// Its keys in those of `rules` that tell clients apart by such values. Most agree on one.
    pub fn keys_in<'r>(
        self,
        rules: impl Iterator<Item = &'r Arc<LimitingRule>>,
        live: &Live,
    ) -> Result<Vec<Key>, Problem> {
        if let Self::Id(key) = self {
            return Ok(vec![key]);
        }
        let mut keys = Vec::new();
        for rule in rules.filter(|rule| rule.limit.key != [Part::Global]) {
            keys.extend(self.key_in(rule, live).ok().filter(|key| !keys.contains(key)));
        }
        if keys.is_empty() {
            return Err(Problem::bad_request(
                "key must be a value that one of the rules counts by",
            ));
        }
        Ok(keys)
    }

    /// With the tier that is named, or else the one that lists its key. An id cannot be found there.
    pub fn under<'r>(
        self,
        rule: &'r Arc<LimitingRule>,
        tier: Option<&str>,
        live: &Live,
    ) -> Result<Match<'r>, Problem> {
        let named = tier.and_then(|name| rule.limit.tiers.named(name.as_bytes()));
        let listed = || match self {
            Self::Values(values) => rule.limit.tiers.of(text_of(values.first()?)?.as_bytes()),
            Self::Id(_) => None,
        };
        Ok(Match::new(rule, self.key_in(rule, live)?, named.or_else(listed)))
    }
}

/// An IPv6 client is shown as its network, so that one is a client.
fn is_network(text: &str, live: &Live) -> bool {
    let Some((address, bits)) = text.split_once('/') else { return false };
    let (Ok(address), Ok(bits)) = (address.parse::<IpAddr>(), bits.parse::<u8>()) else {
        return false;
    };
    let is_one_address = bits == if address.is_ipv4() { 32 } else { 128 };
    !is_one_address
        && !live.settings.clients.key(address).to_string().ends_with(&format!("/{bits}"))
}

/// As the log shows a key, or as a tier lists it.
fn is_digest(text: &str) -> bool {
    let is_hex = |digits: &str, len| digits.len() == len && hex::decode(digits).is_ok();
    text.strip_prefix('#').is_some_and(|digits| is_hex(digits, 8))
        || text.strip_prefix("sha256:").is_some_and(|digits| is_hex(digits, 64))
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// The key that `part` takes from a request that has `value`.
fn key_of(part: &Part, value: &Value, live: &Live) -> Option<Key> {
    // The status page and the log show an IPv6 client with its prefix length.
    let address = |value: &Value| {
        Some(live.settings.clients.key(value.as_str()?.split('/').next()?.parse::<IpAddr>().ok()?))
    };
    match (part, value.get("ip")) {
        (Part::Global, _) => Some(Key::from("")),
        (_, Some(ip)) => address(ip),
        (Part::Ip, _) => address(value),
        (Part::Path, _) => {
            Target::parse(value.as_str()?.as_bytes()).canonical(|_| true).map(Key::from)
        }
        _ => text_of(value).map(Key::from),
    }
}
