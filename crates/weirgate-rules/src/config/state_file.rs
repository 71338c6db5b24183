//! Whether the memory store has a state file, and where.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::catalog::Purpose;
use super::settings::Settings;
use super::values::StateFile;

pub const STATE_FILE_ADVICE: &str = "set --state-file to a path on a disk that lasts, or to none if a \
    restart may lose overrides, bans and long quotas";

impl Settings {
    /// The default file is named after a port. Port 0 will not do, since the real port changes at each
    /// restart.
    pub fn may_use_default_state_file(&self) -> bool {
        self.store.is_none()
            && self.state_file == StateFile::Default
            && self.named_address().is_some()
    }

    /// Where usage waits while the shared store `shown` fails. Each store has a folder of its own.
    pub fn spool_folder(&self, shown: &str) -> Option<PathBuf> {
        if self.state_file == StateFile::None || self.purpose == Purpose::Data {
            return None;
        }
        let prefix: String = self.written.required("store_prefix").ok()?;
        let digest = Sha256::digest(format!("{shown} {prefix}"));
        Some(state_folder()?.join(format!("usage-{}", hex::encode(&digest[..8]))))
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
        Ok(folder.join(match (self.purpose, &self.file) {
            (Purpose::Layer, Some(rules)) => name_for_layer(rules),
            _ => file_name(self.named_address().unwrap_or(self.listen)),
        }))
    }
}

/// systemd's `STATE_DIRECTORY` may list several folders, separated by colons.
fn state_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(folders) = variable("STATE_DIRECTORY") {
        return env::split_paths(&folders).next();
    }
    let of_user = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(of_user.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("weirgate"))
}

/// A layer does not know its port, so the path of its rules names the file. Links are not followed, since a
/// deployment may point them at another release.
fn name_for_layer(rules: &Path) -> String {
    let path = std::path::absolute(rules).unwrap_or_else(|_| rules.into());
    format!(
        "layer-{}.state",
        hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8])
    )
}

/// Includes any unusual address, since instances on different addresses can share a port.
fn file_name(address: SocketAddr) -> String {
    let (ip, port) = (address.ip(), address.port());
    if ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST {
        format!("{port}.state")
    } else {
        format!("{port}@{}.state", ip.to_string().replace(':', "_"))
    }
}
