//! `weirgate check`: validates a rules file, shows which rules a request meets, and tries the set-up.

mod connect;
mod request;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;

pub use self::connect::Problems;
use crate::config::{Config, Flags, RuleFlags, RulesFile, SERVE};
use crate::rules::{Action, Rule};
use crate::text::{count, number, table};

const MOST_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    /// The rules file
    #[arg(env = "WEIRGATE_CONFIG")]
    file: PathBuf,
    /// List every rule, and not only the first 100
    #[arg(long, conflicts_with = "request")]
    all: bool,
    /// Reach the store, the key set and the upstream, and say what to change if limits would not hold
    #[arg(long)]
    connect: bool,
    #[command(flatten)]
    trial: request::Trial,
    #[command(flatten)]
    settings: Flags<SERVE>,
}

pub fn run(options: &Options) -> Result<String> {
    let file = RulesFile::read(&options.file)?;
    let config = Config::load(&options.settings, &RuleFlags::default(), Some(&file))?;
    let rules = count(config.rules.len() as u64, "rule");
    let mut out = format!("{} is valid: {rules}\n\n", file.path.display());
    match &options.trial.request {
        Some(line) => request::explain(&mut out, &options.trial, line, &config)?,
        None => list(&mut out, &config.rules, options.all)?,
    }
    for warning in &config.warnings {
        writeln!(out, "\nwarning: {warning}")?;
    }
    if options.connect { connect::run(&config, out) } else { Ok(out) }
}

fn list(out: &mut String, rules: &[Rule], all: bool) -> Result<()> {
    let shown = if all { rules.len() } else { rules.len().min(MOST_SHOWN) };
    let rows = rules.iter().take(shown).map(|rule| {
        let limit = match &rule.action {
            Action::Exempt => "exempt".into(),
            Action::Deny => "deny".into(),
            Action::Limit(limit) => limit.to_string(),
        };
        [rule.name.clone(), rule.scope(), limit]
    });
    *out += &table(["rule", "requests", "limit"], 3, rows);
    if shown < rules.len() {
        writeln!(out, "  and {} more; --all lists them", number((rules.len() - shown) as u64))?;
    }
    Ok(())
}

/// A look-up of a name that hangs is left behind.
fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(result)
}
