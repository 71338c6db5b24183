//! The ids of recently settled receipts, for an instance that counts in memory.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

const MAX_REMEMBERED: usize = 1_000_000;

pub struct Settled {
    /// A tree grows without the pauses of a hash table.
    ids: BTreeSet<u128>,
    /// Each id, with the second after which it can be forgotten.
    oldest_first: VecDeque<([u8; 16], u32)>,
    keep_for: Duration,
}

impl Settled {
    pub fn new(keep_for: Duration) -> Self {
        Self { ids: BTreeSet::new(), oldest_first: VecDeque::new(), keep_for }
    }

    /// Returns whether `id` is new.
    pub fn insert(&mut self, id: [u8; 16], now: Duration) -> bool {
        if !self.ids.insert(u128::from_be_bytes(id)) {
            return false;
        }
        self.oldest_first.push_back((id, (now + self.keep_for).as_secs() as u32));
        // Removing up to two for each insertion shrinks the set over time, with no long pause.
        for _ in 0..2 {
            let is_full = self.ids.len() > MAX_REMEMBERED;
            let can_go = |(_, expiry): &mut (_, u32)| is_full || u64::from(*expiry) < now.as_secs();
            if let Some((oldest, _)) = self.oldest_first.pop_front_if(can_go) {
                self.ids.remove(&u128::from_be_bytes(oldest));
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn id(number: u128) -> [u8; 16] {
        number.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_be_bytes()
    }

    #[test]
    fn the_newest_million_are_all_remembered() {
        let mut settled = Settled::new(HOUR);
        assert!((0..1_200_000).all(|number| settled.insert(id(number), Duration::ZERO)));
        assert_eq!(settled.ids.len(), 1_000_000);
        assert!((200_000..1_200_000).all(|number| !settled.insert(id(number), HOUR)));
    }

    #[test]
    fn expired_ids_are_forgotten() {
        let mut settled = Settled::new(HOUR);
        assert!((0..100).all(|number| settled.insert(id(number), Duration::ZERO)));
        assert!((100..150).all(|number| settled.insert(id(number), 2 * HOUR)));
        assert_eq!(settled.ids.len(), 50);
    }
}
