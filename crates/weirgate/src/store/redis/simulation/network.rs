//! Simulated connections, with their delays and faults.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::resp;
use super::servers::Servers;
use crate::store::redis::resp::RespStream;
use crate::store::remote::{Address, BoxError};

/// TCP sends this many bytes before it waits for an acknowledgement.
const INITIAL_WINDOW: usize = 14_600;

/// What can happen to one command.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// The server runs the command this much later, even if the client has hung up by then.
    Stall(Duration),
    /// The connection closes before the command runs.
    LostRequest,
    /// The connection closes after the command has run.
    LostReply,
    /// The connection carries nothing from this command on, and neither end is told.
    BlackHole,
    /// The server refuses to run the command.
    Loading,
    /// The command runs, and then a proxy replies with an error of its own.
    ProxyError,
}

pub(super) struct Network {
    pub servers: Servers,
    pub round_trip: Duration,
    /// The most that is added to a round trip, at random.
    pub jitter: Duration,
    /// How long a server takes over each word of a command.
    pub time_per_word: Duration,
    /// What happens to the next commands, on whichever connection.
    pub faults: VecDeque<Option<Fault>>,
    pub connections: usize,
}

pub(super) type SharedNetwork = Arc<Mutex<Network>>;

/// The host `primary` resolves to the current primary. `sentinel` is never down.
pub(super) async fn dial(network: SharedNetwork, address: Address) -> Result<RespStream, BoxError> {
    let round_trip = network.lock().round_trip;
    sleep(round_trip).await;
    let Address::Tcp { host, port } = address else { unreachable!() };
    let mut locked = network.lock();
    let at = if host == "primary" { locked.servers.primaries[0] } else { usize::from(port) - 1 };
    let server = &locked.servers.all[at];
    let crashes = (host != "sentinel").then_some(server.crashes);
    if server.is_down && crashes.is_some() {
        return Err("Connection refused".into());
    }
    locked.connections += 1;
    let (client, server) = tokio::io::duplex(1 << 16);
    tokio::spawn(serve(network.clone(), at, crashes, server));
    Ok(RespStream::new(client))
}

/// `crashes` is the server's count when the connection was opened.
async fn serve(network: SharedNetwork, at: usize, crashes: Option<u32>, stream: DuplexStream) {
    let (requests, mut writer) = tokio::io::split(stream);
    let (replies, mut outbox) = mpsc::unbounded_channel::<(Instant, String)>();
    tokio::spawn(async move {
        while let Some((due, reply)) = outbox.recv().await {
            sleep_until(due).await;
            _ = writer.write_all(reply.as_bytes()).await;
        }
    });
    let mut requests = BufReader::new(requests);
    let mut is_asking = false;
    while let Some(command) = resp::read_command(&mut requests).await {
        let (fault, mut delay) = {
            let mut network = network.lock();
            let is_long = command.iter().any(|word| word.len() > INITIAL_WINDOW);
            let sending = if is_long { network.round_trip } else { Duration::ZERO };
            (
                network.faults.pop_front().flatten(),
                sending + network.time_per_word * command.len() as u32,
            )
        };
        match fault {
            Some(Fault::Stall(time)) => delay += time,
            Some(Fault::LostRequest) => return,
            Some(Fault::BlackHole) => return std::future::pending().await,
            _ => {}
        }
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let mut network = network.lock();
        if crashes.is_some_and(|crashes| crashes != network.servers.all[at].crashes) {
            return;
        }
        let mut run = || network.servers.reply(at, &command, is_asking);
        let reply = match fault {
            Some(Fault::Loading) => resp::error("LOADING Redis is loading the dataset in memory"),
            Some(Fault::LostReply) => return drop(run()),
            Some(Fault::ProxyError) => {
                run();
                resp::error("ERR upstream timed out")
            }
            _ => run(),
        };
        is_asking = command[0] == b"ASKING";
        let round_trip = network.round_trip + network.jitter.mul_f64(fastrand::f64());
        _ = replies.send((Instant::now() + round_trip, reply));
    }
}
