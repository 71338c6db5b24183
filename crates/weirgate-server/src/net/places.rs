//! Who holds a listener's connections and streams, and who gives way when they run out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use weirgate::Key;

use crate::capacity::Caps;

/// An address gets no more streams once it holds this many times those that are free.
const STREAMS_HELD_PER_FREE: usize = 7;
/// How many of an address's oldest connections are searched for an idle one.
const MAX_SEARCHED: usize = 64;

pub(super) struct Places {
    caps: Caps,
    ipv6_prefix: u8,
    ledger: Mutex<Ledger>,
    /// Those that are giving way count until they have closed.
    connections: AtomicUsize,
    streams: AtomicUsize,
    is_draining: AtomicBool,
}

#[derive(Default)]
struct Ledger {
    holders: HashMap<Key, Holder, ahash::RandomState>,
    /// Each holder's number of connections, and its own number.
    ranking: BTreeSet<(usize, u64)>,
    addresses: BTreeMap<u64, Key>,
    /// The holders' connections, all together.
    held: usize,
    last_number: u64,
}

/// An address, or an IPv6 network.
struct Holder {
    number: u64,
    /// By their numbers, so the oldest is first.
    connections: BTreeMap<u64, Controls>,
    streams: Arc<AtomicUsize>,
}

struct Controls {
    is_busy: Arc<AtomicBool>,
    drain: Option<oneshot::Sender<()>>,
    close: Option<oneshot::Sender<()>>,
}

/// What a connection can be told.
pub(super) struct Orders {
    /// Close once the requests in flight are answered.
    pub drain: Order,
    /// Close now.
    pub close: Order,
}

/// It is given by dropping its sender.
pub(super) struct Order(oneshot::Receiver<()>);

impl Order {
    pub async fn given(&mut self) {
        if !self.0.is_terminated() {
            _ = (&mut self.0).await;
        }
    }
}

pub(super) enum Admission {
    Free(Place, Orders),
    /// Another connection is being closed for it. The key is that connection's address.
    Displacing(Place, Orders, Key),
    Full,
}

impl Places {
    pub fn new(caps: Caps, ipv6_prefix: u8) -> Self {
        Self {
            caps,
            ipv6_prefix,
            ledger: Mutex::default(),
            connections: 0.into(),
            streams: 0.into(),
            is_draining: false.into(),
        }
    }

    pub fn open(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// One address may hold every place, as a load balancer does, until another needs one.
    pub fn admit(self: &Arc<Self>, address: IpAddr) -> Admission {
        let address = Key::from_address(address, self.ipv6_prefix);
        let mut ledger = self.ledger.lock();
        if self.open() - ledger.held > self.caps.closing {
            return Admission::Full;
        }
        if self.caps.has_room(ledger.held, self.streams.load(Relaxed)) {
            let (place, orders) = self.enter(&mut ledger, address);
            return Admission::Free(place, orders);
        }
        let Some((displaced, number)) = ledger.who_gives_way_to(&address) else {
            return Admission::Full;
        };
        ledger.remove(&displaced, number);
        let (place, orders) = self.enter(&mut ledger, address);
        Admission::Displacing(place, orders, displaced)
    }

    fn enter(self: &Arc<Self>, ledger: &mut Ledger, address: Key) -> (Place, Orders) {
        let (send_drain, drain) = oneshot::channel();
        let (send_close, close) = oneshot::channel();
        let is_busy = Arc::<AtomicBool>::default();
        let controls =
            Controls { is_busy: is_busy.clone(), drain: Some(send_drain), close: Some(send_close) };
        let (number, address_streams) = ledger.insert(address, controls);
        self.connections.fetch_add(1, Relaxed);
        let place = Place { places: self.clone(), address, number, address_streams, is_busy };
        (place, Orders { drain: Order(drain), close: Order(close) })
    }

    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        self.tell_all(|controls| controls.drain = None);
    }

    pub fn cut(&self) {
        self.tell_all(|controls| controls.close = None);
    }

    fn tell_all(&self, order: fn(&mut Controls)) {
        for holder in self.ledger.lock().holders.values_mut() {
            holder.connections.values_mut().for_each(order);
        }
    }

    /// Whether `held` streams are about all that there are.
    fn is_nearly_all(&self, held: usize) -> bool {
        let free = self.caps.streams_free(self.open(), self.streams.load(Relaxed));
        held >= free.saturating_mul(STREAMS_HELD_PER_FREE)
    }
}

impl Ledger {
    /// A connection of the address that holds the most, if that is at least two more than
    /// `newcomer` holds. An idle one is best, and then the newest, which has least to lose.
    fn who_gives_way_to(&self, newcomer: &Key) -> Option<(Key, u64)> {
        let own = self.holders.get(newcomer).map_or(0, |holder| holder.connections.len());
        let (_, holder) = self.ranking.last().filter(|(most, _)| *most > own + 1)?;
        let address = self.addresses.get(holder)?;
        let connections = &self.holders.get(address)?.connections;
        let mut oldest = connections.iter().take(MAX_SEARCHED);
        let idle = oldest.find(|(_, controls)| !controls.is_busy.load(Relaxed));
        let (&number, _) = idle.or(connections.last_key_value())?;
        Some((*address, number))
    }

    /// Returns the connection's number, and its holder's count of streams.
    fn insert(&mut self, address: Key, controls: Controls) -> (u64, Arc<AtomicUsize>) {
        self.last_number += 1;
        let number = self.last_number;
        let holder = self.holders.entry(address).or_insert_with(|| {
            self.addresses.insert(number, address);
            Holder { number, connections: BTreeMap::new(), streams: Arc::default() }
        });
        self.ranking.remove(&(holder.connections.len(), holder.number));
        holder.connections.insert(number, controls);
        self.ranking.insert((holder.connections.len(), holder.number));
        self.held += 1;
        (number, holder.streams.clone())
    }

    fn remove(&mut self, address: &Key, number: u64) -> Option<Controls> {
        let holder = self.holders.get_mut(address)?;
        let controls = holder.connections.remove(&number)?;
        self.held -= 1;
        let left = holder.connections.len();
        self.ranking.remove(&(left + 1, holder.number));
        if left > 0 {
            self.ranking.insert((left, holder.number));
        } else {
            self.addresses.remove(&holder.number);
            self.holders.remove(address);
        }
        Some(controls)
    }
}

/// One connection's place. It includes one request at a time.
pub(super) struct Place {
    places: Arc<Places>,
    address: Key,
    number: u64,
    address_streams: Arc<AtomicUsize>,
    is_busy: Arc<AtomicBool>,
}

impl Place {
    /// Makes it another address's, before its first request.
    pub fn move_to(&mut self, address: IpAddr) {
        let mut ledger = self.places.ledger.lock();
        if let Some(controls) = ledger.remove(&self.address, self.number) {
            self.address = Key::from_address(address, self.places.ipv6_prefix);
            (self.number, self.address_streams) = ledger.insert(self.address, controls);
        }
    }

    pub fn set_busy(&self, is_busy: bool) {
        self.is_busy.store(is_busy, Relaxed);
    }

    /// Takes a place for one more request at a time, if the address can have it.
    pub fn try_add_stream(&self) -> bool {
        if self.places.is_nearly_all(self.address_streams.load(Relaxed)) {
            return false;
        }
        self.places.streams.fetch_add(1, Relaxed);
        self.address_streams.fetch_add(1, Relaxed);
        true
    }

    pub fn remove_stream(&self) {
        self.places.streams.fetch_sub(1, Relaxed);
        self.address_streams.fetch_sub(1, Relaxed);
    }

    pub fn are_streams_short(&self) -> bool {
        let taken = self.places.streams.load(Relaxed);
        taken > 0 && self.places.is_nearly_all(taken)
    }

    pub fn is_draining(&self) -> bool {
        self.places.is_draining.load(Relaxed)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut ledger = self.places.ledger.lock();
        ledger.remove(&self.address, self.number);
        self.places.connections.fetch_sub(1, Relaxed);
    }
}
