//! `weirgate check`: validates a configuration, shows which rules a request matches, and tries the set-up.

mod connect;
mod descriptor;
mod request;

use std::fmt::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use weirgate_rules::config::{Config, Folder, Purpose, RuleFlags, RulesFile, UserError};
use weirgate_rules::rules::{Action, Rule};
use weirgate_rules::text::{count, number, table};

use crate::flags::{CHECK, SettingArgs};

const MAX_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    /// The rules file, or Envoy's YAML: a folder or one file
    #[arg(env = "WEIRGATE_CONFIG")]
    file: PathBuf,
    /// List every rule, and not only the first 100
    #[arg(long, conflicts_with = "request")]
    all: bool,
    /// Reach the store, the key set and the upstream, and say what to change if limits would not hold
    #[arg(long)]
    connect: bool,
    /// Read the file as RulesLayer does, inside a Rust server
    #[arg(long)]
    layer: bool,
    /// Fail if there is a warning
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    request_args: request::RequestArgs,
    #[command(flatten)]
    descriptors: descriptor::DescriptorArgs,
    #[command(flatten)]
    settings: SettingArgs<CHECK>,
}

/// Ends the command with status 1, after its report.
#[derive(Debug)]
pub struct Problems {
    pub report: String,
    summary: &'static str,
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.summary)
    }
}

impl std::error::Error for Problems {}

pub fn run(options: &Options) -> Result<String> {
    let config = if Folder::is_one(&options.file) {
        if options.layer {
            return Err(
                UserError("--layer is for a rules file, and not for Envoy's YAML".into()).into()
            );
        }
        Config::load_envoy(
            &options.settings.0.only_for(Purpose::Envoy)?,
            &Folder::read(&options.file)?,
        )?
    } else {
        let file = RulesFile::read(&options.file)?;
        let purpose = if options.layer { Purpose::Layer } else { Purpose::Serve };
        Config::load(&options.settings.0.only_for(purpose)?, &RuleFlags::default(), Some(&file))?
    };
    let written: Vec<&Rule> = config.rules.iter().filter(|rule| rule.is_written()).collect();
    let rules = count(written.len() as u64, "rule");
    let mut out = format!("{} is valid: {rules}\n\n", options.file.display());
    let has_descriptors = !options.descriptors.descriptor.is_empty();
    match (&options.request_args.request, has_descriptors, &config.domains) {
        (Some(line), _, None) => request::explain(&mut out, &options.request_args, line, &config)?,
        (None, true, Some(domains)) => {
            descriptor::explain(&mut out, &options.descriptors, &config, domains)?;
        }
        (None, false, domains) => list(&mut out, &written, options.all, domains.is_some())?,
        _ => {
            let why = "--request is for a rules file, and --descriptor for Envoy's YAML";
            return Err(UserError(why.into()).into());
        }
    }
    for warning in &config.warnings {
        writeln!(out, "\nwarning: {warning}")?;
    }
    let report = if options.connect { connect::run(&config, out)? } else { out };
    if options.strict && !config.warnings.is_empty() {
        return Err(Problems { report, summary: "--strict allows no warning" }.into());
    }
    Ok(report)
}

fn list(out: &mut String, rules: &[&Rule], all: bool, is_for_envoy: bool) -> Result<()> {
    let shown = if all { rules.len() } else { rules.len().min(MAX_SHOWN) };
    let rows = rules.iter().take(shown).map(|rule| {
        let limit = match &rule.action {
            Action::Exempt => "exempt".into(),
            Action::Deny => "deny".into(),
            Action::Limit(limit) => limit.to_string(),
        };
        [rule.name.clone(), rule.scope(), limit]
    });
    *out += &if is_for_envoy {
        table(["rule", "limit"], 2, rows.map(|[name, _, limit]| [name, limit]))
    } else {
        table(["rule", "requests", "limit"], 3, rows)
    };
    if shown < rules.len() {
        writeln!(out, "  and {} more; --all lists them", number((rules.len() - shown) as u64))?;
    }
    Ok(())
}
