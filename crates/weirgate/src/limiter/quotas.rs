//! A limiter's quotas: its own, those set at run time, and those of plans.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};
use parking_lot::RwLock;

use crate::Quota;
use crate::name::Name;
use crate::quota::{Kind, Measure};
use crate::store::NamedQuota;

/// A limiter caches up to 64 prepared plans. Further plans are prepared for each charge.
const CACHE_BITS: u32 = 6;
const CACHE_SLOTS: usize = 1 << CACHE_BITS;
/// How many cache slots are tried for a plan.
const MAX_PROBES: usize = 4;
/// The plans of overrides, billing days and credits are all forgotten when there are this many.
const MAX_DERIVED_PLANS: usize = 16_384;
/// The most counters of plans that a limiter lists.
const MAX_PLAN_COUNTERS: usize = 1024;

#[derive(Clone)]
pub(super) struct Quotas {
    name: Name,
    own: Box<[NamedQuota]>,
    replacement: Arc<Replacement>,
    plans: Arc<OnceLock<Box<PlanCache>>>,
    plan_counters: Arc<RwLock<PlanCounters>>,
    derived: Arc<RwLock<HashMap<Vec<Quota>, Plan, ahash::RandomState>>>,
}

/// The counters of the plans so far, by what tells them apart.
type PlanCounters = HashMap<(Kind, u64, Measure), PlanCounter, ahash::RandomState>;

/// A counter that some plan uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PlanCounter {
    /// The most generous quota on this counter.
    pub quota: Quota,
    pub has_several_limits: bool,
}

/// Quotas that were set at run time. The flag saves loading them in limiters that have none.
#[derive(Default)]
struct Replacement {
    was_set: AtomicBool,
    quotas: ArcSwap<Box<[NamedQuota]>>,
}

/// A slot is filled once and never cleared, so it is read without a lock.
type PlanCache = [OnceLock<CachedPlan>; CACHE_SLOTS];

struct CachedPlan {
    given: Box<[Quota]>,
    named: Box<[NamedQuota]>,
}

impl CachedPlan {
    /// The `==` of slices is not inlined, which shows in a check's time.
    #[inline(always)]
    fn is_of(&self, quotas: &[Quota]) -> bool {
        match (&*self.given, quotas) {
            ([given], [quota]) => given == quota,
            (given, quotas) => given == quotas,
        }
    }
}

/// The quotas of one charge. A plan is valid only for the limiter that made it.
#[derive(Clone)]
pub(super) enum Plan {
    /// The quotas that are in force when the charge is made.
    None,
    Cached(usize),
    Uncached(Arc<Vec<NamedQuota>>),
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
        Self {
            name,
            own,
            replacement: Arc::default(),
            plans: Arc::default(),
            plan_counters: Arc::default(),
            derived: Arc::default(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    #[inline(always)]
    pub fn under<'a>(&'a self, plan: &'a Plan) -> InForce<'a> {
        match plan {
            Plan::None => self.without_plan(),
            Plan::Cached(slot) => {
                let cached = self.plans.get().and_then(|cache| cache[slot % CACHE_SLOTS].get());
                InForce::Fixed(&cached.expect("a cached plan is never evicted").named)
            }
            Plan::Uncached(quotas) => InForce::Fixed(quotas),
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
        let own = self.own.iter().map(NamedQuota::quota).filter(|own| !own.is_unlimited());
        let all: Vec<Quota> = own.chain([quota]).collect();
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
        let slot = first_slot(first);
        match self.plans.get().and_then(|cache| cache[slot].get()) {
            Some(cached) if cached.is_of(quotas) => Plan::Cached(slot),
            _ => self.cache_plan(quotas, slot),
        }
    }

    #[inline(never)]
    fn cache_plan(&self, quotas: &[Quota], first_slot: usize) -> Plan {
        quotas.iter().for_each(|&quota| self.list_counter(quota));
        let cache = self.plans.get_or_init(|| Box::new([const { OnceLock::new() }; CACHE_SLOTS]));
        for slot in (first_slot..).take(MAX_PROBES).map(|slot| slot % CACHE_SLOTS) {
            let cached = cache[slot].get_or_init(|| CachedPlan {
                given: quotas.into(),
                named: self.prepare_plan(quotas).into(),
            });
            if cached.is_of(quotas) {
                return Plan::Cached(slot);
            }
        }
        self.uncached_plan(quotas)
    }

    /// A plan that the registry has shaped. There may be many, so they have a cache of their own.
    pub fn derived_plan(&self, quotas: Vec<Quota>) -> Plan {
        if let Some(plan) = self.derived.read().get(&quotas) {
            return plan.clone();
        }
        let plan = self.uncached_plan(&quotas);
        let mut derived = self.derived.write();
        if derived.len() >= MAX_DERIVED_PLANS {
            derived.clear();
        }
        derived.insert(quotas, plan.clone());
        plan
    }

    /// A plan that bypasses the cache and the list of counters.
    pub fn uncached_plan(&self, quotas: &[Quota]) -> Plan {
        if quotas.is_empty() {
            Plan::None
        } else {
            Plan::Uncached(self.prepare_plan(quotas).into())
        }
    }

    fn list_counter(&self, quota: Quota) {
        let id = quota.counter();
        let updated = |listed: Option<&PlanCounter>| match listed {
            Some(listed) if listed.quota != quota => PlanCounter {
                quota: if quota.burst > listed.quota.burst { quota } else { listed.quota },
                has_several_limits: true,
            },
            Some(&listed) => listed,
            None => PlanCounter { quota, has_several_limits: false },
        };
        let counters = self.plan_counters.read();
        let listed = counters.get(&id);
        if counters.len() <= MAX_PLAN_COUNTERS && listed != Some(&updated(listed)) {
            drop(counters);
            let mut counters = self.plan_counters.write();
            let counter = updated(counters.get(&id));
            counters.insert(id, counter);
        }
    }

    /// The counters that plans have used, and that the limiter's own quotas do not.
    pub fn other_counters(&self) -> Vec<PlanCounter> {
        let own = self.without_plan();
        let is_other = |counter: &PlanCounter| {
            !own.iter().any(|named| named.quota().shares_counter(&counter.quota))
        };
        let mut others =
            Vec::from_iter(self.plan_counters.read().values().copied().filter(is_other));
        others.sort_by_key(|counter| (counter.quota.period, counter.quota.kind.number()));
        others
    }

    pub fn has_unlisted_plans(&self) -> bool {
        self.plan_counters.read().len() > MAX_PLAN_COUNTERS
    }

    /// This limiter's counter for `quota`.
    #[inline(always)]
    pub fn named(&self, quota: Quota) -> Cow<'_, NamedQuota> {
        self.own(quota).map_or_else(|| Cow::Owned(self.prepare_one(quota)), Cow::Borrowed)
    }

    /// `quota`, if the limiter was built with it.
    #[inline(always)]
    pub fn own(&self, quota: Quota) -> Option<&NamedQuota> {
        self.own.iter().find(|own| own.quota() == quota)
    }

    #[inline(never)]
    fn prepare_one(&self, quota: Quota) -> NamedQuota {
        match self.own.iter().find(|own| own.quota().shares_counter(&quota)) {
            Some(own) => own.with_limit_of(quota),
            None => NamedQuota::new(self.name.clone(), quota),
        }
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
            } else {
                prepared.push(self.prepare_one(quota));
            }
        }
        prepared
    }
}

/// Plans come from the application and not from its clients, so one multiplication is a good enough
/// hash.
#[inline(always)]
fn first_slot(quota: &Quota) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    ((quota.limit ^ quota.period).wrapping_mul(GOLDEN_RATIO) >> (64 - CACHE_BITS)) as usize
}
