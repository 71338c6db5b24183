use std::thread::LocalKey;

use super::status::QuotaStatus;
use crate::Quota;
use crate::algorithm::CounterState;
use crate::aside::push_in_place;
use crate::name::Name;
use crate::reused::{Reusable, Reused, Spares};

/// The quota statuses of a list of charges.
#[derive(Debug, Default)]
pub(crate) struct Statuses {
    all: Vec<QuotaStatus>,
    charges: usize,
    /// Which statuses belong to which charge, in the order of the charges. Charges on one counter
    /// share a status. This is empty for a single charge, and may be if each charge's status has
    /// the charge's index.
    links: Vec<ChargeLink>,
}

#[derive(Clone, Copy, Debug)]
struct ChargeLink {
    charge: usize,
    status: usize,
}

impl Statuses {
    /// An empty list for this number of charges.
    #[inline(always)]
    pub fn for_charges(charges: usize) -> Reused<Self> {
        let mut statuses = Reused::<Self>::default();
        statuses.charges = charges;
        statuses
    }

    /// Returns the status's index.
    #[inline(always)]
    pub fn push(&mut self, status: QuotaStatus) -> usize {
        self.all.push(status);
        self.all.len() - 1
    }

    /// Records that a status belongs to a charge. Call it in the order of the charges.
    #[inline]
    pub fn link(&mut self, charge: usize, status: usize) {
        if self.charges > 1 {
            self.links.push(ChargeLink { charge, status });
        }
    }

    /// Adds the status of a counter.
    #[inline(always)]
    pub fn push_state(&mut self, name: &Name, quota: &Quota, state: CounterState) {
        let name = name.clone();
        push_in_place(&mut self.all, || QuotaStatus::named(name, *quota, state));
    }

    #[inline]
    pub fn is_refusal(&self) -> bool {
        self.all.iter().any(|status| !status.has_room())
    }

    #[inline]
    pub(super) fn all(&self) -> &[QuotaStatus] {
        &self.all
    }

    #[inline]
    pub(super) fn most_restrictive(&self) -> &QuotaStatus {
        QuotaStatus::most_restrictive(self.all.iter()).expect("a charge has a quota")
    }

    pub(super) fn charges(&self) -> usize {
        self.charges
    }

    pub(super) fn of_charge(&self, charge: usize) -> impl Iterator<Item = &QuotaStatus> {
        let first = self.links.partition_point(|link| link.charge < charge);
        let own = self.links[first..].iter().take_while(move |link| link.charge == charge);
        let unlinked = self.links.is_empty().then_some(charge);
        own.map(|link| link.status).chain(unlinked).map(|status| &self.all[status])
    }
}

/// A derived `clone_from` would not reuse the capacity of a pooled list.
impl Clone for Statuses {
    fn clone(&self) -> Self {
        Self { all: self.all.clone(), charges: self.charges, links: self.links.clone() }
    }

    fn clone_from(&mut self, source: &Self) {
        self.all.clone_from(&source.all);
        self.charges = source.charges;
        self.links.clone_from(&source.links);
    }
}

impl Reusable for Statuses {
    #[inline]
    fn spares() -> &'static LocalKey<Spares<Self>> {
        thread_local!(static SPARES: Spares<Statuses> = const { Spares::new(Vec::new()) });
        &SPARES
    }

    #[inline]
    fn recycle(&mut self) -> usize {
        self.all.clear();
        self.links.clear();
        self.all.capacity().max(self.links.capacity())
    }
}
