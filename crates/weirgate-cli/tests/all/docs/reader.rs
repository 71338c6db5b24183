//! Follows a page as its reader would: saves its files, starts its servers, and runs its commands.
//!
//! | A block of | Is |
//! |---|---|
//! | `sh` | run line by line. A server keeps running, and replaces any that has its port |
//! | `console` | run, and must print what it shows. `…` stands for any text |
//! | a file whose first line is a comment with its name | saved |
//! | other `toml` | validated as a rules file |

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use testkit::{Process, eventually, free_port, get, program};

use crate::command::*;

/// The ports in the pages, each of which becomes a free one.
const PORTS: [u16; 7] = [3000, 6379, 8000, 8080, 8081, 9090, 9091];

/// How the commands start that run until they are stopped, with the port of each unless it has `--listen`.
const SERVERS: [(&str, u16); 6] = [
    ("weirgate serve", 8080),
    ("weirgate envoy", 8080),
    ("python3 -m http.server", 3000),
    ("python3 app.py", 3000),
    ("python3 model.py", 8000),
    ("redis-server", 6379),
];

/// These build or test the project. `scripts/check-release` runs those that install it.
const BUILDS: [&str; 3] = ["cargo install", "pip install", "./scripts/test"];

pub struct Reader {
    folder: TempDir,
    ports: BTreeMap<u16, u16>,
    /// Replacements in commands and files, such as a real server's URL for the page's example.
    changes: Vec<(String, String)>,
    /// The shell functions and variables so far.
    definitions: String,
    /// By the port in the page.
    servers: BTreeMap<u16, Process>,
    in_background: Vec<Process>,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            folder: folder(&[]),
            ports: PORTS.map(|port| (port, free_port())).into(),
            changes: vec![("localhost".into(), "127.0.0.1".into())],
            definitions: String::new(),
            servers: BTreeMap::new(),
            in_background: Vec::new(),
        }
    }

    pub fn replacing(mut self, text: &str, with: impl Into<String>) -> Self {
        self.changes.insert(0, (text.into(), with.into()));
        self
    }

    pub fn with_file(self, name: &str, content: &str) -> Self {
        self.save(name, content);
        self
    }

    pub fn port(&self, in_page: u16) -> u16 {
        self.ports[&in_page]
    }

    pub fn server(&self, port_in_page: u16) -> &Process {
        &self.servers[&port_in_page]
    }

    pub fn follow(mut self, page: &str) -> Self {
        for block in page.split("```").skip(1).step_by(2) {
            let (language, text) = block.split_once('\n').unwrap();
            match (language, file_name(text)) {
                (_, Some(name)) => self.save(name, text),
                ("sh", _) => text.lines().for_each(|line| _ = self.run(line)),
                ("console", _) => self.follow_console(text),
                ("toml", _) if !text.starts_with("[dependencies]") => {
                    self.save("example.toml", text);
                    self.run("weirgate check example.toml --upstream http://127.0.0.1:3000");
                }
                _ => {}
            }
        }
        self
    }

    fn follow_console(&mut self, text: &str) {
        for step in text.strip_prefix("$ ").unwrap().split("\n$ ") {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let printed = words(&self.run(command));
            let mut rest = &*printed;
            for part in shown.split('…').map(words) {
                let found = rest.split_once(&part);
                (_, rest) = found.unwrap_or_else(|| panic!("{command}: no {part:?} in {printed}"));
            }
        }
    }

    /// Returns what the command has printed, if it ends by itself.
    fn run(&mut self, line: &str) -> String {
        let line = &line.replace("cargo run --", "weirgate");
        let server = SERVERS.iter().find(|(start, _)| line.starts_with(start));
        if let Some(&(_, usual_port)) = server {
            let port =
                if line.contains("--listen") { port_after(line, "--listen") } else { usual_port };
            self.start(line, port);
        } else if let Some(line) = line.strip_suffix(" &") {
            self.in_background.push(Process::spawn(&mut self.shell(&format!("exec {line}"))));
        } else if line.split(' ').next().is_some_and(|word| word.contains(['=', '('])) {
            self.definitions += &format!("{line}\n");
        } else if !BUILDS.iter().any(|start| line.starts_with(start)) {
            let run = finish(&mut self.shell(line));
            assert_eq!(run.code, 0, "{line}: {}{}", run.out, run.err);
            self.let_instances_agree();
            return run.out;
        }
        String::new()
    }

    fn start(&mut self, line: &str, port: u16) {
        if let Some(mut earlier) = self.servers.remove(&port) {
            earlier.signal("INT");
            earlier.wait();
        }
        let server = Process::serving(&mut self.shell(&format!("exec {line}")), self.port(port));
        if line.starts_with("weirgate") {
            server.await_output("listening");
        }
        self.servers.insert(port, server);
    }

    /// A reader types more slowly than instances write their usage and tell each other of changes.
    fn let_instances_agree(&self) {
        for admin in [9090, 9091].map(|port| self.port(port)) {
            if TcpStream::connect(("127.0.0.1", admin)).is_ok() {
                eventually("the instance responds", || get(admin, "/v1/usage").status() < 500);
            }
        }
    }

    fn shell(&self, line: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_weirgate")).parent().unwrap();
        let redis = program(&["redis-server", "valkey-server"]);
        let line = line.replace("redis-server", redis.to_str().unwrap());
        let mut shell = Command::new("bash");
        shell.args(["-c", &self.adapt(&(self.definitions.clone() + &line))]);
        shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        shell.env("WEIRGATE_LISTEN", self.adapt("127.0.0.1:8080"));
        shell.env("WEIRGATE_GRPC_LISTEN", self.adapt("127.0.0.1:8081"));
        shell.env("XDG_STATE_HOME", self.folder.path()).env("no_proxy", "*");
        shell.current_dir(self.folder.path());
        shell
    }

    fn save(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, self.adapt(text)).unwrap();
    }

    fn adapt(&self, text: &str) -> String {
        let text =
            self.changes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
        let numbers = text.split_inclusive(|character: char| !character.is_ascii_digit());
        let adapted = numbers.map(|piece| {
            let digits = piece.trim_end_matches(|character: char| !character.is_ascii_digit());
            let port = digits.parse().ok().and_then(|number| self.ports.get(&number));
            port.map_or(piece.into(), |port| format!("{port}{}", &piece[digits.len()..]))
        });
        adapted.collect()
    }
}

fn file_name(block: &str) -> Option<&str> {
    let name = block.lines().next()?.strip_prefix("# ")?;
    (name.contains('.') && !name.contains(' ')).then_some(name)
}

fn port_after(line: &str, flag: &str) -> u16 {
    let address = line.split(' ').skip_while(|word| *word != flag).nth(1).unwrap();
    address.rsplit(':').next().unwrap().parse().unwrap()
}

/// Line ends and the widths of columns do not matter.
fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
