//! `weirgate check --connect`: tries the store, the key set and the upstream.

use std::fmt::Write;

use anyhow::Result;
use weirgate::Registry;
use weirgate_rules::config::{Config, STATE_FILE_ADVICE, Settings, StateFile, Upstream};
use weirgate_rules::jwt::KeySource;
use weirgate_rules::rules::Rule;
use weirgate_rules::text::count;
use weirgate_rules::web::remote_error::RemoteError;
use weirgate_server::probe_upstream;

use super::Problems;
use crate::runtime::block_on;

/// Appends the results to `report`.
pub fn run(config: &Config, mut report: String) -> Result<String> {
    let Config { settings, jwt, .. } = config;
    let store_works = store(config, &mut report)?;
    let mut has_keys = true;
    for issuer in jwt.iter().flat_map(|policy| &policy.issuers) {
        has_keys &= key_set(&issuer.keys, &mut report)?;
    }
    let limits_hold = store_works && has_keys;
    let upstream_works = upstream(settings, &mut report)?;
    let summary = match (limits_hold, upstream_works) {
        (true, true) => return Ok(report + "\nLimits will hold.\n"),
        (true, false) => "the upstream does not respond",
        (false, true) => "limits would not hold",
        (false, false) => "limits would not hold, and the upstream does not respond",
    };
    Err(Problems { report, summary }.into())
}

fn store(config: &Config, out: &mut String) -> Result<bool> {
    let Config { settings, rules, .. } = config;
    let Some(store) = &settings.store else {
        writeln!(out, "\nstore memory\n  each instance counts by itself")?;
        return state_file(config, out);
    };
    let Some(diagnosis) = store.diagnose()? else {
        let usable = store.verify();
        writeln!(out, "\nstore {}", store.path().unwrap_or_default())?;
        match &usable {
            Ok(()) => writeln!(out, "  the processes of this host share it")?,
            Err(cause) => writeln!(out, "  PROBLEM     {cause}")?,
        }
        return Ok(usable.is_ok());
    };
    let mut diagnosis = diagnosis.wait();
    let is_usable = diagnosis.limits_hold();
    let limits = || rules.iter().filter_map(Rule::limit);
    if config.rules_have_state_to_keep() || limits().any(|limit| !limit.tiers.all.is_empty()) {
        diagnosis = diagnosis.require_durability();
    }
    write!(out, "\n{diagnosis}")?;
    let has_bans = limits().any(|limit| !limit.bans.is_empty());
    if !is_usable {
        return Ok(false);
    }
    let store = store.open()?.store.registry();
    let bills = limits().any(|limit| limit.records_usage || limit.known_only);
    let has_registry = registry(&store, has_bans, out)?;
    Ok((!bills || usage(&store, out)?) && has_registry && diagnosis.limits_hold())
}

fn usage(registry: &Registry, out: &mut String) -> Result<bool> {
    writeln!(out, "\naccounts and usage")?;
    let result = registry.sync().wait().and_then(|()| registry.usage().limiters().wait());
    match &result {
        Ok(rules) => writeln!(out, "  recorded    for {}", count(rules.len() as u64, "rule"))?,
        Err(cause) => writeln!(out, "  PROBLEM     they cannot be kept: {cause}")?,
    }
    Ok(result.is_ok())
}

/// Checks that the state file can be created. It is not opened, since a running instance may have it locked.
fn state_file(config: &Config, out: &mut String) -> Result<bool> {
    let (file, makes_folder) = match &config.settings.state_file {
        StateFile::At(file) => (Ok(std::path::absolute(file)?), false),
        _ if config.needs_default_state_file() => (config.settings.default_state_file(), true),
        _ => return Ok(true),
    };
    let usable = file.and_then(|file| {
        _ = writeln!(
            out,
            "  state file  {} (its contents are checked when the server starts)",
            file.display()
        );
        let mut folders = file.ancestors().skip(1).take(if makes_folder { usize::MAX } else { 1 });
        let folder = folders.find(|folder| folder.exists()).ok_or("its folder does not exist")?;
        match tempfile::tempfile_in(folder) {
            Err(cause) if !file.exists() => Err(format!("it cannot be made: {cause}")),
            _ => Ok(()),
        }
    });
    if let Err(cause) = &usable {
        writeln!(out, "  PROBLEM     {cause}\n    to fix    {STATE_FILE_ADVICE}")?;
    }
    Ok(usable.is_ok())
}

/// Returns whether the rules work as they are written. Rules without bans need no registry.
fn registry(registry: &Registry, has_bans: bool, out: &mut String) -> Result<bool> {
    writeln!(out, "\nbans and overrides")?;
    let result = registry.sync().wait();
    match &result {
        Ok(()) => {
            let overrides = count(registry.override_count() as u64, "override");
            let bans = count(registry.ban_count() as u64, "ban");
            writeln!(out, "  stored      {overrides}, {bans}")?;
        }
        Err(cause) if has_bans => {
            writeln!(out, "  PROBLEM     each instance would ban by itself: {cause}")?;
        }
        Err(cause) => writeln!(out, "  not usable  {cause}")?,
    }
    Ok(result.is_ok() || !has_bans)
}

fn key_set(source: &KeySource, out: &mut String) -> Result<bool> {
    writeln!(out, "\nkey set {source}")?;
    let keys = match source {
        KeySource::File(_, keys) => Ok(keys.clone()),
        KeySource::Remote(remote) => block_on(remote.fetch())?.map(Into::into),
    };
    match &keys {
        Ok(keys) => {
            writeln!(out, "  usable      {}", count(keys.len() as u64, "key"))?;
            // A file's skipped keys are among the warnings.
            if let KeySource::Remote(_) = source {
                keys.skipped.iter().try_for_each(|why| writeln!(out, "  not usable  {why}"))?;
            }
        }
        Err(cause) => {
            let fix = if cause.is_certificate {
                "trust its authority with ca_file under [jwt]"
            } else {
                "check jwks_url, and that this machine reaches it without a proxy"
            };
            writeln!(out, "  PROBLEM     no token would verify: {cause}\n    to fix    {fix}")?;
        }
    }
    Ok(keys.is_ok())
}

fn upstream(settings: &Settings, out: &mut String) -> Result<bool> {
    let Some(upstream) = &settings.upstream else { return Ok(true) };
    writeln!(out, "\nupstream {upstream}")?;
    let result = block_on(probe_upstream(settings))?;
    match &result {
        Ok((status, time)) => {
            writeln!(out, "  HEAD /      {status}, in {:.1} ms", time.as_secs_f64() * 1e3)?;
        }
        Err(cause) => {
            writeln!(out, "  PROBLEM     {cause}\n    to fix    {}", fix(cause, upstream))?;
        }
    }
    Ok(result.is_ok())
}

fn fix(cause: &RemoteError, upstream: &Upstream) -> &'static str {
    if upstream.socket.is_some() {
        "check the socket's path, that this user may write to it, and that the application runs"
    } else if cause.is_certificate {
        "trust its authority with --upstream-ca, and write the host name that its certificate has"
    } else {
        "check the URL's host and port, whether it should be http, https or h2c, and that the application runs"
    }
}
