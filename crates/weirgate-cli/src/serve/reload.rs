//! Applies the rules file when it changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::Options;
use super::gateway::Gateway;
use crate::config::{Config, RulesFile};

/// Reading by path, rather than watching, also sees renames and swapped symlinks.
const LOOK_EVERY: Duration = Duration::from_millis(300);

pub async fn watch(
    gateway: Arc<Gateway>,
    options: Options,
    file: Option<RulesFile>,
    hangups: Arc<Notify>,
) {
    let Some(file) = file else { return };
    let path = file.path.clone();
    let (mut applied, mut seen) = (Ok(file.clone()), Ok(file));
    loop {
        let asked = tokio::time::timeout(LOOK_EVERY, hangups.notified()).await.is_ok();
        let found = RulesFile::read(&path);
        // A file that is the same twice is not in the middle of being written.
        if asked || (found == seen && found != applied) {
            applied.clone_from(&found);
            let config = found
                .clone()
                .and_then(|file| Config::load(&options.settings, &options.rules, Some(&file)));
            gateway.metrics.reloaded(config.is_ok());
            match config {
                Ok(config) => apply(&gateway, config),
                Err(error) => tracing::error!("the old rules stay in force: {error}"),
            }
        }
        seen = found;
    }
}

fn apply(gateway: &Gateway, config: Config) {
    let stale = gateway.started_with.needing_restart(&config.settings);
    if !stale.is_empty() {
        tracing::warn!("a restart is needed to apply the change of {}", stale.join(", "));
    }
    gateway.replace(config);
    tracing::info!("reloaded, enforcing {}", gateway.live().summary());
}
