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
use super::values::{Lease, Number, Pause, StoreUrl, Switch, Time};
use crate::rules::{
    Conditions, KeyDigest, Limit, MOST_QUOTAS, Part, Rule, Tiers, UsagePath, Wildcard, is_rate,
};

const MOST_RULES: usize = 10_000;
const MOST_BANS: usize = 32;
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
    "lease",
    "ban",
    "ban_memory",
    "usage_path",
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
        let rule = read(&table, settings)?;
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

fn read(table: &Table, settings: &Settings) -> Result<Rule, Fault> {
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
        return Ok(Rule { name, conditions, limit: Some(limit(table, settings)?) });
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

fn limit(table: &Table, settings: &Settings) -> Result<Limit, Fault> {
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
        lease: table.one("lease")?.map_or(settings.lease, |Lease(lease)| lease),
        bans: table.list("ban")?.into_iter().map(|Time(time)| time).collect(),
        ban_memory: table.one("ban_memory")?.map_or(settings.ban_memory, |Pause(time)| time),
        usage_path: table.one::<UsagePath>("usage_path")?,
        algorithm,
        key,
    };
    check_bans(table, &limit)?;
    if limit.key.contains(&Part::Path) {
        table.forbid(
            &["usage_path"],
            "with path in the key, since a caller has a count for each path",
        )?;
    }
    if !limit.all_quotas().any(Quota::is_in_flight) {
        table.forbid(&["lease"], "without a quota in flight, such as \"4 at once\"")?;
    }
    if let Some(quota) = limit.all_quotas().find(|quota| limit.never_passes(quota)) {
        return Err(table.fault(
            "cost",
            format!("this cost can never pass under {quota:#}; lower it, or raise the limit"),
        ));
    }
    if limit.is_custom() {
        table.forbid(
            &[CONDITIONS, &["count_on", "tier", "usage_path"]].concat(),
            "with key = \"custom\", which only the JSON API uses",
        )?;
    }
    Ok(limit)
}

fn quotas(table: &Table, algorithm: Algorithm) -> Result<Vec<Quota>, Fault> {
    let quotas: Vec<Quota> = table.list("limit")?;
    if !quotas.is_empty() && !quotas.iter().any(is_rate) {
        table.forbid(
            &["burst"],
            "on a calendar quota or one in flight; it is for a rate such as 10/1s",
        )?;
    }
    if algorithm != Algorithm::TokenBucket {
        table.forbid(&["burst"], "on a window; set algorithm to token-bucket")?;
    }
    if quotas.is_empty() {
        return Err(table.fault("name", "this needs a limit, as in limit = \"100/1m\""));
    }
    if quotas.len() > MOST_QUOTAS {
        return Err(table.fault("limit", format!("there are more than {MOST_QUOTAS} quotas")));
    }
    let mut quotas: Vec<Quota> =
        quotas.iter().map(|quota| quota.with_algorithm(algorithm)).collect();
    let Some(Number::<0, MOST_UNITS>(burst)) = table.one("burst")? else { return Ok(quotas) };
    let mut buckets = quotas.iter_mut().filter(|quota| is_rate(quota));
    match (buckets.next(), buckets.next()) {
        (Some(bucket), None) => {
            *bucket = bucket.with_burst(burst).map_err(|error| table.fault("burst", error))?;
            Ok(quotas)
        }
        _ => Err(table
            .fault("burst", "it is unclear which quota has this burst; give it a rule of its own")),
    }
}

fn check_bans(table: &Table, limit: &Limit) -> Result<(), Fault> {
    if limit.bans.is_empty() {
        return table.forbid(&["ban_memory"], "without ban");
    }
    if limit.bans.len() > MOST_BANS {
        return Err(table
            .fault("ban", format!("there are more than {MOST_BANS} times; the last one repeats")));
    }
    if limit.key.iter().all(|part| matches!(part, Part::Global | Part::Path)) {
        let key = limit.key_text();
        return Err(table.fault(
            "ban",
            format!(
                "all clients share the key {key}, so a ban would shut out everyone; remove ban"
            ),
        ));
    }
    if limit.all_quotas().all(Quota::is_in_flight) {
        table.forbid(
            &["ban"],
            "with only a quota in flight, for which nobody is banned; add one such as 100/1m",
        )?;
    }
    Ok(())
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
        table.forbid(
            &["usage_path"],
            "without an upstream, since only a proxy answers the client; set upstream",
        )?;
        if let Some(quota) =
            limit.all_quotas().find(|quota| quota.is_in_flight() && !limit.is_custom())
        {
            let key = if limit.quotas.contains(quota) { "limit" } else { "tiers" };
            let fault = format!(
                "{quota} has no effect without an upstream, since forward auth never sees a \
                 request end; set upstream"
            );
            return Err(table.fault(key, fault));
        }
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
        // Overrides may come from another instance, or from an earlier run.
        let may_be_overridden = settings.store != StoreUrl::Memory || settings.state_file.is_some();
        if limit.tiers.header.is_none() && limit.tiers.by_digest.is_empty() && !may_be_overridden {
            table.forbid(
                &["tiers"],
                "while nothing chooses one; give them keys, set tier = \"header:NAME\", or set \
                 admin for overrides",
            )?;
        }
    }
    Ok(())
}
