//! `weirgate replay` on one core: its speed, and whether its memory follows the lines.

use std::io::{BufWriter, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use testkit::Process;

use crate::machine::{megabytes, on_core, weirgate};
use crate::report::{Better, Report, in_turn};

pub fn measure(report: &mut Report) {
    let binary = weirgate();
    let replay = |log: &NamedTempFile, lines: u32| {
        let start = Instant::now();
        let mut peak = 0.0;
        let mut process = Process::spawn(
            on_core(0, &binary).args(["replay", "--json", "--limit", "30/1m"]).arg(log.path()),
        );
        while process.is_running() {
            peak = megabytes(process.id(), "VmHWM").unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&process.output()).unwrap()["requests"],
            lines
        );
        [f64::from(lines) / start.elapsed().as_secs_f64() / 1e6, peak]
    };
    let long = log(10_000_000);
    let short = log(1_000_000);
    let [[speed, _], memory] =
        in_turn(3, || replay(&long, 10_000_000), || replay(&short, 1_000_000));
    report.add(
        "replay, against a million lines a second",
        Better::Higher("M lines/s"),
        [speed, 1.0],
        1.0,
    );
    report.add(
        "replay's memory at 10 million lines, against 1 million",
        Better::Lower("MiB"),
        memory,
        None,
    );
}

/// Combined lines, 100 a second and up to 3 s out of order, from 10,000 clients of whom few are busy.
fn log(lines: u32) -> NamedTempFile {
    let mut file = BufWriter::new(NamedTempFile::new().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for line in 0..lines {
        let client = Ipv4Addr::from(0x0a00_0000 + (random.f64().powi(4) * 10_000.0) as u32);
        let time =
            jiff::Timestamp::from_second(1_772_712_000 + i64::from(line / 100) - random.i64(0..3))
                .unwrap();
        writeln!(
            file,
            "{client} - - [{}] \"GET /products/{}?page={} HTTP/1.1\" 200 5120 \"https://example.com/\" \
             \"Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\"",
            time.strftime("%d/%b/%Y:%H:%M:%S +0000"),
            random.u32(..5000),
            random.u32(..9),
        )
        .unwrap();
    }
    file.into_inner().unwrap()
}
