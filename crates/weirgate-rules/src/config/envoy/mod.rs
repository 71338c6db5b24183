//! Reads the configuration files of envoyproxy/ratelimit into domains and rules.

mod domains;
mod folder;
mod mapping;
mod rate_limit;
mod warnings;
mod yaml;

use self::domains::Builder;
pub use self::folder::Folder;
use super::Config;
use super::catalog::{Flags, Purpose};
use super::error::{ConfigError, UserError};
use super::files::Files;
use super::hash::RulesHash;
use super::settings::{EnvoySettings, Settings};
use super::table::Table;
use crate::text::count;

impl Config {
    pub fn load_envoy(flags: &Flags, folder: &Folder) -> Result<Self, UserError> {
        let settings =
            Settings::read(flags.over(Table::default()), Purpose::Envoy, &Files::default())
                .map_err(|error| error.explain(None))?;
        let mut reader = yaml::Reader::default();
        let mut builder = Builder::new(&settings);
        for (at, file) in folder.files.iter().enumerate() {
            builder.warnings.file = at;
            let added = reader.read(&file.text).and_then(|documents| match &documents[..] {
                [] => Err(ConfigError::new("it is empty; it needs a domain and its descriptors")),
                documents => documents.iter().try_for_each(|each| builder.add_document(each)),
            });
            added.map_err(|error| error.explain(Some((&file.path, &file.text))))?;
        }
        builder.check_replaced_names();

        let Builder { domains, rules, warnings, .. } = builder;
        let mut warnings: Vec<String> = warnings.into_lines(&folder.files).collect();
        if let [first, rest @ ..] = &folder.skipped[..] {
            let more = match rest.len() {
                0 => String::new(),
                len => format!(" (and {})", count(len as u64, "more file")),
            };
            warnings.push(format!(
                "{} is not read, since it is hidden, is a backup or has no domain{more}",
                first.display()
            ));
        }
        if !rules.iter().any(|rule| rule.is_written() && rule.limit().is_some()) {
            warnings.push("no descriptor has a limit, so only those that Envoy sends apply".into());
        }
        warnings.extend(ignored_variables(&settings));
        let mut hash = RulesHash::default();
        folder.files.iter().for_each(|file| hash.add_text(&file.text));
        let rules_hash = hash.finish();
        Ok(Self { settings, rules, domains: Some(domains), jwt: None, warnings, rules_hash })
    }
}

/// Warns of the environment variables of envoyproxy/ratelimit, which are still set in a deployment
/// that has only changed its image.
fn ignored_variables(settings: &Settings) -> impl Iterator<Item = String> {
    let EnvoySettings { shadow_mode, quota_mode, dynamic_metadata, limit_headers, .. } =
        settings.envoy;
    let counterparts = [
        ("REDIS_URL", "--store", settings.store.is_some()),
        ("SHADOW_MODE", "--shadow-mode", shadow_mode),
        ("QUOTA_MODE", "--quota-mode", quota_mode),
        ("RESPONSE_DYNAMIC_METADATA", "--dynamic-metadata", dynamic_metadata),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "--limit-headers", limit_headers),
    ];
    let is_set = |name| {
        std::env::var(name).is_ok_and(|text| !["", "0", "false"].contains(&&*text.to_lowercase()))
    };
    counterparts
        .into_iter()
        .filter(move |&(name, _, is_given)| !is_given && is_set(name))
        .map(|(name, flag, _)| format!("the variable {name} is not read; give {flag}"))
}
