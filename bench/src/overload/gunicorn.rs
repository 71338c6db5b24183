//! `weirgate serve --upstream`, with nothing else, in front of gunicorn with four sync workers.

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use testkit::crowd::{self, Crowd, Exchange, share_served};
use testkit::{Process, free_port, program};

use super::sides::serve;
use super::{ALLOWANCE, ENDLESS};
use crate::report::Report;
use crate::wrk::Server;

const MIXED: &[(&str, f64)] = &[("/asset", 0.5), ("/page", 0.4), ("/search", 0.1)];
const HOG: Range<f64> = 20.0..45.0;
const SWARM: Range<f64> = 45.0..70.0;
const PHASES: [(&str, Range<f64>); 5] = [
    ("calm", 0.0..HOG.start),
    ("the first 5 s of a hog", HOG.start..HOG.start + ALLOWANCE),
    ("the rest of it", HOG.start + ALLOWANCE..HOG.end),
    ("then a swarm", SWARM),
    ("from 2 s after the flood", SWARM.end + 2.0..SWARM.end + 12.0),
];

pub fn measure(report: &mut Report, binary: &Path) {
    for (name, paths) in [
        ("gunicorn, flooded with its usual pages", MIXED),
        ("gunicorn, flooded with its costliest page", &[("/search", 1.0)]),
    ] {
        if report.wants(name) {
            report.note(format!("{name}:\n{}", play(binary, paths)));
        }
    }
}

fn play(binary: &Path, paths: &'static [(&'static str, f64)]) -> String {
    let port = free_port();
    let mut command = Command::new(program(&["gunicorn"]));
    command.args(["--workers", "4", "--bind", &format!("127.0.0.1:{port}"), "shop:application"]);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/overload"));
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    let _gunicorn = Server { process: Process::serving(&mut command, port), port };
    let front = serve(binary, port, "", None);

    let during = 0.0..PHASES[4].1.end;
    let browsing =
        Crowd { network: 1, addresses: 20, rate: 20.0, during, paths: MIXED, patience: 10.0 };
    let hog = Crowd { network: 2, addresses: 1, rate: 400.0, during: HOG, paths, ..browsing };
    let swarm = Crowd { network: 16, addresses: ENDLESS, during: SWARM, ..hog };
    let [browsing, ..] = crowd::run(front.port, [browsing, hog, swarm]);

    let usual = p95(&browsing, &PHASES[0].1);
    let line = |(name, during): &(&str, Range<f64>)| {
        let (served, p95) = (100.0 * share_served(&browsing, during), p95(&browsing, during));
        let (millis, ratio) = (1000.0 * p95, p95 / usual);
        format!("- {name}: {served:.1}% served, 95th percentile {millis:.0} ms ({ratio:.2}x)\n")
    };
    PHASES.iter().map(line).collect()
}

/// A request that was not served counts as the slowest.
fn p95(exchanges: &[Exchange], during: &Range<f64>) -> f64 {
    let sent = exchanges.iter().filter(|it| during.contains(&it.sent));
    let mut times =
        Vec::from_iter(sent.map(|it| if it.is_served() { it.took } else { f64::INFINITY }));
    times.sort_by(f64::total_cmp);
    times[times.len() * 95 / 100]
}
