//! Reading a `[[rule]]`.

use std::collections::HashSet;

use http::HeaderName;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use weirgate::{Algorithm, Quota};

use super::catalog::{Purpose, SERVE, belongs};
use super::fault::Fault;
use super::settings::Settings;
use super::table::Table;
use super::values::{Number, Switch};
use crate::rules::{Conditions, KeyDigest, Limit, Part, Rule, Tiers, Wildcard};

const MOST_RULES: usize = 10_000;
const MOST_QUOTAS: usize = 16;
const MOST_UNITS: u64 = 1_000_000_000_000;

const CONDITIONS: &[&str] = &["path", "except", "methods", "host", "headers", "query", "clients"];
const COUNTING: &[&str] = &[
    "limit",
    "algorithm",
    "burst",
    "key",
    "cost",
    "count_on",
    "on_store_failure",
    "shadow",
    "tier",
    "tiers",
];

pub(super) fn read_all(
    tables: Vec<Table>,
    settings: &Settings,
    purpose: Purpose,
) -> Result<Vec<Rule>, Fault> {
    if let Some(table) = tables.get(MOST_RULES) {
        return Err(table.place.fault(format!("there are more than {MOST_RULES} rules")));
    }
    let mut names = HashSet::new();
    let known = [&["name", "exempt"], CONDITIONS, COUNTING].concat();
    let rules = tables.into_iter().map(|mut table| {
        table.allow_only(&known, belongs)?;
        let rule = read(&table)?;
        if !names.insert(rule.name.to_lowercase()) {
            return Err(table
                .fault("name", format!("duplicate name {:?}; give each rule its own", rule.name)));
        }
        if let (Some(limit), SERVE) = (&rule.limit, purpose) {
            check_effect(&table, limit, settings)?;
        }
        Ok(rule)
    });
    rules.collect()
}

fn read(table: &Table) -> Result<Rule, Fault> {
    let name = name(table)?;
    if let Some(empty) = table.assignments.iter().find(|assignment| assignment.is_empty()) {
        return Err(empty.place.fault(format!("{} is empty; fill it or remove it", empty.key)));
    }
    let conditions = Conditions {
        paths: table.list("path")?.into(),
        except: table.list("except")?.into(),
        methods: table.list("methods")?,
        hosts: table.list("host")?.into(),
        headers: named_patterns(table, "headers", |name| {
            Some(name.parse::<HeaderName>().ok()?.to_string())
        })?,
        query: named_patterns(table, "query", |name| Some(name.into()))?,
        clients: table.list("clients")?.into(),
    };
    if !is_on(table, "exempt")? {
        return Ok(Rule { name, conditions, limit: Some(limit(table)?) });
    }
    table.forbid(COUNTING, "in an exempt rule; remove one or the other")?;
    if conditions.is_empty() {
        return Err(
            table.fault("exempt", "this exempts every request; add a condition such as path")
        );
    }
    Ok(Rule { name, conditions, limit: None })
}

fn name(table: &Table) -> Result<String, Fault> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.:/ ".contains(c);
    let mut name: String = table.required("name")?;
    // Counters belong to the name, so one that is plain as it stands is never changed.
    if !name.chars().all(is_plain) {
        name = name.nfc().collect();
    }
    let form = "a name is 1 to 64 letters, digits, spaces or any of - _ . : /";
    match name.chars().find(|&c| !is_plain(c) && !is_combining_mark(c)) {
        Some(odd) => {
            Err(table.fault("name", format!("{form}; this has {odd:?} (U+{:04X})", u32::from(odd))))
        }
        None if !(1..=64).contains(&name.len()) => Err(table.fault("name", form)),
        None => Ok(name),
    }
}

fn is_on(table: &Table, key: &str) -> Result<bool, Fault> {
    Ok(table.one::<Switch>(key)?.is_some_and(|switch| switch.0))
}

fn named_patterns(
    table: &Table,
    key: &str,
    name: fn(&str) -> Option<String>,
) -> Result<Vec<(String, Wildcard)>, Fault> {
    let pairs = table.nested(key)?.iter().map(|assignment| {
        let name = name(&assignment.key)
            .ok_or_else(|| assignment.place.fault("this is not a header's name"))?;
        Ok((name, assignment.single()?.parse()?))
    });
    pairs.collect()
}

fn limit(table: &Table) -> Result<Limit, Fault> {
    let algorithm = table.one("algorithm")?.unwrap_or_default();
    let mut key: Vec<Part> = table.list("key")?;
    match key.len() {
        0 => key.push(Part::Ip),
        1 => {}
        _ if key.contains(&Part::Custom) => {
            return Err(table.fault("key", "custom cannot be part of a list"));
        }
        _ => {}
    }
    let limit = Limit {
        quotas: quotas(table, algorithm)?,
        cost: table.one::<Number<1, MOST_UNITS>>("cost")?.map_or(1, |cost| cost.0),
        count_on: table.list("count_on")?,
        on_store_failure: table.one("on_store_failure")?,
        shadow: is_on(table, "shadow")?,
        tiers: tiers(table, algorithm)?,
        key,
    };
    let mut all_quotas =
        limit.quotas.iter().chain(limit.tiers.plans.iter().flat_map(|(_, quotas)| quotas));
    if let Some(quota) = all_quotas.find(|quota| (1..limit.cost).contains(&quota.burst())) {
        return Err(table.fault(
            "cost",
            format!("this cost can never pass under {quota:#}; lower it, or raise the limit"),
        ));
    }
    if limit.is_custom() {
        table.forbid(
            &[CONDITIONS, &["count_on", "tier"]].concat(),
            "with key = \"custom\", which only the JSON API uses",
        )?;
    }
    Ok(limit)
}

fn quotas(table: &Table, algorithm: Algorithm) -> Result<Vec<Quota>, Fault> {
    let quotas: Vec<Quota> = table.list("limit")?;
    if algorithm != Algorithm::TokenBucket {
        table.forbid(&["burst"], "on a window; set algorithm to token-bucket")?;
    }
    match (&quotas[..], table.one::<Number<0, MOST_UNITS>>("burst")?) {
        ([], _) => Err(table.fault("name", "this needs a limit, as in limit = \"100/1m\"")),
        _ if quotas.len() > MOST_QUOTAS => {
            Err(table.fault("limit", format!("there are more than {MOST_QUOTAS} quotas")))
        }
        (_, None) => Ok(quotas.iter().map(|quota| quota.with_algorithm(algorithm)).collect()),
        ([quota], Some(burst)) => {
            Ok(vec![quota.with_burst(burst.0).map_err(|error| table.fault("burst", error))?])
        }
        _ => Err(table
            .fault("burst", "it is unclear which quota has this burst; give it a rule of its own")),
    }
}

fn tiers(table: &Table, algorithm: Algorithm) -> Result<Tiers, Fault> {
    let mut tiers = Tiers::default();
    for assignment in table.nested("tiers")? {
        let mut tier = assignment.single()?.table()?.clone();
        tier.allow_only(&["limit", "burst", "keys"], belongs)?;
        if tiers.named(assignment.key.as_bytes()).is_some() {
            return Err(assignment
                .place
                .fault("duplicate tier; names are read in any letter case"));
        }
        for item in tier.get("keys").iter().flat_map(|keys| &keys.items) {
            let digest: KeyDigest = item.parse().map_err(Fault::secret)?;
            let listed_before = tiers.by_digest.insert(digest, tiers.plans.len());
            if let Some((other, _)) = listed_before.and_then(|at| tiers.plans.get(at)) {
                let both = format!("{other:?} and {:?}", assignment.key);
                return Err(item
                    .place
                    .fault(format!("this key is in the tiers {both}; keep it in one"))
                    .secret());
            }
        }
        tiers.plans.push((assignment.key.clone(), quotas(&tier, algorithm)?));
    }
    tiers.header = match table.one("tier")? {
        Some(Part::Header(name)) => Some(name),
        Some(_) => {
            return Err(
                table.fault("tier", "write the header that names the tier, as in header:X-Plan")
            );
        }
        None => None,
    };
    if tiers.plans.is_empty() {
        table.forbid(&["tier"], "without tiers, as in tiers.pro = { limit = \"1000/1m\" }")?;
    }
    Ok(tiers)
}

/// Refuses what these settings leave without effect.
fn check_effect(table: &Table, limit: &Limit, settings: &Settings) -> Result<(), Fault> {
    if settings.upstream.is_none() {
        table.forbid(
            &["count_on"],
            "without an upstream, since only a proxy sees the status; set upstream",
        )?;
    }
    if !settings.has_proxies {
        table.forbid(&["tier"], "without trusted_proxies, since anyone could send the header")?;
    }
    if settings.admin.is_none() {
        if limit.is_custom() {
            return Err(
                table.fault("key", "a custom key has no effect without the JSON API; set admin")
            );
        }
        if limit.tiers.header.is_none() && limit.tiers.by_digest.is_empty() {
            table.forbid(
                &["tiers"],
                "while nothing chooses one; give them keys, or set tier = \"header:NAME\"",
            )?;
        }
    }
    Ok(())
}
