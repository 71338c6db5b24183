//! Reading a rule's `cost`.

use std::sync::Arc;

use weirgate::Dollars;

use super::catalog::misplaced_key_hint;
use super::error::ConfigError;
use super::files::Files;
use super::prices;
use super::quotas::MAX_UNITS;
use super::table::{Item, Table};
use super::values::Number;
use crate::cost::Source;
use crate::rules::{OwnPrices, Prices};

/// The output to reserve for a request that does not cap it.
const DEFAULT_OUTPUT_TOKENS: u64 = 1000;

pub(super) struct Cost {
    /// What is charged up front.
    pub units: u64,
    pub price: Option<Dollars>,
    /// Where the true cost comes from.
    pub source: Option<Source>,
    pub prices: Option<Prices>,
}

/// `has_money` says whether the rule has a quota of money.
pub(super) fn read(
    table: &Table,
    has_money: bool,
    own: Option<&Arc<OwnPrices>>,
    files: &Files<'_>,
) -> Result<Cost, ConfigError> {
    let one_unit = Cost { units: 1, price: None, source: None, prices: None };
    let Some(written) = table.get("cost") else { return Ok(one_unit) };
    let item = written.single()?;
    let Ok(inner) = item.table() else {
        return match item.parse::<Source>() {
            Ok(source) => {
                Err(item.location.error(format!("write cost = {{ from = \"{source}\" }}")))
            }
            Err(_) => with_amount(one_unit, item),
        };
    };
    let mut inner = inner.clone();
    inner
        .allow_only(&["from", "reserve", "unmetered", "prices", "provider"], misplaced_key_hint)?;
    let source: Source = inner.required("from")?;
    let mut cost = Cost { source: Some(source.clone()), ..one_unit };
    if source == Source::Llm {
        (cost.units, cost.prices) = (DEFAULT_OUTPUT_TOKENS, prices::read(&inner, own, files)?);
    } else {
        inner.forbid(&["prices", "provider"], "without from = \"llm\"")?;
    }
    if let Some(reserve) = inner.get("reserve") {
        cost = with_amount(cost, reserve.single()?)?;
    }
    match source {
        Source::Llm | Source::Bytes if cost.price.is_some() => {
            Err(inner
                .error("reserve", format!("with from = \"{source}\", reserve is a plain number")))
        }
        Source::Header(_) | Source::Json(_) if has_money && cost.price.is_none() => {
            if inner.has("reserve") {
                return Err(inner.error(
                    "reserve",
                    "this cost is in dollars; write an amount such as \"$0.01\"",
                ));
            }
            Ok(Cost { price: Some(Dollars::from_nanos(1)), ..cost })
        }
        _ => Ok(cost),
    }
}

fn with_amount(cost: Cost, item: &Item) -> Result<Cost, ConfigError> {
    if !item.parse::<String>()?.starts_with('$') {
        return Ok(Cost { units: item.parse::<Number<1, MAX_UNITS>>()?.0, ..cost });
    }
    match item.parse::<Dollars>()? {
        price if price.nanos() == 0 => Err(item.location.error("a cost of $0 limits nothing")),
        price => Ok(Cost { price: Some(price), ..cost }),
    }
}
