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
        let mut all = match self {
            Self::Several(parts) => parts,
            Self::One(part) => {
                let mut parts = Reused::<Vec<Part>>::default();
                parts.push(part);
                parts
            }
        };
        match other {
            Self::One(part) => all.push(part),
            Self::Several(mut parts) => all.append(&mut parts),
        }
        Self::Several(all)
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
