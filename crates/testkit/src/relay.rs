use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::eventually;

/// A TCP proxy that delays or drops traffic as a test needs.
pub struct Relay {
    pub port: u16,
    network: Arc<Network>,
    _acceptor: Acceptor,
}

#[derive(Default)]
struct Network {
    delay_micros: AtomicU64,
    loses_next_reply: AtomicBool,
    holds_replies: AtomicBool,
    connections: AtomicU64,
    /// The connections up to this number silently drop all traffic.
    forgotten: AtomicU64,
    trap: Mutex<Option<Trap>>,
}

/// A fault for the next `COMMIT` of a transaction whose SQL has `text`.
struct Trap {
    text: &'static str,
    /// The connection that has sent the text.
    connection: Option<u64>,
    fault: CommitFault,
}

/// What happens to a `COMMIT` on its way to PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitFault {
    /// It arrives, and the connection closes in place of its reply.
    LoseReply,
    /// It never arrives, and neither does anything after it.
    FallSilent,
}

impl Network {
    fn spring_trap(&self, request: &[u8], connection: u64) -> Option<CommitFault> {
        let mut set = self.trap.lock().unwrap();
        let (trap, request) = (set.as_mut()?, String::from_utf8_lossy(request));
        if request.contains(trap.text) {
            trap.connection = Some(connection);
        }
        let is_sprung = trap.connection == Some(connection) && request.contains("COMMIT\0");
        set.take_if(|_| is_sprung).map(|trap| trap.fault)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Requests,
    Replies,
}

impl Relay {
    /// Each reply arrives `delay` late.
    pub fn to(target: u16, delay: Duration) -> Self {
        let network = Arc::new(Network::default());
        let shared = network.clone();
        let acceptor = Acceptor::start(target, move |client, server| {
            let number = shared.connections.fetch_add(1, SeqCst) + 1;
            let fault = Arc::new(OnceLock::new());
            forward(&client, &server, Direction::Requests, number, shared.clone(), fault.clone());
            forward(&server, &client, Direction::Replies, number, shared.clone(), fault);
        });
        let relay = Self { port: acceptor.port, network, _acceptor: acceptor };
        relay.set_delay(delay);
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn set_delay(&self, delay: Duration) {
        self.network.delay_micros.store(delay.as_micros() as u64, SeqCst);
    }

    /// Closes the connection in place of passing on the next reply.
    pub fn lose_next_reply(&self) {
        self.network.loses_next_reply.store(true, SeqCst);
    }

    pub fn hold_replies(&self, holds: bool) {
        self.network.holds_replies.store(holds, SeqCst);
    }

    /// Sets a fault for the next transaction whose SQL has `text`.
    pub fn spoil_commit(&self, text: &'static str, fault: CommitFault) {
        *self.network.trap.lock().unwrap() = Some(Trap { text, connection: None, fault });
    }

    /// Whether that fault has happened.
    pub fn has_spoiled_commit(&self) -> bool {
        self.network.trap.lock().unwrap().is_none()
    }

    /// Drops the open connections without telling either end, as a gateway does with idle ones.
    pub fn forget_connections(&self) {
        self.network.forgotten.store(self.connections(), SeqCst);
    }

    /// How many connections the relay has accepted.
    pub fn connections(&self) -> u64 {
        self.network.connections.load(SeqCst)
    }
}

/// Accepts connections, and opens one to the target for each.
pub(crate) struct Acceptor {
    pub port: u16,
    stopped: Arc<AtomicBool>,
}

impl Acceptor {
    pub fn start(target: u16, join: impl Fn(TcpStream, TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let acceptor =
            Self { port: listener.local_addr().unwrap().port(), stopped: Arc::default() };
        let stopped = acceptor.stopped.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !stopped.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                client.set_nodelay(true).unwrap();
                server.set_nodelay(true).unwrap();
                join(client, server);
            }
        });
        acceptor
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn forward(
    from: &TcpStream,
    to: &TcpStream,
    direction: Direction,
    number: u64,
    network: Arc<Network>,
    fault: Arc<OnceLock<CommitFault>>,
) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    let ((sender, receiver), last_fault) = (mpsc::channel(), fault.clone());
    thread::spawn(move || {
        let is_reply = direction == Direction::Replies;
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && !(is_reply && network.loses_next_reply.swap(false, SeqCst))
            && !(is_reply && fault.get() == Some(&CommitFault::LoseReply))
        {
            if !is_reply && let Some(sprung) = network.spring_trap(&buffer[..len], number) {
                _ = fault.set(sprung);
            }
            eventually("replies may pass", || !(is_reply && network.holds_replies.load(SeqCst)));
            let delay = if is_reply { network.delay_micros.load(SeqCst) } else { 0 };
            let due = Instant::now() + Duration::from_micros(delay);
            let is_carried = number > network.forgotten.load(SeqCst)
                && fault.get() != Some(&CommitFault::FallSilent);
            if is_carried && sender.send((due, buffer[..len].to_vec())).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        _ = receiver.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        // A client that is cut off cannot say that it has gone.
        if direction == Direction::Replies || last_fault.get() != Some(&CommitFault::FallSilent) {
            _ = to.shutdown(Shutdown::Both);
        }
    });
}
