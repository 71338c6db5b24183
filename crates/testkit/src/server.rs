use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use crate::{Certificates, Process, eventually, free_port, program};

/// One Redis or Valkey server.
pub struct Redis {
    pub port: u16,
    pub process: Process,
    command: Command,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::on(free_port(), "")
    }

    /// `settings` are lines of a configuration file.
    pub fn on(port: u16, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("server.conf");
        let mut command = Command::new(program(&["redis-server", "valkey-server"]));
        command.arg(&file).current_dir(folder.path());
        let role = if settings.starts_with("sentinel") {
            command.arg("--sentinel");
            ""
        } else {
            "save \"\"\nrepl-diskless-sync-delay 0"
        };
        std::fs::write(
            &file,
            format!("bind 127.0.0.1\nport {port}\nloglevel warning\n{role}\n{settings}\n"),
        )
        .unwrap();
        Self { port, process: start_and_ping(&mut command, port), command, _folder: folder }
    }

    /// Starts a server with TLS, and also returns its TLS port.
    pub fn with_tls(certificates: &Certificates) -> (Self, u16) {
        Self::with_tls_and(certificates, "")
    }

    pub(crate) fn with_tls_and(certificates: &Certificates, settings: &str) -> (Self, u16) {
        let port = free_port();
        let files = certificates.settings();
        let settings = format!("tls-port {port}\ntls-auth-clients no\n{files}\n{settings}");
        (Self::on(free_port(), &settings), port)
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Kills the server if it runs, and starts it again with only the data of its last `SAVE`.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = start_and_ping(&mut self.command, self.port);
    }

    pub fn try_query<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::Cmd::new().arg(words).query(&mut connection)
    }

    /// Sends a command whose words are separated by spaces.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_query(line.split(' ').collect::<Vec<_>>()).expect(line)
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.query(line)
    }

    /// The rest of the line of `INFO` that starts with `name`.
    pub fn info(&self, name: &str) -> String {
        let info: String = self.query("INFO everything");
        let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().to_owned()
    }

    /// The number of `EVALSHA` calls so far.
    pub fn script_calls(&self) -> u64 {
        let stats = self.info("cmdstat_evalsha");
        stats.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }
}

/// Starts the server and waits for its reply to `PING`, since an open port does not prove that the
/// server is ready.
fn start_and_ping(command: &mut Command, port: u16) -> Process {
    let process = Process::serving(command, port);
    let ping = || {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.write_all(b"PING\r\n")?;
        stream.read_exact(&mut [0])
    };
    eventually("the server responds", || ping().is_ok());
    process
}
