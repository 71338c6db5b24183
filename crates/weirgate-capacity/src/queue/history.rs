//! What the queue remembers of each client.

use std::collections::BTreeMap;
use std::hash::Hash;

use ahash::AHashMap;

use super::lane::{Place, Standing};
use crate::decay::{Average, Decaying};

/// The most clients that a queue remembers, beside those that wait or hold a slot.
pub const MAX_CLIENTS: usize = 100_000;

#[derive(Debug)]
pub struct Client {
    pub used: Decaying,
    pub weight: f64,
    /// What one of its requests uses.
    pub request_use: Average,
    pub standing: Standing,
    pub first_seen: u64,
    pub last_seen: u64,
    /// When it first came while there was no overload.
    pub seen_in_calm: Option<u64>,
    pub shed: u64,
    pub last_shed: Option<u64>,
    pub waiting: Option<Box<Waiting>>,
}

/// A client's requests in the queue.
#[derive(Debug, Default)]
pub struct Waiting {
    /// The cost of each request, by its ticket.
    pub costs: BTreeMap<u64, u64>,
    pub units: u64,
    pub place: Place,
}

#[derive(Debug)]
pub struct History<K> {
    pub clients: AHashMap<K, Client>,
    sweep_at: usize,
}

impl<K: Copy + Eq + Hash> History<K> {
    pub fn new() -> Self {
        Self { clients: AHashMap::new(), sweep_at: MAX_CLIENTS }
    }

    pub fn entry(&mut self, key: K, now: u64) -> &mut Client {
        if self.clients.len() >= self.sweep_at {
            self.sweep();
        }
        self.clients.entry(key).or_insert_with(|| Client {
            used: Decaying::default(),
            weight: 0.0,
            request_use: Average::default(),
            standing: Standing::New,
            first_seen: now,
            last_seen: now,
            seen_in_calm: None,
            shed: 0,
            last_shed: None,
            waiting: None,
        })
    }

    /// Forgets half of the idle clients. A swarm's addresses go first, so that it cannot make the queue
    /// forget who was there before it.
    fn sweep(&mut self) {
        let worth = |client: &Client| {
            let is_idle = client.waiting.is_none() && !client.used.has_inflow();
            let came_back = client.last_seen > client.first_seen;
            is_idle.then_some((came_back, client.standing == Standing::Regular, client.last_seen))
        };
        let mut idle = Vec::from_iter(self.clients.values().filter_map(worth));
        let middle = idle.len() / 2;
        if middle > 0 {
            let median = *idle.select_nth_unstable(middle).1;
            // `retain` would leave tombstones, for which the table would soon double.
            let is_kept = |(_, client): &(K, Client)| worth(client).is_none_or(|it| it > median);
            let kept = Vec::from_iter(self.clients.drain().filter(is_kept));
            self.clients.extend(kept);
        }
        self.sweep_at = MAX_CLIENTS.max(self.clients.len() + MAX_CLIENTS / 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_addresses_neither_grow_the_table_nor_push_out_who_came_back() {
        let mut history = History::new();
        history.entry(0, 0).last_seen = 1;
        for address in 1..1_000_000 {
            history.entry(address, address);
            assert!(history.clients.len() <= MAX_CLIENTS);
            assert!(history.clients.capacity() < 2 * MAX_CLIENTS);
        }
        assert!(history.clients.contains_key(&0));
    }
}
