//! Reads a descriptor's `rate_limit`.

use weirgate::Quota;

use super::mapping::{EXTENSION_KEYS, Mapping, REPLACED};
use super::warnings::Warnings;
use crate::config::error::ConfigError;
use crate::config::files::Files;
use crate::config::limit;
use crate::config::settings::Settings;
use crate::config::table::{Assignment, Table};
use crate::descriptors::Unit;
use crate::rules::Limit;

/// `None` if the descriptor is unlimited.
pub(super) fn read(
    mapping: &Mapping<'_>,
    settings: &Settings,
    warnings: &mut Warnings,
) -> Result<Option<Limit>, ConfigError> {
    let forbid = |keys: &[&str], why: &str| match keys.iter().find(|key| mapping.get(key).is_some())
    {
        Some(key) => Err(mapping.error(key, format!("{key} has no effect {why}"))),
        None => Ok(()),
    };
    if mapping.is_on("unlimited")? {
        forbid(&EXTENSION_KEYS, "with unlimited; remove one")?;
        // envoyproxy/ratelimit accepts an unknown unit beside `unlimited`.
        if mapping.text("unit")?.parse::<Unit>().is_ok() {
            forbid(&["unit"], "with unlimited; remove one")?;
        }
        if mapping.get("requests_per_unit").is_some() {
            let location = mapping.location("requests_per_unit");
            warnings.add(location, "requests_per_unit has no effect with unlimited");
        }
        return Ok(None);
    }
    if mapping.get("limit").is_none() {
        forbid(
            &EXTENSION_KEYS,
            "on a unit, which is a window of the calendar; write limit: 100/1m",
        )?;
        return of_quotas(&[per_unit(mapping, warnings)?], settings).map(Some);
    }
    forbid(&["unit", "requests_per_unit"], "with limit; remove one")?;
    let table = mapping.table(&EXTENSION_KEYS);
    table.forbid_empty()?;
    let limit = read_table(&table, settings)?;
    match limit.quotas.iter().find(|quota| quota.is_concurrency()) {
        Some(quota) => {
            let why =
                format!("{quota} has no effect, since Envoy never says that a request has ended");
            Err(mapping.error("limit", why))
        }
        None => Ok(Some(limit)),
    }
}

pub(super) fn of_quotas(quotas: &[Quota], settings: &Settings) -> Result<Limit, ConfigError> {
    let texts: Vec<String> = quotas.iter().copied().map(crate::rules::rate_text).collect();
    let table = Table::of(vec![Assignment::given("limit", "", &texts)]);
    read_table(&table, settings)
}

/// Envoy's files have no way to turn the usage record off, so it is never on.
fn read_table(table: &Table, settings: &Settings) -> Result<Limit, ConfigError> {
    Ok(Limit { records_usage: false, ..limit::read(table, settings, None, &Files::default())? })
}

fn per_unit(mapping: &Mapping<'_>, warnings: &mut Warnings) -> Result<Quota, ConfigError> {
    let no_unit = || mapping.error("unit", "this needs a unit, as in unit: minute");
    let written = mapping.get("unit").ok_or_else(no_unit)?;
    let unit: Unit = mapping.text("unit")?.parse().map_err(|why| written.error(why))?;
    let Some(written) = mapping.get("requests_per_unit") else {
        let why = "requests_per_unit is missing, so every request is refused";
        warnings.add(mapping.location("unit"), why);
        return unit.quota(0).ok_or_else(no_unit);
    };
    let digits = written.scalar().unwrap_or_default().replace('_', "");
    if digits.len() > 1 && digits.starts_with('0') {
        return Err(written
            .error("YAML may read this as octal; write it in plain digits, with no 0 in front"));
    }
    let not_whole = |_| written.error(format!("this is not a whole number from 0 to {}", u32::MAX));
    unit.quota(digits.parse().map_err(not_whole)?).ok_or_else(no_unit)
}

/// The names of the limits that this limit replaces.
pub(super) fn replaces(
    mapping: &Mapping<'_>,
    warnings: &mut Warnings,
) -> Result<Vec<String>, ConfigError> {
    let own = mapping.text("name")?;
    let names = mapping.list("replaces")?.iter().map(|item| {
        let item = Mapping::of(item, &REPLACED, warnings)?;
        match item.text("name")? {
            "" => Err(item.error("name", "this needs the name of the limit that is replaced")),
            name if name == own => Err(item.error("name", "a limit cannot replace itself")),
            name => Ok(name.to_owned()),
        }
    });
    names.collect()
}
