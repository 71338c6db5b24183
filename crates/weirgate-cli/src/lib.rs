//! The `weirgate` command, for its own program and for the Python package.

mod check;
mod data;
mod flags;
mod replay;
mod runtime;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use weirgate_rules::config::UserError;

use crate::flags::{ENVOY, RuleArgs, SERVE, SettingArgs};

const EXAMPLES: &str = "\
Examples:
  weirgate serve --limit 5/10s                                    return 200 or 429
  weirgate serve --limit 100/1m --upstream http://127.0.0.1:3000  protect an application
  weirgate envoy --config /etc/ratelimit                          serve Envoy's ratelimit filter
  weirgate check weirgate.toml --request 'POST /login'            see which rules apply
  weirgate check weirgate.toml --connect                          try the store and the upstream
  weirgate replay --limit 30/1m access.log                        try a limit on past traffic
  weirgate usage -c weirgate.toml --period 2026-11 --format csv   print a month's usage, to invoice it";

/// An exact rate limiter in front of any HTTP application
#[derive(Parser)]
#[command(name = "weirgate", version, after_help = EXAMPLES)]
enum Command {
    /// Enforce limits, as a reverse proxy or as forward auth
    Serve {
        #[command(flatten)]
        rules: RuleArgs,
        #[command(flatten)]
        settings: SettingArgs<SERVE>,
    },
    /// Be Envoy's rate limit service, with the files of envoyproxy/ratelimit
    Envoy {
        /// A folder with the YAML files of envoyproxy/ratelimit, or one such file
        #[arg(long, short, value_name = "DIR", env = "WEIRGATE_CONFIG")]
        config: PathBuf,
        #[command(flatten)]
        settings: SettingArgs<ENVOY>,
    },
    /// Validate a rules file or Envoy's files, show which rules a request matches, or try the store and the upstream
    Check(check::Options),
    /// Show what limits would have done to the traffic in access logs
    Replay(replay::Options),
    /// Print what each client has used, as a table, CSV or JSON
    Usage(data::usage::Options),
    /// Write a store's accounts, overrides, bans, credits and usage to a file
    Export(data::export::Options),
    /// Add the contents of an export to a store; doing that twice counts nothing twice
    Import(data::import::Options),
    /// Print the completions for a shell
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

/// Runs the command, and returns its exit code. The first argument is the program's name.
pub fn run(arguments: &[OsString]) -> u8 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(error) => {
            let masked = without_passwords(error.to_string(), arguments);
            if masked == error.to_string() {
                _ = error.print();
            } else {
                eprint!("{masked}");
            }
            return error.exit_code() as u8;
        }
    };
    let output = match command {
        Command::Serve { rules, settings } => {
            weirgate_server::serve(settings.0, rules.or_variables()).map(|()| String::new())
        }
        Command::Envoy { config, settings } => {
            weirgate_server::serve_envoy(settings.0, &config).map(|()| String::new())
        }
        Command::Check(options) => check::run(&options),
        Command::Replay(options) => replay::run(options),
        Command::Usage(options) => data::usage::run(&options),
        Command::Export(options) => data::export::run(&options),
        Command::Import(options) => data::import::run(&options),
        Command::Completions { shell } => Ok(completions(shell)),
    };
    let Err(error) = output.and_then(|text| print(&text)) else { return 0 };
    if let Some(problems) = error.downcast_ref::<check::Problems>() {
        _ = print(&problems.report);
    }
    eprintln!("{}", without_passwords(format!("error: {error:#}"), arguments));
    if error.is::<UserError>() { 2 } else { 1 }
}

/// An error quotes a store's URL if that was given in the wrong place, as for a file.
fn without_passwords(text: String, arguments: &[OsString]) -> String {
    let arguments = arguments.iter().filter_map(|argument| argument.to_str());
    let urls = arguments.filter_map(|argument| Some(argument.split_once("://")?.1.to_owned()));
    urls.filter(|rest| rest.contains('@') || rest.contains("password="))
        .fold(text, |text, rest| text.replace(&rest, "…"))
}

fn print(text: &str) -> anyhow::Result<()> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "weirgate", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
