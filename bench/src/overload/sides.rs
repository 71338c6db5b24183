//! What stands in front of the application.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use testkit::{Process, free_port, program};

#[derive(Clone, Copy)]
pub enum Side {
    Auto,
    Envoy,
    Guess,
    Unprotected,
}

pub struct Front {
    pub port: u16,
    pub process: Option<Process>,
    _home: TempDir,
}

/// The filter's settings are those of the example in Envoy's manual.
const ENVOY: &str = include_str!("envoy.yaml");

impl Side {
    pub const ALL: [Self; 4] = [Self::Auto, Self::Envoy, Self::Guess, Self::Unprotected];

    /// Runs all at the same time, each with an application of its own. They need little of the processors.
    pub fn all<T: Send>(run: impl Fn(Self) -> T + Sync) -> [T; Self::ALL.len()] {
        let run = &run;
        std::thread::scope(|scope| {
            Self::ALL.map(|side| scope.spawn(move || run(side))).map(|it| it.join().unwrap())
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "Weirgate",
            Self::Envoy => "Envoy, adaptive",
            Self::Guess => "--limit 20/1s",
            Self::Unprotected => "No protection",
        }
    }

    pub fn start(self, binary: &Path, upstream: u16) -> Front {
        let home = TempDir::new().unwrap();
        match self {
            Self::Auto => serve(binary, upstream, "", None),
            Self::Guess => serve(binary, upstream, "--limit 20/1s", None),
            Self::Unprotected => Front { port: upstream, process: None, _home: home },
            Self::Envoy => {
                let port = free_port();
                let config = ENVOY.replace("LISTEN", &port.to_string());
                let config = config.replace("UPSTREAM", &upstream.to_string());
                std::fs::write(home.path().join("envoy.yaml"), config).unwrap();
                let mut command = Command::new(program(&["envoy"]));
                let flags = "--disable-hot-restart --concurrency 2 --log-level error -c envoy.yaml";
                command.args(flags.split(' ')).current_dir(home.path());
                Front { port, process: Some(Process::serving(&mut command, port)), _home: home }
            }
        }
    }
}

pub fn serve(binary: &Path, upstream: u16, flags: &str, rules: Option<&str>) -> Front {
    let (home, port) = (TempDir::new().unwrap(), free_port());
    let mut command = Command::new(binary);
    let listen = format!("serve --listen 127.0.0.1:{port} --upstream http://127.0.0.1:{upstream}");
    command.args(listen.split(' ')).args(flags.split_whitespace()).current_dir(home.path());
    if let Some(rules) = rules {
        std::fs::write(home.path().join("rules.toml"), rules).unwrap();
        command.args(["--config", "rules.toml"]);
    }
    command.env("WEIRGATE_STATE_FILE", "none");
    Front { port, process: Some(Process::serving(&mut command, port)), _home: home }
}
