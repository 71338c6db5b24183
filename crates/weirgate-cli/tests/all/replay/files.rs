//! Log files in their various encodings, and lines that are out of order.

use std::io::Write;

use super::*;

#[test]
fn files_are_merged_in_any_order_and_however_they_were_saved() {
    let (even, odd) =
        (gets("192.0.2.1", (0..900).step_by(2)), gets("192.0.2.1", (1..900).step_by(2)));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(odd.as_bytes()).unwrap();
    let (gzip, windows) =
        (gzip.finish().unwrap(), format!("\u{feff}{}", even.replace('\n', "\r\n\r\n")));
    let files = [("a", windows.as_bytes()), ("b", &gzip), ("cut", &gzip[..gzip.len() / 2])];
    let merged = report("--limit 30/1m a b", &files);
    assert_eq!(totals(&merged), [900, 450, 450, 0, 1]);
    assert_eq!(merged, report("--limit 30/1m b a", &files));

    let home = folder(&files);
    let piped = finish(
        weirgate("replay --json --limit 30/1m a -")
            .current_dir(home.path())
            .stdin(std::fs::File::open(home.path().join("b")).unwrap()),
    );
    assert_eq!(serde_json::from_str::<Value>(&piped.out).unwrap()["rules"], merged["rules"]);
    assert_contains!(
        run("--limit 30/1m log", &[("log", odd.replace('\n', "\r").as_bytes())]).err,
        "CR alone"
    );
    assert_contains!(run("--limit 30/1m cut", &files).err, "cannot read cut");
}

#[test]
fn truncation_utf16_bzip2_and_an_empty_second_file_do_not_change_the_report() {
    let log = gets("192.0.2.1", 0..5);
    let truncated = "\0".repeat(3 << 20) + &log;
    let utf16: Vec<u8> =
        format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = of_log("--limit 2/1m", &log);
    assert_eq!(totals(&clean), [5, 2, 3, 0, 1]);
    let bzip2 = |part: &str| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(part.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let two_streams = [bzip2(&log[..100]), bzip2(&log[100..])].concat();
    for saved in [truncated.as_bytes(), &utf16, &two_streams, log.trim_end().as_bytes()] {
        assert_eq!(report("--limit 2/1m log new", &[("log", saved), ("new", b"")]), clean);
    }
    assert_contains!(run("--limit 2/1m new", &[("new", b"")]).err, "new has no request in it");
}

/// Each of 100 clients sends a request every 10 s.
fn steady(lines: std::ops::Range<u32>) -> String {
    lines.map(|n| gets(&format!("192.0.2.{}", n % 100), [n / 10])).collect()
}

#[test]
fn one_line_with_a_wrong_date_changes_nothing_else() {
    for (year, late_lines) in [("2036", 0), ("2016", 1)] {
        let stray = gets("198.51.100.1", [0]).replace("2026", year);
        let report =
            of_log("--limit 7/1m", &(steady(0..25_000) + &stray + &steady(25_000..50_000)));
        assert_eq!(totals(&report), [50_001, 50_001, 0, 0, 101]);
        assert_eq!(report["late_lines"], late_lines);
        assert_eq!(report["timeline"]["step_s"], 60);
        assert_contains!(warnings(&report), "1 ");
    }
}

#[test]
fn lines_are_sorted_and_ties_keep_the_order_of_the_file() {
    let sorted = of_log("--limit 1/1m", &gets("192.0.2.1", [4000, 0, 100]));
    assert_eq!([&sorted["refused"], &sorted["late_lines"]], [0, 0]);

    let tie = line("192.0.2.1", 5, "GET /first HTTP/1.1", 200)
        + &line("192.0.2.9", 1, "-", 400)
        + &line("192.0.2.1", 5, "GET /second HTTP/1.1", 200);
    assert_eq!(of_log("--limit 1/1m", &tie)["rules"][0]["top_paths"][0]["path"], "/second");
}

#[test]
fn files_that_were_joined_newest_first_cause_no_refusals() {
    let report = of_log("--limit 7/1m", &(steady(25_000..50_000) + &steady(0..25_000)));
    assert_eq!(totals(&report), [50_000, 50_000, 0, 0, 100]);
    assert_contains!(warnings(&report), "goes back in time", "log:25001");
}

#[test]
fn too_many_clients_are_an_error_that_names_the_cap() {
    let log = steady(0..200);
    assert_eq!(of_log("--limit 7/1m --max-clients 100", &log)["clients"], 100);
    let run = run("--limit 7/1m --max-clients 99 log", &[("log", log.as_bytes())]);
    assert_eq!(run.code, 2);
    assert_contains!(run.err, "more than 99 clients", "--max-clients");
}
