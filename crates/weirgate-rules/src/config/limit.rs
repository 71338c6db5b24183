//! Reading how a `[[rule]]` counts.

use std::time::Duration;

use weirgate::{Algorithm, Quota};

use super::catalog::misplaced_key_hint;
use super::error::ConfigError;
use super::files::Files;
use super::settings::Settings;
use super::table::{Item, Table};
use super::values::{Lease, Number, Time, TimeOrZero};
use crate::cost::Source;
use crate::rules::{
    CLAIM_PREFIX, KeyDigest, Limit, MAX_QUOTAS, Page, Part, Spelling, Tier, Tiers, UsagePath,
    Value, WrittenQuota, is_rate,
};

const MAX_BANS: usize = 32;
const MAX_UNITS: u64 = 1_000_000_000_000;
const MAX_DELAY: Duration = Duration::from_hours(1);
/// The output to reserve for a request that does not cap it.
const DEFAULT_OUTPUT_TOKENS: u64 = 1000;

pub(super) fn read(
    table: &Table,
    settings: &Settings,
    files: &Files<'_>,
) -> Result<Limit, ConfigError> {
    let algorithm = table.one("algorithm")?.unwrap_or_default();
    let mut key: Vec<Part> = table.list("key")?;
    match key.len() {
        0 => key.push(Part::Ip),
        1 => {}
        _ if key.contains(&Part::Custom) => {
            return Err(table.error("key", "custom cannot be part of a list"));
        }
        _ => {}
    }
    let spelling = if table.is_on("fold_case")? { Spelling::Folded } else { Spelling::Exact };
    let quotas = quotas(table, algorithm)?;
    let (cost, cost_source) = cost(table)?;
    let limit = Limit {
        quotas,
        spelling,
        cost,
        allows_unmetered: allows_unmetered(table, cost_source.as_ref())?,
        cost_source,
        count_on: table.list("count_on")?,
        on_store_failure: table.one("on_store_failure")?,
        shadow: table.is_on("shadow")?,
        tiers: tiers(table, algorithm, &key[0], spelling)?,
        lease: table.one("lease")?.map_or(settings.lease, |Lease(lease)| lease),
        bans: table.list("ban")?.into_iter().map(|Time(time)| time).collect(),
        ban_memory: table.one("ban_memory")?.map_or(settings.ban_memory, |TimeOrZero(time)| time),
        usage_path: table.one::<UsagePath>("usage_path")?,
        max_delay: table
            .one("max_delay")?
            .map(|TimeOrZero(time)| time)
            .filter(|time| !time.is_zero()),
        page: page(table, files)?,
        algorithm,
        has_burst: table.get("burst").is_some()
            || table.list::<WrittenQuota>("limit")?.iter().any(|it| it.has_burst),
        key,
    };
    if limit.max_delay > Some(MAX_DELAY) {
        return Err(table.error("max_delay", "no client waits so long; max_delay is at most 1h"));
    }
    let has_text = limit.key.iter().any(|part| part.takes_sent() || part.takes_claims());
    if spelling == Spelling::Folded && !has_text {
        table.forbid(&["fold_case"], &format!("on the key {}", limit.key_text()))?;
    }
    if limit.parts().any(|part| part.field().is_some()) {
        table.forbid(&["usage_path"], "with body in the key, since a GET has none")?;
    }
    if limit.cost_source.is_some() && limit.all_quotas().all(Quota::is_concurrency) {
        table.forbid(&["cost"], "with only a concurrency limit; add a quota such as 40000/1m")?;
    }
    check_bans(table, &limit)?;
    if limit.key.contains(&Part::Path) {
        table.forbid(
            &["usage_path"],
            "with path in the key, since a caller has a count for each path",
        )?;
    }
    if !limit.all_quotas().any(Quota::is_concurrency) {
        table.forbid(&["lease"], "without a concurrency limit, such as \"4 at once\"")?;
    }
    if let Some(quota) = limit.all_quotas().find(|quota| limit.never_passes(quota)) {
        return Err(table.error(
            "cost",
            format!("this cost can never pass under {quota:#}; lower it, or raise the limit"),
        ));
    }
    Ok(limit)
}

/// The cost to charge up front, and where the true cost comes from.
fn cost(table: &Table) -> Result<(u64, Option<Source>), ConfigError> {
    type Units = Number<1, MAX_UNITS>;
    let Some(written) = table.get("cost") else { return Ok((1, None)) };
    let item = written.single()?;
    let Ok(inner) = item.table() else {
        return match item.parse::<Source>() {
            Ok(source) => {
                Err(item.location.error(format!("write cost = {{ from = \"{source}\" }}")))
            }
            Err(_) => Ok((item.parse::<Units>()?.0, None)),
        };
    };
    let mut inner = inner.clone();
    inner.allow_only(&["from", "reserve", "unmetered"], misplaced_key_hint)?;
    let source: Source = inner.required("from")?;
    let usual = if source == Source::Llm { DEFAULT_OUTPUT_TOKENS } else { 1 };
    Ok((inner.one::<Units>("reserve")?.map_or(usual, |reserve| reserve.0), Some(source)))
}

/// `unmetered` may be written in the rule or in its `cost`.
fn allows_unmetered(rule: &Table, source: Option<&Source>) -> Result<bool, ConfigError> {
    let cost = rule.get("cost").and_then(|cost| cost.single().ok()?.table().ok());
    let table = cost.filter(|cost| cost.get("unmetered").is_some()).unwrap_or(rule);
    if source != Some(&Source::Llm) {
        table.forbid(&["unmetered"], "without cost = { from = \"llm\" }")?;
    } else if !std::ptr::eq(table, rule) {
        rule.forbid(&["unmetered"], "while cost has it too; remove one")?;
    }
    match table.one::<String>("unmetered")?.map(|word| word.to_lowercase()).as_deref() {
        None | Some("deny" | "refuse") => Ok(false),
        Some("allow") => Ok(true),
        Some(_) => Err(table.error("unmetered", "write allow or deny")),
    }
}

fn page(table: &Table, files: &Files<'_>) -> Result<Option<Page>, ConfigError> {
    match files.text(table, "refusal_page")? {
        Some((path, html)) if html.trim().is_empty() => {
            Err(table.error("refusal_page", format!("{} is empty", path.display())))
        }
        page => Ok(page.map(|(_, html)| Page::new(&html))),
    }
}

fn quotas(table: &Table, algorithm: Algorithm) -> Result<Vec<Quota>, ConfigError> {
    let written: Vec<WrittenQuota> = table.list("limit")?;
    let mut quotas: Vec<Quota> = written.iter().map(|it| it.or_by(algorithm)).collect();
    if written.iter().any(|it| it.has_burst) {
        table.forbid(&["burst"], "with a burst in the limit; remove one")?;
    }
    if !quotas.is_empty() && !quotas.iter().any(is_rate) {
        table.forbid(
            &["burst"],
            "on a calendar quota or a concurrency limit; it is for a rate such as 10/1s",
        )?;
    }
    let is_bucket = |quota: &Quota| quota.algorithm() == Some(Algorithm::TokenBucket);
    if !quotas.iter().any(is_bucket) && !quotas.is_empty() {
        table.forbid(&["burst"], "on a window; set algorithm to token-bucket")?;
    }
    if quotas.is_empty() {
        return Err(table.error("name", "this needs a limit, as in limit = \"100/1m\""));
    }
    if quotas.len() > MAX_QUOTAS {
        return Err(table.error("limit", format!("there are more than {MAX_QUOTAS} quotas")));
    }
    let Some(Number::<0, MAX_UNITS>(burst)) = table.one("burst")? else { return Ok(quotas) };
    let mut buckets = quotas.iter_mut().filter(|quota| is_bucket(quota));
    match (buckets.next(), buckets.next()) {
        (Some(bucket), None) => {
            *bucket = bucket.with_burst(burst).map_err(|error| table.error("burst", error))?;
            Ok(quotas)
        }
        _ => Err(table.error(
            "burst",
            "it is unclear which quota has this burst; write it there, as in 10/1s burst 50",
        )),
    }
}

fn check_bans(table: &Table, limit: &Limit) -> Result<(), ConfigError> {
    if limit.bans.is_empty() {
        return table.forbid(&["ban_memory"], "without ban");
    }
    if limit.bans.len() > MAX_BANS {
        return Err(table
            .error("ban", format!("there are more than {MAX_BANS} times; the last one repeats")));
    }
    if limit.key.iter().all(|part| matches!(part, Part::Global | Part::Path)) {
        let key = limit.key_text();
        return Err(table.error(
            "ban",
            format!(
                "all clients share the key {key}, so a ban would shut out everyone; remove ban"
            ),
        ));
    }
    if limit.all_quotas().all(Quota::is_concurrency) {
        table.forbid(
            &["ban"],
            "with only a concurrency limit, for which nobody is banned; add a quota such as 100/1m",
        )?;
    }
    if !limit.all_quotas().any(Quota::can_earn_ban) {
        table.forbid(
            &["ban"],
            "with only quotas longer than a day, which a customer may use up; remove it, or add \
             a quota such as 100/1m",
        )?;
    }
    Ok(())
}

/// `first` is the first part of the key.
fn tiers(
    table: &Table,
    algorithm: Algorithm,
    first: &Part,
    spelling: Spelling,
) -> Result<Tiers, ConfigError> {
    let mut tiers = Tiers::default();
    let mut names = ahash::AHashSet::new();
    for assignment in table.nested("tiers")? {
        let mut tier = assignment.single()?.table()?.clone();
        tier.allow_only(&["limit", "burst", "keys", "shared"], misplaced_key_hint)?;
        if !names.insert(assignment.key.to_ascii_lowercase()) {
            return Err(assignment
                .location
                .error("duplicate tier; names are read in any letter case"));
        }
        for item in tier.get("keys").iter().flat_map(|keys| &keys.items) {
            let digest = listed_key(item, first, spelling).map_err(ConfigError::secret)?;
            let listed_before = tiers.by_digest.insert(digest, tiers.all.len());
            if let Some(other) = listed_before.and_then(|at| tiers.all.get(at)) {
                let both = format!("{:?} and {:?}", other.name, assignment.key);
                return Err(item
                    .location
                    .error(format!("this key is in the tiers {both}; keep it in one"))
                    .secret());
            }
        }
        tiers.all.push(Tier::new(
            assignment.key.clone(),
            quotas(&tier, algorithm)?,
            tier.is_on("shared")?,
        ));
    }
    tiers.named_by = table.one("tier")?;
    if !matches!(tiers.named_by, None | Some(Part::Header(_) | Part::Claim(_))) {
        let form =
            "write the header or the claim that names the tier, as in header:X-Plan or jwt:plan";
        return Err(table.error("tier", form));
    }
    if tiers.all.is_empty() {
        table.forbid(&["tier"], "without tiers, as in tiers.pro = { limit = \"1000/1m\" }")?;
    }
    Ok(tiers)
}

/// A claim is no secret, so it may be written out.
fn listed_key(item: &Item, first: &Part, spelling: Spelling) -> Result<KeyDigest, ConfigError> {
    let text: String = item.parse()?;
    match first.named(&text, spelling) {
        _ if !text.starts_with(CLAIM_PREFIX) => item.parse(),
        Some(Value::Claimed(claim)) => Ok(KeyDigest::of_claim(&claim)),
        _ => {
            Err(item.location.error("this is a claim, and the rule's key does not start with one"))
        }
    }
}
