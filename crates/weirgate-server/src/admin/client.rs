//! The rule and the client that a call names.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;
use weirgate::Key;
use weirgate_rules::descriptors;
use weirgate_rules::engine::Live;
use weirgate_rules::rules::{
    self, CLAIM_PREFIX, Limit, LimitingRule, Match, Member, Newcomer, Part, Spelling, Target,
};
use weirgate_rules::text::suggestion;
use weirgate_rules::web::problem::Problem;

pub fn rule<'a>(name: &str, live: &'a Live) -> Result<&'a Arc<LimitingRule>, Problem> {
    live.rules.named(name).ok_or_else(|| {
        let hint = suggestion(name, live.rules.limiting.iter().map(|rule| rule.limiter.name()));
        let detail = format!("no rule that limits is named {name:?}{hint}");
        Problem::new(StatusCode::NOT_FOUND, "unknown_rule", detail)
    })
}

/// Fails unless one of `rules` has a tier of this name.
pub fn check_tier<'a>(
    tier: &str,
    rules: impl Iterator<Item = &'a LimitingRule> + Clone,
) -> Result<(), Problem> {
    if rules.clone().any(|rule| rule.limit.tiers.named(tier.as_bytes()).is_some()) {
        return Ok(());
    }
    let known = rules.flat_map(|rule| &rule.limit.tiers.all).map(|tier| tier.name.as_str());
    let hint = suggestion(tier, known);
    Err(Problem::bad_request(format!("there is no tier named {tier:?}{hint}")))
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

    /// Rejects networks and digests, which are likely mistakes and would be stored to no effect.
    pub fn checked<'r>(
        self,
        rules: impl IntoIterator<Item = &'r LimitingRule> + Clone,
        live: &Live,
    ) -> Result<Self, Problem> {
        let Self::Values(values) = self else { return Ok(self) };
        // A descriptor's value may well be a network.
        let takes_networks = live.domains.is_some();
        for text in values.iter().filter_map(|value| value.get("ip").unwrap_or(value).as_str()) {
            if !takes_networks
                && is_network(
                    text,
                    rules.clone().into_iter().flat_map(|rule| &rule.limit.key),
                    live,
                )
            {
                let detail =
                    format!("{text} is a network, and a key is one client; name each client in it");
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
        for (part, value) in parts.iter().zip(values) {
            if let Some(Part::Network(_)) = part.address()
                && let Some(text) = named_address(part, value).and_then(Value::as_str)
                && is_network(text, [part].into_iter(), live)
            {
                let detail = format!("{text} is a network, and not one client of the key {part}");
                return Err(Problem::bad_request(detail));
            }
        }
        let keys: Option<Vec<Key>> = parts
            .iter()
            .zip(values)
            .map(|(part, value)| key_of(part, value, &rule.limit, live))
            .collect();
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

    /// The client's distinct keys under those of `rules` that can take its values. Usually there is one.
    ///
    /// If some rules count by claims and others by values that clients send, a value is taken as only one of
    /// the two.
    pub fn keys_in<'r>(
        self,
        rules: impl Iterator<Item = &'r Arc<LimitingRule>> + Clone,
        live: &Live,
    ) -> Result<Vec<Key>, Problem> {
        let values = match self {
            Self::Id(key) => return Ok(vec![key]),
            Self::Values(values) => values,
        };
        let some =
            |takes: fn(&Part) -> bool| rules.clone().any(|rule| rule.limit.key.iter().any(takes));
        let has_both = some(Part::takes_claims) && some(Part::takes_sent);
        let fits = |(part, value): (&Part, &Value)| match value.as_str() {
            Some(text) if text.starts_with(CLAIM_PREFIX) => part.takes_claims(),
            _ => part.takes_sent() || !part.takes_claims() || value.get("ip").is_some(),
        };
        let is_meant = |rule: &&Arc<LimitingRule>| {
            rule.limit.key != [Part::Global]
                && (!has_both || rule.limit.key.iter().zip(values).all(fits))
        };
        let mut keys = Vec::new();
        for rule in rules.clone().filter(is_meant) {
            keys.extend(self.key_in(rule, live).ok().filter(|key| !keys.contains(key)));
        }
        if keys.is_empty() {
            return Err(Problem::bad_request(
                "key must be a value that one of the rules counts by",
            ));
        }
        Ok(keys)
    }

    /// The client's match under `rule`, in the named tier or else the tier that lists its key. Tiers' keys
    /// cannot be searched by id.
    pub fn under<'r>(
        self,
        rule: &'r Arc<LimitingRule>,
        tier: Option<&str>,
        live: &Live,
    ) -> Result<Match<'r>, Problem> {
        let tiers = &rule.limit.tiers;
        let key = self.key_in(rule, live)?;
        let named = tier.and_then(|name| tiers.named(name.as_bytes()));
        let listed = || {
            let Self::Values(values) = self else { return tiers.sharing(&key) };
            let part = &rule.limit.key[0];
            let value = values.first()?;
            match named_address(part, value) {
                Some(address) => {
                    let client = address_of(address, live)?;
                    tiers
                        .listing(part, &rules::Value::Missing, &client)
                        .or_else(|| tiers.at(client.address?))
                }
                None => {
                    tiers.listing_value(part, &part.named(&text_of(value)?, rule.limit.spelling)?)
                }
            }
        };
        let listed = listed();
        let mut found = Match::new(rule, key, named.or(listed)).with_account_of_key();
        found.is_known |= listed.is_some();
        let values = if let Self::Values(values) = self { values } else { &[][..] };
        if let ([part], [Value::String(text)]) = (&rule.limit.key[..], values)
            && let Some(rules::Value::Claimed(claim)) = part.named(text, rule.limit.spelling)
        {
            found.identity.get_or_insert_default().label =
                Some(String::from_utf8_lossy(&claim).into());
        }
        for (part, value) in rule.limit.key.iter().zip(values) {
            let named = value.get("account").and_then(Value::as_str).map(Key::from_account);
            if let Some(account) = named.and_then(|key| rule.limit.registry.as_ref()?.account(&key))
            {
                found.set_account(account);
            } else if let Some((own, Some((account, digest, is_new)))) =
                look_up(part, value, &rule.limit, live)
            {
                let newcomer = is_new.then(|| Newcomer { digest, own, account: account.clone() });
                found.set_account(account).newcomer = newcomer;
            }
        }
        Ok(found)
    }
}

/// `None` if `value` is meant as something other than an address.
fn named_address<'a>(part: &Part, value: &'a Value) -> Option<&'a Value> {
    value.get("ip").or(part.is_address().then_some(value))
}

/// Whether `text` is a network of several clients. An IPv6 client, or one under a key such as `ip/24`, is
/// itself shown as a network, so that prefix length names one client.
fn is_network<'a>(text: &str, parts: impl Iterator<Item = &'a Part>, live: &Live) -> bool {
    let Some((address, bits)) = text.split_once('/') else { return false };
    let (Ok(address), Ok(bits)) = (address.parse::<IpAddr>(), bits.parse::<u8>()) else {
        return false;
    };
    let is_one_address = bits == if address.is_ipv4() { 32 } else { 128 };
    let client = rules::Client::at(address, &live.settings.clients);
    let mut shown = parts.map(|part| part.key(&rules::Value::Missing, &client).to_string());
    !is_one_address && !shown.any(|shown| shown.ends_with(&format!("/{bits}")))
}

/// Whether `text` is a digest, as the log shows a key or as a tier lists one.
pub fn is_digest(text: &str) -> bool {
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

/// The status page and the log show a network with its prefix length.
fn address_of(value: &Value, live: &Live) -> Option<rules::Client> {
    let address = value.as_str()?.split('/').next()?.parse().ok()?;
    Some(rules::Client::at(address, &live.settings.clients))
}

/// The key under which `part` counts `value`, which is its account's if it has one.
fn key_of(part: &Part, value: &Value, limit: &Limit, live: &Live) -> Option<Key> {
    if let Some(name) = value.get("account") {
        return name
            .as_str()
            .filter(|_| !matches!(part, Part::Global | Part::Path))
            .map(Key::from_account);
    }
    let (own, member) = look_up(part, value, limit, live)?;
    Some(member.map_or(own, |(account, ..)| account.key()))
}

/// The value's own key, and what [`Part::account_of`] finds.
fn look_up(
    part: &Part,
    value: &Value,
    limit: &Limit,
    live: &Live,
) -> Option<(Key, Option<Member>)> {
    let registry = limit.registry.as_ref();
    let member = match named_address(part, value) {
        Some(address) => {
            part.account_of(&rules::Value::Missing, address_of(address, live).as_ref(), registry)
        }
        None => text_of(value)
            .and_then(|text| part.account_of(&part.named(&text, limit.spelling)?, None, registry)),
    };
    Some((own_key(part, value, limit.spelling, live)?, member))
}

/// The key that `part` takes from a request that has `value`.
fn own_key(part: &Part, value: &Value, spelling: Spelling, live: &Live) -> Option<Key> {
    match (part, named_address(part, value)) {
        (Part::Global, _) => Some(Key::from("")),
        (Part::Entry(_), address) => {
            let value = address.unwrap_or(value);
            let text = text_of(value).or_else(|| value.as_str().map(str::to_owned))?;
            Some(descriptors::key_of_value(text.as_bytes(), &live.settings.clients))
        }
        (Part::Descriptor, _) => {
            let descriptor = descriptors::parse(value.as_str()?).ok()?;
            Some(descriptors::key_of_descriptor(&descriptor.entries, &live.settings.clients))
        }
        (_, Some(address)) => Some(part.key(&rules::Value::Missing, &address_of(address, live)?)),
        (Part::Path, _) => {
            Target::parse(value.as_str()?.as_bytes()).canonical(|_| true).map(Key::from)
        }
        _ => part.named(&text_of(value)?, spelling)?.key(),
    }
}
