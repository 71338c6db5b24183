use std::thread::LocalKey;

use super::standing::Standing;
use crate::reused::{Reusable, Reused, Spares};

/// The standings of a list of charges.
#[derive(Debug, Default)]
pub(crate) struct Standings {
    all: Vec<Standing>,
    charges: usize,
    /// Which standings belong to which charge, in the order of the charges. Charges on one counter
    /// share a standing. There are no links for a lone charge, and need be none if each charge has the
    /// standing in its own place.
    links: Vec<ChargeLink>,
}

#[derive(Clone, Copy, Debug)]
struct ChargeLink {
    charge: usize,
    standing: usize,
}

impl Standings {
    /// An empty list, for the standings of so many charges.
    #[inline]
    pub fn for_charges(charges: usize) -> Reused<Self> {
        let mut standings = Reused::<Self>::default();
        standings.charges = charges;
        standings
    }

    /// Returns its place.
    #[inline(always)]
    pub fn push(&mut self, standing: Standing) -> usize {
        self.all.push(standing);
        self.all.len() - 1
    }

    /// Says that a standing belongs to a charge. Call it in the order of the charges.
    #[inline]
    pub fn link(&mut self, charge: usize, standing: usize) {
        if self.charges > 1 {
            self.links.push(ChargeLink { charge, standing });
        }
    }

    pub fn is_refusal(&self) -> bool {
        self.all.iter().any(|standing| !standing.has_room())
    }

    #[inline]
    pub(super) fn all(&self) -> &[Standing] {
        &self.all
    }

    #[inline]
    pub(super) fn foremost(&self) -> &Standing {
        Standing::foremost(self.all.iter()).expect("a charge has a quota")
    }

    pub(super) fn charges(&self) -> usize {
        self.charges
    }

    pub(super) fn of_charge(&self, charge: usize) -> impl Iterator<Item = &Standing> {
        let first = self.links.partition_point(|link| link.charge < charge);
        let own = self.links[first..].iter().take_while(move |link| link.charge == charge);
        let unlinked = self.links.is_empty().then_some(charge);
        own.map(|link| link.standing).chain(unlinked).map(|standing| &self.all[standing])
    }
}

/// A derived `clone_from` would not reuse the room that a spare list has.
impl Clone for Standings {
    fn clone(&self) -> Self {
        Self { all: self.all.clone(), charges: self.charges, links: self.links.clone() }
    }

    fn clone_from(&mut self, source: &Self) {
        self.all.clone_from(&source.all);
        self.charges = source.charges;
        self.links.clone_from(&source.links);
    }
}

impl Reusable for Standings {
    #[inline]
    fn spares() -> &'static LocalKey<Spares<Self>> {
        thread_local!(static SPARES: Spares<Standings> = const { Spares::new(None) });
        &SPARES
    }

    #[inline]
    fn recycle(&mut self) -> usize {
        self.all.clear();
        self.links.clear();
        self.all.capacity().max(self.links.capacity())
    }
}
