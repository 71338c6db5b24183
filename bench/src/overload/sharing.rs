//! Weights, a provider's limit, and the memory that a swarm takes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use testkit::Workers;
use testkit::crowd::{self, Crowd, Exchange};

use super::sides::serve;
use crate::machine::megabytes;
use crate::report::Report;

type Measure = fn(&Path) -> String;

const ALL: [(&str, Measure); 4] = [
    ("weights 3 and 1 under auto", |binary| weights(binary, "auto")),
    ("weights 3 and 1 under 8 at once", |binary| weights(binary, "8 at once")),
    ("a provider's limit", provider),
    ("a million swarm addresses", memory),
];

pub fn measure(report: &mut Report, binary: &Path) {
    for (name, measure) in ALL {
        if report.wants(name) {
            report.note(format!("{name}: {}\n", measure(binary)));
        }
    }
}

/// The client with the higher weight has the cheaper requests.
fn weights(binary: &Path, capacity: &str) -> String {
    let rules = format!(
        "[[rule]]\nname = 'site'\ncapacity = '{capacity}'\ntiers.pro = {{ weight = 3, clients = '127.1.0.1' }}"
    );
    let workers = Workers::start(8);
    let front = serve(binary, workers.port, "--access-log stdout", Some(&rules));
    let pro = Crowd {
        network: 1,
        addresses: 1,
        rate: 400.0,
        during: 0.0..30.0,
        paths: &[("/40", 1.0)],
        patience: 5.0,
    };
    let usual = Crowd { network: 2, rate: 100.0, paths: &[("/160", 1.0)], ..pro.clone() };
    let [pro, usual] = crowd::run(front.port, [pro, usual]);
    let worked = |all: &[Exchange], time: f64| {
        all.iter().filter(|it| it.is_served() && it.sent >= 5.0).count() as f64 * time
    };
    // A slot is held from the end of the wait to the response.
    let log = front.process.as_ref().unwrap().output();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let mut held = [0.0; 2];
    for line in lines.skip(2500).filter(|line| line["status"] == 200) {
        let millis = |name: &str| line[name].as_f64().unwrap_or(0.0);
        held[usize::from(line["client"] != "127.1.0.1")] +=
            millis("duration_ms") - millis("delay_ms");
    }
    let work = worked(&pro, 0.04) / worked(&usual, 0.16);
    format!("time held {:.2} to 1; the workers' time {work:.2} to 1", held[0] / held[1])
}

/// Every request reserves 3,000 tokens, and its response says what it has cost.
fn provider(binary: &Path) -> String {
    const LIMIT: f64 = 2_000_000.0;
    let rules = "[[rule]]\nname = 'provider'\ncapacity = '2_000_000/1m'\nmax_delay = '30s'\n\
        cost = { from = 'header:X-Cost', reserve = 3000 }";
    let workers = Workers::start(1);
    let front = serve(binary, workers.port, "", Some(rules));
    let paths = &[("/idle/2000/1000", 0.5), ("/idle/3000/1000", 0.5)];
    let batch =
        Crowd { network: 1, addresses: 1, rate: 40.0, during: 0.0..150.0, paths, patience: 35.0 };
    let chat = Crowd {
        network: 2,
        rate: 5.0,
        during: 5.0..150.0,
        paths: &[("/idle/500/1000", 1.0)],
        ..batch
    };
    let [batch, chat] = crowd::run(front.port, [batch, chat]);

    // Each takes a second, so it has started a second before its response.
    let start = |it: &Exchange| {
        (it.sent + it.took - 1.0, it.path.split('/').nth(2).unwrap().parse().unwrap())
    };
    let starts: Vec<(f64, f64)> =
        batch.iter().chain(&chat).filter(|it| it.is_served()).map(start).collect();
    let spent = |from: f64, time: f64| -> f64 {
        starts.iter().filter(|(at, _)| (from..from + time).contains(at)).map(|(_, cost)| cost).sum()
    };
    let most = starts.iter().map(|&(at, _)| spent(at, 60.0)).fold(0.0, f64::max);
    let waits = chat.iter().map(|it| if it.is_served() { it.took - 1.0 } else { f64::INFINITY });
    format!(
        "at most {:.1}% of it in any minute; {:.1}% used; the chat team waits {:.0} ms at most",
        100.0 * most / LIMIT,
        100.0 * spent(30.0, 120.0) / (2.0 * LIMIT),
        1000.0 * waits.fold(0.0, f64::max),
    )
}

/// The addresses come through a trusted proxy, on 400 connections.
fn memory(binary: &Path) -> String {
    let workers = Workers::start(8);
    let front = serve(binary, workers.port, "--trusted-proxy 127.0.0.1", None);
    let process = front.process.as_ref().unwrap().id();
    let (before, sent) = (megabytes(process, "VmRSS").unwrap(), AtomicU32::new(0));
    let send_all = || {
        let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", front.port)).unwrap());
        while let number @ ..1_000_000 = sent.fetch_add(1, Relaxed) {
            let client = Ipv4Addr::from_bits((10 << 24) + number);
            let request =
                format!("GET /80 HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {client}\r\n\r\n");
            stream.get_mut().write_all(request.as_bytes()).unwrap();
            let head =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let length = head
                .filter_map(|line| {
                    line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()
                })
                .last();
            stream.read_exact(&mut vec![0; length.unwrap()]).unwrap();
        }
    };
    std::thread::scope(|scope| (0..400).for_each(|_| _ = scope.spawn(send_all)));
    format!("{:.0} MiB more at the peak", megabytes(process, "VmHWM").unwrap() - before)
}
