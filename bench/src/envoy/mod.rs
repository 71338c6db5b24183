//! `weirgate envoy` on one core, against services on tonic.

pub mod load;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use testkit::{Process, free_port, get, program};

use crate::machine::{cpu_seconds, on_core, weirgate};
use crate::report::{Better, Report, in_turn};
use crate::wrk::Server;

pub const LIMITS: &str = "
domain: edge
descriptors:
  - key: remote_address
    rate_limit: { unit: minute, requests_per_unit: 1000000 }
  - key: route
    value: api
    descriptors:
      - key: api_key
        rate_limit: { unit: hour, requests_per_unit: 1000000 }
";
const ROUNDS: usize = 7;

/// Connections, and the calls in flight on each.
const BUSY: [usize; 2] = [4, 16];
const LONE: [usize; 2] = [1, 1];

pub fn compare(report: &mut Report) {
    let binary = weirgate();
    let peer_binary = build_peer();
    let home = TempDir::new().unwrap();
    std::fs::write(home.path().join("edge.yaml"), LIMITS).unwrap();
    let ours = |flags: &str| {
        let [port, json] = [(); 2].map(|()| free_port());
        let words =
            format!("envoy -c . --grpc-listen 127.0.0.1:{port} --listen 127.0.0.1:{json} {flags}");
        let mut command = on_core(0, &binary);
        command
            .args(words.split_whitespace())
            .current_dir(home.path())
            .env("STATE_DIRECTORY", home.path());
        Server { process: Process::serving(&mut command, port), port }
    };
    let peer = |kind: &str| {
        let port = free_port();
        let mut command = on_core(0, &peer_binary);
        Server { process: Process::serving(command.args([&port.to_string(), kind]), port), port }
    };
    let admin = free_port();
    let with_admin = format!("--admin 127.0.0.1:{admin}");
    let redis = free_port();
    let mut command = on_core(1, program(&["redis-server", "valkey-server"]));
    command.args(["--bind", "127.0.0.1", "--save", "", "--port", &redis.to_string()]);
    let _redis = Process::serving(command.current_dir(home.path()), redis);
    let in_redis = format!("{with_admin} --store redis://127.0.0.1:{redis}");

    for (name, flags, kind, shape, target) in [
        ("envoy in memory, against bare tonic", "", "ok", BUSY, Some(0.85)),
        ("envoy in memory with the admin API, against bare tonic", &with_admin, "ok", BUSY, None),
        ("envoy in memory, against limitador", "", "limitador", BUSY, None),
        ("envoy in Redis, against bare tonic", &in_redis, "ok", BUSY, None),
        ("envoy in memory, one call at a time, against bare tonic", "", "ok", LONE, None),
        ("envoy in Redis, one call at a time, against bare tonic", &in_redis, "ok", LONE, None),
    ] {
        if !report.wants(name) {
            continue;
        }
        let servers = [ours(flags), peer(kind)];
        let [rate, tail, cpu] =
            in_turn(ROUNDS, || run(&servers[0], shape), || run(&servers[1], shape));
        report.add(name, Better::Higher("thousand calls/s"), rate, target);
        report.add(format!("{name}: 99th percentile"), Better::Lower("µs"), tail, None);
        report.add(format!("{name}: CPU for a call"), Better::Lower("µs"), cpu, None);
        if flags == in_redis {
            let metrics = get(admin, "/metrics").send().body;
            let is_wanted = |line: &&str| {
                line.contains("store_failures_total{") || line.contains("calls_total{result=\"ok\"")
            };
            metrics.lines().filter(is_wanted).for_each(|line| eprintln!("          {line}"));
        }
    }
}

fn build_peer() -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let build =
        ["build", "--profile=peer", "--quiet", "--bin", "envoy_peer", "--target-dir", "target"];
    assert!(Command::new("cargo").args(build).current_dir(root).status().unwrap().success());
    root.join("target/peer/envoy_peer")
}

/// Thousands of calls a second, their 99th percentile, and the server's CPU time for each.
fn run(server: &Server, [connections, in_flight]: [usize; 2]) -> [f64; 3] {
    let before = cpu_seconds(server.process.id());
    let mut command = on_core(1, std::env::current_exe().unwrap());
    command
        .arg("--call-at")
        .args([server.port.into(), connections, in_flight].map(|n| n.to_string()));
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    let [calls, seconds, tail]: [f64; 3] = serde_json::from_slice(&output.stdout).unwrap();
    [calls / seconds / 1e3, tail, (cpu_seconds(server.process.id()) - before) * 1e6 / calls]
}
