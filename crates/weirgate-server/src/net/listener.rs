//! Accepts connections and hands them to the workers, round-robin.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use weirgate_rules::config::Settings;
use weirgate_rules::log_throttle::LogThrottle;
use weirgate_rules::text::count;

use super::connection::{Handler, Service};
use super::overflow::Overflow;
use super::slots::{AcceptOutcome, ConnectionSlots};
use super::{Workers, preamble};
use crate::fd_budget::Caps;

const BACKLOG: u32 = 4096;

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
}

impl Listener {
    pub fn bind(address: SocketAddr, flag: &str) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = bind()
            .with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// Starts accepting. Calls `handler` once for each worker.
    pub fn serve<H: Handler>(
        self,
        caps: Caps,
        settings: &Settings,
        workers: &Workers,
        handler: impl Fn() -> H,
    ) -> ListenerHandle {
        let limits = settings.limits;
        let slots = Arc::new(ConnectionSlots::new(caps, settings.ipv6_prefix));
        let log = Arc::new(LogThrottle::per_second(1));
        let service = || Arc::new(Service { handler: handler(), limits, log: log.clone() });
        let acceptor = Acceptor {
            workers: workers.0.iter().map(|worker| (worker.clone(), service())).collect(),
            next_worker: 0,
            slots: slots.clone(),
            overflow: Overflow::new(caps.closing, (&limits).into()),
            failure_log: LogThrottle::per_second(1),
            eviction_log: LogThrottle::per_second(1),
        };
        let (stop, stopped) = oneshot::channel();
        ListenerHandle {
            slots,
            stop: Some((stop, tokio::spawn(acceptor.run(self.socket, stopped)))),
        }
    }
}

/// A handle to a running listener.
pub struct ListenerHandle {
    slots: Arc<ConnectionSlots>,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl ListenerHandle {
    pub fn connections(&self) -> usize {
        self.slots.open()
    }

    /// Returns a function that counts the open connections, for use on any thread.
    pub fn gauge(&self) -> impl Fn() -> usize + use<> {
        let slots = self.slots.clone();
        move || slots.open()
    }

    /// Stops accepting, and tells open connections to close after their current requests.
    pub async fn close(&mut self) {
        if let Some((stop, accepting)) = self.stop.take() {
            drop(stop);
            _ = accepting.await;
            self.slots.drain();
        }
    }

    /// Closes the connections that are still open.
    pub fn close_all(&self) {
        self.slots.close_all();
    }

    pub async fn drained(&self) {
        while self.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

struct Acceptor<H> {
    workers: Vec<(tokio::runtime::Handle, Arc<Service<H>>)>,
    next_worker: usize,
    slots: Arc<ConnectionSlots>,
    overflow: Overflow,
    failure_log: LogThrottle,
    eviction_log: LogThrottle,
}

impl<H: Handler> Acceptor<H> {
    async fn run(mut self, socket: TcpListener, mut stopped: oneshot::Receiver<()>) {
        loop {
            let accepted = tokio::select! {
                biased;
                _ = &mut stopped => break,
                accepted = socket.accept() => accepted,
            };
            match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok((stream, peer)) => self.dispatch(stream, peer.ip()).await,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // The system as a whole may be short of descriptors or memory.
                Err(error) => {
                    if let Some(unlogged) = self.failure_log.admit() {
                        tracing::warn!(%error, unlogged, "cannot accept a connection");
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
        _ = self.empty_backlog(socket).await;
    }

    /// Serves the connections in the kernel's accept queue, which closing the listener would reset.
    async fn empty_backlog(&mut self, socket: TcpListener) -> io::Result<()> {
        let socket = socket.into_std()?;
        for _ in 0..BACKLOG {
            let (stream, peer) = socket.accept()?;
            stream.set_nonblocking(true)?;
            self.dispatch(stream, peer.ip()).await;
        }
        Ok(())
    }

    async fn dispatch(&mut self, stream: TcpStream, address: IpAddr) {
        let (slot, signals) = match self.slots.admit(address) {
            AcceptOutcome::Accepted(slot, signals) => (slot, signals),
            AcceptOutcome::Evicting(slot, signals, evicted) => {
                if let Some(unlogged) = self.eviction_log.admit() {
                    tracing::warn!(
                        unlogged,
                        "the listener is full, so {evicted}, which holds the most connections, \
                         loses one to {address}"
                    );
                }
                (slot, signals)
            }
            AcceptOutcome::Full => {
                if let Some(unlogged) = self.failure_log.admit() {
                    let open = count(self.slots.open() as u64, "connection");
                    tracing::warn!(
                        unlogged,
                        "cannot accept more than {open} (max_connections), so {address} gets 503"
                    );
                }
                return self.overflow.add(stream).await;
            }
        };
        self.next_worker = (self.next_worker + 1) % self.workers.len();
        let (worker, service) = &self.workers[self.next_worker];
        worker.spawn(preamble::serve(stream, address, slot, signals, service.clone()));
    }
}
