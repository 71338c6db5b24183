//! Merging charges into a list that has each counter once.

use smallvec::SmallVec;

use super::item::{Cost, Home, Item, Items, Progress};
use super::part::Part;
use super::report::Judged;
use crate::algorithm::Operation;
use crate::decision::Standings;
use crate::reused::Reused;
use crate::store::{Entry, INLINE, NamedQuota, Scope};

pub(super) struct List {
    pub items: Items,
    charges: usize,
    /// The place of a charge, and that of an item that it is on. In the order of the charges.
    links: SmallVec<[(usize, usize); INLINE]>,
}

impl List {
    /// Charges on one counter add up, under the stricter quota. `operation` gets their sum.
    pub fn merge(parts: &[Part], operation: fn(u64) -> Operation) -> Self {
        let mut list = Self { charges: parts.len(), ..Self::of(Items::default()) };
        let some_have_costs = parts.iter().any(|part| part.cost.is_some());
        for (charge, part) in parts.iter().enumerate() {
            // The quotas of one key always travel together, so a lone charge need not ask its store.
            let scope = match parts {
                [_] => Scope::of(&*part.limiter),
                _ => part.limiter.store.scope(&part.key),
            };
            let is_estimate = part.cost.is_some() || !some_have_costs;
            for named in part.quotas().iter() {
                let at = list.find_or_add(part, named, scope);
                let item = &mut list.items[at];
                item.cost.total = item.cost.total.saturating_add(part.cost());
                item.cost.estimates += u64::from(is_estimate);
                item.cost.flat += if is_estimate { 0 } else { part.cost() };
                item.entry.operation = operation(item.cost.total);
                list.links.push((charge, at));
            }
        }
        list
    }

    /// Items that come from a receipt.
    pub fn of(items: Items) -> Self {
        Self { items, charges: 0, links: SmallVec::new() }
    }

    fn find_or_add(&mut self, part: &Part, named: &NamedQuota, scope: Scope) -> usize {
        let same = self.items.iter().position(|item| {
            item.entry.is_counter(named, &part.key)
                && item.scope == Some(scope)
                && item.is_shadow() == part.limiter.shadow
        });
        if let Some(at) = same {
            let entry = &mut self.items[at].entry;
            entry.named = named.with_limit_of(entry.quota().stricter(named.quota()));
            return at;
        }
        self.items.push(Item {
            limiter: part.limiter.clone(),
            entry: Entry::new(named.clone(), part.key, Operation::Peek(0)),
            cost: Cost::default(),
            home: Home::Store,
            scope: Some(scope),
            progress: Progress::Waiting,
            reading: None,
        });
        self.items.len() - 1
    }

    pub fn enforced(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !item.is_shadow())
    }

    /// Whose counter each of the [`standings`](Self::standings) is of.
    pub fn judged(&self) -> impl Iterator<Item = Judged<'_>> + Clone {
        self.items.iter().filter(|item| item.progress != Progress::Skipped).map(Item::judged)
    }

    pub fn standings(&self) -> Reused<Standings> {
        let mut standings = Standings::for_charges(self.charges);
        let mut places: SmallVec<[Option<usize>; INLINE]> = SmallVec::new();
        for item in self.items.iter() {
            let is_judged = item.progress != Progress::Skipped;
            places.push(is_judged.then(|| standings.push(item.standing())));
        }
        for &(charge, item) in &self.links {
            if let Some(standing) = places[item] {
                standings.link(charge, standing);
            }
        }
        standings
    }
}
