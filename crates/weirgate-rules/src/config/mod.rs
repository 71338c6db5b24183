//! Flags, variables and the rules file, read into settings and rules.

mod catalog;
mod cost;
mod envoy;
mod error;
mod file;
mod files;
mod hash;
mod jwt;
mod limit;
mod mask;
mod network_list;
mod networks;
mod notify;
mod prices;
mod quotas;
mod rule;
mod settings;
mod state_file;
mod store;
mod table;
mod tiers;
mod upstream;
mod url;
mod values;

use std::path::PathBuf;

pub use self::catalog::{Flags, Purpose, Setting};
pub use self::envoy::Folder;
use self::error::ConfigError;
pub use self::error::UserError;
pub use self::file::RulesFile;
pub use self::files::FileStamp;
use self::files::Files;
pub use self::notify::Notify;
pub use self::settings::{Limits, Settings};
pub use self::state_file::STATE_FILE_ADVICE;
pub use self::store::{SharedStore, SharedStoreSettings};
use self::table::{Assignment, Table};
pub use self::upstream::{Protocol, Upstream};
pub use self::values::{ForwardAuthHeaders, LogFormat, LogTarget, Origin, StateFile, Time};
use crate::descriptors::Domains;
use crate::jwt::Policy;
use crate::rules::{Limit, Rule};

/// Where the rules come from: a file, or the flags that stand for one rule.
#[derive(Clone, Default)]
pub struct RuleFlags {
    pub config: Option<PathBuf>,
    pub limit: Vec<String>,
    pub capacity: Option<String>,
    pub algorithm: Option<String>,
    pub burst: Option<String>,
    pub key: Vec<String>,
    pub ban: Vec<String>,
}

impl RuleFlags {
    /// Fills in from `WEIRGATE_CONFIG`, `WEIRGATE_LIMIT` and so on. `--config` on one side, and `--limit` or
    /// `--capacity` on the other, each also beat the other's variable.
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
        if self.limit.is_empty() && self.capacity.is_none() {
            self.config = variable("CONFIG").map(PathBuf::from);
        }
        Self {
            limit: list(self.limit, "LIMIT"),
            capacity: self.capacity.or_else(|| variable("CAPACITY")),
            algorithm: self.algorithm.or_else(|| variable("ALGORITHM")),
            burst: self.burst.or_else(|| variable("BURST")),
            key: list(self.key, "KEY"),
            ban: list(self.ban, "BAN"),
            ..self
        }
    }

    pub fn read_file(&self) -> Result<Option<RulesFile>, UserError> {
        match &self.config {
            Some(path) if path.is_dir() => Err(UserError(format!(
                "cannot read {}: it is a folder; for Envoy's files, run weirgate envoy",
                path.display()
            ))),
            path => path.as_deref().map(RulesFile::read).transpose(),
        }
    }

    /// The flags as a `[[rule]]` table, if any is given.
    fn table(&self) -> Option<Table> {
        let flags = [
            ("limit", &self.limit[..]),
            ("capacity", self.capacity.as_slice()),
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
    /// Which descriptors the rules are for, if they are from Envoy's files.
    pub domains: Option<Domains>,
    /// Set if, and only if, a rule reads a claim.
    pub jwt: Option<Policy>,
    /// Things that are valid, but likely mistakes.
    pub warnings: Vec<String>,
    /// A digest of the rules, with the lists and the prices that they name.
    pub rules_hash: String,
}

impl Config {
    /// A flag beats a variable, which beats the file.
    pub fn load(
        flags: &Flags,
        rules: &RuleFlags,
        file: Option<&RulesFile>,
    ) -> Result<Self, UserError> {
        Self::load_with_stamps(flags, rules, file).0
    }

    /// Also returns the stamps of the named files that were read, even if loading fails.
    pub fn load_with_stamps(
        flags: &Flags,
        rules: &RuleFlags,
        file: Option<&RulesFile>,
    ) -> (Result<Self, UserError>, Vec<FileStamp>) {
        let source = file.map(|file| (&*file.path, &*file.text));
        let files = Files { folder: file.and_then(RulesFile::folder), ..Files::default() };
        let config = Self::read(flags, rules, file, &files).map_err(|error| error.explain(source));
        (config, files.stamps.into_inner())
    }

    fn read(
        flags: &Flags,
        rules: &RuleFlags,
        file: Option<&RulesFile>,
        files: &Files<'_>,
    ) -> Result<Self, ConfigError> {
        let mut top = file.map(RulesFile::table).transpose()?.unwrap_or_default();
        let mut known: Vec<&str> = catalog::file_keys().collect();
        known.extend(["rule", "jwt", "prices", "notify"]);
        top.allow_only(&known, catalog::misplaced_key_hint)?;
        let (tables, jwt_table) = (top.take("rule"), top.take("jwt"));
        let (prices_table, notify_table) = (top.take("prices"), top.take("notify"));
        let settings = flags.over(top);
        let has_upstream = settings.get("upstream").is_some();
        let tables = match (tables, file) {
            (_, Some(_)) if rules.table().is_some() => {
                return Err(ConfigError::new(
                    "give either --config, or --limit or --capacity with --algorithm, --burst, --key and --ban",
                ));
            }
            (Some(tables), _) => tables.tables()?,
            (None, Some(_)) => Vec::new(),
            (None, None) if !rules.limit.is_empty() || rules.capacity.is_some() => {
                Vec::from_iter(rules.table())
            }
            // Protection with no number to choose.
            (None, None) => {
                let auto = RuleFlags { capacity: Some("auto".into()), ..rules.clone() };
                Vec::from_iter(auto.table().filter(|_| has_upstream))
            }
        };
        if tables.is_empty() && flags.purpose != Purpose::Data {
            return Err(ConfigError::new(match file {
                Some(_) => {
                    "there is no rule; add a [[rule]] with a name, and a limit or a capacity"
                }
                None => "there is no rule; give --limit, as in --limit 100/1m, or --config FILE",
            }));
        }
        let mut settings = Settings::read(settings, flags.purpose, files)?;
        let jwt =
            jwt_table.as_ref().map(|table| jwt::read(table, files, flags.purpose)).transpose()?;
        settings.file = file.map(|file| file.path.clone());
        let context = rule::Context {
            settings: &settings,
            files,
            has_jwt: jwt.is_some(),
            prices: prices_table.as_ref().map(prices::read_own).transpose()?,
            purpose: flags.purpose,
        };
        tables.iter().for_each(|it| files.hash.borrow_mut().add_assignments(&it.assignments));
        files.hash.borrow_mut().add_assignments(jwt_table.iter().chain(&prices_table));
        let rules = rule::read_all(tables, &context)?;
        let reads_claims =
            rules.iter().filter_map(Rule::limit).any(|limit| limit.claims().next().is_some());
        if let Some(table) = jwt_table.filter(|_| !reads_claims) {
            let why = "jwt has no effect while no rule reads a claim, as in key = \"jwt:sub\"";
            return Err(table.location.error(why));
        }
        if rules.iter().filter_map(Rule::limit).any(Limit::is_for_model) {
            settings.raise_body_memory_for_models();
        } else if let Some(table) = prices_table {
            return Err(table
                .location
                .error("prices has no effect while no rule has cost = { from = \"llm\" }"));
        }
        if let Some(table) =
            notify_table.filter(|_| !matches!(flags.purpose, Purpose::Replay | Purpose::Data))
        {
            settings.notify = Some(notify::read(&table, &rules, files)?);
        }
        let (warnings, rules_hash) = (files.warnings.take(), files.hash.take().finish());
        Ok(Self { settings, rules, domains: None, jwt, warnings, rules_hash })
    }
}

impl Config {
    /// Whether some rule has bans or long-term quotas.
    pub fn rules_have_state_to_keep(&self) -> bool {
        self.rules.iter().filter_map(Rule::limit).any(Limit::has_state_to_keep)
    }

    /// Whether the default state file is needed, to keep bans, long-term quotas or overrides across a
    /// restart.
    pub fn needs_default_state_file(&self) -> bool {
        self.settings.may_use_default_state_file()
            && (self.settings.admin.is_some() || self.rules_have_state_to_keep())
    }
}
