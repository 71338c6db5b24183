//! Which requests are not worth queueing, and whose fault that is.

use std::hash::Hash;

use super::history::Client;
use super::lane::Standing;
use super::{FairQueue, Request};
use crate::decay::{SECOND, decay, seconds};

/// A queue is kept to this part of the time that its requests may wait, so that few wait in vain.
const USABLE_WAIT: f64 = 0.7;
/// Below this part of all use, a client is one of a crowd.
const NOTABLE_SHARE: f64 = 0.02;

/// Why a request was shed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shed {
    /// Its client has had its fair share.
    OverShare,
    /// There is not enough for everyone.
    NoCapacity,
}

impl<K: Copy + Eq + Hash> FairQueue<K> {
    pub fn note_no_room(&mut self, key: &K, onset: Option<u64>) {
        if self.overload.began().is_none() {
            self.crowded = self.now;
        }
        self.overload.note_no_room(onset.unwrap_or(self.now), self.now);
        let Some(client) = self.client(key) else { return };
        let (own, rank) = (self.own_use(client), self.rank_of(client));
        self.heaviest.raise_to(own, self.now, self.memory);
        self.level.raise_to(rank, self.now, self.memory);
    }

    /// Whether the client has used far less than some that have had to wait.
    pub fn is_light(&self, key: &K) -> bool {
        let level = self.level.get(self.now, self.memory);
        level > NOTABLE_SHARE * self.total()
            && self.client(key).is_some_and(|client| self.rank_of(client) < level / 2.0)
    }

    /// Whether the client is light, or only shares its lane with a hog.
    pub fn would_go_early(&self, key: &K) -> bool {
        let heaviest = self.heaviest.get(self.now, self.memory);
        let is_lighter = |client: &Client| self.own_use(client) < heaviest / 2.0;
        self.is_light(key)
            || (heaviest > self.total() / 2.0 && self.client(key).is_some_and(is_lighter))
    }

    /// Whether the client was there well before `time`, and is one of several.
    pub fn is_bystander(&self, key: &K, time: u64) -> bool {
        self.client(key).is_some_and(|client| client.first_seen + SECOND / 2 < time)
            && self.share(key) < 0.3
    }

    /// The client's part of all recent use.
    pub fn share(&self, key: &K) -> f64 {
        self.used(key) / self.total().max(f64::MIN_POSITIVE)
    }

    pub fn used(&self, key: &K) -> f64 {
        self.client(key).map_or(0.0, |client| client.used.get(self.now, self.memory))
    }

    /// The sum of the costs of the client's waiting requests.
    pub fn units(&self, key: &K) -> u64 {
        self.client(key).and_then(|client| client.waiting.as_ref()).map_or(0, |its| its.units)
    }

    /// A client, or a lane of newcomers, may have only as many requests in the queue as there are places
    /// left. So none can fill it for the others.
    pub fn is_full_for(&self, key: &K, max_len: usize) -> bool {
        let Some(client) = self.client(key) else { return self.len() >= max_len };
        let held = match (client.standing, &client.waiting) {
            (Standing::New, _) => self.lane(Standing::New).requests,
            (Standing::Returning, None) => self.lane(Standing::Returning).clients.len(),
            (_, waiting) => waiting.as_ref().map_or(0, |waiting| waiting.costs.len()),
        };
        held >= max_len.saturating_sub(self.len())
    }

    /// Whether those ahead of the request will take longer than it may wait. Nobody is judged by a guess:
    /// its client or its lane must have been shed just now, and the rate is what they have been getting.
    pub fn is_hopeless(&self, request: &Request<K>) -> bool {
        let Some(client) = self.client(&request.client) else { return false };
        let is_recent = |shed: Option<u64>| shed.is_some_and(|at| self.now < at + request.max_wait);
        let age = self.now - self.overload.began().unwrap_or(self.now);
        let span = self.memory * (1.0 - decay(age, self.memory));
        let served_in_time = |used: f64| USABLE_WAIT * seconds(request.max_wait) * used / span;
        let usual = self.request_use.get().unwrap_or(0.0);

        if let Some(waiting) = &client.waiting {
            let ahead = waiting.costs.len() as f64 * client.request_use.get().unwrap_or(usual);
            return is_recent(client.last_shed)
                && ahead > served_in_time(client.used.get(self.now, self.memory));
        }
        let lane = self.lane(client.standing);
        let Some((head, _)) = lane.clients.first_key_value() else { return false };
        let lane_use = match client.standing {
            Standing::Regular => self.total(),
            _ => lane.used.get(self.now, self.memory),
        };
        is_recent(lane.last_shed)
            && self.own_use(client) >= head.used(self.now, self.memory)
            && lane.clients.len() as f64 * usual > served_in_time(lane_use)
    }

    /// Records that a request of this client has not had its turn in time.
    pub fn note_expiry(&mut self, key: &K) {
        let is_returning = self.client(key).is_some_and(|it| it.standing == Standing::Returning);
        if is_returning && self.share(key) < NOTABLE_SHARE {
            self.crowded = self.now;
        }
    }

    /// Records that a request of this client is shed.
    pub fn shed(&mut self, key: K) -> Shed {
        let now = self.now;
        self.note_expiry(&key);
        self.overload.note_no_room(now, now);
        let standing = self.update(key, |client| {
            client.shed += 1;
            client.last_shed = Some(now);
            client.standing
        });
        if self.share(&key) < NOTABLE_SHARE {
            self.lanes[standing as usize].last_shed = Some(now);
        }
        let fair_share = self.total() / self.active_weight.get(now, self.memory).max(1.0);
        let is_over = |client: &Client| {
            let used = self.own_use(client);
            used > 0.0 && used >= 0.9 * fair_share && used >= self.rank_of(client) / 2.0
        };
        if self.client(&key).is_some_and(is_over) && !self.is_light(&key) {
            Shed::OverShare
        } else {
            Shed::NoCapacity
        }
    }

    fn client(&self, key: &K) -> Option<&Client> {
        self.history.clients.get(key)
    }

    fn rank_of(&self, client: &Client) -> f64 {
        self.rank(self.own_use(client), client.standing)
    }
}
