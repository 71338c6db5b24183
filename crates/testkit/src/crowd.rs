//! Open-loop load: clients that send at their own pace, whatever becomes of their requests.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

/// Clients that behave alike. Each request has a connection of its own. Times are in seconds.
#[derive(Clone)]
pub struct Crowd {
    /// They take turns, from the addresses that follow `127.NETWORK.0.0`.
    pub network: u8,
    pub addresses: u32,
    /// Requests a second, of all together, at random times.
    pub rate: f64,
    pub during: Range<f64>,
    /// Each path, with its part of the requests.
    pub paths: &'static [(&'static str, f64)],
    /// A client leaves after this long.
    pub patience: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Exchange {
    pub path: &'static str,
    pub sent: f64,
    pub took: f64,
    /// `None` if the client has left.
    pub status: Option<u16>,
}

impl Exchange {
    pub fn is_served(&self) -> bool {
        self.status == Some(200)
    }
}

/// Returns what has become of each crowd's requests, in the order in which they were sent.
pub fn run<const N: usize>(port: u16, crowds: [Crowd; N]) -> [Vec<Exchange>; N] {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let start = Instant::now();
    let running = crowds.map(|crowd| runtime.spawn(send_all(port, crowd, start)));
    running.map(|crowd| runtime.block_on(crowd).unwrap())
}

/// The part of the requests that were sent `during` that time and served.
pub fn share_served(exchanges: &[Exchange], during: &Range<f64>) -> f64 {
    let sent = exchanges.iter().filter(|it| during.contains(&it.sent));
    sent.clone().filter(|it| it.is_served()).count() as f64 / sent.count() as f64
}

async fn send_all(port: u16, crowd: Crowd, start: Instant) -> Vec<Exchange> {
    let mut rng = Rng::with_seed(crowd.network.into());
    let (mut sent, mut requests) = (crowd.during.start, JoinSet::new());
    for number in 0.. {
        sent -= (1.0 - rng.f64()).ln() / crowd.rate;
        if sent >= crowd.during.end {
            break;
        }
        let mut left = rng.f64();
        let is_drawn = |(_, part): &&(_, f64)| {
            left -= part;
            left < 0.0
        };
        let &(path, _) = crowd.paths.iter().find(is_drawn).unwrap_or(&crowd.paths[0]);
        let first = Ipv4Addr::new(127, crowd.network, 0, 1).to_bits();
        let from = Ipv4Addr::from_bits(first + number % crowd.addresses.min(1 << 20));
        let due = start + Duration::from_secs_f64(sent);
        sleep_until(due).await;
        requests.spawn(async move {
            let response = timeout(Duration::from_secs_f64(crowd.patience), send(port, from, path));
            let status = response.await.ok().flatten();
            Exchange { path, sent, took: due.elapsed().as_secs_f64(), status }
        });
    }
    let mut exchanges = requests.join_all().await;
    exchanges.sort_by(|a, b| a.sent.total_cmp(&b.sent));
    exchanges
}

async fn send(port: u16, from: Ipv4Addr, path: &str) -> Option<u16> {
    let socket = TcpSocket::new_v4().unwrap();
    // Or one address would soon have all its ports in TIME_WAIT.
    socket.set_zero_linger().unwrap();
    socket.bind((from, 0).into()).unwrap();
    let mut stream = socket.connect(([127, 0, 0, 1], port).into()).await.ok()?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: example.com\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await.ok()?;
    response.split(' ').nth(1)?.parse().ok()
}
