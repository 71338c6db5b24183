//! The waiting clients of one standing.

use std::collections::BTreeMap;

use crate::decay::{Decaying, seconds};

/// How well a client is known. An address costs an attacker nothing, so the clients that an overload
/// brings count together as a few.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It was there before the overload, or has been promoted since.
    Regular,
    /// It first came during the overload, and has come back.
    Returning,
    /// It has only just come, during the overload.
    New,
}

impl Standing {
    pub const ALL: [Self; 3] = [Self::Regular, Self::Returning, Self::New];

    /// How many clients' shares the whole lane may take.
    pub fn shares(self) -> f64 {
        match self {
            Self::Regular => f64::INFINITY,
            Self::Returning => 4.0,
            Self::New => 1.0,
        }
    }
}

/// A client's position in its lane: the least use first, and then the oldest request.
///
/// All use decays at one rate, so its logarithm plus the time keeps its order and never needs an update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    log_use: i64,
    pub ticket: u64,
}

const PRECISION: f64 = 1e6;

impl Place {
    pub fn new(used: f64, ticket: u64, now: u64, memory: f64) -> Self {
        Self { log_use: ((used.ln() + seconds(now) / memory) * PRECISION) as i64, ticket }
    }

    pub fn used(self, now: u64, memory: f64) -> f64 {
        (self.log_use as f64 / PRECISION - seconds(now) / memory).exp()
    }
}

#[derive(Debug)]
pub struct Lane<K> {
    pub clients: BTreeMap<Place, K>,
    pub requests: usize,
    pub used: Decaying,
    /// When a request was last shed whose client was one of a crowd.
    pub last_shed: Option<u64>,
}

impl<K> Default for Lane<K> {
    fn default() -> Self {
        Self { clients: BTreeMap::new(), requests: 0, used: Decaying::default(), last_shed: None }
    }
}
