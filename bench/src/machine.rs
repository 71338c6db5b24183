//! Processes, as Linux reports on them.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Builds the command as `cargo install` does. `BENCH_BINARY` names one that is built already.
pub fn weirgate() -> PathBuf {
    if let Some(binary) = std::env::var_os("BENCH_BINARY") {
        return binary.into();
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let build = ["build", "--release", "--quiet", "--bin", "weirgate", "--target-dir", "target"];
    assert!(Command::new("cargo").args(build).current_dir(&root).status().unwrap().success());
    root.join("target/release/weirgate")
}

/// A command that runs on the first (0) or second (1) of the cores that we may use.
pub fn on_core(core: usize, program: impl AsRef<OsStr>) -> Command {
    on_cores(core..core + 1, program)
}

pub fn on_cores(wanted: Range<usize>, program: impl AsRef<OsStr>) -> Command {
    let allowed = status(std::process::id(), "Cpus_allowed_list").unwrap();
    let cores = allowed.split(',').flat_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    });
    let cores: Vec<String> = cores.map(|core| core.to_string()).collect();
    let mut command = Command::new("taskset");
    command.args(["-c", &cores.get(wanted).expect("two cores").join(",")]).arg(program);
    command
}

fn status(process: u32, name: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().nth(1)?.into())
}

/// `VmRSS` for now, or `VmHWM` for the most so far.
pub fn megabytes(process: u32, name: &str) -> Option<f64> {
    Some(status(process, name)?.parse::<f64>().ok()? / 1024.0)
}

pub fn descriptors(process: u32) -> usize {
    std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().count()
}

/// The process's CPU time, including that of its children, which are nginx's workers.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    let own = fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0);
    let children =
        std::fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap();
    own.chain(children.split_whitespace().map(|child| cpu_seconds(child.parse().unwrap()))).sum()
}
