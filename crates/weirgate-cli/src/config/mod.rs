//! Flags, variables and the rules file, read into settings and rules.

mod catalog;
mod fault;
mod file;
mod mask;
mod rule;
mod settings;
mod table;
mod values;

use std::path::PathBuf;

pub use self::catalog::{Flags, Purpose, REPLAY, SERVE};
pub use self::fault::BadUsage;
use self::fault::Fault;
pub use self::file::RulesFile;
pub use self::settings::{Limits, Settings};
use self::table::{Assignment, Table};
pub use self::values::{ForwardAuthHeaders, LogFormat, Origin, StoreUrl, Time, Upstream};
use crate::rules::Rule;

/// Where the rules come from.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Rules")]
pub struct RuleFlags {
    /// The rules file
    #[arg(long, short, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A quota such as 100/1m, 10000/month or "4 at once", in place of a rules file; repeat it for several
    #[arg(long, value_name = "QUOTA", allow_hyphen_values = true)]
    limit: Vec<String>,
    /// sliding-window, fixed-window or token-bucket [default: sliding-window]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<String>,
    /// How much a token bucket holds [default: the limit]
    #[arg(long, value_name = "N")]
    burst: Option<String>,
    /// Who is counted: ip, global, bearer, path, header:NAME, cookie:NAME or query:NAME; repeat it
    /// for a key of several parts [default: ip]
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    key: Vec<String>,
    /// For how long a key that is refused is banned; repeat it for later offences
    #[arg(long, value_name = "TIME", value_delimiter = ',')]
    ban: Vec<String>,
}

impl RuleFlags {
    /// Fills in from `WEIRGATE_CONFIG`, `WEIRGATE_LIMIT` and so on. A flag for one source of rules
    /// beats the variables of the other too.
    pub fn or_variables(mut self) -> Self {
        let variable =
            |name| std::env::var(format!("WEIRGATE_{name}")).ok().filter(|text| !text.is_empty());
        let list = |given: Vec<String>, name| match variable(name) {
            Some(text) if given.is_empty() => text.split(',').map(str::to_owned).collect(),
            _ => given,
        };
        if self.config.is_some() {
            return self;
        }
        if self.limit.is_empty() {
            self.config = variable("CONFIG").map(PathBuf::from);
        }
        Self {
            limit: list(self.limit, "LIMIT"),
            algorithm: self.algorithm.or_else(|| variable("ALGORITHM")),
            burst: self.burst.or_else(|| variable("BURST")),
            key: list(self.key, "KEY"),
            ban: list(self.ban, "BAN"),
            ..self
        }
    }

    pub fn read_file(&self) -> Result<Option<RulesFile>, BadUsage> {
        self.config.as_deref().map(RulesFile::read).transpose()
    }

    /// The flags as the rule that they stand for, if any is given.
    fn table(&self) -> Option<Table> {
        let flags = [
            ("limit", &self.limit[..]),
            ("algorithm", self.algorithm.as_slice()),
            ("burst", self.burst.as_slice()),
            ("key", &self.key),
            ("ban", &self.ban),
        ];
        let given = flags.into_iter().filter(|(_, texts)| !texts.is_empty());
        let mut assignments: Vec<_> =
            given.map(|(key, texts)| Assignment::given(key, &format!("--{key}"), texts)).collect();
        if assignments.is_empty() {
            return None;
        }
        assignments.push(Assignment::given("name", "", &["default".into()]));
        Some(Table::of(assignments))
    }
}

pub struct Config {
    pub settings: Settings,
    pub rules: Vec<Rule>,
}

impl Config {
    /// A flag beats a variable, which beats the file.
    pub fn load<const P: Purpose>(
        flags: &Flags<P>,
        rules: &RuleFlags,
        file: Option<&RulesFile>,
    ) -> Result<Self, BadUsage> {
        let source = file.map(|file| (&*file.path, &*file.text));
        Self::read(flags, rules, file).map_err(|fault| fault.explain(source))
    }

    fn read<const P: Purpose>(
        flags: &Flags<P>,
        rules: &RuleFlags,
        file: Option<&RulesFile>,
    ) -> Result<Self, Fault> {
        let mut top = file.map(RulesFile::table).transpose()?.unwrap_or_default();
        let mut known: Vec<&str> = catalog::SETTINGS.iter().map(|setting| setting.key).collect();
        known.push("rule");
        top.allow_only(&known, catalog::belongs)?;
        let tables = match (top.take("rule"), rules.table(), file) {
            (Some(tables), None, _) => tables.tables()?,
            (_, Some(flags), None) if !rules.limit.is_empty() => vec![flags],
            (_, Some(_), Some(_)) => {
                return Err(Fault::new(
                    "give either --config, or --limit with --algorithm, --burst, --key and --ban",
                ));
            }
            _ => Vec::new(),
        };
        if tables.is_empty() {
            return Err(Fault::new(match file {
                Some(_) => "there is no rule; add a [[rule]] with a name and a limit",
                None => "there is no rule; give --limit, as in --limit 100/1m, or --config FILE",
            }));
        }
        let settings = Settings::read(flags.over(top), P, file.and_then(RulesFile::folder))?;
        Ok(Self { rules: rule::read_all(tables, &settings, P)?, settings })
    }
}
