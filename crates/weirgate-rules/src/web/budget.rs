//! A resource that all clients share, such as memory for bodies.
//!
//! One client may hold all of it until another needs some. Then shares of the largest holder are evicted.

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
    /// The holders, ordered by the amount held and then by their number.
    ranking: BTreeMap<(usize, u64), Key>,
    last_number: u64,
}

struct Holder {
    number: u64,
    held: usize,
    /// The holder's shares, by their numbers.
    shares: BTreeMap<u64, Entry>,
}

struct Entry {
    amount: usize,
    _evicted: oneshot::Sender<()>,
}

/// The budget is full, and no other client holds more than this one would.
pub struct Full;

/// One request's part of a budget. Dropping it gives that part back.
pub struct Share {
    budget: Arc<Budget>,
    client: Key,
    number: u64,
    evicted: oneshot::Receiver<()>,
}

impl Budget {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, ledger: Mutex::default() })
    }

    pub fn size(&self) -> usize {
        self.capacity
    }

    pub fn used(&self) -> usize {
        self.ledger.lock().used
    }

    pub fn take(self: &Arc<Self>, client: Key, amount: usize) -> Result<Share, Full> {
        let mut ledger = self.ledger.lock();
        ledger.evict_for(&client, amount, self.capacity)?;
        ledger.last_number += 1;
        let number = ledger.last_number;
        let (sender, evicted) = oneshot::channel();
        let holder = ledger.holders.entry(client).or_insert_with(|| Holder {
            number,
            held: 0,
            shares: BTreeMap::new(),
        });
        holder.shares.insert(number, Entry { amount: 0, _evicted: sender });
        ledger.resize(&client, number, Some(amount));
        Ok(Share { budget: self.clone(), client, number, evicted })
    }
}

impl Ledger {
    fn evict_for(&mut self, client: &Key, amount: usize, capacity: usize) -> Result<(), Full> {
        while self.used + amount > capacity {
            let own = self.holders.get(client).map_or(0, |holder| holder.held) + amount;
            let largest = self.ranking.last_key_value().filter(|((held, _), _)| *held > own);
            let (_, &key) = largest.ok_or(Full)?;
            // The newest share has the least work to lose.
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
        let mut ledger = self.budget.ledger.lock();
        let holder = ledger.holders.get(&self.client).ok_or(Full)?;
        let amount = holder.shares.get(&self.number).ok_or(Full)?.amount;
        ledger.evict_for(&self.client, more, self.budget.capacity)?;
        ledger.resize(&self.client, self.number, Some(amount + more));
        Ok(())
    }

    /// Completes when the share has been evicted. The owner must then release the resource.
    pub async fn lost(&mut self) {
        if !self.evicted.is_terminated() {
            _ = (&mut self.evicted).await;
        }
    }
}

/// Like [`Share::lost`], but never completes if there is no share.
pub async fn lost(share: &mut Option<Share>) {
    match share {
        Some(share) => share.lost().await,
        None => std::future::pending().await,
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.ledger.lock().resize(&self.client, self.number, None);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_largest_holder_is_evicted_until_all_hold_the_same() {
        let budget = Budget::new(6);
        let take = |client: &str, count| -> Vec<Share> {
            (0..count).filter_map(|_| budget.take(client.into(), 1).ok()).collect()
        };
        let mut holders = ["a", "b", "c"].map(|client| take(client, 10));
        assert_eq!(holders.each_ref().map(Vec::len), [6, 3, 2]);
        for shares in &mut holders {
            shares.retain_mut(|share| share.lost().now_or_never().is_none());
        }
        assert_eq!((holders.each_ref().map(Vec::len), budget.used()), ([2, 2, 2], 6));

        drop(holders);
        let ledger = budget.ledger.lock();
        assert_eq!((ledger.used, ledger.holders.len(), ledger.ranking.len()), (0, 0, 0));
    }

    #[test]
    fn a_share_that_is_lost_cannot_grow() {
        let budget = Budget::new(100);
        let [_older, mut newer] =
            [50, 50].map(|amount| budget.take("a".into(), amount).ok().unwrap());
        let mut other = budget.take("b".into(), 10).ok().unwrap();
        assert!(newer.grow(1).is_err() && other.grow(40).is_ok() && other.grow(1).is_err());
        assert_eq!(budget.used(), 100);
    }
}
