//! The requests that one rule has matched: how many, from whom, when, and which it refused.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

use weirgate::Key;
use weirgate_rules::rules::Request;
use weirgate_rules::top::Top;

use super::client_index::ClientIndex;
use super::details::Details;
use super::log::Record;
use super::timeline::{Counts, Outcome};

const EXACT_PATHS: usize = 10_000;

pub struct Traffic {
    pub requests: u64,
    pub refused: u64,
    /// Indexed by client number.
    pub clients: Vec<ClientStats>,
    /// Those of the refused requests.
    pub details: Details,
    pub refused_paths: Top<Vec<u8>>,
    pub over_time: Counts,
    client_index: ClientIndex,
}

/// One client's statistics under one rule.
#[derive(Clone, Copy, Default)]
pub struct ClientStats {
    pub requests: u64,
    pub refused: u64,
    /// In seconds since 1970.
    pub first_refused: u64,
    /// The most that it has asked for, as a share of its own limit.
    pub load: f32,
    /// A hash of its IPv6 address, or 0 if it has had several.
    address: u16,
    pub has_had_tier: bool,
    /// Whether `reset_on` applies to its key.
    pub may_reset: bool,
}

impl ClientStats {
    pub fn has_one_address(&self) -> bool {
        self.address != 0
    }
}

impl Traffic {
    /// `listed` is how many refused clients the report will list.
    pub fn new(listed: usize) -> Self {
        Self {
            requests: 0,
            refused: 0,
            clients: Vec::new(),
            details: Details::new(listed),
            refused_paths: Top::new(EXACT_PATHS),
            over_time: Counts::default(),
            client_index: ClientIndex::default(),
        }
    }

    /// Counts one request, and returns its client's number.
    pub fn add(
        &mut self,
        key: &Key,
        request: &Request<'_, Record>,
        outcome: Outcome,
        name: impl FnOnce() -> String,
    ) -> usize {
        let (number, address) = (self.client_index.number(key), hash(request.client.address));
        if number == self.clients.len() {
            self.clients.push(ClientStats { address, ..ClientStats::default() });
        }
        let second = request.head.time / 1_000_000;
        let client = &mut self.clients[number];
        self.requests += 1;
        client.requests += 1;
        if client.address != address {
            client.address = 0;
        }
        self.over_time.add(second, outcome);
        if outcome == Outcome::Refused {
            if client.refused == 0 || second < client.first_refused {
                client.first_refused = second;
            }
            client.refused += 1;
            self.refused += 1;
            self.refused_paths.add(request.target.shown_path().into());
            self.details.add(number, request, name, |number| self.clients[number].refused);
        }
        number
    }

    pub fn clients_refused(&self) -> u64 {
        self.clients.iter().filter(|client| client.refused > 0).count() as u64
    }

    /// Frees the memory that only further requests would need.
    pub fn close(&mut self) {
        self.client_index = ClientIndex::default();
    }
}

/// It is the same in every run, as the report must be.
fn hash(address: Option<IpAddr>) -> u16 {
    let Some(IpAddr::V6(address)) = address else { return 0 };
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(address) as u16).max(1)
}
