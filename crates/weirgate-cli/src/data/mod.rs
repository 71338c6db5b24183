//! `weirgate usage`, `export` and `import`, which reach a store directly or through a running instance.

mod admin;
pub mod export;
mod file;
pub mod import;
pub mod usage;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use weirgate_rules::config::{Config, RuleFlags, StateFile, UserError};
use weirgate_rules::engine::{Engine, Unmonitored};

use self::admin::Admin;
use crate::flags::{DATA, SettingArgs};

/// Where the data is.
#[derive(clap::Args)]
struct SourceArgs {
    /// The rules file, which names the store and each rule's months
    #[arg(long, short, value_name = "FILE", env = "WEIRGATE_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingArgs<DATA>,
}

enum Source {
    Store(Box<Engine>),
    /// A running instance has its state file locked, and knows its own rules and store.
    Instance(Admin),
}

impl SourceArgs {
    /// `may_create` says whether a state file or a schema that does not exist yet will do.
    fn open(&self, may_create: bool) -> Result<Source> {
        let rules = RuleFlags { config: self.config.clone(), ..RuleFlags::default() };
        let mut config = Config::load(&self.settings.0, &rules, rules.read_file()?.as_ref())?;
        let settings = &mut config.settings;
        let is_given = |key| self.settings.0.has(key);
        let names_store =
            ["store", "store_file", "store_prefix", "state_file"].into_iter().any(is_given);
        let admin = |address: SocketAddr| Admin::new(address, settings.admin_token.clone());
        match settings.admin.map(admin) {
            Some(_) if names_store && is_given("admin") => {
                return Err(
                    UserError("give either --admin, or --store or --state-file".into()).into()
                );
            }
            Some(admin) if is_given("admin") || (!names_store && admin.is_listening()) => {
                return Ok(Source::Instance(admin));
            }
            _ => {}
        }
        if let Some(store) = settings.store.as_mut().filter(|_| !may_create) {
            store.require_existing()?;
        }
        if settings.store.is_none() {
            let file = match &settings.state_file {
                StateFile::At(file) => Some(file.clone()),
                StateFile::Default => {
                    settings.default_state_file().ok().filter(|file| file.exists())
                }
                StateFile::None => None,
            };
            let advice = "name the data with --store, --state-file, or the --admin address of a running instance";
            match file {
                Some(file) if may_create || file.exists() => {
                    settings.state_file = StateFile::At(file);
                }
                Some(file) => {
                    return Err(UserError(format!("there is no file {}", file.display())).into());
                }
                None if may_create
                    && self.config.is_some()
                    && config.needs_default_state_file() => {}
                None => return Err(UserError(format!("there is no store; {advice}")).into()),
            }
        }
        let hint = if config.settings.store.is_none() {
            "\nIf an instance is running, give its --admin address."
        } else {
            ""
        };
        let engine = Engine::new(config, Arc::new(Unmonitored), 0)
            .map_err(|error| anyhow!("{error:#}{hint}"));
        Ok(Source::Store(engine?.into()))
    }
}

impl Source {
    /// Says so on standard error if Redis has lost data, and nobody has dismissed that.
    async fn warn_of_loss(&self) -> Result<bool> {
        let has_lost = match self {
            Self::Store(engine) => {
                engine.store.registry.sync().await?;
                engine.store.registry.loss().is_some()
            }
            Self::Instance(admin) => {
                let status: Value = serde_json::from_slice(&admin.get("/v1/status", &[]).await?)?;
                status["store"]["loss"].is_object()
            }
        };
        if has_lost {
            eprintln!(
                "warning: Redis has lost data, so usage may be missing; import the last export, and then POST /v1/loss/dismiss"
            );
        }
        Ok(has_lost)
    }
}

/// It shows only on a terminal, and goes when it is dropped.
fn progress(template: &str, len: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    len.map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
