//! Reading how a `[[rule]]` counts.

use std::sync::Arc;
use std::time::Duration;

use weirgate::{Capacity, Quota};

use super::catalog::Purpose;
use super::cost::{self, Cost};
use super::error::ConfigError;
use super::files::Files;
use super::quotas;
use super::settings::Settings;
use super::table::Table;
use super::tiers;
use super::values::{Lease, Switch, Time, TimeOrZero};
use crate::cost::Source;
use crate::rules::{Limit, OwnPrices, Page, Part, Spelling, UsagePath, WrittenQuota};

const ADDRESS_HEADERS: [&str; 4] =
    ["x-forwarded-for", "x-real-ip", "cf-connecting-ip", "true-client-ip"];
const MAX_BANS: usize = 32;
const MAX_DELAY: Duration = Duration::from_hours(1);

pub(super) fn read(
    table: &Table,
    settings: &Settings,
    own_prices: Option<&Arc<OwnPrices>>,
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
    let max_delay = table.one("max_delay")?.map(|TimeOrZero(time)| time);
    let capacity = table.one::<Capacity>("capacity")?;
    let capacity = capacity.map(|it| max_delay.map_or(it, |time| it.with_max_delay(time)));
    let quotas = quotas::read(table, algorithm, capacity.map(|_| &[Quota::UNLIMITED][..]))?;
    let inherited = capacity.map(|_| &quotas[..]);
    let tiers = tiers::read(table, algorithm, inherited, &key[0], spelling, files)?;
    let any_quota = |is: fn(&Quota) -> bool| {
        quotas.iter().chain(tiers.all.iter().flat_map(|it| &it.quotas)).any(is)
    };
    let Cost { units: cost, price, source: cost_source, prices } =
        cost::read(table, any_quota(Quota::is_money), own_prices, files)?;
    let records_usage =
        table.one("record_usage")?.map_or(any_quota(Quota::is_billable), |Switch(is_on)| is_on);
    // Only a server needs the secret.
    let is_served = !matches!(settings.purpose, Purpose::Replay | Purpose::Data);
    let upstream_key = is_served.then(|| files.secret(table, "upstream_key_file")).transpose()?;
    let limit = Limit {
        quotas,
        capacity,
        spelling,
        cost,
        allows_unmetered: allows_unmetered(table, cost_source.as_ref())?,
        cost_source,
        price,
        prices,
        records_usage,
        known_only: table.is_on("known_only")?,
        upstream_key: upstream_key.flatten().map(Arc::from),
        registry: None,
        count_on: table.list("count_on")?,
        reset_on: table.list("reset_on")?,
        on_store_failure: table.one("on_store_failure")?,
        shadow: table.is_on("shadow")?,
        tiers,
        lease: table.one("lease")?.map_or(settings.lease, |Lease(lease)| lease),
        bans: table.list("ban")?.into_iter().map(|Time(time)| time).collect(),
        ban_memory: table.one("ban_memory")?.map_or(settings.ban_memory, |TimeOrZero(time)| time),
        usage_path: table.one::<UsagePath>("usage_path")?,
        max_delay: max_delay.filter(|time| !time.is_zero()),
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
    let has_cost = limit.cost_source.is_some() || (limit.cost != 1 && !limit.has_quotas());
    if has_cost && !limit.records_usage && limit.rates().next().is_none() {
        table.forbid(&["cost"], "with only a concurrency limit; add a quota such as 40000/1m")?;
    }
    if limit.key.contains(&Part::Path) {
        table.forbid(
            &["usage_path"],
            "with path in the key, since a caller has a count for each path",
        )?;
    }
    if !limit
        .all_quotas()
        .copied()
        .chain(limit.capacity.and_then(|it| it.quota()))
        .any(|it| it.is_concurrency())
    {
        table.forbid(&["lease"], "without a concurrency limit, such as \"4 at once\"")?;
    }
    if limit.all_quotas().all(Quota::is_unlimited) {
        let why = "with only a capacity; add a limit such as 100/1m";
        table.forbid(&["ban", "ban_memory", "algorithm", "usage_path"], why)?;
        if limit.rates().next().is_none() {
            table.forbid(&["count_on"], why)?;
        }
    }
    if let Some(quota) = limit.rates().find(|quota| limit.never_passes(quota)) {
        return Err(table.error(
            "cost",
            format!("this cost can never pass under {quota:#}; lower it, or raise the limit"),
        ));
    }
    check_reset(table, &limit, settings)?;
    check_bans(table, &limit)?;
    check_billing(table, &limit)?;
    Ok(limit)
}

fn check_reset(table: &Table, limit: &Limit, settings: &Settings) -> Result<(), ConfigError> {
    if limit.count_on.is_empty() {
        return table.forbid(&["reset_on"], "without count_on, which names the failures");
    }
    let has_address =
        |name: &str| ADDRESS_HEADERS.contains(&name) || settings.client_ip_header == name;
    let may_name_account = |part: &Part| {
        (part.takes_sent() || part.takes_claims()) && !part.header().is_some_and(has_address)
    };
    if !limit.key.iter().flat_map(Part::choices).any(may_name_account) && !limit.reset_on.is_empty()
    {
        let why = format!(
            "by the key {}, an attacker could clear the failures by logging in to an account of their \
             own; count by a user name, as in key = \"body:username\"",
            limit.key_text()
        );
        return Err(table.error("reset_on", why));
    }
    match (100..600).find(|&status| limit.counts(status) && limit.resets(status)) {
        Some(status) => Err(table.error(
            "reset_on",
            format!("{status} is in count_on too; a status is either a failure or a success"),
        )),
        None => Ok(()),
    }
}

fn check_billing(table: &Table, limit: &Limit) -> Result<(), ConfigError> {
    if let Some(quota) = limit.all_quotas().find(|quota| quota.is_money() && !limit.has_prices()) {
        let fix = match limit.cost_source {
            Some(Source::Llm) => "add prices = \"FILE\" to cost, or a [prices] table",
            _ => {
                "set cost to an amount such as \"$0.002\", or take it from a header, a JSON pointer or llm"
            }
        };
        let key = if table.has("cost") { "cost" } else { "limit" };
        return Err(
            table.error(key, format!("{quota} counts money, and the rule has no prices; {fix}"))
        );
    }
    if limit.price.is_some() && !limit.records_usage && !limit.all_quotas().any(Quota::is_money) {
        table.forbid(
            &["cost"],
            "in dollars, without a quota such as $500/month, or record_usage = true",
        )?;
    }
    if limit.key.iter().all(|part| matches!(part, Part::Global | Part::Path | Part::Network(_))) {
        table.forbid(&["known_only"], &format!("on the key {}", limit.key_text()))?;
    }
    if limit.shadow && limit.known_only {
        table.forbid(&["known_only"], "in a shadow rule, which refuses nothing")?;
    }
    if limit.upstream_key.is_some() {
        if !limit.known_only {
            return Err(table
                .error("upstream_key_file", "anyone could use this key; add known_only = true"));
        }
        let is_in_header =
            |part: &Part| matches!(part, Part::Bearer | Part::Header(_) | Part::Claim(_));
        if !limit.key[0].choices().iter().all(is_in_header) {
            let why = "this replaces a key in a header; start the rule's key with bearer, header:NAME or jwt:CLAIM";
            return Err(table.error("upstream_key_file", why));
        }
    }
    Ok(())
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
