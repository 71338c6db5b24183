//! Finds the few patterns that could match, so that a million patterns cost little more than ten.
//!
//! Each pattern has a fixed part, such as the last 12 bytes of `*.example.com`, or the first 8 bits of
//! `10.0.0.0/8`. Its shape says where that part is, and its label is the part's hash. A file has few shapes,
//! so a request takes one look-up for each. The patterns that are found are only candidates, and must still
//! be matched.

use std::hash::{BuildHasher, BuildHasherDefault, Hash};
use std::net::IpAddr;

use ahash::{AHashMap, AHasher};
use smallvec::SmallVec;
use weirgate::http::Network;

use super::path::segments;
use super::pattern::{Host, PathPattern};

/// Up to this many patterns are quicker to try one by one.
pub const FEW: usize = 4;

pub type Positions = SmallVec<[usize; 2]>;

pub trait Pattern {
    type Shape: Copy + Ord;
    /// What the pattern is matched against.
    type Subject: ?Sized;

    fn label(&self) -> (Self::Shape, u64);

    /// The labels that matching patterns of these shapes would have.
    fn labels(shapes: &[Self::Shape], subject: &Self::Subject) -> impl Iterator<Item = u64>;
}

#[derive(Clone)]
pub struct Lookup<P: Pattern, T = Positions> {
    shapes: Vec<P::Shape>,
    by_label: AHashMap<u64, T>,
}

impl<P: Pattern> Lookup<P> {
    /// Takes patterns with their positions, in rising order.
    pub fn new<'a>(patterns: impl Iterator<Item = (usize, &'a P)>) -> Self
    where
        P: 'a,
    {
        let mut shapes = std::collections::BTreeSet::new();
        let mut by_label = AHashMap::<u64, Positions>::new();
        for (position, pattern) in patterns {
            let (shape, label) = pattern.label();
            shapes.insert(shape);
            let positions = by_label.entry(label).or_default();
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        }
        Self { shapes: shapes.into_iter().collect(), by_label }
    }

    pub fn map<T>(self, mut change: impl FnMut(Positions) -> T) -> Lookup<P, T> {
        let pairs = self.by_label.into_iter().map(|(label, positions)| (label, change(positions)));
        Lookup { shapes: self.shapes, by_label: pairs.collect() }
    }
}

impl<P: Pattern, T> Lookup<P, T> {
    pub fn find(&self, subject: &P::Subject) -> impl Iterator<Item = &T> {
        P::labels(&self.shapes, subject).filter_map(|label| self.by_label.get(&label))
    }
}

/// A list of patterns, of which one must match.
#[derive(Clone)]
pub struct AnyOf<P: Pattern> {
    pub patterns: Vec<P>,
    lookup: Option<Lookup<P>>,
}

impl<P: Pattern> AnyOf<P> {
    pub fn len(&self) -> usize {
        self.patterns.len()
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn any(&self, subject: &P::Subject, matches: impl Fn(&P) -> bool) -> bool {
        match &self.lookup {
            Some(lookup) => lookup.find(subject).flatten().any(|&at| matches(&self.patterns[at])),
            None => self.patterns.iter().any(matches),
        }
    }
}

impl<P: Pattern> Default for AnyOf<P> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<P: Pattern> From<Vec<P>> for AnyOf<P> {
    fn from(patterns: Vec<P>) -> Self {
        let lookup = (patterns.len() > FEW).then(|| Lookup::new(patterns.iter().enumerate()));
        Self { patterns, lookup }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<AHasher>::default().hash_one(value)
}

fn lower_case(text: &[u8]) -> SmallVec<[u8; 64]> {
    let mut lower = SmallVec::from_slice(text);
    lower.make_ascii_lowercase();
    lower
}

impl Pattern for Network {
    /// Whether the network is IPv4, and its prefix length.
    type Shape = (bool, u8);
    type Subject = IpAddr;

    fn label(&self) -> (Self::Shape, u64) {
        let shape = (self.address().is_ipv4(), self.prefix_len());
        (shape, network_label(shape, self.address()))
    }

    fn labels(shapes: &[Self::Shape], address: &IpAddr) -> impl Iterator<Item = u64> {
        let address = address.to_canonical();
        let of_its_family = shapes.iter().filter(move |(is_ipv4, _)| *is_ipv4 == address.is_ipv4());
        of_its_family.map(move |&shape| network_label(shape, address))
    }
}

fn network_label((is_ipv4, prefix_len): (bool, u8), address: IpAddr) -> u64 {
    let (bits, width) = match address {
        IpAddr::V4(address) => (address.to_bits().into(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    };
    hash((is_ipv4, prefix_len, bits.unbounded_shr(width - u32::from(prefix_len))))
}

impl Pattern for Host {
    /// The lengths before the first `*` and after the last, if there is one.
    type Shape = Option<(usize, usize)>;
    type Subject = [u8];

    fn label(&self) -> (Self::Shape, u64) {
        if let Some(name) = self.0.literal() {
            return (None, hash(lower_case(name).as_slice()));
        }
        let (start, end) = self.0.ends();
        let label = hash((lower_case(start).as_slice(), lower_case(end).as_slice()));
        (Some((start.len(), end.len())), label)
    }

    fn labels(shapes: &[Self::Shape], name: &[u8]) -> impl Iterator<Item = u64> {
        let name = lower_case(name);
        shapes.iter().filter_map(move |&shape| {
            let Some((start, end)) = shape else { return Some(hash(name.as_slice())) };
            Some(hash((name.get(..start)?, &name[name.len().checked_sub(end)?..])))
        })
    }
}

/// Only this many segments are indexed. The patterns themselves check the later ones.
const MAX_DEPTH: usize = u16::BITS as usize;

impl Pattern for PathPattern {
    /// One bit for each segment before any `**`, set if the segment has no `*`.
    type Shape = u16;
    /// One interpretation of a path.
    type Subject = [u8];

    fn label(&self) -> (u16, u64) {
        let mut shape = 0;
        let mut hashes = [0; MAX_DEPTH];
        for (at, segment) in self.start().iter().take(MAX_DEPTH).enumerate() {
            if let Some(text) = segment.literal() {
                shape |= 1 << at;
                hashes[at] = hash((at, lower_case(text).as_slice()));
            }
        }
        (shape, path_label(shape, &hashes))
    }

    fn labels(shapes: &[u16], interpretation: &[u8]) -> impl Iterator<Item = u64> {
        let wanted = shapes.iter().fold(0, |all, shape| all | shape);
        let mut hashes = [0; MAX_DEPTH];
        for (at, segment) in segments(interpretation).take(MAX_DEPTH).enumerate() {
            if wanted >> at & 1 == 1 {
                hashes[at] = hash((at, lower_case(segment).as_slice()));
            }
        }
        shapes.iter().map(move |&shape| path_label(shape, &hashes))
    }
}

fn path_label(shape: u16, hashes: &[u64; MAX_DEPTH]) -> u64 {
    let fixed = hashes.iter().enumerate().filter(|(at, _)| shape >> at & 1 == 1);
    fixed.fold(shape.into(), |label, (_, hash)| label ^ hash)
}
