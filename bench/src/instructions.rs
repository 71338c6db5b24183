//! Instructions for each request and each check, as callgrind counts them. Unlike times, they are much the
//! same on every processor.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use testkit::program;

use crate::machine::weirgate;
use crate::report::{Better, Report};
use crate::serve::{self, Duel};
use crate::work::COUNTED_CHECKS;
use crate::wrk::{self, Load, Server};

pub fn compare(report: &mut Report) {
    // A refusal may take 1.15 times nginx's instructions.
    let duels = [
        ("a proxied request", serve::ONE_LIMIT, Some(1.0)),
        ("a proxied request under three rules", serve::THREE_RULES, None),
        ("a refused request", serve::REFUSING, Some(1.0 / 1.15)),
    ];
    for (name, duel, target) in duels {
        if report.wants(name) {
            let counts = per_request(&duel);
            report.add(name, Better::Lower("instructions"), counts, target);
        }
    }
    per_check(report);
}

fn callgrind(home: &Path) -> Command {
    let mut command = Command::new(program(&["valgrind"]));
    command.args(["--quiet", "--tool=callgrind"]);
    command.arg(format!("--callgrind-out-file={}/counts.%p", home.display()));
    command
}

/// The instructions in a process's numbered dump.
fn dumped(home: &Path, process: u32, dump: usize) -> f64 {
    let counts = std::fs::read_to_string(home.join(format!("counts.{process}.{dump}"))).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok()).unwrap()
}

fn per_request(duel: &Duel) -> [f64; 2] {
    let home = TempDir::new().unwrap();
    let home = home.path();
    let application = serve::hello(home);
    let launch = |server: &OsStr| {
        let mut command = callgrind(home);
        command.arg(server);
        command
    };
    duel.start(launch, &weirgate(), home, application.port).map(|server| {
        wrk::run(&server, duel.load());
        tell_callgrind(&server, "--zero");
        let requests = wrk::run(&server, Load { seconds: 3, ..duel.load() }).requests;
        tell_callgrind(&server, "--dump");
        dumped(home, server.process.id(), 1) / requests
    })
}

fn tell_callgrind(server: &Server, order: &str) {
    let mut control = Command::new(program(&["callgrind_control"]));
    control.args([order, &server.process.id().to_string()]);
    assert!(control.output().unwrap().status.success());
}

/// Runs the group `work` under callgrind, which dumps its counts after each side of each row.
fn per_check(report: &mut Report) {
    let home = TempDir::new().unwrap();
    let mut command = callgrind(home.path());
    command.args(
        ["zero-before", "dump-after"].map(|at| format!("--{at}=weirgate_bench::work::timed")),
    );
    command.arg(std::env::current_exe().unwrap());
    command.args(["work", "--counted", "--only", &report.only]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let process = child.id();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());

    let table = String::from_utf8(output.stdout).unwrap();
    let names = table.lines().skip(2).filter_map(|row| row.split('|').nth(1));
    for (row, name) in names.enumerate() {
        let Some(name) = name.trim().strip_suffix(", 1 thread") else { continue };
        let counts =
            [1, 2].map(|side| dumped(home.path(), process, 2 * row + side) / COUNTED_CHECKS as f64);
        report.add(format!("a check: {name}"), Better::Lower("instructions"), counts, None);
    }
}
