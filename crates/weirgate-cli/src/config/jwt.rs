//! Reading `[jwt]`.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;

use super::catalog::{Purpose, SERVE, belongs};
use super::fault::Fault;
use super::files::Files;
use super::settings::tls;
use super::table::{Assignment, Table};
use super::values::{Pause, Time};
use crate::jwt::{KeySet, KeySource, Policy, Remote};

const SOURCES: [&str; 3] = ["jwks_url", "jwks_file", "secret_file"];
const OTHERS: [&str; 5] = ["issuer", "audience", "leeway", "refresh", "ca_file"];

pub(super) fn read(
    written: &Assignment,
    files: &Files<'_>,
    purpose: Purpose,
) -> Result<Policy, Fault> {
    let mut table = written.single()?.table()?.clone();
    table.allow_only(&[&SOURCES[..], &OTHERS].concat(), belongs)?;
    table.forbid_empty()?;
    let mut sources = SOURCES.into_iter().filter(|key| table.has(key));
    let keys = match (sources.next(), sources.next()) {
        (None, _) => {
            return Err(written.place.fault("this needs jwks_url, jwks_file or secret_file"));
        }
        (Some(one), Some(other)) => {
            return Err(table.fault(other, format!("give either {one} or {other}")));
        }
        // A log has no tokens, and may be replayed where the keys are not.
        (Some(key), None) if purpose != SERVE => KeySource::File(key.into(), Arc::default()),
        (Some("jwks_url"), None) => KeySource::Remote(remote(&table, files)?),
        (Some(key), None) => file(&table, key, files)?,
    };
    Ok(Policy {
        keys,
        issuer: table.one("issuer")?,
        audience: table.list("audience")?,
        leeway: table.one("leeway")?.map_or(Duration::ZERO, |Pause(time)| time),
    })
}

fn file(table: &Table, key: &str, files: &Files<'_>) -> Result<KeySource, Fault> {
    table.forbid(&["refresh", "ca_file"], "without jwks_url")?;
    let (path, text) = files.text(table, key)?.unwrap_or_default();
    let keys = match key {
        "secret_file" => KeySet::from_secret(text.trim()),
        _ => KeySet::from_file(&text),
    };
    let path = path.display().to_string();
    let keys = keys.map_err(|fault| table.fault(key, format!("cannot use {path}: {fault}")))?;
    Ok(KeySource::File(path, keys.into()))
}

fn remote(table: &Table, files: &Files<'_>) -> Result<Remote, Fault> {
    let url = table.required::<String>("jwks_url")?.parse::<Uri>().ok().filter(|url| {
        let is_plain = |authority: &http::uri::Authority| {
            let has_port = authority.host() != authority.as_str();
            !authority.host().is_empty()
                && !authority.as_str().contains('@')
                && has_port == authority.port_u16().is_some()
        };
        matches!(url.scheme_str(), Some("http" | "https")) && url.authority().is_some_and(is_plain)
    });
    let url = url.ok_or_else(|| {
        let form =
            "write a URL with no user or password, as in https://login.example.com/jwks.json";
        table.fault("jwks_url", form).secret()
    })?;
    let tls = if url.scheme_str() == Some("https") {
        let unreadable = |fault| {
            table.fault("ca_file", format!("cannot read the issuer's CA certificates: {fault}"))
        };
        Some(tls(files.path(table, "ca_file")?.as_deref()).map_err(unreadable)?)
    } else {
        table.forbid(&["ca_file"], "without an https URL")?;
        None
    };
    let refresh = table.one("refresh")?.map_or(Duration::from_hours(1), |Time(time)| time);
    if refresh < Duration::from_secs(1) {
        return Err(table.fault("refresh", "this would flood the issuer; refresh is at least 1s"));
    }
    Ok(Remote { url, tls, refresh })
}
