//! Reading `[jwt]`, or a `[[jwt]]` for each of several issuers.

use std::sync::Arc;
use std::time::Duration;

use super::catalog::{Purpose, misplaced_key_hint};
use super::error::ConfigError;
use super::files::Files;
use super::table::{Assignment, Table};
use super::url;
use super::values::{Time, TimeOrZero};
use crate::jwt::{Accepted, IssuerPolicy, KeySet, KeySource, Policy, Remote};

const SOURCES: [&str; 3] = ["jwks_url", "jwks_file", "secret_file"];
const OTHERS: [&str; 6] = ["issuer", "audience", "leeway", "namespace", "refresh", "ca_file"];

const DEFAULT_LEEWAY: Duration = Duration::from_secs(60);

pub(super) fn read(
    written: &Assignment,
    files: &Files<'_>,
    purpose: Purpose,
) -> Result<Policy, ConfigError> {
    let mut tables = written.tables()?;
    let issuers = tables.iter_mut().map(|table| issuer(table, files, purpose));
    let issuers: Vec<_> = issuers.collect::<Result<_, _>>()?;
    match issuers.len() {
        0 => return Err(written.location.error("jwt is empty; fill it or remove it")),
        1 => {}
        _ => check_apart(&tables, &issuers)?,
    }
    Ok(Policy { issuers })
}

fn issuer(
    table: &mut Table,
    files: &Files<'_>,
    purpose: Purpose,
) -> Result<IssuerPolicy, ConfigError> {
    table.allow_only(&[&SOURCES[..], &OTHERS].concat(), misplaced_key_hint)?;
    table.forbid_empty()?;
    let mut sources = SOURCES.into_iter().filter(|key| table.has(key));
    let keys = match (sources.next(), sources.next()) {
        (None, _) => {
            return Err(table.location.error("this needs jwks_url, jwks_file or secret_file"));
        }
        (Some(one), Some(other)) => {
            return Err(table.error(other, format!("give either {one} or {other}")));
        }
        // A log has no tokens, and may be replayed on a machine without the keys.
        (Some(key), None) if matches!(purpose, Purpose::Replay | Purpose::Data) => {
            KeySource::File(key.into(), Arc::default())
        }
        (Some("jwks_url"), None) => KeySource::Remote(remote(table, files)?),
        (Some(key), None) => file(table, key, files)?,
    };
    Ok(IssuerPolicy {
        keys,
        issuer: accepted(table, "issuer", "iss")?.unwrap_or(Accepted::Any),
        audience: accepted(table, "audience", "aud")?,
        leeway: table.one("leeway")?.map_or(DEFAULT_LEEWAY, |TimeOrZero(time)| time),
        prefix: prefix(table)?,
    })
}

/// The values that the setting `key` allows for `claim`.
fn accepted(table: &Table, key: &str, claim: &str) -> Result<Option<Accepted>, ConfigError> {
    let values: Vec<String> = table.list(key)?;
    let has = |text| values.iter().any(|value| value == text);
    let message = match values.len() {
        0 if table.has("jwks_url") => format!(
            "jwks_url needs {key}, since the same keys may sign other applications' tokens; set \
             {key} to the {claim} of your tokens, or to \"*\" if any will do"
        ),
        0 => return Ok(None),
        _ if has("") => format!("{key} is empty; set it to the {claim} of your tokens"),
        1 if has("*") => return Ok(Some(Accepted::Any)),
        _ if has("*") => format!("\"*\" takes any {claim}, so it stands alone"),
        _ => return Ok(Some(Accepted::OneOf(values))),
    };
    Err(table.error(key, message))
}

/// The issuer's namespace as a prefix. It must be in lower case, so that `fold_case` does not change it.
fn prefix(table: &Table) -> Result<String, ConfigError> {
    let name: String = table.one("namespace")?.unwrap_or_default();
    if !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')) {
        let form = "a namespace has only lower-case letters from a to z, digits, -, _ and .";
        return Err(table.error("namespace", form));
    }
    Ok(if name.is_empty() { name } else { name + ":" })
}

/// Checks that each token selects one issuer, and that two issuers' users cannot share a key by accident.
fn check_apart(tables: &[Table], issuers: &[IssuerPolicy]) -> Result<(), ConfigError> {
    let mut seen = Vec::new();
    for (table, policy) in tables.iter().zip(issuers) {
        match &policy.issuer {
            Accepted::OneOf(names) if !names.iter().any(|name| seen.contains(&name)) => {
                seen.extend(names);
            }
            _ => {
                let why = "a token's iss chooses among the [[jwt]] tables, so each needs its own \
                           issuer, and not \"*\"";
                return Err(table.error("issuer", why));
            }
        }
    }
    match tables.iter().filter(|table| !table.has("namespace")).nth(1) {
        Some(table) => Err(table.location.error(
            "two issuers may give the same id to different users; set a namespace here, as in \
             namespace = \"partner\", or namespace = \"\" if their users are the same",
        )),
        None => Ok(()),
    }
}

fn file(table: &Table, key: &str, files: &Files<'_>) -> Result<KeySource, ConfigError> {
    table.forbid(&["refresh", "ca_file"], "without jwks_url")?;
    let (path, text) = files.text(table, key)?.unwrap_or_default();
    let keys = match key {
        "secret_file" => KeySet::from_secret(text.trim()),
        _ => KeySet::from_file(&text),
    };
    let path = path.display().to_string();
    let keys = keys.map_err(|error| table.error(key, format!("cannot use {path}: {error}")))?;
    files.warnings.borrow_mut().extend(keys.skipped.iter().map(|why| format!("in {path}, {why}")));
    Ok(KeySource::File(path, keys.into()))
}

fn remote(table: &Table, files: &Files<'_>) -> Result<Remote, ConfigError> {
    let (url, tls) = url::read(table, "jwks_url", "https://login.example.com/jwks.json", files)?;
    let refresh = table.one("refresh")?.map_or(Duration::from_hours(1), |Time(time)| time);
    if refresh < Duration::from_secs(1) {
        return Err(table.error("refresh", "this would flood the issuer; refresh is at least 1s"));
    }
    Ok(Remote { url, tls, refresh })
}
