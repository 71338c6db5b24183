//! The claims of a verified token.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

pub struct Claims {
    /// The claims that the rules read, by the names that the rules use.
    picked: Vec<(String, Claim)>,
    namespace: Arc<Namespace>,
}

/// Keeps one issuer's clients apart from another's, since both may have a user `42`.
pub(super) struct Namespace {
    prefix: String,
    /// The prefixes of the other issuers.
    foreign: Vec<String>,
}

impl Namespace {
    pub fn new<'a>(prefix: &str, all: impl Iterator<Item = &'a str>) -> Self {
        let foreign = all.filter(|other| !other.is_empty() && *other != prefix);
        Self { prefix: prefix.into(), foreign: foreign.map(Into::into).collect() }
    }
}

enum Claim {
    One(String),
    List(Vec<String>),
}

impl Claims {
    /// Picks the claims in `names`. A name that starts with `/` is a JSON pointer. Any other is one
    /// member's name, even with dots and slashes, since Auth0's names are URLs.
    pub(super) fn pick(payload: &Value, names: &[String], namespace: Arc<Namespace>) -> Self {
        let claims = names.iter().filter_map(|name| {
            let value =
                if name.starts_with('/') { payload.pointer(name) } else { payload.get(name) };
            let claim = match value? {
                Value::Array(items) => Claim::List(items.iter().filter_map(text).collect()),
                value => Claim::One(text(value)?),
            };
            Some((name.clone(), claim))
        });
        Self { picked: claims.collect(), namespace }
    }

    pub fn is_empty(&self) -> bool {
        self.picked.is_empty()
    }

    /// The claim's single value. `None` also for a list, which cannot identify one client.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            Claim::One(text) => Some(text),
            Claim::List(_) => None,
        }
    }

    /// The client's name for a claim's `value`, with the issuer's prefix. `None` if that name would
    /// belong to another issuer's client.
    pub fn client<'a>(&self, value: Cow<'a, [u8]>) -> Option<Cow<'a, [u8]>> {
        let Namespace { prefix, foreign } = &*self.namespace;
        let name =
            if prefix.is_empty() { value } else { [prefix.as_bytes(), &value].concat().into() };
        foreign.iter().all(|other| !name.starts_with(other.as_bytes())).then_some(name)
    }

    /// The claim's single value, or the values in its list.
    pub fn texts(&self, name: &str) -> &[String] {
        self.get(name).map_or(&[], Claim::texts)
    }

    pub(super) fn bytes(&self) -> usize {
        let texts = self.picked.iter().flat_map(|(name, claim)| claim.texts().iter().chain([name]));
        texts.map(|text| size_of::<String>() + text.len()).sum()
    }

    fn get(&self, name: &str) -> Option<&Claim> {
        self.picked.iter().find(|(known, _)| known == name).map(|(_, claim)| claim)
    }
}

impl Claim {
    fn texts(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::List(texts) => texts,
        }
    }
}

/// A scalar as a string. `42`, `42.0` and `"42"` give the same one.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if number.is_f64() => Some(number.as_f64()?.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
