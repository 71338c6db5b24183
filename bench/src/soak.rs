//! Keeps `serve` under load from a million new clients a minute, through reloads and Redis restarts.
//! One instance counts in memory and another in Redis, and each sees every client.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use testkit::{Process, Redis, free_port};

use crate::machine::{megabytes, weirgate};

const CONNECTIONS: u32 = 32;
const A_MINUTE: u32 = 1_000_000;

pub fn run(minutes: u64) {
    let binary = weirgate();
    let home = TempDir::new().unwrap();
    let mut redis = Redis::start();
    let application = crate::serve::hello(home.path());
    let rules = home.path().join("rules.toml");
    let write_rules = |limit| {
        let text = format!(
            "[[rule]]\nname = 'each'\nlimit = '{limit}/1h'\n[[rule]]\nname = 'noisy'\npath = '/noisy'\nkey = 'global'\nlimit = '100/1s'"
        );
        std::fs::write(&rules, text).unwrap();
    };
    write_rules(5);
    // The Redis instance holds only the clients that came during outages, so it needs a low cap to reach it.
    let stores = [("memory".into(), 1_000_000), (redis.url(), 50_000)];
    let mut servers = stores.map(|(store, max_keys)| {
        let port = free_port();
        let admin = free_port();
        let flags = format!("serve --listen 127.0.0.1:{port} --admin 127.0.0.1:{admin} --max-keys {max_keys} --upstream http://127.0.0.1:{} --store {store} --on-store-failure local --trusted-proxy 127.0.0.1 --config", application.port);
        (Process::serving(Command::new(&binary).args(flags.split(' ')).arg(&rules), port), port, admin)
    });

    let start = Instant::now();
    let mut statuses = BTreeMap::<u16, u64>::new();
    std::thread::scope(|scope| {
        let lanes =
            servers.iter().flat_map(|&(_, port, _)| (0..CONNECTIONS).map(move |lane| (port, lane)));
        let clients: Vec<_> = lanes
            .map(|(port, lane)| {
                scope.spawn(move || send(port, lane, minutes as u32 * A_MINUTE, start))
            })
            .collect();
        for tick in 1.. {
            std::thread::sleep(Duration::from_secs(10));
            write_rules(5 + tick % 2);
            if tick % 6 == 3 {
                redis.process.kill();
                std::thread::sleep(Duration::from_secs(2));
                redis.restart();
            }
            if tick % 6 == 0 {
                let [in_memory, in_redis] =
                    servers.each_ref().map(|(process, _, admin)| held(process, *admin));
                println!(
                    "{:>4} s: {in_memory} counting in memory, {in_redis} counting in Redis",
                    start.elapsed().as_secs()
                );
            }
            if clients.iter().all(|client| client.is_finished()) {
                break;
            }
        }
        clients
            .into_iter()
            .flat_map(|client| client.join().unwrap())
            .for_each(|(status, count)| *statuses.entry(status).or_default() += count);
    });
    for (process, ..) in &mut servers {
        assert!(process.is_running() && !process.output().contains("panicked"));
        println!("{} reloads", process.output().matches("reloaded").count());
    }
    println!("every request was answered in {} s: {statuses:?}", start.elapsed().as_secs());
}

fn held(process: &Process, admin: u16) -> String {
    let metrics = testkit::get(admin, "/metrics").send().body;
    let keys = metrics.lines().find_map(|line| line.strip_prefix("weirgate_keys ")).unwrap();
    format!("{:.0} MiB and {keys} keys", megabytes(process.id(), "VmRSS").unwrap())
}

/// Panics if a request goes unanswered.
fn send(port: u16, lane: u32, clients: u32, start: Instant) -> BTreeMap<u16, u64> {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let mut stream = BufReader::new(stream);
    let mut statuses = BTreeMap::new();
    for client in (lane..clients).step_by(CONNECTIONS as usize) {
        if (client / CONNECTIONS).is_multiple_of(50) {
            std::thread::sleep(
                (Duration::from_secs(60) * client / A_MINUTE).saturating_sub(start.elapsed()),
            );
        }
        let path = if client % 17 == 0 { "/noisy" } else { "/" };
        let address = Ipv4Addr::from(0x0a00_0000 + client);
        stream
            .get_mut()
            .write_all(
                format!("GET {path} HTTP/1.1\r\nHost: soak\r\nX-Forwarded-For: {address}\r\n\r\n")
                    .as_bytes(),
            )
            .unwrap();
        let head: Vec<String> = stream
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")).expect("an answer");
        stream.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
        *statuses.entry(head[0][9..12].parse().unwrap()).or_default() += 1;
    }
    statuses
}
