//! `weirgate replay`: what rules would have done to the traffic in access logs.
//!
//! Only the `weirgate` command uses this crate, so its API may change in any release.
//!
//! Its memory is bounded like this:
//!
//! | Of | Limit |
//! |---|---|
//! | Memory | It grows with the number of clients and with five minutes of lines, and not with the length of the log |
//! | Clients | At 20 million, `replay` stops with an error. A client counts once for each rule that it matches |
//! | Lines | Only the first MiB of a line is read. At most a million lines wait to be sorted |
//! | Other limits | They are tried for the 20 busiest rules. A rule's `burst` and tiers stay as they are |
//! | Disk | Proposing a limit, or trying others, takes a temporary file of about 10 bytes for each request. It holds nothing that a client sent |
//! | Peaks | They are exact up to a million requests in one period. Beyond that, a request may count for 1/128 of the period longer |
//! | Refused paths | Their counts are exact up to 10,000 different paths for a rule, and up to 32 for a client. Beyond that they may be too low |
//! | Listed clients | With more than 40,000 refused clients, or that many in all without a limit, path counts may be too low |

#![doc(hidden)]
#![allow(missing_debug_implementations, reason = "settings hold secrets")]

mod blind_spots;
mod capacity;
mod chart;
mod client_index;
mod client_name;
mod concurrency;
mod details;
mod gauge;
mod html;
mod log;
mod log_quality;
mod other_limits;
mod proposal;
mod replay_store;
mod report;
mod simulation;
mod span;
mod survey;
mod tally;
mod terminal;
mod timeline;
mod trace;
mod traffic;
mod warnings;

use std::path::PathBuf;

use anyhow::{Context, Result};
use weirgate_rules::config::{Config, Flags, RuleFlags, UserError};

use self::log::ReadOptions;
pub use self::log::format;
use self::report::Report;
use self::simulation::{Bounds, Simulation};

pub struct Options {
    pub logs: Vec<PathBuf>,
    /// The string of nginx's `log_format` or Apache's `LogFormat`.
    pub format: Option<String>,
    pub json: bool,
    pub html: Option<PathBuf>,
    /// How many clients to list for each rule.
    pub top: u32,
    pub no_other_limits: bool,
    pub max_clients: u32,
    pub rules: RuleFlags,
    pub settings: Flags,
}

/// Replays the logs, and returns the report to print.
pub fn run(mut options: Options) -> Result<String> {
    let proposes_limit = stand_in_for_limit(&mut options.rules)?;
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
        proposes_limit,
    };
    let mut simulation = Simulation::new(config, bounds);
    let read_options = ReadOptions::new(simulation.wanted(), options.format.as_deref())?;
    let (parse_stats, disorder) =
        log::read(&options.logs, &read_options, |record| simulation.play(record))?;
    let mut report = Report::new(simulation, parse_stats, &disorder);
    if let Some(path) = &options.html {
        std::fs::write(path, html::page(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    report.truncate(top);
    Ok(if options.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        terminal::text(&report)
    })
}

/// If the flags give no rule, adds a limit so that their key is read. Returns whether it did.
fn stand_in_for_limit(flags: &mut RuleFlags) -> Result<bool, UserError> {
    if flags.config.is_some() || flags.capacity.is_some() || !flags.limit.is_empty() {
        return Ok(false);
    }
    if flags.algorithm.is_some() || flags.burst.is_some() || !flags.ban.is_empty() {
        return Err(UserError(
            "--algorithm, --burst and --ban need --limit; without them, a limit is proposed".into(),
        ));
    }
    flags.limit.push(survey::PERIODS[0].to_string());
    Ok(true)
}
