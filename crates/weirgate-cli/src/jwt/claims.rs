//! What a verified token says.

use serde_json::Value;

/// Those that the rules read, by the names that the rules use.
pub struct Claims(Vec<(String, Claim)>);

enum Claim {
    One(String),
    List(Vec<String>),
}

impl Claims {
    /// A name is taken whole, since Auth0's are URLs. One that starts with `/` is a JSON pointer.
    pub(super) fn pick(payload: &Value, names: &[String]) -> Self {
        let claims = names.iter().filter_map(|name| {
            let value =
                if name.starts_with('/') { payload.pointer(name) } else { payload.get(name) };
            let claim = match value? {
                Value::Array(items) => Claim::List(items.iter().filter_map(text).collect()),
                value => Claim::One(text(value)?),
            };
            Some((name.clone(), claim))
        });
        Self(claims.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` for a list too, which names no one client.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            Claim::One(text) => Some(text),
            Claim::List(_) => None,
        }
    }

    /// Its one value, or those of its list.
    pub fn texts(&self, name: &str) -> &[String] {
        self.get(name).map_or(&[], Claim::texts)
    }

    pub(super) fn bytes(&self) -> usize {
        let texts = self.0.iter().flat_map(|(name, claim)| claim.texts().iter().chain([name]));
        texts.map(|text| size_of::<String>() + text.len()).sum()
    }

    fn get(&self, name: &str) -> Option<&Claim> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, claim)| claim)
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

/// `42`, `42.0` and `"42"` are the same.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if number.is_f64() => Some(number.as_f64()?.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
