//! Reading `[prices]`, and the price list that a rule's `cost` names.

use std::cmp::Reverse;
use std::str::FromStr;
use std::sync::Arc;

use weirgate::Dollars;

use super::catalog::misplaced_key_hint;
use super::error::ConfigError;
use super::file::read_text_up_to;
use super::files::Files;
use super::table::{Assignment, Table};
use crate::cost::{Kind, Price, PriceList, read_litellm};
use crate::rules::{OwnPrices, Prices};

const MAX_LIST_MIB: u64 = 64;
const RATES: [(&str, Kind); 6] = [
    ("input", Kind::Input),
    ("output", Kind::Output),
    ("cache_read", Kind::CacheRead),
    ("cache_write", Kind::CacheWrite),
    ("cache_write_1h", Kind::CacheWrite1h),
    ("reasoning", Kind::Reasoning),
];

/// Dollars for a million tokens, kept as those for a billion.
struct PerMillion(Dollars);

impl FromStr for PerMillion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = Dollars::from_number(text.strip_prefix('$').unwrap_or(text), 3);
        rate.map(Self).ok_or_else(|| {
            format!("{text:?} is not a price in dollars for a million tokens, such as 2.50")
        })
    }
}

pub(super) fn read_own(written: &Assignment) -> Result<Arc<OwnPrices>, ConfigError> {
    let mut own = OwnPrices::default();
    let mut models = Vec::from_iter(&written.single()?.table()?.assignments);
    models.sort_by_key(|model| Reverse(model.key.replace('*', "").len()));
    for model in models {
        let mut table = model.single()?.table()?.clone();
        table.allow_only(&RATES.map(|(key, _)| key), misplaced_key_hint)?;
        if !table.has("input") || !table.has("output") {
            let form = "a price needs input and output, in dollars for a million tokens; put a name with a dot in quotes";
            return Err(model.location.error(form));
        }
        let mut price = Price::default();
        for (key, kind) in RATES {
            table.one(key)?.into_iter().for_each(|PerMillion(rate)| price.add(kind, rate));
        }
        if model.key.contains('*') {
            let pattern = model.key.parse().map_err(|error| model.location.error(error))?;
            own.patterns.push((pattern, price.into()));
        } else {
            own.exact.insert(model.key.clone(), price.into());
        }
    }
    Ok(own.into())
}

/// `None` if neither the rule's `cost` nor the file has any prices.
pub(super) fn read(
    cost: &Table,
    own: Option<&Arc<OwnPrices>>,
    files: &Files<'_>,
) -> Result<Option<Prices>, ConfigError> {
    let listed = list(cost, files)?;
    if listed.is_none() {
        cost.forbid(&["provider"], "without a price list, as in prices = \"prices.json\"")?;
    }
    let provider: Option<String> = cost.one("provider")?;
    if let (Some(list), Some(name)) = (&listed, &provider)
        && !list.keys().any(|model| model.split_once('/').is_some_and(|it| it.0 == name))
    {
        return Err(
            cost.error("provider", format!("the price list has no model that starts with {name}/"))
        );
    }
    Ok((listed.is_some() || own.is_some()).then(|| Prices {
        own: own.cloned().unwrap_or_default(),
        listed,
        provider,
    }))
}

/// Rules that name the same file share it.
fn list(cost: &Table, files: &Files<'_>) -> Result<Option<Arc<PriceList>>, ConfigError> {
    let Some(path) = files.path(cost, "prices")? else { return Ok(None) };
    if let Some(list) = files.price_lists.borrow().get(&path) {
        return Ok(Some(list.clone()));
    }
    files.watch(&path);
    let text = read_text_up_to(&path, MAX_LIST_MIB).map_err(|error| cost.error("prices", error))?;
    files.count_bytes(text.len()).map_err(|error| cost.error("prices", error))?;
    files.hash.borrow_mut().add_text(&text);
    let faulty = |cause| cost.error("prices", format!("cannot use {}: {cause}", path.display()));
    let list = Arc::new(read_litellm(&text).map_err(faulty)?);
    files.price_lists.borrow_mut().insert(path, list.clone());
    Ok(Some(list))
}
