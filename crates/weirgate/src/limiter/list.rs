//! Merging charges into a list that has each counter once.

use smallvec::SmallVec;

use super::item::{Item, Items, Progress};
use super::part::{self, Part};
use super::report::LimiterKey;
use super::settings::Settings;
use crate::Quota;
use crate::algorithm::Operation;
use crate::decision::Statuses;
use crate::reused::Reused;
use crate::store::{Entry, INLINE, NamedQuota, Scope};

pub(super) struct List {
    pub items: Items,
    charges: usize,
    /// Pairs of a charge's index and the index of one of its items, in the order of the charges.
    links: SmallVec<[(usize, usize); INLINE]>,
}

impl List {
    /// Charges on one counter add up, under the stricter quota. `operation` gets their sum.
    pub fn merge(parts: &[Part<'_>], holds_slots: bool, operation: fn(u64) -> Operation) -> Self {
        let mut list = Self { charges: parts.len(), ..Self::of(Items::default()) };
        for (charge, part) in parts.iter().enumerate() {
            let scope = scope_of(part, parts);
            let overriding = part.limiter.plan_of(&part.key, &part.plan, holds_slots);
            let plan = overriding.as_ref().unwrap_or(&part.plan);
            for named in part.limiter.quotas.under(plan).iter() {
                let at = list.find_or_add(part, named, scope);
                let item = &mut list.items[at];
                item.cost.add(named.quota(), part, part::is_estimate(parts, charge));
                item.entry.operation = operation(item.cost.total);
                list.links.push((charge, at));
            }
        }
        list
    }

    /// For an operation that needs no room. Concurrency limits, and counters with a cost of 0, are
    /// only read.
    pub fn unconditional(parts: &[Part<'_>], operation: fn(u64) -> Operation) -> Self {
        let mut list = Self::merge(parts, false, operation);
        for item in list.items.iter_mut() {
            let is_unpriced =
                item.entry.quota().is_money() && parts.iter().all(|it| it.price().is_none());
            if item.cost.total == 0 || item.entry.quota().is_concurrency() || is_unpriced {
                item.send(Operation::Peek(0));
            }
        }
        list
    }

    /// The counters of the `wanted` quotas that these charges may have used, with or without an
    /// override. Concurrency slots are left to their holders.
    pub fn to_reset(parts: &[Part<'_>], wanted: impl Fn(&Quota) -> bool) -> Self {
        let mut list = Self::merge(parts, true, |_| Operation::Reset);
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

    /// Items that come from reservations.
    pub fn of(items: Items) -> Self {
        Self { items, charges: 0, links: SmallVec::new() }
    }

    fn find_or_add(&mut self, part: &Part<'_>, named: &NamedQuota, scope: Scope) -> usize {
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
        let mut item = Item::new(part.limiter.to_arc(), entry, Some(scope));
        if named.quota().is_concurrency() {
            item.become_holder();
        } else if named.quota().is_calendar() {
            item.enter_window();
        }
        if part.limiter.may_have_record(&part.key) {
            item.look_up_ban();
            item.look_up_pause();
        }
        item.skip_if_unlimited();
        self.items.push(item);
        self.items.len() - 1
    }

    pub fn enforced(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !item.is_shadow())
    }

    /// The limiter and key of each of the [`statuses`](Self::statuses).
    pub fn limiter_key(&self) -> impl Iterator<Item = LimiterKey<'_>> + Clone {
        self.items.iter().filter(|item| item.progress != Progress::Skipped).map(Item::limiter_key)
    }

    pub fn statuses(&self) -> Reused<Statuses> {
        let mut statuses = Statuses::for_charges(self.charges);
        let mut indexes: SmallVec<[Option<usize>; INLINE]> = SmallVec::new();
        for item in self.items.iter() {
            let is_judged = item.progress != Progress::Skipped;
            indexes.push(is_judged.then(|| statuses.push(item.status())));
        }
        for &(charge, item) in &self.links {
            if let Some(status) = indexes[item] {
                statuses.link(charge, status);
            }
        }
        statuses
    }
}

/// The quotas of one key always share a scope, so a single charge need not ask its store.
fn scope_of(part: &Part<'_>, parts: &[Part<'_>]) -> Scope {
    match parts {
        [_] => Scope::of::<Settings>(&part.limiter),
        _ => part.limiter.store.scope(&part.key),
    }
}
