//! Reading a `[[rule]]`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::catalog::{Purpose, misplaced_key_hint};
use super::error::ConfigError;
use super::files::Files;
use super::settings::Settings;
use super::table::Table;
use super::values::StateFile;
use super::{limit, networks};
use crate::rules::{
    Action, Conditions, Limit, Methods, OwnPrices, Part, Rule, Tiers, Wildcard, fields_read,
};
use crate::text::duration;

pub(super) const MAX_RULES: usize = 10_000;
/// Bounds the work of reading a body, since each name in it is compared with every field.
const MAX_FIELDS: usize = 100;
/// How long the proxies in `deploy` wait for forward auth.
const RECIPES_TIMEOUT: Duration = Duration::from_secs(2);

const CONDITIONS: &[&str] =
    &["path", "except", "methods", "host", "headers", "query", "body", "clients", "clients_file"];
const COUNTING: &[&str] = &[
    "limit",
    "capacity",
    "algorithm",
    "burst",
    "key",
    "cost",
    "unmetered",
    "count_on",
    "reset_on",
    "on_store_failure",
    "shadow",
    "tier",
    "tiers",
    "lease",
    "ban",
    "ban_memory",
    "usage_path",
    "fold_case",
    "max_delay",
    "refusal_page",
    "record_usage",
    "known_only",
    "upstream_key_file",
];

pub(super) struct Context<'a> {
    pub settings: &'a Settings,
    pub files: &'a Files<'a>,
    pub has_jwt: bool,
    pub prices: Option<Arc<OwnPrices>>,
    pub purpose: Purpose,
}

pub(super) fn read_all(
    tables: Vec<Table>,
    context: &Context<'_>,
) -> Result<Vec<Rule>, ConfigError> {
    if let Some(table) = tables.get(MAX_RULES) {
        return Err(table.location.error(format!("there are more than {MAX_RULES} rules")));
    }
    let mut names = HashSet::new();
    let known = [&["name", "exempt", "deny"], CONDITIONS, COUNTING].concat();
    let rules = tables.into_iter().map(|mut table| {
        table.allow_only(&known, misplaced_key_hint)?;
        let rule = read(&table, context)?;
        if !names.insert(rule.name.to_lowercase()) {
            return Err(table
                .error("name", format!("duplicate name {:?}; give each rule its own", rule.name)));
        }
        if !matches!(context.purpose, Purpose::Replay | Purpose::Data) {
            check_effect(&table, &rule, context.settings)?;
            context
                .files
                .warnings
                .borrow_mut()
                .extend(proxy_timeout_warning(&rule, context.settings));
        }
        Ok(rule)
    });
    let rules: Vec<Rule> = rules.collect::<Result<_, _>>()?;
    if fields_read(&rules).len() > MAX_FIELDS {
        return Err(ConfigError::new(format!(
            "the rules read more than {MAX_FIELDS} fields of the body"
        )));
    }
    Ok(rules)
}

fn read(table: &Table, context: &Context<'_>) -> Result<Rule, ConfigError> {
    let name = name(table)?;
    table.forbid_empty()?;
    let conditions = conditions(table, context.files)?;
    let (action, key, verb) = match (table.is_on("exempt")?, table.is_on("deny")?) {
        (true, true) => {
            return Err(table.error("deny", "a rule either exempts or denies; remove one"));
        }
        (true, false) => (Action::Exempt, "exempt", "exempts"),
        (false, true) => (Action::Deny, "deny", "denies"),
        (false, false) => {
            let limit =
                limit::read(table, context.settings, context.prices.as_ref(), context.files)?;
            check_limit(table, &limit, context)?;
            return Ok(Rule { name, conditions, action: Action::Limit(limit.into()) });
        }
    };
    let kind = if key == "deny" { "a rule that denies" } else { "an exempt rule" };
    table.forbid(COUNTING, &format!("in {kind}; remove one or the other"))?;
    if conditions.is_empty() {
        let why = format!("this {verb} every request; add a condition such as path");
        return Err(table.error(key, why));
    }
    Ok(Rule { name, conditions, action })
}

fn conditions(table: &Table, files: &Files<'_>) -> Result<Conditions, ConfigError> {
    let clients = networks::of_clients(table, files)?;
    Ok(Conditions {
        paths: table.list("path")?.into(),
        except: table.list("except")?.into(),
        methods: Methods(table.list("methods")?),
        hosts: table.list("host")?.into(),
        headers: named_patterns(table, "headers", |name| match name.parse::<HeaderName>() {
            Ok(name) => Ok(name.to_string()),
            Err(_) => Err("this is not a header's name".into()),
        })?,
        query: named_patterns(table, "query", |name| Ok(name.into()))?,
        body: named_patterns(table, "body", str::parse)?,
        clients: clients.into(),
        clients_file: table.one("clients_file")?,
        descriptor: None,
    })
}

fn name(table: &Table) -> Result<String, ConfigError> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.:/ ".contains(c);
    let mut name: String = table.required("name")?;
    // Counters are stored under the name, so a name that is already valid is never normalised.
    if !name.chars().all(is_plain) {
        name = name.nfc().collect();
    }
    let form = "a name is 1 to 64 letters, digits, spaces or any of - _ . : /";
    match name.chars().find(|&c| !is_plain(c) && !is_combining_mark(c)) {
        Some(odd) => {
            Err(table.error("name", format!("{form}; this has {odd:?} (U+{:04X})", u32::from(odd))))
        }
        None if !(1..=64).contains(&name.chars().count()) => Err(table.error("name", form)),
        None => Ok(name),
    }
}

fn named_patterns<N>(
    table: &Table,
    key: &str,
    name: fn(&str) -> Result<N, String>,
) -> Result<Vec<(N, Wildcard)>, ConfigError> {
    let pairs = table.nested(key)?.iter().map(|assignment| {
        let name = name(&assignment.key).map_err(|error| assignment.location.error(error))?;
        Ok((name, assignment.single()?.parse()?))
    });
    pairs.collect()
}

/// Rejects a limit that conflicts with the rest of the file.
fn check_limit(table: &Table, limit: &Limit, context: &Context<'_>) -> Result<(), ConfigError> {
    if limit.is_custom() {
        let why = "with key = \"custom\", which only the JSON API uses";
        let for_requests = ["count_on", "tier", "usage_path", "refusal_page", "upstream_key_file"];
        table.forbid(&[CONDITIONS, &for_requests].concat(), why)?;
        match limit.capacity {
            None => table.forbid(&["max_delay"], why)?,
            Some(capacity) if capacity.quota().is_none() => {
                return Err(
                    table.error("capacity", format!("auto has no effect {why}; write a number"))
                );
            }
            Some(_) => {}
        }
        if !limit.tiers.by_address.is_empty() {
            return Err(table.error("tiers", format!("clients has no effect {why}")));
        }
        if limit.cost_source.is_some() {
            return Err(
                table.error("cost", format!("from has no effect {why}; settle its receipts"))
            );
        }
    }
    if let Some(claim) = limit.claims().next().filter(|_| !context.has_jwt) {
        let key = if limit.key.iter().any(Part::takes_claims) { "key" } else { "tier" };
        let why = format!(
            "jwt:{claim} needs keys to verify tokens with; add a [jwt] table with jwks_url, \
             jwks_file or secret_file to the rules file"
        );
        return Err(table.error(key, why));
    }
    Ok(())
}

/// Warns if a delay can outlast the proxy's timeout for forward auth. The proxy then lets the request
/// through, uncharged.
fn proxy_timeout_warning(rule: &Rule, settings: &Settings) -> Option<String> {
    let max_delay = rule.limit()?.max_delay?;
    (!settings.sees_responses() && max_delay >= RECIPES_TIMEOUT).then(|| {
        format!(
            "the rule {} delays for up to {}; the proxy that asks must wait longer than that, and \
             the recipes let a request through after {}",
            rule.name,
            duration(max_delay),
            duration(RECIPES_TIMEOUT)
        )
    })
}

/// Rejects the keys that have no effect under these settings.
fn check_effect(table: &Table, rule: &Rule, settings: &Settings) -> Result<(), ConfigError> {
    const NO_BODY: &str = "without an upstream, since forward auth never sees a body; set upstream";
    if !settings.sees_responses() {
        table.forbid(&["body"], NO_BODY)?;
    }
    let Some(limit) = rule.limit() else { return Ok(()) };
    if !settings.sees_responses() {
        if let Some(part) = limit.parts().find(|part| part.field().is_some()) {
            return Err(table.error("key", format!("{part} has no effect {NO_BODY}")));
        }
        if limit.cost_source.is_some() {
            let why = "from has no effect without an upstream, since only a proxy sees the response; set upstream";
            return Err(table.error("cost", why));
        }
        table.forbid(
            &["count_on"],
            "without an upstream, since only a proxy sees the status; set upstream",
        )?;
        table.forbid(&["upstream_key_file"], "without an upstream; set upstream")?;
        table.forbid(
            &["usage_path"],
            "without an upstream, since only a proxy responds to the client; set upstream",
        )?;
        if let Some(quota) =
            limit.all_quotas().find(|quota| quota.is_concurrency() && !limit.is_custom())
        {
            let key = if limit.quotas.contains(quota) { "limit" } else { "tiers" };
            let error = format!(
                "{quota} has no effect without an upstream, since forward auth never sees a \
                 request end; set upstream"
            );
            return Err(table.error(key, error));
        }
        if let Some(capacity) =
            limit.capacity.filter(|it| it.is_concurrency() && !limit.is_custom())
        {
            let error = format!(
                "{capacity} has no effect without an upstream, since forward auth never sees a \
                 request end; set upstream, or write a rate such as 1000/1s"
            );
            return Err(table.error("capacity", error));
        }
    }
    if !settings.has_proxies && limit.tiers.header().is_some() {
        table.forbid(&["tier"], "without trusted_proxies, since anyone could send the header")?;
    }
    if settings.admin.is_none() {
        // A layer may share its file with a gateway that serves the JSON API.
        if limit.is_custom() && settings.purpose != Purpose::Layer {
            return Err(
                table.error("key", "a custom key has no effect without the JSON API; set admin")
            );
        }
        // Overrides may come from another instance, or from an earlier run.
        let may_be_overridden = settings.purpose == Purpose::Layer
            || settings.store.is_some()
            || matches!(settings.state_file, StateFile::At(_));
        let Tiers { named_by, by_digest, by_address, .. } = &limit.tiers;
        if named_by.is_none() && by_digest.is_empty() && by_address.is_empty() && !may_be_overridden
        {
            table.forbid(
                &["tiers"],
                "while nothing chooses one; give them keys or clients, set tier = \"header:NAME\", or set \
                 admin for overrides",
            )?;
        }
    }
    Ok(())
}
