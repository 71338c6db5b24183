//! Finds the model that a request is for, and that model's price.

use std::sync::{Arc, LazyLock};

use weirgate::http::{Head, Rejection};

use super::path::segments;
use super::pattern::{Case, Wildcard};
use super::request::Request;
use crate::content::Field;
use crate::cost::{Price, PriceList};

pub static MODEL_FIELD: LazyLock<Field> = LazyLock::new(|| "model".parse().expect("it is a field"));

/// The `[prices]` of a rules file.
#[derive(Default)]
pub struct OwnPrices {
    pub exact: PriceList,
    /// The longest pattern is first.
    pub patterns: Vec<(Wildcard, Arc<Price>)>,
}

/// All the prices that one rule has.
#[derive(Clone)]
pub struct Prices {
    pub own: Arc<OwnPrices>,
    pub listed: Option<Arc<PriceList>>,
    /// The list has some providers' models only as `provider/model`.
    pub provider: Option<String>,
}

impl Prices {
    /// The rules file's price for this very name, else the list's, else that of the longest pattern.
    pub fn find(&self, model: &str) -> Option<&Arc<Price>> {
        let listed = || {
            let list = self.listed.as_ref()?;
            let of_provider =
                self.provider.as_ref().and_then(|it| list.get(&format!("{it}/{model}")));
            of_provider.or_else(|| list.get(model))
        };
        let by_pattern =
            || self.own.patterns.iter().find(|(it, _)| it.matches(model.as_bytes(), Case::Exact));
        self.own.exact.get(model).or_else(listed).or_else(|| Some(&by_pattern()?.1))
    }
}

/// The model in the path, or else in the body. A server that takes it from the path ignores the body's.
pub(super) fn model_of(request: &Request<'_, impl Head>) -> Result<Option<String>, Rejection> {
    let ambiguous = |why| Rejection::bad_request(format!("model {why}"));
    let mut names = Vec::from_iter(request.target.interpretations().filter_map(model_in_path));
    if names.is_empty() {
        names.extend(request.field(&MODEL_FIELD).map_err(ambiguous)?.map(Vec::from));
    }
    if names.iter().any(|name| *name != names[0]) {
        return Err(ambiguous("has more than one value"));
    }
    Ok(names.first().map(|name| String::from_utf8_lossy(name).into_owned()))
}

/// Gemini has `/models/NAME:generateContent`, Bedrock `/model/NAME/converse`, and Azure
/// `/deployments/NAME/chat/completions`.
fn model_in_path(path: &[u8]) -> Option<Vec<u8>> {
    let all = Vec::from_iter(segments(path).filter(|segment| !segment.is_empty()));
    let is = |at: usize, word: &str| all[at].eq_ignore_ascii_case(word.as_bytes());
    (0..all.len().saturating_sub(1)).rev().find_map(|at| {
        let name = all[at + 1];
        match all.len() - at {
            2 if is(at, "models") => Some(name[..memchr::memrchr(b':', name)?].to_vec()),
            3.. if is(at, "deployments") => Some(name.to_vec()),
            3.. if is(at, "model") => Some(all[at + 1..all.len() - 1].join(&b'/')),
            _ => None,
        }
    })
}
