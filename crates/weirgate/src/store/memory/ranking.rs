//! The lowest-scoring counters of each shard, in the order in which they would be evicted.

use super::table::{SHARDS, shard_of};
use crate::algorithm::EvictionScore;

/// Higher than any counter's score.
const NO_SCORE: EvictionScore = EvictionScore(u8::MAX);
/// A scan lists one in this many counters, so that its cost is spread over many evictions.
const ONE_IN: usize = 4;
const MIN_LIST: usize = 4;
const GROUP: usize = 32;

pub(super) const LIST_BYTES_PER_COUNTER: usize = size_of::<Candidate>().div_ceil(ONE_IN);
pub(super) const LIST_BASE_BYTES: usize =
    size_of::<Shortlist>() + MIN_LIST * size_of::<Candidate>();

/// A counter, and its score when it was ranked.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub(super) struct Candidate {
    pub hash: u64,
    pub eviction_score: EvictionScore,
}

/// The evictor's next step.
pub(super) enum Next {
    Evict(Candidate),
    /// This shard's list is used up, and its unlisted counters may have the lowest scores.
    Scan(usize),
}

pub(super) struct Ranking {
    /// One list for each shard. Allocated when the first counter is ranked.
    lists: Vec<Shortlist>,
    /// The lowest score in each shard.
    lowest: [[u8; GROUP]; SHARDS / GROUP],
    /// The lowest score in each group of shards, so that finding the lowest of all reads few
    /// scores.
    lowest_in_group: [u8; SHARDS / GROUP],
}

#[derive(Clone)]
struct Shortlist {
    /// The lowest score is last.
    candidates: Vec<Candidate>,
    /// No unlisted counter has a lower score than this.
    unlisted: EvictionScore,
}

impl Ranking {
    /// An empty ranking, which scans of the shards fill.
    pub fn new() -> Self {
        Self {
            lists: Vec::new(),
            lowest: [[NO_SCORE.0; GROUP]; SHARDS / GROUP],
            lowest_in_group: [NO_SCORE.0; SHARDS / GROUP],
        }
    }

    /// Rebuilds a shard's list from all its counters, each given with its expiry time. Among equal
    /// scores, the counter that expires first is evicted first.
    pub fn replace(&mut self, shard: usize, counters: &mut [(Candidate, u64)]) {
        if counters.is_empty() && self.lists.is_empty() {
            return;
        }
        let order = |(candidate, ends): &(Candidate, u64)| {
            u64::from(candidate.eviction_score.0) << 56 | ends
        };
        let length = (counters.len() / ONE_IN).max(MIN_LIST);
        let (listed, unlisted) = if counters.len() > length {
            let (listed, (next, _), _) = counters.select_nth_unstable_by_key(length, order);
            (listed, next.eviction_score)
        } else {
            (counters, NO_SCORE)
        };
        listed.sort_unstable_by_key(order);

        let list = self.list(shard);
        list.unlisted = unlisted;
        list.candidates.clear();
        list.candidates.shrink_to(length);
        list.candidates.reserve_exact(listed.len());
        list.candidates.extend(listed.iter().rev().map(|(candidate, _)| candidate));
        self.publish(shard);
    }

    pub fn add(&mut self, new: Candidate) {
        let shard = shard_of(new.hash);
        let Shortlist { candidates, unlisted } = self.list(shard);
        if new.eviction_score >= *unlisted {
            return;
        }
        if candidates.len() >= candidates.capacity().max(MIN_LIST) {
            if new.eviction_score >= candidates[0].eviction_score {
                *unlisted = new.eviction_score;
                return;
            }
            *unlisted = candidates.remove(0).eviction_score;
        }
        let index = candidates.partition_point(|listed| listed.eviction_score > new.eviction_score);
        candidates.insert(index, new);
        self.publish(shard);
    }

    /// Takes the counter with the lowest score. The shard `preferred` wins a tie.
    pub fn next(&mut self, preferred: usize) -> Option<Next> {
        let eviction_score = min_score(&self.lowest_in_group);
        if eviction_score == NO_SCORE.0 {
            return None;
        }
        let group = find_from(preferred / GROUP, &self.lowest_in_group, eviction_score)?;
        let shard =
            group * GROUP + find_from(preferred % GROUP, &self.lowest[group], eviction_score)?;
        let Some(candidate) = self.lists[shard].candidates.pop() else {
            return Some(Next::Scan(shard));
        };
        self.publish(shard);
        Some(Next::Evict(candidate))
    }

    fn list(&mut self, shard: usize) -> &mut Shortlist {
        self.lists.resize(SHARDS, Shortlist { candidates: Vec::new(), unlisted: NO_SCORE });
        &mut self.lists[shard]
    }

    fn publish(&mut self, shard: usize) {
        let list = &self.lists[shard];
        let eviction_score =
            list.candidates.last().map_or(list.unlisted, |candidate| candidate.eviction_score);
        let group = &mut self.lowest[shard / GROUP];
        if group[shard % GROUP] != eviction_score.0 {
            group[shard % GROUP] = eviction_score.0;
            self.lowest_in_group[shard / GROUP] = min_score(group);
        }
    }
}

fn min_score(scores: &[u8; GROUP]) -> u8 {
    scores.iter().copied().fold(NO_SCORE.0, u8::min)
}

/// The first index that has `eviction_score`, searching from `start` and wrapping around.
fn find_from(start: usize, scores: &[u8; GROUP], eviction_score: u8) -> Option<usize> {
    (start..start + GROUP).map(|at| at % GROUP).find(|&at| scores[at] == eviction_score)
}
