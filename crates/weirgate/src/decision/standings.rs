use std::cell::RefCell;
use std::ops::Deref;

use super::standing::Standing;

/// A thread keeps so many lists for reuse, if they are no longer than this.
const MOST_SPARE: usize = 64;
const LONGEST_SPARE: usize = 16;

/// The standings of a list of charges. They are kept out of line, since a small decision makes every
/// check faster. Each thread reuses the lists that it drops, so that they cost no allocation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standings(Option<Box<List>>);

#[derive(Clone, Debug, Default)]
struct List {
    standings: Vec<Standing>,
    charges: usize,
    /// Which standings belong to which charge, in the order of the charges. Charges on one counter
    /// share a standing.
    links: Vec<Link>,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    charge: usize,
    standing: usize,
}

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<List>>> = const { RefCell::new(Vec::new()) };
}

impl Standings {
    /// An empty list, for the standings of so many charges.
    #[inline]
    pub fn for_charges(charges: usize) -> Self {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        let mut list = spare.ok().flatten().unwrap_or_default();
        list.charges = charges;
        Self(Some(list))
    }

    #[inline(always)]
    pub fn push(&mut self, standing: Standing) {
        if let Some(list) = &mut self.0 {
            list.standings.push(standing);
        }
    }

    /// Says that a standing belongs to a charge. Call it in the order of the charges.
    #[inline]
    pub fn link(&mut self, charge: usize, standing: usize) {
        if let Some(list) = &mut self.0 {
            list.links.push(Link { charge, standing });
        }
    }

    pub(super) fn charges(&self) -> usize {
        self.0.as_ref().map_or(1, |list| list.charges)
    }

    pub(super) fn of_charge(&self, charge: usize) -> impl Iterator<Item = &Standing> {
        let links = self.0.as_ref().map_or(&[][..], |list| &list.links);
        let first = links.partition_point(|link| link.charge < charge);
        let own = links[first..].iter().take_while(move |link| link.charge == charge);
        own.map(|link| &self[link.standing])
    }
}

impl Drop for Standings {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(list) = self.0.take() {
            keep_for_reuse(list);
        }
    }
}

#[inline(never)]
fn keep_for_reuse(mut list: Box<List>) {
    list.standings.clear();
    list.links.clear();
    let is_short = list.standings.capacity().max(list.links.capacity()) <= LONGEST_SPARE;
    _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if is_short && spare.len() < MOST_SPARE {
            spare.push(list);
        }
    });
}

impl Deref for Standings {
    type Target = [Standing];

    #[inline]
    fn deref(&self) -> &[Standing] {
        self.0.as_deref().map_or(&[], |list| &list.standings)
    }
}
