//! `serve` with a state file, stopped and killed.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;
use testkit::{assert_contains, eventually, get};

use crate::admin::{call, call_failing};
use crate::command::*;

fn flags(home: &Path) -> String {
    let file = home.join("state");
    format!("--limit 100000000/1d --key header:X-Key --state-file {}", file.display())
}

fn used(server: &Server) -> u64 {
    let response = call(server, "/v1/peek", json!({"rule": "default", "key": "acme"}));
    response["quotas"][0]["used"].as_u64().unwrap()
}

fn charge<const N: usize>(server: &Server) {
    assert_eq!(server.get("/").header("X-Key", "acme").statuses(), [200; N]);
}

#[test]
fn a_signal_loses_nothing() {
    let home = folder(&[]);
    for round in 0..3 {
        let mut server = Server::start(&flags(home.path()));
        assert_eq!(used(&server), 5 * round);
        charge::<5>(&server);
        server.process.signal("TERM");
        assert!(server.process.wait().success());
    }
}

#[test]
fn a_receipt_is_not_settled_again_after_a_restart() {
    let home = folder(&[]);
    let mut server = Server::start(&flags(home.path()));
    let reserve = json!({"rule": "default", "key": "acme", "cost": 5, "reserve": true});
    let settlement = json!({"receipt": call(&server, "/v1/check", reserve)["receipt"], "cost": 8});
    call(&server, "/v1/settle", settlement.clone());
    server.process.signal("TERM");
    server.process.wait();

    let server = Server::start(&flags(home.path()));
    assert_contains!(call_failing(&server, "/v1/settle", settlement).1, "before a restart");
    assert_eq!(used(&server), 8);
}

#[test]
fn a_missing_folder_is_named_by_check_and_by_serve() {
    let home =
        folder(&[("rules.toml", b"state_file = 'gone/state'\n[[rule]]\nname='a'\nlimit='1/s'")]);
    for command in ["check rules.toml --connect", "serve --listen 127.0.0.1:0 -c rules.toml"] {
        let run = finish(weirgate(command).current_dir(home.path()));
        assert_contains!(run.out + &run.err, "its folder does not exist");
        assert_eq!(run.code, 1);
    }
}

/// Sends requests of `acme` and of new keys until the server is gone, and counts those of `acme`.
fn load(port: u16, round: u32, responses: &AtomicU64) -> std::io::Result<()> {
    for serial in 0..100_000 {
        for key in [format!("{round}-{serial}"), "acme".into()] {
            let mut stream = TcpStream::connect(("127.0.0.1", port))?;
            write!(stream, "GET / HTTP/1.0\r\nX-Key: {key}\r\n\r\n")?;
            stream.read_exact(&mut [0])?;
        }
        responses.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// In most rounds, a confirmed admin call marks what must have been saved. The others wait for
/// twice the documented save interval, to allow for a busy machine.
#[test]
fn twenty_kills_under_load_leave_a_file_that_opens_and_has_what_was_promised() {
    let home = folder(&[]);
    let mut promised = 0..=0;
    for round in 0..=20_u32 {
        let mut server = Server::start(&flags(home.path()));
        let responses = AtomicU64::new(used(&server));
        assert!(promised.contains(&responses.load(SeqCst)), "{responses:?} is not in {promised:?}");
        assert_eq!(server.metric("overrides"), f64::from(round));

        let port = server.port;
        let saved = std::thread::scope(|scope| {
            scope.spawn(|| load(port, round, &responses));
            eventually("there is load", || responses.load(SeqCst) > promised.end() + 5);
            let mut saved = responses.load(SeqCst);
            call(
                &server,
                "/v1/overrides",
                json!({"rule": "default", "key": round, "limit": "1/1s"}),
            );
            if round % 10 == 0 {
                eventually("there is more", || responses.load(SeqCst) > saved + 50);
                saved = responses.load(SeqCst);
                std::thread::sleep(Duration::from_secs(2));
            }
            std::thread::sleep(Duration::from_millis(u64::from(round) * 23));
            server.process.kill();
            saved
        });
        promised = saved..=responses.load(SeqCst) + 1;
    }
}

#[test]
fn a_file_that_cannot_be_used_stops_the_start_and_is_left_as_it_is() {
    let home = folder(&[]);
    let file = home.path().join("state");
    let refused = |cause| {
        let before = std::fs::read(&file).unwrap();
        let run =
            finish(&mut weirgate(&format!("serve --listen 127.0.0.1:0 {}", flags(home.path()))));
        assert_contains!(run.err, "cannot use the state file", cause);
        assert!(run.code != 0 && std::fs::read(&file).unwrap() == before);
    };
    let mut first = Server::start(&flags(home.path()));
    refused("another process has it open");
    first.process.kill();

    let whole = std::fs::read(&file).unwrap();
    for bytes in [&whole[..whole.len() / 2], b"limit = '5/1m'\n"] {
        std::fs::write(&file, bytes).unwrap();
        refused("damaged, or is not a state file");
    }
}

/// A limit on the size of files makes writes fail as a full disk does, and needs no rights.
#[cfg(target_os = "linux")]
#[test]
fn on_a_full_disk_limits_go_on_and_the_failure_shows() {
    let home = folder(&[]);
    // Through a pipe, since the limit would hold for the log too.
    let script = format!("exec \"$0\" serve {} > >(cat) 2>&1", flags(home.path()));
    let mut command = command_of("bash", "-c");
    command.args([&script, env!("CARGO_BIN_EXE_weirgate")]);
    let mut server = Server::run(command, folder(&[]));
    let limit_files = |size| {
        let words = format!("--pid {} --fsize={size}:", server.process.id());
        assert_eq!(finish(&mut command_of("prlimit", &words)).code, 0);
    };

    limit_files("1");
    charge::<3>(&server);
    server.process.await_output("the state file cannot be written");
    charge::<3>(&server);
    assert_eq!((used(&server), server.metric("state_file_up")), (6, 0.0));
    assert_contains!(get(server.admin, "/v1/status").send().body, "cannot be written");
    let (status, detail) =
        call_failing(&server, "/v1/bans", json!({"rule": "default", "key": "a", "ttl": "1h"}));
    assert_eq!(status, 503);
    assert_contains!(detail, "only until a restart");

    let second =
        finish(&mut weirgate(&format!("serve --listen 127.0.0.1:0 {}", flags(home.path()))));
    assert_contains!(second.err, "another process has it open");

    limit_files("unlimited");
    eventually("it has recovered", || server.metric("state_file_up") == 1.0);
    server.process.kill();
    assert_eq!(used(&Server::start(&flags(home.path()))), 6);
}

/// Starts the server under `prlimit`, with its output in a pipe.
#[cfg(target_os = "linux")]
fn limited(limit: &str, flags: &str) -> std::process::Command {
    let script = format!("exec prlimit {limit} \"$0\" serve {flags} > >(cat) 2>&1");
    let mut command = command_of("bash", "-c");
    command.args([&script, env!("CARGO_BIN_EXE_weirgate")]);
    command
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_is_full_when_the_file_is_first_made_leaves_nothing_in_the_way() {
    for size in [0, 100, 2048, 5000] {
        let home = folder(&[]);
        let listening = format!("--listen 127.0.0.1:0 {}", flags(home.path()));
        let run = finish(&mut limited(&format!("--fsize={size}"), &listening));
        assert_contains!(run.out, "cannot use the state file", "too large");
        assert_eq!(run.code, 1);
        charge::<1>(&Server::start(&flags(home.path())));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_access_log_that_reaches_the_limit_on_files_stops_nothing() {
    let flags = "--limit 999/1h --state-file none --access-log access.log";
    let mut server = Server::run(limited("--fsize=2048", flags), folder(&[]));
    let log = server.folder.path().join("access.log");
    eventually("the log is full", || {
        server.get("/").status() == 200 && log.metadata().unwrap().len() == 2048
    });
    eventually("lines are dropped", || {
        server.get("/").status() == 200 && server.metric("access_log_lines_dropped_total") > 0.0
    });
    assert!(server.process.is_running());
}

/// Each round kills the server a little later after the file appears.
#[test]
fn a_kill_while_the_file_is_first_made_leaves_nothing_in_the_way() {
    for round in 0..12 {
        let home = folder(&[]);
        let mut server =
            Server::spawn(weirgate(&format!("serve {}", flags(home.path()))), folder(&[]));
        while !home.path().join("state").exists() && server.process.is_running() {
            std::thread::yield_now();
        }
        std::thread::sleep(Duration::from_micros(200 * round * round));
        server.restart();
        charge::<1>(&server);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_huge_file_that_only_starts_like_one_is_refused_in_little_memory() {
    let home = folder(&[]);
    drop(Server::start(&flags(home.path())));
    let path = home.path().join("state");
    let whole = std::fs::read(&path).unwrap();
    for start in [4, 9, 100, 512] {
        let mut file = std::fs::File::create(&path).unwrap();
        file.write_all(&whole[..start]).and_then(|()| file.set_len(1500 << 20)).unwrap();
        let listening = format!("--listen 127.0.0.1:0 {}", flags(home.path()));
        let run = finish(&mut limited("--data=1000000000", &listening));
        assert_contains!(run.out, "damaged, or is not a state file");
        assert_eq!(run.code, 1);
    }
}
