//! The charges that have been joined, as they were given.

use std::sync::Arc;
use std::thread::LocalKey;

use super::quotas::{InForce, Plan};
use super::settings::Settings;
use crate::Key;
use crate::reused::{Reusable, Reused, Spares};

/// One of the joined charges.
#[derive(Clone)]
pub(super) struct Part {
    pub limiter: Arc<Settings>,
    pub key: Key,
    /// `None` if none was given, which makes it 1.
    pub cost: Option<u64>,
    pub plan: Plan,
    /// For how many microseconds its quotas may hold the request back.
    pub max_delay: u64,
}

impl Part {
    #[inline(always)]
    pub fn cost(&self) -> u64 {
        self.cost.unwrap_or(1)
    }

    #[inline(always)]
    pub fn quotas(&self) -> InForce<'_> {
        self.limiter.quotas.under(&self.plan)
    }

    /// The plan of the key's override, which beats its own.
    #[inline]
    pub fn overridden(&self) -> Option<Plan> {
        let quotas = &self.limiter.quotas;
        let found = self.limiter.watch.as_ref()?.override_of(quotas.name(), &self.key)?;
        Some(quotas.plan(found.quotas()))
    }
}

#[derive(Clone)]
pub(super) enum Parts {
    One(Part),
    Several(Reused<Vec<Part>>),
}

impl Parts {
    #[inline(always)]
    pub fn as_slice(&self) -> &[Part] {
        match self {
            Self::One(part) => std::slice::from_ref(part),
            Self::Several(parts) => parts,
        }
    }

    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> &mut [Part] {
        match self {
            Self::One(part) => std::slice::from_mut(part),
            Self::Several(parts) => parts,
        }
    }

    #[inline(always)]
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::One(first), Self::One(second)) => {
                let mut both = Reused::<Vec<Part>>::default();
                both.push(first);
                both.push(second);
                Self::Several(both)
            }
            (first, second) => Self::Several(first.join_longer(second)),
        }
    }

    fn join_longer(self, other: Self) -> Reused<Vec<Part>> {
        let mut all = self.into_list();
        all.append(&mut other.into_list());
        all
    }

    fn into_list(self) -> Reused<Vec<Part>> {
        match self {
            Self::Several(parts) => parts,
            Self::One(part) => {
                let mut parts = Reused::<Vec<Part>>::default();
                parts.push(part);
                parts
            }
        }
    }
}

impl Reusable for Vec<Part> {
    #[inline]
    fn spares() -> &'static LocalKey<Spares<Self>> {
        thread_local!(static SPARES: Spares<Vec<Part>> = const { Spares::new(None) });
        &SPARES
    }

    #[inline]
    fn recycle(&mut self) -> usize {
        self.clear();
        self.capacity()
    }
}
