//! Merging charges into a list that has each counter once.

use smallvec::SmallVec;

use super::item::{Item, Items, Progress};
use super::part::Part;
use super::quotas::Plan;
use super::report::Judged;
use crate::Quota;
use crate::algorithm::Operation;
use crate::decision::Statuses;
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
            let scope = scope_of(part, parts);
            let is_estimate = part.cost.is_some() || !some_have_costs;
            let overridden = part.overridden();
            let plan: &Plan = overridden.as_ref().unwrap_or(&part.plan);
            for named in part.limiter.quotas.under(plan).iter() {
                let at = list.find_or_add(part, named, scope);
                let item = &mut list.items[at];
                if named.quota().is_concurrency() {
                    // A request takes one place, whatever its cost.
                    item.cost.total = 1;
                } else {
                    item.cost.total = item.cost.total.saturating_add(part.cost());
                    item.cost.estimates += u64::from(is_estimate);
                    item.cost.flat += if is_estimate { 0 } else { part.cost() };
                }
                item.entry.operation = operation(item.cost.total);
                list.links.push((charge, at));
            }
        }
        list
    }

    /// For an operation that needs no room. Places, and counters that it would not change, are only read.
    pub fn without_asking(parts: &[Part], operation: fn(u64) -> Operation) -> Self {
        let mut list = Self::merge(parts, operation);
        for item in list.items.iter_mut() {
            if item.cost.total == 0 || item.entry.quota().is_concurrency() {
                item.send(Operation::Peek(0));
            }
        }
        list
    }

    /// The counters of the `wanted` quotas that these charges may have used, with or without an override.
    /// Places are left to their holders.
    pub fn to_reset(parts: &[Part], wanted: impl Fn(&Quota) -> bool) -> Self {
        let mut list = Self::merge(parts, |_| Operation::Reset);
        for part in parts {
            let scope = scope_of(part, parts);
            part.quotas().iter().for_each(|named| _ = list.find_or_add(part, named, scope));
            let is_its =
                |item: &&Item| item.limiter.is_same(&part.limiter) && item.entry.key == part.key;
            let own = list.items.iter().filter(is_its);
            for kept in Vec::from_iter(own.filter_map(Item::kept_counter)) {
                list.find_or_add(part, &kept, scope);
            }
        }
        list.items
            .retain(|item| !item.entry.quota().is_concurrency() && wanted(&item.entry.quota()));
        list.items.iter_mut().for_each(|item| item.send(Operation::Reset));
        Self::of(list.items)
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
        let entry = Entry::new(named.clone(), part.key, Operation::Peek(0));
        let mut item = Item::new(part.limiter.clone(), entry, Some(scope));
        if named.quota().is_concurrency() {
            item.become_holder();
        } else if named.quota().is_calendar() {
            item.enter_window();
        }
        if part.limiter.watch.is_some() {
            item.look_up_ban();
            item.look_up_pause();
        }
        self.items.push(item);
        self.items.len() - 1
    }

    pub fn enforced(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !item.is_shadow())
    }

    /// Whose counter each of the [`statuses`](Self::statuses) is of.
    pub fn judged(&self) -> impl Iterator<Item = Judged<'_>> + Clone {
        self.items.iter().filter(|item| item.progress != Progress::Skipped).map(Item::judged)
    }

    pub fn statuses(&self) -> Reused<Statuses> {
        let mut statuses = Statuses::for_charges(self.charges);
        let mut places: SmallVec<[Option<usize>; INLINE]> = SmallVec::new();
        for item in self.items.iter() {
            let is_judged = item.progress != Progress::Skipped;
            places.push(is_judged.then(|| statuses.push(item.status())));
        }
        for &(charge, item) in &self.links {
            if let Some(status) = places[item] {
                statuses.link(charge, status);
            }
        }
        statuses
    }
}

/// The quotas of one key always travel together, so a lone charge need not ask its store.
fn scope_of(part: &Part, parts: &[Part]) -> Scope {
    match parts {
        [_] => Scope::of(&*part.limiter),
        _ => part.limiter.store.scope(&part.key),
    }
}
