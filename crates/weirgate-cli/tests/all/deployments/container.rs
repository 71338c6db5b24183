//! A recipe's program, run as a plain process. Its files go under a temporary root, and its ports are
//! swapped for free ones on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use testkit::{Process, eventually, free_port, get, post};

use crate::command::*;
use crate::recipes::with_ports;

pub const SECRET: &str = "hunter2";

/// What a recipe says about its program.
#[derive(Default)]
pub struct Spec {
    /// The program's name, and its arguments.
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The path and the contents of each file.
    pub files: Vec<(String, String)>,
    /// The folders that outlast the container.
    pub volumes: Vec<String>,
}

pub struct Container {
    pub process: Process,
    sandbox: Sandbox,
}

struct Sandbox {
    spec: Spec,
    ports: [(&'static str, u16); 5],
    root: TempDir,
}

impl Container {
    pub fn start(spec: Spec) -> Self {
        let ports = ["3000", "6379", "8080", "8081", "9090"].map(|port| (port, free_port()));
        let sandbox = Sandbox { spec, ports, root: folder(&[]) };
        Self { process: sandbox.run(), sandbox }
    }

    /// The free port that replaces the recipe's `port`.
    pub fn port(&self, port: impl ToString) -> u16 {
        self.sandbox.localize(&port.to_string()).parse().unwrap()
    }

    /// Kills the process, and starts another that has only the volumes of the first.
    pub fn replace(&mut self) {
        self.process.kill();
        let old = std::mem::replace(&mut self.sandbox.root, folder(&[]));
        for volume in &self.sandbox.spec.volumes {
            let new = self.sandbox.path(volume);
            std::fs::create_dir_all(&new).unwrap();
            std::fs::rename(old.path().join(&volume[1..]), new).unwrap();
        }
        self.process = self.sandbox.run();
    }

    /// Bans the address 127.0.0.2 under `rule`.
    pub fn ban(&self, rule: &str) {
        let ban = json!({"rule": rule, "key": "127.0.0.2", "ttl": "1h"});
        let request = post(self.port(9090), "/v1/bans", "application/json", ban);
        let response = request.header("Authorization", format!("Bearer {SECRET}")).send();
        assert_eq!(response.status, 200, "{}", response.body);
    }

    pub fn assert_banned(&self) {
        let response = get(self.port(8080), "/").from("127.0.0.2").send();
        assert_eq!((response.status, &response.json()["code"]), (429, &"banned".into()));
    }
}

impl Sandbox {
    fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(&inside[1..])
    }

    fn localize(&self, text: &str) -> String {
        let text = with_ports(text, &self.ports).replace("0.0.0.0:", "127.0.0.1:");
        match text.split_once('/') {
            Some((flag, path)) if flag.is_empty() || flag.ends_with('=') => {
                format!("{flag}{}", self.root.path().join(path).display())
            }
            _ if text == "0.0.0.0" => "127.0.0.1".into(),
            _ => text,
        }
    }

    fn run(&self) -> Process {
        let Spec { command, env, files, volumes } = &self.spec;
        for volume in volumes {
            std::fs::create_dir_all(self.path(volume)).unwrap();
        }
        for (path, text) in files {
            let path = self.path(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, self.localize(text)).unwrap();
        }
        let (program, ready) = match Path::new(&command[0]).ends_with("weirgate") {
            true => (env!("CARGO_BIN_EXE_weirgate").into(), "listening"),
            false => (testkit::program(&[&command[0], "valkey-server"]), "Ready to accept"),
        };
        let mut process = Process::spawn(
            Command::new(program)
                .args(command[1..].iter().map(|argument| self.localize(argument)))
                .current_dir(self.root.path())
                .env_clear()
                .env("HOME", self.root.path())
                .envs(env.iter().map(|(name, value)| (name, self.localize(value)))),
        );
        eventually("the container is up", || {
            assert!(process.is_running());
            process.output().contains(ready)
        });
        process
    }
}
