//! Whether the memory store has a state file, and where.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::values::StoreUrl;
use super::{Config, Settings};
use crate::rules::{Limit, Rule};

pub const STATE_FILE_ADVICE: &str = "set --state-file to a path on a disk that lasts, or to none if a \
    restart may lose overrides, bans and long quotas";

/// The setting `state_file`.
#[derive(Clone, PartialEq, Eq)]
pub enum StateFile {
    /// One in the state folder, if there is something to keep.
    Default,
    None,
    At(PathBuf),
}

impl Config {
    /// Whether some rule has bans or long-term quotas.
    pub fn rules_have_state_to_keep(&self) -> bool {
        self.rules.iter().filter_map(Rule::limit).any(Limit::has_state_to_keep)
    }

    /// Whether a restart would lose those without it, or the overrides from the admin listener.
    pub fn needs_default_state_file(&self) -> bool {
        self.settings.may_use_default_state_file()
            && (self.settings.admin.is_some() || self.rules_have_state_to_keep())
    }
}

impl Settings {
    /// A port that the system chooses is another one after a restart, so it names no file.
    pub fn may_use_default_state_file(&self) -> bool {
        self.store == StoreUrl::Memory
            && self.state_file == StateFile::Default
            && self.named_address().is_some()
    }

    fn named_address(&self) -> Option<SocketAddr> {
        let addresses = [Some(self.listen), self.envoy.grpc_listen, self.admin];
        addresses.into_iter().flatten().find(|address| address.port() != 0)
    }

    /// # Errors
    ///
    /// If this user has no state folder.
    pub fn default_state_file(&self) -> Result<PathBuf, String> {
        let folder = state_folder().ok_or_else(|| {
            format!(
                "there is no folder for the state file, as HOME is not set; {STATE_FILE_ADVICE}"
            )
        })?;
        Ok(folder.join(file_name(self.named_address().unwrap_or(self.listen))))
    }
}

/// systemd may give several, with colons between them.
fn state_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(folders) = variable("STATE_DIRECTORY") {
        return env::split_paths(&folders).next();
    }
    let of_user = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(of_user.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("weirgate"))
}

/// Instances that listen on addresses of their own can have the same port.
fn file_name(address: SocketAddr) -> String {
    let (ip, port) = (address.ip(), address.port());
    if ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST {
        format!("{port}.state")
    } else {
        format!("{port}@{}.state", ip.to_string().replace(':', "_"))
    }
}
