//! Running nginx.

use std::process::Command;

use tempfile::TempDir;
use testkit::{Process, free_port};

use crate::command::{command_of, folder};

/// An nginx command that reads `nginx.conf` from the current folder.
pub fn command() -> Command {
    let mut nginx = command_of("nginx", "-p . -c nginx.conf -e stderr -g");
    nginx.arg("daemon off; master_process off; pid nginx.pid;");
    nginx
}

/// Changes a configuration so that nginx writes only to paths that need no root.
pub fn unprivileged(settings: &str) -> String {
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = kinds.map(|kind| format!("{kind}_temp_path {kind};")).concat();
    settings.replace("\nhttp {", &format!("\nhttp {{ access_log off; {temporary}"))
}

pub struct Nginx {
    pub port: u16,
    _process: Process,
    _home: TempDir,
}

impl Nginx {
    /// A plain `proxy_pass`, which takes uploads of any size.
    pub fn in_front_of(upstream: u16) -> Self {
        let port = free_port();
        let settings = unprivileged(&format!(
            "events {{}}\nhttp {{ server {{ listen 127.0.0.1:{port}; client_max_body_size 0; \
             location / {{ proxy_pass http://127.0.0.1:{upstream}; }} }} }}"
        ));
        let home = folder(&[("nginx.conf", settings.as_bytes())]);
        let process = Process::serving(command().current_dir(home.path()), port);
        Self { port, _process: process, _home: home }
    }
}
