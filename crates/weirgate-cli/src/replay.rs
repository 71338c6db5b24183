//! The flags of `weirgate replay`.

use std::path::PathBuf;

use anyhow::Result;

use crate::flags::{REPLAY, RuleArgs, SettingArgs};

#[derive(clap::Args)]
pub struct Options {
    /// Access logs, plain, gzip or bzip2; - for standard input. The usual formats of servers, proxies and
    /// CDNs are detected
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
    /// List this many clients for each rule. The page lists at least 500
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    top: u32,
    /// Try only the limits that are given
    #[arg(long)]
    no_other_limits: bool,
    /// Stop with an error at this many clients, counting each once for each rule that it matches
    #[arg(long, value_name = "N", default_value_t = 20_000_000)]
    max_clients: u32,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    settings: SettingArgs<REPLAY>,
}

pub fn run(options: Options) -> Result<String> {
    weirgate_replay::run(weirgate_replay::Options {
        logs: options.logs,
        format: options.format,
        json: options.json,
        html: options.html,
        top: options.top,
        no_other_limits: options.no_other_limits,
        max_clients: options.max_clients,
        rules: options.rules.or_variables(),
        settings: options.settings.0,
    })
}
