//! A listener's limits on connections and HTTP/2 streams, shared fairly among client addresses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use weirgate::Key;

use crate::fd_budget::Caps;

/// A client gets no more streams once it holds this many times the number of free streams.
const STREAMS_HELD_PER_FREE: usize = 7;
/// How many of a client's oldest connections are searched for an idle one to evict.
const MAX_SEARCHED: usize = 64;

pub(super) struct ConnectionSlots {
    caps: Caps,
    ipv6_prefix: u8,
    table: Mutex<ClientTable>,
    /// Open connections, including evicted ones that have not closed yet.
    connections: AtomicUsize,
    streams: AtomicUsize,
    is_draining: AtomicBool,
}

#[derive(Default)]
struct ClientTable {
    clients: HashMap<Key, ClientEntry, ahash::RandomState>,
    /// Each client's connection count and id, so the last entry is the client with the most.
    ranking: BTreeSet<(usize, u64)>,
    addresses: BTreeMap<u64, Key>,
    /// The total of all clients' connections, without evicted ones.
    held: usize,
    last_id: u64,
}

/// The connections of one address, or of one IPv6 network.
struct ClientEntry {
    id: u64,
    /// Keyed by id, so the oldest connection is first.
    connections: BTreeMap<u64, ConnectionHandle>,
    streams: Arc<AtomicUsize>,
}

struct ConnectionHandle {
    is_busy: Arc<AtomicBool>,
    drain: Option<oneshot::Sender<()>>,
    close: Option<oneshot::Sender<()>>,
}

/// The two ways to tell a connection to close.
pub(super) struct ShutdownSignals {
    /// Close after responding to the requests in flight.
    pub drain: ShutdownSignal,
    /// Close now.
    pub close: ShutdownSignal,
}

/// Fires when its sender is dropped.
pub(super) struct ShutdownSignal(oneshot::Receiver<()>);

impl ShutdownSignal {
    pub async fn recv(&mut self) {
        if !self.0.is_terminated() {
            _ = (&mut self.0).await;
        }
    }
}

pub(super) enum AcceptOutcome {
    Accepted(ConnectionSlot, ShutdownSignals),
    /// Accepted by evicting a connection of the client with this key.
    Evicting(ConnectionSlot, ShutdownSignals, Key),
    Full,
}

impl ConnectionSlots {
    pub fn new(caps: Caps, ipv6_prefix: u8) -> Self {
        Self {
            caps,
            ipv6_prefix,
            table: Mutex::default(),
            connections: 0.into(),
            streams: 0.into(),
            is_draining: false.into(),
        }
    }

    pub fn open(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Takes a slot for a new connection. One address, such as a load balancer's, may hold every
    /// slot until another address needs one.
    pub fn admit(self: &Arc<Self>, address: IpAddr) -> AcceptOutcome {
        let address = Key::from_address(address, self.ipv6_prefix);
        let mut table = self.table.lock();
        if self.open() - table.held > self.caps.closing {
            return AcceptOutcome::Full;
        }
        if self.caps.has_capacity(table.held, self.streams.load(Relaxed)) {
            let (slot, signals) = self.insert(&mut table, address);
            return AcceptOutcome::Accepted(slot, signals);
        }
        let Some((evicted, id)) = table.eviction_candidate(&address) else {
            return AcceptOutcome::Full;
        };
        table.remove(&evicted, id);
        let (slot, signals) = self.insert(&mut table, address);
        AcceptOutcome::Evicting(slot, signals, evicted)
    }

    fn insert(
        self: &Arc<Self>,
        table: &mut ClientTable,
        address: Key,
    ) -> (ConnectionSlot, ShutdownSignals) {
        let (send_drain, drain) = oneshot::channel();
        let (send_close, close) = oneshot::channel();
        let is_busy = Arc::<AtomicBool>::default();
        let handle = ConnectionHandle {
            is_busy: is_busy.clone(),
            drain: Some(send_drain),
            close: Some(send_close),
        };
        let (id, address_streams) = table.insert(address, handle);
        self.connections.fetch_add(1, Relaxed);
        let slot = ConnectionSlot { slots: self.clone(), address, id, address_streams, is_busy };
        (slot, ShutdownSignals { drain: ShutdownSignal(drain), close: ShutdownSignal(close) })
    }

    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        self.for_each_connection(|handle| handle.drain = None);
    }

    pub fn close_all(&self) {
        self.for_each_connection(|handle| handle.close = None);
    }

    fn for_each_connection(&self, action: fn(&mut ConnectionHandle)) {
        for client in self.table.lock().clients.values_mut() {
            client.connections.values_mut().for_each(action);
        }
    }

    /// Whether a client that holds `held` streams leaves too few for the others.
    fn is_over_fair_share(&self, held: usize) -> bool {
        let free = self.caps.streams_free(self.open(), self.streams.load(Relaxed));
        held >= free.saturating_mul(STREAMS_HELD_PER_FREE)
    }
}

impl ClientTable {
    /// Picks a connection of the client with the most, if that client has at least two more than
    /// `newcomer`. Prefers an idle connection, and then the newest, which has the least to lose.
    fn eviction_candidate(&self, newcomer: &Key) -> Option<(Key, u64)> {
        let own = self.clients.get(newcomer).map_or(0, |client| client.connections.len());
        let (_, client) = self.ranking.last().filter(|(highest, _)| *highest > own + 1)?;
        let address = self.addresses.get(client)?;
        let connections = &self.clients.get(address)?.connections;
        let mut oldest = connections.iter().take(MAX_SEARCHED);
        let idle = oldest.find(|(_, handle)| !handle.is_busy.load(Relaxed));
        let (&id, _) = idle.or(connections.last_key_value())?;
        Some((*address, id))
    }

    /// Returns the connection's id and its client's stream counter.
    fn insert(&mut self, address: Key, handle: ConnectionHandle) -> (u64, Arc<AtomicUsize>) {
        self.last_id += 1;
        let id = self.last_id;
        let client = self.clients.entry(address).or_insert_with(|| {
            self.addresses.insert(id, address);
            ClientEntry { id, connections: BTreeMap::new(), streams: Arc::default() }
        });
        self.ranking.remove(&(client.connections.len(), client.id));
        client.connections.insert(id, handle);
        self.ranking.insert((client.connections.len(), client.id));
        self.held += 1;
        (id, client.streams.clone())
    }

    fn remove(&mut self, address: &Key, id: u64) -> Option<ConnectionHandle> {
        let client = self.clients.get_mut(address)?;
        let handle = client.connections.remove(&id)?;
        self.held -= 1;
        let remaining = client.connections.len();
        self.ranking.remove(&(remaining + 1, client.id));
        if remaining > 0 {
            self.ranking.insert((remaining, client.id));
        } else {
            self.addresses.remove(&client.id);
            self.clients.remove(address);
        }
        Some(handle)
    }
}

/// One connection's slot, released on drop. The slot covers one request at a time.
pub(super) struct ConnectionSlot {
    slots: Arc<ConnectionSlots>,
    address: Key,
    id: u64,
    address_streams: Arc<AtomicUsize>,
    is_busy: Arc<AtomicBool>,
}

impl ConnectionSlot {
    /// Counts the connection under `address`. Call this before the first request.
    pub fn move_to(&mut self, address: IpAddr) {
        let mut table = self.slots.table.lock();
        if let Some(handle) = table.remove(&self.address, self.id) {
            self.address = Key::from_address(address, self.slots.ipv6_prefix);
            (self.id, self.address_streams) = table.insert(self.address, handle);
        }
    }

    pub fn set_busy(&self, is_busy: bool) {
        self.is_busy.store(is_busy, Relaxed);
    }

    /// Takes a slot for a further concurrent stream, unless the client is over its fair share.
    pub fn try_add_stream(&self) -> bool {
        if self.slots.is_over_fair_share(self.address_streams.load(Relaxed)) {
            return false;
        }
        self.slots.streams.fetch_add(1, Relaxed);
        self.address_streams.fetch_add(1, Relaxed);
        true
    }

    pub fn remove_stream(&self) {
        self.slots.streams.fetch_sub(1, Relaxed);
        self.address_streams.fetch_sub(1, Relaxed);
    }

    pub fn are_streams_scarce(&self) -> bool {
        let taken = self.slots.streams.load(Relaxed);
        taken > 0 && self.slots.is_over_fair_share(taken)
    }

    pub fn is_draining(&self) -> bool {
        self.slots.is_draining.load(Relaxed)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut table = self.slots.table.lock();
        table.remove(&self.address, self.id);
        self.slots.connections.fetch_sub(1, Relaxed);
    }
}
