//! `weirgate replay`: what rules would have done to the traffic in access logs.

mod blind_spots;
mod chart;
mod gauge;
mod html;
mod in_flight;
mod log;
mod other_limits;
mod refusals;
mod report;
mod roster;
mod simulation;
mod stage;
mod symptoms;
mod tally;
mod terminal;
mod timeline;
mod trace;
mod warnings;

use std::path::PathBuf;

use anyhow::{Context, Result};

use self::log::Instructions;
use self::report::Report;
use self::simulation::{Bounds, Simulation};
use crate::config::{Config, Flags, REPLAY, RuleFlags};

#[derive(clap::Args)]
pub struct Options {
    /// Access logs, plain or gzip; - for standard input. The usual formats of servers, proxies and
    /// CDNs are found by themselves
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The string of nginx's log_format or Apache's LogFormat, for a format of your own
    #[arg(long, value_name = "STRING", allow_hyphen_values = true)]
    format: Option<String>,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// List so many refused clients for each rule. The page lists at least 500
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    top: u32,
    /// Try only the limits that are given
    #[arg(long)]
    no_other_limits: bool,
    /// Stop with an error at so many clients, counting each once for each rule that it meets
    #[arg(long, value_name = "N", default_value_t = 20_000_000)]
    max_clients: u32,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    settings: Flags<REPLAY>,
}

pub fn run(options: Options) -> Result<String> {
    let options = Options { rules: options.rules.or_variables(), ..options };
    let config =
        Config::load(&options.settings, &options.rules, options.rules.read_file()?.as_ref())?;
    if let Some(page) = &options.html {
        log::refuse_to_overwrite(page, options.logs.iter().chain(&options.rules.config))?;
    }
    let top = options.top as usize;
    let bounds = Bounds {
        clients: options.max_clients as usize,
        listed: if options.html.is_some() { top.max(html::LISTED) } else { top },
        tries_other_limits: !options.no_other_limits,
    };
    let mut simulation = Simulation::new(config, bounds);
    let instructions = Instructions::new(simulation.wanted(), options.format.as_deref())?;
    let (findings, disorder) =
        log::read(&options.logs, &instructions, |record| simulation.play(record))?;
    let mut report = Report::new(simulation, findings, &disorder);
    if let Some(path) = &options.html {
        std::fs::write(path, html::page(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    report.rules.iter_mut().for_each(|rule| rule.top_clients.truncate(top));
    Ok(if options.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        terminal::text(&report)
    })
}
