//! The most frequent items of a stream, in bounded memory (Misra and Gries's method).

use std::hash::Hash;

use ahash::AHashMap;

/// Counts are exact until there have been more than `capacity` different items. After that each may
/// be too low, by at most 1/`capacity` of all the items added.
pub struct Top<T> {
    counts: AHashMap<T, u64>,
    capacity: usize,
}

impl<T: Hash + Eq> Top<T> {
    pub fn new(capacity: usize) -> Self {
        Self { counts: AHashMap::new(), capacity }
    }

    pub fn add(&mut self, item: T) {
        *self.counts.entry(item).or_default() += 1;
        if self.counts.len() > self.capacity {
            self.counts.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (&T, u64)> {
        self.counts.iter().map(|(item, &count)| (item, count))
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
        let mut top = Top::new(10);
        (1..=10_000).for_each(|n| top.add(if n % 4 == 0 { 0 } else { n }));
        assert!(top.counts().count() <= 10);
        let (item, count) = highest(top.counts(), 1)[0];
        assert!(*item == 0 && (1500..=2500).contains(&count));
    }
}
