//! Finds the few rules whose paths could match, so that a thousand rules cost little more than ten.

use ahash::AHashMap;
use smallvec::SmallVec;

use super::path::{Target, segments};
use super::pattern::PathPattern;

/// Deeper segments are left to the patterns themselves, which bounds the recursion here.
const DEEPEST: usize = 16;

type Found = SmallVec<[usize; 8]>;

/// A tree of the segments that patterns start with, in lower case.
#[derive(Default)]
pub struct Index {
    rules: Vec<usize>,
    literal: AHashMap<Vec<u8>, Index>,
    wild: Option<Box<Index>>,
}

impl Index {
    pub fn insert(&mut self, patterns: &[PathPattern], rule: usize) {
        if patterns.is_empty() {
            self.rules.push(rule);
        }
        for pattern in patterns {
            let node =
                pattern.start().iter().take(DEEPEST).fold(
                    &mut *self,
                    |node, segment| match segment.literal() {
                        Some(text) => node.literal.entry(text.to_ascii_lowercase()).or_default(),
                        None => node.wild.get_or_insert_default(),
                    },
                );
            node.rules.push(rule);
        }
    }

    /// Each once, in order.
    pub fn candidates(&self, target: &Target<'_>) -> impl Iterator<Item = usize> + use<> {
        let mut found = Found::from_slice(&self.rules);
        if !self.literal.is_empty() || self.wild.is_some() {
            target.readings().for_each(|reading| self.descend(segments(reading), &mut found));
            found.sort_unstable();
        }
        found.dedup();
        found.into_iter()
    }

    fn descend<'a>(&self, mut segments: impl Iterator<Item = &'a [u8]> + Clone, found: &mut Found) {
        let Some(segment) = segments.next() else { return };
        let lower: SmallVec<[u8; 64]> = segment.iter().map(u8::to_ascii_lowercase).collect();
        for node in self.literal.get(&lower[..]).into_iter().chain(self.wild.as_deref()) {
            found.extend_from_slice(&node.rules);
            node.descend(segments.clone(), found);
        }
    }
}
