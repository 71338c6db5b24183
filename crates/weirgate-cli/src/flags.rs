//! The flags that several subcommands share.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use weirgate_rules::config::{Flags, Purpose, RuleFlags};

/// Where the rules come from.
#[derive(Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleArgs {
    /// The rules file
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A quota such as 100/1m, 10000/month or "4 at once", in place of a rules file; repeat it for several
    #[arg(long, value_name = "QUOTA", allow_hyphen_values = true)]
    limit: Vec<String>,
    /// What all clients share fairly: auto, "64 at once" or a rate such as 1000/1s [default with --upstream and no
    /// limit: auto]
    #[arg(long, value_name = "CAPACITY", allow_hyphen_values = true)]
    capacity: Option<String>,
    /// sliding-window, fixed-window or token-bucket [default: sliding-window]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<String>,
    /// How much a token bucket holds [default: the limit]
    #[arg(long, value_name = "N")]
    burst: Option<String>,
    /// Who is counted: ip, ip/24, global, bearer, path, header:NAME, cookie:NAME, query:NAME or
    /// body:NAME; repeat it for a key of several parts [default: ip]
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    key: Vec<String>,
    /// How long to ban a key that is refused; repeat it for later offences
    #[arg(long, value_name = "TIME", value_delimiter = ',')]
    ban: Vec<String>,
}

impl RuleArgs {
    /// The flags, with the `WEIRGATE_` variables in place of those that are left out.
    pub fn or_variables(self) -> RuleFlags {
        let Self { config, limit, capacity, algorithm, burst, key, ban } = self;
        RuleFlags { config, limit, capacity, algorithm, burst, key, ban }.or_variables()
    }
}

/// A flag for each setting that the [`Purpose`] `P` has. A constant parameter cannot be an enum.
pub struct SettingArgs<const P: u8>(pub Flags);

pub const SERVE: u8 = Purpose::Serve as u8;
pub const REPLAY: u8 = Purpose::Replay as u8;
pub const ENVOY: u8 = Purpose::Envoy as u8;
pub const DATA: u8 = Purpose::Data as u8;
pub const CHECK: u8 = Purpose::Check as u8;

impl<const P: u8> SettingArgs<P> {
    const PURPOSE: Purpose = match P {
        SERVE => Purpose::Serve,
        REPLAY => Purpose::Replay,
        ENVOY => Purpose::Envoy,
        DATA => Purpose::Data,
        _ => Purpose::Check,
    };
}

impl<const P: u8> Args for SettingArgs<P> {
    fn augment_args(command: Command) -> Command {
        let args = Self::PURPOSE.settings().map(|setting| {
            let default = setting.default(Self::PURPOSE).map(|text| format!(" [default: {text}]"));
            let arg = Arg::new(setting.key)
                .long(setting.flag())
                .help_heading(setting.heading())
                .help(format!("{}{}", setting.help(Self::PURPOSE), default.unwrap_or_default()))
                .action(if setting.is_list() { ArgAction::Append } else { ArgAction::Set });
            match setting.value_name() {
                Some(name) => arg.value_name(name),
                None => arg.num_args(0).default_missing_value("true"),
            }
        });
        command.args(args).after_help(if P == ENVOY {
            "Each setting is also a variable (WEIRGATE_MAX_KEYS). A flag beats a variable."
        } else {
            "Each setting is also a key in the rules file (max_keys) and a variable \
             (WEIRGATE_MAX_KEYS). A flag beats a variable, which beats the file."
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const P: u8> FromArgMatches for SettingArgs<P> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Flags::new(Self::PURPOSE);
        for setting in Self::PURPOSE.settings() {
            if let Some(texts) = matches.get_many(setting.key) {
                flags.set(setting, &Vec::from_iter(texts.cloned()));
            }
        }
        Ok(Self(flags))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
