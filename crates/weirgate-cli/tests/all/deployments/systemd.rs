//! The unit's commands, with a test socket as `NOTIFY_SOCKET`.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use testkit::{TIMEOUT, assert_contains};

use super::container::{Container, Spec};
use super::succeed;
use crate::command::*;
use crate::recipes::deployed;

#[test]
fn the_unit_is_valid_and_reports_readiness_and_reloads() {
    let home = folder(&[]);
    let path = home.path().to_owned();
    let write_rules = |limit| {
        std::fs::write(
            path.join("weirgate.toml"),
            format!("[[rule]]\nname = 'a'\nlimit = '{limit}'"),
        )
        .unwrap();
    };
    write_rules("1/1h");
    let unit = deployed("weirgate.service")
        .replace("/usr/local/bin/weirgate", env!("CARGO_BIN_EXE_weirgate"))
        .replace("/etc/weirgate", path.to_str().unwrap());
    std::fs::write(path.join("weirgate.service"), &unit).unwrap();
    assert_eq!(
        succeed(command_of("systemd-analyze", "verify").arg(path.join("weirgate.service"))),
        ""
    );

    let commands = |key: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(key));
    let shell = |line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {line}")]);
        command
    };
    let socket = UnixDatagram::bind(path.join("notify")).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let next = || {
        let mut message = [0; 200];
        let length = socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut start = shell(commands("ExecStart=").next().unwrap());
    start.env("NOTIFY_SOCKET", path.join("notify"));
    let mut server = Server::spawn(start, home);
    assert_eq!(next(), "READY=1\n");
    assert_eq!(server.get("/").statuses(), [200, 429]);

    let pid = server.process.id().to_string();
    let reload =
        || commands("ExecReload=").all(|line| finish(shell(line).env("MAINPID", &pid)).code == 0);
    write_rules("2/fortnight");
    assert!(!reload());
    write_rules("2/1h");
    assert!(reload());
    assert_contains!(next(), "RELOADING=1\nMONOTONIC_USEC=");
    assert_eq!(next(), "READY=1\n");
    assert_eq!(server.get("/").statuses(), [200, 429]);

    server.process.signal("TERM");
    assert_eq!(next(), "STOPPING=1\n");
    assert!(server.process.wait().success());
}

#[test]
fn the_service_keeps_its_state_in_its_state_directory() {
    let unit = deployed("weirgate.service");
    let value = |key| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let state = format!("/var/lib/{}", value("StateDirectory="));
    let rules =
        "listen = '127.0.0.1:8080'\nadmin = '127.0.0.1:9090'\n[[rule]]\nname = 'a'\nlimit = '9/1m'";
    let mut service = Container::start(Spec {
        command: value("ExecStart=").split(' ').map(String::from).collect(),
        env: vec![("STATE_DIRECTORY".into(), state.clone())],
        files: vec![("/etc/weirgate/weirgate.toml".into(), rules.into())],
        volumes: vec![state],
    });
    service.ban("a");
    service.replace();
    service.assert_banned();
}
