//! The quotas that a limiter judges by: its own, those set at run time, and those of plans.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};

use crate::Quota;
use crate::name::Name;
use crate::store::NamedQuota;

/// A limiter keeps up to so many plans ready. Further ones are prepared for each charge.
const SHELF_BITS: u32 = 6;
const SHELVES: usize = 1 << SHELF_BITS;
/// How many shelves a plan may be on.
const CHOICES: usize = 4;

#[derive(Clone)]
pub(super) struct Quotas {
    name: Name,
    own: Box<[NamedQuota]>,
    replacement: Arc<Replacement>,
    plans: Arc<OnceLock<Box<Shelves>>>,
}

/// Quotas that were set at run time. The flag spares other limiters the cost of looking.
#[derive(Default)]
struct Replacement {
    was_set: AtomicBool,
    quotas: ArcSwap<Box<[NamedQuota]>>,
}

/// Plans are put here and never taken away, so they are read without a lock.
type Shelves = [OnceLock<ReadyPlan>; SHELVES];

struct ReadyPlan {
    given: Box<[Quota]>,
    named: Box<[NamedQuota]>,
}

impl ReadyPlan {
    /// The `==` of slices is not inlined, which shows in a check's time.
    #[inline(always)]
    fn is_of(&self, quotas: &[Quota]) -> bool {
        match (&*self.given, quotas) {
            ([given], [quota]) => given == quota,
            (given, quotas) => given == quotas,
        }
    }
}

/// What one charge is judged by. It has a meaning only for the limiter that made it.
#[derive(Clone)]
pub(super) enum Plan {
    /// The quotas that are in force when the charge is made.
    None,
    OnShelf(usize),
    Apart(Arc<Vec<NamedQuota>>),
}

/// A list that is never empty, with one quota for each counter.
pub(super) enum InForce<'a> {
    Fixed(&'a [NamedQuota]),
    Replaced(Guard<Arc<Box<[NamedQuota]>>>),
}

impl Deref for InForce<'_> {
    type Target = [NamedQuota];

    #[inline(always)]
    fn deref(&self) -> &[NamedQuota] {
        match self {
            Self::Fixed(quotas) => quotas,
            Self::Replaced(quotas) => quotas,
        }
    }
}

impl Quotas {
    pub fn new(name: Name, quota: Quota) -> Self {
        let own = [NamedQuota::new(name.clone(), quota)].into();
        Self { name, own, replacement: Arc::default(), plans: Arc::default() }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    #[inline(always)]
    pub fn under<'a>(&'a self, plan: &'a Plan) -> InForce<'a> {
        match plan {
            Plan::None => self.without_plan(),
            Plan::OnShelf(shelf) => {
                let ready = self.plans.get().and_then(|shelves| shelves[shelf % SHELVES].get());
                InForce::Fixed(&ready.expect("a plan stays on its shelf").named)
            }
            Plan::Apart(quotas) => InForce::Fixed(quotas),
        }
    }

    #[inline(always)]
    pub fn without_plan(&self) -> InForce<'_> {
        if self.replacement.was_set.load(Ordering::Acquire) {
            let replaced = self.replacement.quotas.load();
            if !replaced.is_empty() {
                return InForce::Replaced(replaced);
            }
        }
        InForce::Fixed(&self.own)
    }

    /// Makes the quotas in force this limiter's own. From here on, quotas that are set at run time
    /// reach only its own clones.
    pub fn detach(&mut self) {
        let in_force = self.without_plan().to_vec();
        self.own = in_force.into();
        self.replacement = Arc::default();
    }

    pub fn add(&mut self, quota: Quota) {
        self.detach();
        let all: Vec<Quota> = self.own.iter().map(NamedQuota::quota).chain([quota]).collect();
        self.own = self.prepare(&all).into();
    }

    pub fn replace(&self, quotas: &[Quota]) {
        self.replacement.quotas.store(Arc::new(self.prepare(quotas).into()));
        self.replacement.was_set.store(true, Ordering::Release);
    }

    /// Finds the plan of these quotas, or prepares it.
    #[inline(always)]
    pub fn plan(&self, quotas: &[Quota]) -> Plan {
        let Some(first) = quotas.first() else { return Plan::None };
        let shelf = first_shelf(first);
        match self.plans.get().and_then(|shelves| shelves[shelf].get()) {
            Some(ready) if ready.is_of(quotas) => Plan::OnShelf(shelf),
            _ => self.shelve(quotas, shelf),
        }
    }

    #[inline(never)]
    fn shelve(&self, quotas: &[Quota], first_shelf: usize) -> Plan {
        let shelves = self.plans.get_or_init(|| Box::new([const { OnceLock::new() }; SHELVES]));
        for shelf in (first_shelf..).take(CHOICES).map(|shelf| shelf % SHELVES) {
            let ready = shelves[shelf].get_or_init(|| ReadyPlan {
                given: quotas.into(),
                named: self.prepare_plan(quotas).into(),
            });
            if ready.is_of(quotas) {
                return Plan::OnShelf(shelf);
            }
        }
        Plan::Apart(self.prepare_plan(quotas).into())
    }

    fn prepare_plan(&self, quotas: &[Quota]) -> Vec<NamedQuota> {
        let mut prepared = self.prepare(quotas);
        prepared.iter_mut().for_each(|named| named.prepared = named.prepared.pinned());
        prepared
    }

    /// Of two quotas that share a counter, the stricter is kept.
    fn prepare(&self, quotas: &[Quota]) -> Vec<NamedQuota> {
        let mut prepared: Vec<NamedQuota> = Vec::with_capacity(quotas.len());
        for &quota in quotas {
            let shares_counter = |other: &NamedQuota| other.quota().shares_counter(&quota);
            if let Some(earlier) = prepared.iter_mut().find(|other| shares_counter(other)) {
                *earlier = earlier.with_limit_of(earlier.quota().stricter(quota));
            } else if let Some(own) = self.own.iter().find(|own| shares_counter(own)) {
                prepared.push(own.with_limit_of(quota));
            } else {
                prepared.push(NamedQuota::new(self.name.clone(), quota));
            }
        }
        prepared
    }
}

/// Plans come from the application and not from its clients, so one multiplication spreads them
/// well enough.
#[inline(always)]
fn first_shelf(quota: &Quota) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    ((quota.limit ^ quota.period).wrapping_mul(GOLDEN_RATIO) >> (64 - SHELF_BITS)) as usize
}
