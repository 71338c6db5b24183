//! Which clients were there before an overload.

use super::history::Client;
use super::lane::Standing;
use crate::decay::SECOND;

/// An overload has ended when no request has lacked room for this long.
const CALM_AFTER: u64 = 5 * SECOND;
/// A flood takes a moment to fill the capacity, so those who came this shortly before belong to it.
const ONSET: u64 = SECOND;
/// A client that comes again after this long has come back.
const RETURN_AFTER: u64 = SECOND / 2;
const PROMOTION_AFTER: u64 = 60 * SECOND;

/// The times at which requests first and last lacked room, during an overload.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overload(Option<(u64, u64)>);

impl Overload {
    pub fn began(self) -> Option<u64> {
        self.0.map(|(began, _)| began)
    }

    /// `onset` is when the traffic began to be unusual.
    pub fn note_no_room(&mut self, onset: u64, now: u64) {
        self.0 = Some((self.began().unwrap_or(onset), now));
    }

    pub fn end_if_calm(&mut self, is_queue_empty: bool, now: u64) {
        self.0.take_if(|&mut (_, last)| is_queue_empty && now > last + CALM_AFTER);
    }

    /// Sets the standing of a client that has come. `crowded` is when the returning clients last had more
    /// members than their lane could serve. None is promoted then, since they may be a swarm.
    pub fn classify(self, client: &mut Client, crowded: u64, now: u64) {
        let Some(began) = self.began() else {
            client.seen_in_calm.get_or_insert(now);
            client.standing = Standing::Regular;
            return;
        };
        client.seen_in_calm.take_if(|&mut seen| seen + ONSET > began);
        if now >= client.first_seen.max(crowded) + PROMOTION_AFTER {
            client.seen_in_calm.get_or_insert(0);
        }
        client.standing = match client.seen_in_calm {
            Some(_) => Standing::Regular,
            None if now >= client.first_seen + RETURN_AFTER => Standing::Returning,
            None => Standing::New,
        };
    }
}
