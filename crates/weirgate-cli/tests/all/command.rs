//! Running `weirgate`.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Process, Request, Response, free_port, get, post};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn weirgate(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weirgate"));
    command.args(words.split_whitespace()).env("XDG_STATE_HOME", state_home());
    command
}

/// A folder that does not exist yet, so that no test finds the state of another.
pub fn state_home() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("state/{:x}", fastrand::u64(..)))
}

/// A `serve` command that runs under `ulimit -n`.
pub fn with_fd_limit(limit: u32, flags: &str) -> Command {
    let mut command = Command::new("sh");
    let script = format!("ulimit -n {limit} && exec \"$0\" serve {flags}");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_weirgate")]);
    command
}

pub fn command_of(program: &str, words: &str) -> Command {
    let mut command = Command::new(testkit::program(&[program]));
    command.args(words.split_whitespace());
    command
}

pub struct Finished {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

/// Creates a temporary folder with these files.
pub fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

/// Runs `weirgate check` on `rules`, in a folder that also has `files`.
pub fn check(rules: &str, files: &[(&str, &[u8])], arguments: &[&str]) -> Finished {
    let folder = folder(&[files, &[("rules.toml", rules.as_bytes())]].concat());
    finish(weirgate("check rules.toml").args(arguments).current_dir(folder.path()))
}

pub struct Server {
    pub process: Process,
    pub port: u16,
    pub admin: u16,
    pub folder: TempDir,
    command: Command,
}

impl Server {
    pub fn start(flags: &str) -> Self {
        Self::run(weirgate(&format!("serve {flags}")), folder(&[]))
    }

    /// Starts `serve` with `rules` as its `rules.toml`.
    pub fn with_rules(rules: &str, flags: &str) -> Self {
        Self::with_files(rules, flags, &[])
    }

    pub fn with_files(rules: &str, flags: &str, files: &[(&str, &[u8])]) -> Self {
        let files = [files, &[("rules.toml", rules.as_bytes())]].concat();
        Self::run(weirgate(&format!("serve --config rules.toml {flags}")), folder(&files))
    }

    pub fn run(command: Command, folder: TempDir) -> Self {
        let mut server = Self::spawn(command, folder);
        server.await_start();
        server
    }

    /// Kills the server if it is running, and starts it again with the same command.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.await_start();
    }

    fn await_start(&mut self) {
        testkit::eventually("the server listens", || {
            !self.process.is_running() || self.process.output().contains("listening")
        });
        assert!(self.process.is_running());
    }

    /// Starts the server without waiting until it listens.
    pub fn spawn(mut command: Command, folder: TempDir) -> Self {
        let (port, admin) = (free_port(), free_port());
        command
            .env("WEIRGATE_LISTEN", format!("127.0.0.1:{port}"))
            .env("WEIRGATE_ADMIN", format!("127.0.0.1:{admin}"))
            .env("STATE_DIRECTORY", folder.path());
        let process = Process::spawn(command.current_dir(folder.path()));
        Self { process, port, admin, folder, command }
    }

    /// Rewrites `rules.toml` and waits for the reload.
    pub fn reload(&self, rules: &str) {
        self.rewrite("rules.toml", rules);
    }

    /// Rewrites a watched file and waits for the reload.
    pub fn rewrite(&self, name: &str, text: &str) {
        let reloads = || self.metric(r#"reloads_total{result="ok"}"#);
        let before = reloads();
        std::fs::write(self.folder.path().join(name), text).unwrap();
        testkit::eventually("the file is read", || reloads() > before);
    }

    pub fn get(&self, target: &str) -> Request {
        get(self.port, target)
    }

    /// Connects from the address `from`, and sends nothing.
    pub fn connect(&self, from: &str) -> TcpStream {
        self.get("/").from(from).connect()
    }

    pub fn call(&self, route: &str, body: Value) -> Response {
        post(self.admin, route, "application/json", body).send()
    }

    /// What `key` has used of the first quota of `rule`.
    pub fn used(&self, rule: &str, key: impl Into<Value>) -> u64 {
        let response = self.call("/v1/peek", json!({"rule": rule, "key": key.into()})).json();
        response["quotas"][0]["used"].as_u64().unwrap_or_else(|| panic!("{response}"))
    }

    /// The server's peak resident memory.
    #[cfg(target_os = "linux")]
    pub fn peak_kib(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// The value of a metric, named with its labels and without the prefix.
    pub fn metric(&self, name: &str) -> f64 {
        let (all, start) = (get(self.admin, "/metrics").send().body, format!("weirgate_{name} "));
        all.lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
            .unwrap_or_else(|| panic!("no {name} in {all}"))
    }
}

/// The flags for a shared store, with a timeout that a busy machine does not reach.
pub fn store_flags(url: &str) -> String {
    format!("--store {url} --store-timeout 30s")
}
