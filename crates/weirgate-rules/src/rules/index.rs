//! Finds the few rules that a request could match, so that ten thousand rules cost little more than ten.
//!
//! Many rules are split into groups by their hosts. A group that is still large is split by its
//! clients, and then by its paths.

use ahash::AHashMap;
use smallvec::SmallVec;
use weirgate::http::{Head, Network};

use super::conditions::Conditions;
use super::lookup::{AnyOf, FEW, Lookup, Pattern, Positions};
use super::pattern::{Host, PathPattern};
use super::request::Request;

/// A rule with ten hosts and ten paths takes a hundred entries. One that would take more than this
/// is not split further, unless one of the two numbers is small.
const MAX_ENTRIES: usize = 256;

type Found = SmallVec<[usize; 8]>;

/// Returns a rule's patterns, and the number of groups into which earlier splits may have put the rule.
type Condition<P> = fn(&Conditions) -> (&AnyOf<P>, usize);

pub enum Index {
    Unsplit(Positions),
    ByHost(Box<Split<Host>>),
    ByClient(Box<Split<Network>>),
    ByPath(Box<Split<PathPattern>>),
}

pub struct Split<P: Pattern> {
    /// Maps a label to an index into `groups`. Labels that have the same rules share a group.
    lookup: Lookup<P, usize>,
    groups: Vec<Index>,
    /// The rules that are not split by this condition.
    rest: Index,
}

impl Index {
    /// Indexes the rules whose positions in `all` are `rules`.
    pub fn new(all: &[&Conditions], rules: Positions) -> Self {
        match Split::new(all, &rules, |rule| (&rule.hosts, 1), Self::by_client) {
            Some(split) => Self::ByHost(split),
            None => Self::by_client(all, rules),
        }
    }

    fn by_client(all: &[&Conditions], rules: Positions) -> Self {
        match Split::new(all, &rules, |rule| (&rule.clients, rule.hosts.len()), Self::by_path) {
            Some(split) => Self::ByClient(split),
            None => Self::by_path(all, rules),
        }
    }

    fn by_path(all: &[&Conditions], rules: Positions) -> Self {
        let paths: Condition<PathPattern> =
            |rule| (&rule.paths, rule.hosts.len().max(1).saturating_mul(rule.clients.len().max(1)));
        match Split::new(all, &rules, paths, |_, rules| Self::Unsplit(rules)) {
            Some(split) => Self::ByPath(split),
            None => Self::Unsplit(rules),
        }
    }

    /// The positions of the rules that `request` could match, sorted and without duplicates.
    pub fn candidates(&self, request: &Request<'_, impl Head>) -> Found {
        if let Self::Unsplit(rules) = self {
            return Found::from_slice(rules);
        }
        let mut found = Found::new();
        self.search(request, &mut found);
        found.sort_unstable();
        found.dedup();
        found
    }

    fn search(&self, request: &Request<'_, impl Head>, found: &mut Found) {
        match self {
            Self::Unsplit(rules) => found.extend_from_slice(rules),
            Self::ByHost(split) => split.search(request.host_name(), request, found),
            Self::ByClient(split) => split.search(&request.client.address, request, found),
            Self::ByPath(split) => split.search(request.target.interpretations(), request, found),
        }
    }
}

impl<P: Pattern> Split<P> {
    /// `None` if too few of the rules have this condition.
    fn new(
        all: &[&Conditions],
        rules: &[usize],
        condition: Condition<P>,
        index: fn(&[&Conditions], Positions) -> Index,
    ) -> Option<Box<Self>> {
        let takes_part = |rule: usize| {
            let (list, groups) = condition(all[rule]);
            let is_modest =
                list.len().min(groups) <= FEW || list.len().saturating_mul(groups) <= MAX_ENTRIES;
            !list.is_empty() && is_modest
        };
        let (with_it, rest): (Positions, Positions) =
            rules.iter().copied().partition(|&rule| takes_part(rule));
        if with_it.len() <= FEW {
            return None;
        }
        let patterns = with_it.iter().flat_map(|&rule| {
            condition(all[rule]).0.patterns.iter().map(move |pattern| (rule, pattern))
        });
        let mut groups = Vec::new();
        let mut indices = AHashMap::new();
        let lookup = Lookup::new(patterns).map(|rules| {
            *indices.entry(rules).or_insert_with_key(|rules| {
                groups.push(index(all, rules.clone()));
                groups.len() - 1
            })
        });
        Some(Box::new(Self { lookup, groups, rest: index(all, rest) }))
    }

    fn search<'a>(
        &self,
        subjects: impl IntoIterator<Item = &'a P::Subject>,
        request: &Request<'_, impl Head>,
        found: &mut Found,
    ) where
        P::Subject: 'a,
    {
        let mut searched = Found::new();
        for subject in subjects {
            for &group in self.lookup.find(subject) {
                if !searched.contains(&group) {
                    searched.push(group);
                    self.groups[group].search(request, found);
                }
            }
        }
        self.rest.search(request, found);
    }
}
