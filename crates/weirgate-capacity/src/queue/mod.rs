//! The fair queue: the client that has used least lately, for its weight, goes next.
//!
//! One client's requests keep their order. So a queue with a single client is first come, first served.

mod history;
mod lane;
mod shedding;
mod standing;

use std::hash::Hash;

pub use self::history::MAX_CLIENTS;
use self::history::{Client, History};
use self::lane::{Lane, Place, Standing};
pub use self::shedding::Shed;
use self::standing::Overload;
use crate::decay::{Average, Decaying, decay};

/// The part of the capacity that each lane of newcomers gets, however many regulars wait.
const RESERVED: f64 = 0.05;
/// How many of a client's requests tell what its next one will use.
const REQUESTS_AVERAGED: u32 = 8;

/// A request for a part of the capacity.
#[derive(Clone, Copy, Debug)]
pub struct Request<K> {
    /// Who asks.
    pub client: K,
    /// The client's share, against a usual client's 1.
    pub weight: f64,
    /// In the units of a capacity over time.
    pub cost: u64,
    /// For how many microseconds it may wait.
    pub max_wait: u64,
    /// Whether it may wait a few seconds longer, while an overload is neither sure nor ruled out.
    pub may_be_held: bool,
}

/// What a client has had of the capacity.
#[derive(Clone, Copy, Debug)]
pub struct ClientUse<K> {
    /// Who it is.
    pub client: K,
    /// Its part of all recent use, from 0 to 1.
    pub share: f64,
    /// Its requests in the queue.
    pub waiting: usize,
    /// Its requests that were shed, if any was lately.
    pub shed: u64,
}

/// What a client is charged when its request starts.
#[derive(Clone, Copy, Debug)]
pub struct Deposit<K> {
    pub client: K,
    standing: Standing,
    amount: f64,
    /// 1 if the time that the request takes is its use, and 0 if its cost is.
    inflow: f64,
    pub at: u64,
}

#[derive(Debug)]
pub struct FairQueue<K> {
    history: History<K>,
    lanes: [Lane<K>; 3],
    /// The next request. It changes only when the queue does, so whoever changes it can wake that request.
    first: Option<(K, u64)>,
    overload: Overload,
    /// When the returning clients were last too many to serve.
    crowded: u64,
    used: Decaying,
    request_use: Average,
    /// The sum of the weights of the clients that have come lately.
    active_weight: Decaying,
    /// The highest rank that has had to wait lately, which is about one fair share.
    level: Decaying,
    /// The same, without the lanes: the highest use of one client.
    heaviest: Decaying,
    /// The time constant of all use, in seconds.
    memory: f64,
    now: u64,
}

impl<K: Copy + Eq + Hash> FairQueue<K> {
    pub fn new(memory: f64) -> Self {
        Self {
            history: History::new(),
            lanes: Default::default(),
            first: None,
            overload: Overload::default(),
            crowded: 0,
            used: Decaying::default(),
            request_use: Average::default(),
            active_weight: Decaying::default(),
            level: Decaying::default(),
            heaviest: Decaying::default(),
            memory,
            now: 0,
        }
    }

    /// Threads read the clock before they take the lock, so the times may be a little out of order.
    pub fn advance(&mut self, now: u64) -> u64 {
        self.now = self.now.max(now);
        self.now
    }

    pub fn len(&self) -> usize {
        self.lanes.iter().map(|lane| lane.requests).sum()
    }

    pub fn first(&self) -> Option<(K, u64)> {
        self.first
    }

    /// The tickets in about the order in which they will go.
    pub fn tickets(&self) -> impl Iterator<Item = u64> {
        let mut lanes = Standing::ALL;
        lanes.sort_by(|&a, &b| self.lane_rank(a).total_cmp(&self.lane_rank(b)));
        let clients = lanes.into_iter().flat_map(|lane| self.lane(lane).clients.values());
        let waiting = clients.filter_map(|key| self.history.clients.get(key)?.waiting.as_ref());
        waiting.flat_map(|waiting| waiting.costs.keys().copied())
    }

    /// Notes that the request's client has come. Returns for how long the client has been known.
    pub fn arrive(&mut self, request: &Request<K>) -> u64 {
        let (now, memory) = (self.now, self.memory);
        self.overload.end_if_calm(self.first.is_none(), now);
        let (overload, crowded) = (self.overload, self.crowded);
        let (fresh_weight, age) = self.update(request.client, |client| {
            let counted = client.weight * decay(now - client.last_seen, memory);
            (client.weight, client.last_seen) = (request.weight, now);
            overload.classify(client, crowded, now);
            (request.weight - counted, now - client.first_seen)
        });
        self.active_weight.add(fresh_weight, 0.0, now, memory);
        age
    }

    pub fn push(&mut self, key: K, ticket: u64, cost: u64) {
        self.update(key, |client| {
            let waiting = client.waiting.get_or_insert_default();
            waiting.costs.insert(ticket, cost);
            waiting.units = waiting.units.saturating_add(cost);
        });
    }

    pub fn remove(&mut self, key: K, ticket: u64) {
        self.update(key, |client| {
            let Some(waiting) = &mut client.waiting else { return };
            waiting.units =
                waiting.units.saturating_sub(waiting.costs.remove(&ticket).unwrap_or(0));
        });
    }

    /// Charges a request that starts. Without a `cost`, its use is the time that it takes. It then pays the
    /// usual time in advance, or one client would get every slot that comes free at one moment.
    pub fn start(&mut self, key: K, cost: Option<u64>) -> Deposit<K> {
        let (now, memory, usual) = (self.now, self.memory, self.request_use.get());
        let deposit = self.update(key, |client| {
            let guess = || client.request_use.get().or(usual).unwrap_or(0.001).min(memory);
            let amount = cost.map_or_else(guess, |cost| cost as f64);
            let inflow = if cost.is_none() { 1.0 } else { 0.0 };
            client.used.add(amount, inflow, now, memory);
            Deposit { client: key, standing: client.standing, amount, inflow, at: now }
        });
        self.add_use(deposit.standing, deposit.amount, deposit.inflow);
        deposit
    }

    /// Replaces the deposit with the request's true use: seconds, or a cost.
    pub fn finish(&mut self, deposit: Deposit<K>, used: f64) {
        let (now, memory) = (self.now, self.memory);
        let not_accrued = if deposit.inflow > 0.0 { 0.0 } else { used };
        let correction = (not_accrued - deposit.amount) * decay(now - deposit.at, memory);
        self.update(deposit.client, |client| {
            client.used.add(correction, -deposit.inflow, now, memory);
            client.request_use.add(used, REQUESTS_AVERAGED);
        });
        self.request_use.add(used, 8 * REQUESTS_AVERAGED);
        self.add_use(deposit.standing, correction, -deposit.inflow);
    }

    /// The clients that have used, waited or been shed lately.
    pub fn clients(&self) -> impl Iterator<Item = ClientUse<K>> {
        let all = self.total().max(f64::MIN_POSITIVE);
        self.history.clients.iter().filter_map(move |(&key, client)| {
            let is_recent = |time: u64| decay(self.now - time, self.memory) > 0.02;
            (client.used.has_inflow() || is_recent(client.last_seen)).then(|| ClientUse {
                client: key,
                share: (client.used.get(self.now, self.memory) / all).min(1.0),
                waiting: client.waiting.as_ref().map_or(0, |waiting| waiting.costs.len()),
                shed: if client.last_shed.is_some_and(is_recent) { client.shed } else { 0 },
            })
        })
    }

    pub fn rate_of_use(&self) -> f64 {
        self.total() / self.memory
    }

    /// What a request uses, on average.
    pub fn usual_use(&self) -> f64 {
        self.request_use.value
    }

    fn add_use(&mut self, standing: Standing, amount: f64, inflow: f64) {
        self.used.add(amount, inflow, self.now, self.memory);
        if standing != Standing::Regular {
            self.lanes[standing as usize].used.add(amount, inflow, self.now, self.memory);
        }
        if self.first.is_some() {
            self.choose_first();
        }
    }

    /// Changes a client, and moves it to where it then belongs.
    fn update<T>(&mut self, key: K, change: impl FnOnce(&mut Client) -> T) -> T {
        let client = self.history.entry(key, self.now);
        let was_waiting = client.waiting.is_some();
        if let Some(waiting) = &client.waiting {
            let lane = &mut self.lanes[client.standing as usize];
            lane.clients.remove(&waiting.place);
            lane.requests -= waiting.costs.len();
        }
        let result = change(client);
        client.waiting.take_if(|waiting| waiting.costs.is_empty());
        if let Some(waiting) = &mut client.waiting
            && let Some(&ticket) = waiting.costs.keys().next()
        {
            let used = client.used.get(self.now, self.memory) / client.weight.max(1e-9);
            waiting.place = Place::new(used, ticket, self.now, self.memory);
            let lane = &mut self.lanes[client.standing as usize];
            lane.clients.insert(waiting.place, key);
            lane.requests += waiting.costs.len();
        } else if !was_waiting {
            return result;
        }
        self.choose_first();
        result
    }

    fn choose_first(&mut self) {
        let heads = Standing::ALL.into_iter().filter_map(|standing| {
            let (place, &key) = self.lane(standing).clients.first_key_value()?;
            Some((self.lane_rank(standing), place.ticket, key))
        });
        let first = heads.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        self.first = first.map(|(_, ticket, key)| (key, ticket));
    }

    fn lane(&self, standing: Standing) -> &Lane<K> {
        &self.lanes[standing as usize]
    }

    /// The rank of the lane's next client. The lowest goes first.
    fn lane_rank(&self, standing: Standing) -> f64 {
        let lane = self.lane(standing);
        let Some((place, _)) = lane.clients.first_key_value() else { return f64::INFINITY };
        let is_owed = standing != Standing::Regular
            && lane.used.get(self.now, self.memory) < RESERVED * self.total();
        let own = place.used(self.now, self.memory);
        if is_owed { own } else { self.rank(own, standing) }
    }

    /// A client's use for its weight, or that of its lane if that is more.
    fn rank(&self, own: f64, standing: Standing) -> f64 {
        own.max(self.lane(standing).used.get(self.now, self.memory) / standing.shares())
    }

    fn own_use(&self, client: &Client) -> f64 {
        client.used.get(self.now, self.memory) / client.weight.max(1e-9)
    }

    fn total(&self) -> f64 {
        self.used.get(self.now, self.memory)
    }
}
