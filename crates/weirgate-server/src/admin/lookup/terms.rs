//! The values that an operator searches for, and the keys that a rule could make of them.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde_json::{Value, json};
use weirgate_rules::engine::Live;
use weirgate_rules::jwt::{Claims, looks_like_jwt};
use weirgate_rules::rules::{CLAIM_PREFIX, Limit, Part, Token, bearer_token};
use weirgate_rules::web::problem::Problem;

const MAX_TEXTS: usize = 4;
/// The most keys to try for one rule.
const MAX_GUESSES: usize = 64;

#[derive(Default)]
pub struct SearchTerms {
    /// In any order.
    pub texts: Vec<String>,
    /// The claims of a verified token among the texts.
    pub claims: Option<Arc<Claims>>,
}

/// A value for each part of a key, as the other routes take them.
#[derive(Clone, Default)]
pub struct KeyGuess {
    pub values: Vec<Value>,
    /// For each value, the part of a request that would carry it.
    pub sources: Vec<String>,
    pub is_unlikely: bool,
    /// The indices of the texts that the guess uses.
    used: Vec<usize>,
}

impl SearchTerms {
    pub async fn new(values: &[Value], live: &Live) -> Result<Self, Problem> {
        let text = |value: &Value| match value.get("ip").unwrap_or(value) {
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let texts: Option<Vec<String>> = values.iter().map(text).collect();
        let texts =
            texts.filter(|texts| (1..=MAX_TEXTS).contains(&texts.len())).ok_or_else(|| {
                Problem::bad_request(format!("give an id, or as key 1 to {MAX_TEXTS} values"))
            })?;
        let texts: Vec<String> =
            texts.into_iter().flat_map(with_its_addresses).take(2 * MAX_TEXTS).collect();
        let mut claims = None;
        if let Some(token) = texts.iter().find_map(|text| token_in(text)) {
            claims = claims_in(token, live).await;
        }
        Ok(Self { texts, claims })
    }

    pub fn has_unverified_token(&self) -> bool {
        self.claims.is_none() && self.texts.iter().any(|text| token_in(text).is_some())
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.texts.iter().filter_map(|text| address_in(text))
    }

    pub fn guesses(&self, limit: &Limit) -> Vec<KeyGuess> {
        let mut guesses = vec![KeyGuess::default()];
        for part in &limit.key {
            let ends = self.guesses_of(part, limit.key.len() == 1);
            let all = guesses.iter().flat_map(|start| ends.iter().map(|end| start.then(end)));
            guesses = all.take(MAX_GUESSES).collect();
        }
        if limit.is_custom() && self.texts.len() > 1 {
            let values = self.texts.iter().map(|text| json!(text)).collect();
            guesses.push(KeyGuess {
                values,
                sources: vec![limit.key_text()],
                ..KeyGuess::default()
            });
        }
        guesses
    }

    /// In a key of several parts, an address is likely meant for the part that counts by address.
    fn guesses_of(&self, part: &Part, is_whole_key: bool) -> Vec<KeyGuess> {
        if *part == Part::Global {
            return vec![KeyGuess { values: vec![Value::Null], ..KeyGuess::default() }];
        }
        let mut guesses = Vec::new();
        for (at, text) in self.texts.iter().enumerate() {
            let is_unlikely = !is_whole_key && address_in(text).is_some() && !part.is_address();
            guesses.extend(self.values_for(part, text).into_iter().map(|(value, source)| {
                KeyGuess { values: vec![value], sources: vec![source], is_unlikely, used: vec![at] }
            }));
        }
        guesses
    }

    /// The values that `text` could give `part`, each with where a request would carry it.
    fn values_for(&self, part: &Part, text: &str) -> Vec<(Value, String)> {
        let is_address = address_in(text).is_some();
        let as_it_is =
            |fits: bool| fits.then(|| (json!(text), part.to_string())).into_iter().collect();
        match part {
            Part::Ip | Part::Network(_) => return as_it_is(is_address),
            Part::Path => return as_it_is(text.starts_with('/')),
            Part::Entry(_) => return as_it_is(true),
            Part::Descriptor => return Vec::new(),
            _ => {}
        }
        let mut values = Vec::new();
        if let Some(claim) = self.claim_for(part, text).filter(|_| !is_address) {
            let claim = String::from_utf8_lossy(&claim);
            values.push((json!(format!("{CLAIM_PREFIX}{claim}")), named(part, Part::takes_claims)));
        }
        let is_claim = part.takes_claims() && text.starts_with(CLAIM_PREFIX);
        if part.takes_sent() && !is_claim {
            let has_scheme = part.choices().contains(&Part::Header("authorization".into()));
            let value = if has_scheme { text } else { without_scheme(text) };
            values.push((json!(value), named(part, Part::takes_sent)));
        }
        // No request is counted under a custom key, so none can lack it.
        if is_address && *part != Part::Custom {
            let lacking = named(part, |choice| !choice.is_address());
            values.push((json!({"ip": text}), format!("ip, for requests without {lacking}")));
        }
        values
    }

    /// The token's claim if `text` is a verified token, and `text` itself if it is no token.
    fn claim_for<'a>(&'a self, part: &Part, text: &'a str) -> Option<Cow<'a, [u8]>> {
        let mut names = part.choices().iter().filter_map(Part::claim);
        if token_in(text).is_some() {
            let claims = self.claims.as_ref()?;
            return names.find_map(|name| claims.client(claims.text(name)?.as_bytes().into()));
        }
        names.next().map(|_| text.strip_prefix(CLAIM_PREFIX).unwrap_or(text).as_bytes().into())
    }
}

impl KeyGuess {
    fn then(&self, next: &Self) -> Self {
        let uses_a_text_twice = next.used.iter().any(|at| self.used.contains(at));
        Self {
            values: [&self.values[..], &next.values].concat(),
            sources: [&self.sources[..], &next.sources].concat(),
            is_unlikely: self.is_unlikely || next.is_unlikely || uses_a_text_twice,
            used: [&self.used[..], &next.used].concat(),
        }
    }
}

/// People paste an address with its port, or a key of several addresses as the log shows it.
fn with_its_addresses(text: String) -> Vec<String> {
    if let Ok(socket) = text.parse::<SocketAddr>() {
        return vec![text, socket.ip().to_string()];
    }
    let words = text.split_whitespace();
    if words.clone().all(|word| address_in(word).is_some()) {
        return words.map(Into::into).collect();
    }
    vec![text]
}

async fn claims_in(token: &[u8], live: &Live) -> Option<Arc<Claims>> {
    let issuer = live.issuer.as_ref()?;
    let token = match issuer.recall(token) {
        Token::Unchecked => issuer.verify(token).await,
        known => known,
    };
    if let Token::Verified(claims) = token { Some(claims) } else { None }
}

/// The choices of `part` that pass `test`.
fn named(part: &Part, test: fn(&Part) -> bool) -> String {
    let choices = part.choices().iter().filter(|choice| test(choice));
    choices.map(Part::to_string).collect::<Vec<_>>().join(" or ")
}

/// A JWT starts with `{"`, in Base64. Two dots alone could also be a name's.
fn token_in(text: &str) -> Option<&[u8]> {
    Some(without_scheme(text).as_bytes()).filter(|it| it.starts_with(b"eyJ") && looks_like_jwt(it))
}

fn without_scheme(text: &str) -> &str {
    bearer_token(text.as_bytes()).and_then(|token| str::from_utf8(token).ok()).unwrap_or(text)
}

/// A client may be shown as its network.
pub fn address_in(text: &str) -> Option<IpAddr> {
    text.split('/').next()?.parse().ok()
}
