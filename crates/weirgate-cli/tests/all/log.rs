//! The log, when nothing reads standard error.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use testkit::{eventually, get};

use crate::command::*;

/// Starts `serve` with a full pipe as its standard error, and also returns the pipe.
pub fn with_full_pipe(rules: &str, flags: &str) -> (Server, File) {
    let folder = folder(&[("rules.toml", rules.as_bytes())]);
    let path = folder.path().join("log");
    assert!(command_of("mkfifo", "").arg(&path).status().unwrap().success());
    let mut pipe = OpenOptions::new().read(true).write(true).open(&path).unwrap();
    pipe.write_all(&[b'\n'; 64 << 10]).unwrap();

    let mut command = Command::new("sh");
    let script = format!("exec \"$0\" serve --config rules.toml {flags} 2>log");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_weirgate")]);
    let server = Server::spawn(command, folder);
    eventually("it listens", || TcpStream::connect(("127.0.0.1", server.admin)).is_ok());
    (server, pipe)
}

#[test]
fn serving_goes_on_and_dropped_lines_are_counted() {
    let (mut server, pipe) = with_full_pipe("[[rule]]\nname = 'api'\nlimit = '1/1h'", "");
    let reset = serde_json::json!({"rule": "api", "key": "127.0.0.1"});
    // Each reset logs a line.
    let has_overflowed = (0..20).any(|_| {
        for _ in 0..200 {
            assert_eq!(server.get("/").status(), 200);
            assert_eq!(server.call("/v1/reset", reset.clone()).status, 200);
        }
        server.metric("log_lines_dropped_total") > 0.0
    });
    assert!(has_overflowed);
    assert_eq!(get(server.admin, "/healthz").status(), 200);
    let dropped = server.metric("log_lines_dropped_total");
    assert!((1.0..=200.0).contains(&dropped), "{dropped}");

    let told = format!("dropped {dropped} lines of this log");
    assert!(BufReader::new(&pipe).lines().any(|line| line.unwrap().contains(&told)));

    (&pipe).write_all(&[b'\n'; 60 << 10]).unwrap();
    for _ in 0..100 {
        server.get("/").status();
        server.call("/v1/reset", reset.clone());
    }
    server.process.signal("TERM");
    assert!(server.process.wait().success());
}
