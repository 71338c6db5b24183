//! Reads LiteLLM's `model_prices_and_context_window.json`. Its numbers are dollars for one token.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::AHashMap;
use serde_json::value::RawValue;
use weirgate::Dollars;

use super::{Kind, Price, Rate};

/// A name that starts like another comes before it.
const NAMES: [(&str, Kind); 7] = [
    ("input_cost_per_token_cache_hit", Kind::CacheRead),
    ("input_cost_per_token", Kind::Input),
    ("cache_read_input_token_cost", Kind::CacheRead),
    ("cache_creation_input_token_cost_above_1hr", Kind::CacheWrite1h),
    ("cache_creation_input_token_cost", Kind::CacheWrite),
    ("output_cost_per_token", Kind::Output),
    ("output_cost_per_reasoning_token", Kind::Reasoning),
];

/// The entry that explains the others.
const SAMPLE: &str = "sample_spec";

type Object<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

/// Prices by their models' names.
pub type PriceList = AHashMap<String, Arc<Price>>;

/// A model that is not priced by the token, such as one that draws images, is left out.
pub fn read_litellm(json: &str) -> Result<PriceList, String> {
    let models: Object<'_> = serde_json::from_str(json)
        .map_err(|error| format!("it is not a whole JSON object: {error}"))?;
    let mut list = PriceList::new();
    for (name, entry) in models.into_iter().filter(|(name, _)| name != SAMPLE) {
        let Ok(entry) = serde_json::from_str::<Object<'_>>(entry.get()) else { continue };
        let price = price(&entry).map_err(|field| format!("{field} of {name:?} is not a price"))?;
        list.extend(price.map(|price| (name.into(), price.into())));
    }
    if list.is_empty() {
        return Err(
            "it has no model with an input_cost_per_token and an output_cost_per_token".into()
        );
    }
    Ok(list)
}

/// The error is the name of a faulty field.
fn price(entry: &Object<'_>) -> Result<Option<Price>, String> {
    let mut price = Price::default();
    add_rates(entry, 0, &mut price)?;
    if let Some(tiers) = entry.get("tiered_pricing") {
        for tier in serde_json::from_str::<Vec<Object<'_>>>(tiers.get()).unwrap_or_default() {
            let range =
                tier.get("range").and_then(|it| serde_json::from_str::<[f64; 2]>(it.get()).ok());
            range.map_or(Ok(()), |[above, _]| add_rates(&tier, above as u64, &mut price))?;
        }
    }
    let has = |kind| {
        price.0.iter().any(|rate| rate.kind == kind && rate.above == 0 && rate.tier.is_none())
    };
    let has_no_output = entry.get("mode").is_some_and(|mode| mode.get() == "\"embedding\"");
    // Some entries give 0 for tokens, and charge by the second or by the image.
    let is_other_cost = |(name, value): (&Cow<'_, str>, &&RawValue)| {
        name.contains("put_cost_per_")
            && Dollars::from_number(value.get(), 9).is_some_and(|it| it.nanos() > 0)
    };
    let only_seems_free =
        price.0.iter().all(|rate| rate.per_billion.nanos() == 0) && entry.iter().any(is_other_cost);
    Ok((has(Kind::Input) && (has(Kind::Output) || has_no_output) && !only_seems_free)
        .then_some(price))
}

fn add_rates(entry: &Object<'_>, at_least: u64, price: &mut Price) -> Result<(), String> {
    for (name, value) in entry.iter().filter(|(_, value)| value.get() != "null") {
        let Some((kind, above, tier)) = read_name(name) else { continue };
        let per_billion = Dollars::from_number(value.get(), 9).ok_or_else(|| name.to_string())?;
        price.0.push(Rate {
            kind,
            above: above.max(at_least),
            tier: tier.map(Box::from),
            per_billion,
        });
    }
    Ok(())
}

/// Reads a name such as `input_cost_per_token_above_200k_tokens_priority`.
fn read_name(name: &str) -> Option<(Kind, u64, Option<&str>)> {
    let (mut rest, kind) =
        NAMES.iter().find_map(|(start, kind)| Some((name.strip_prefix(start)?, *kind)))?;
    let mut above = 0;
    if let Some(threshold) = rest.strip_prefix("_above_") {
        let (thousands, after) = threshold.split_once("k_tokens")?;
        (above, rest) = (thousands.parse::<u64>().ok()?.checked_mul(1000)?, after);
    }
    Some((kind, above, if rest.is_empty() { None } else { Some(rest.strip_prefix('_')?) }))
}
