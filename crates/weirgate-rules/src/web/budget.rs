//! Something that all clients draw on, such as memory for bodies.
//!
//! One client may hold all of it until another needs some. Then the one that holds the most gives way.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use weirgate::Key;

pub struct Budget {
    capacity: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    holders: AHashMap<Key, Holder>,
    /// What each holder holds, and its number.
    ranking: BTreeMap<(usize, u64), Key>,
    last_number: u64,
}

struct Holder {
    number: u64,
    held: usize,
    /// By their numbers.
    shares: BTreeMap<u64, Entry>,
}

struct Entry {
    amount: usize,
    _notice: oneshot::Sender<()>,
}

/// There is no room, and nobody holds more.
pub struct Full;

/// One request's part of a room. It is given back when it is dropped.
pub struct Share {
    room: Arc<Budget>,
    client: Key,
    number: u64,
    notice: oneshot::Receiver<()>,
}

impl Budget {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, ledger: Mutex::default() })
    }

    pub fn used(&self) -> usize {
        self.ledger.lock().used
    }

    pub fn take(self: &Arc<Self>, client: Key, amount: usize) -> Result<Share, Full> {
        let mut ledger = self.ledger.lock();
        ledger.make_room(&client, amount, self.capacity)?;
        ledger.last_number += 1;
        let number = ledger.last_number;
        let (send_notice, notice) = oneshot::channel();
        let holder = ledger.holders.entry(client).or_insert_with(|| Holder {
            number,
            held: 0,
            shares: BTreeMap::new(),
        });
        holder.shares.insert(number, Entry { amount: 0, _notice: send_notice });
        ledger.resize(&client, number, Some(amount));
        Ok(Share { room: self.clone(), client, number, notice })
    }
}

impl Ledger {
    fn make_room(&mut self, client: &Key, amount: usize, capacity: usize) -> Result<(), Full> {
        while self.used + amount > capacity {
            let own = self.holders.get(client).map_or(0, |holder| holder.held) + amount;
            let largest = self.ranking.last_key_value().filter(|((held, _), _)| *held > own);
            let (_, &key) = largest.ok_or(Full)?;
            // The newest has least to lose.
            let newest = self.holders.get(&key).and_then(|holder| holder.shares.last_key_value());
            let (&share, _) = newest.ok_or(Full)?;
            self.resize(&key, share, None);
        }
        Ok(())
    }

    /// An `amount` of `None` removes the share.
    fn resize(&mut self, client: &Key, share: u64, amount: Option<usize>) {
        let Some(holder) = self.holders.get_mut(client) else { return };
        let Some(entry) = holder.shares.get_mut(&share) else { return };
        let after = amount.unwrap_or(0);
        let before = std::mem::replace(&mut entry.amount, after);
        self.ranking.remove(&(holder.held, holder.number));
        self.used = self.used - before + after;
        holder.held = holder.held - before + after;
        if amount.is_none() {
            holder.shares.remove(&share);
        }
        if holder.shares.is_empty() {
            self.holders.remove(client);
        } else {
            self.ranking.insert((holder.held, holder.number), *client);
        }
    }
}

impl Share {
    pub fn grow(&mut self, more: usize) -> Result<(), Full> {
        let mut ledger = self.room.ledger.lock();
        let holder = ledger.holders.get(&self.client).ok_or(Full)?;
        let amount = holder.shares.get(&self.number).ok_or(Full)?.amount;
        ledger.make_room(&self.client, more, self.room.capacity)?;
        ledger.resize(&self.client, self.number, Some(amount + more));
        Ok(())
    }

    /// Ends when it has had to give way. Its owner must then let go of what it stood for.
    pub async fn lost(&mut self) {
        if !self.notice.is_terminated() {
            _ = (&mut self.notice).await;
        }
    }
}

/// Never ends if there is no share.
pub async fn lost(share: &mut Option<Share>) {
    match share {
        Some(share) => share.lost().await,
        None => std::future::pending().await,
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.room.ledger.lock().resize(&self.client, self.number, None);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_largest_holder_gives_way_until_all_hold_alike() {
        let room = Budget::new(6);
        let take = |client: &str, count| -> Vec<Share> {
            (0..count).filter_map(|_| room.take(client.into(), 1).ok()).collect()
        };
        let mut holders = ["a", "b", "c"].map(|client| take(client, 10));
        assert_eq!(holders.each_ref().map(Vec::len), [6, 3, 2]);
        for shares in &mut holders {
            shares.retain_mut(|share| share.lost().now_or_never().is_none());
        }
        assert_eq!((holders.each_ref().map(Vec::len), room.used()), ([2, 2, 2], 6));

        drop(holders);
        let ledger = room.ledger.lock();
        assert_eq!((ledger.used, ledger.holders.len(), ledger.ranking.len()), (0, 0, 0));
    }

    #[test]
    fn a_share_that_is_lost_cannot_grow() {
        let room = Budget::new(100);
        let [_older, mut newer] =
            [50, 50].map(|amount| room.take("a".into(), amount).ok().unwrap());
        let mut other = room.take("b".into(), 10).ok().unwrap();
        assert!(newer.grow(1).is_err() && other.grow(40).is_ok() && other.grow(1).is_err());
        assert_eq!(room.used(), 100);
    }
}
