//! The most frequent items of a stream, in bounded memory (Misra and Gries's method).

use std::hash::Hash;

use ahash::AHashMap;

/// Counts are exact until there have been more than `capacity` different items. After that each may
/// be too low, by at most 1/`capacity` of all the items added. Each item has a value `V` besides.
pub struct Top<T, V = ()> {
    entries: AHashMap<T, (u64, V)>,
    capacity: usize,
    /// The most by which any count is too low.
    pub error: u64,
}

impl<T: Hash + Eq, V: Default> Top<T, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: AHashMap::new(), capacity, error: 0 }
    }

    pub fn add(&mut self, item: T) -> &mut V {
        if self.entries.len() > self.capacity {
            self.error += 1;
            self.entries.retain(|_, (count, _)| {
                *count -= 1;
                *count > 0
            });
        }
        let (count, value) = self.entries.entry(item).or_default();
        *count += 1;
        value
    }

    pub fn entries(&self) -> impl Iterator<Item = (&T, u64, &V)> {
        self.entries.iter().map(|(item, (count, value))| (item, *count, value))
    }

    pub fn counts(&self) -> impl Iterator<Item = (&T, u64)> {
        self.entries().map(|(item, count, _)| (item, count))
    }
}

/// The `len` highest counts. Ties are ordered by name.
pub fn highest<N: Ord>(counts: impl Iterator<Item = (N, u64)>, len: usize) -> Vec<(N, u64)> {
    let mut all: Vec<_> = counts.collect();
    all.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    all.truncate(len);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frequent_item_survives_a_flood_of_rare_ones() {
        let mut top = Top::<_>::new(10);
        (1..=10_000).for_each(|n| *top.add(if n % 4 == 0 { 0 } else { n }));
        assert!(top.counts().count() <= 11);
        let (item, count) = highest(top.counts(), 1)[0];
        assert!(*item == 0 && (2500 - top.error..=2500).contains(&count) && top.error < 1000);
    }
}
