//! The operation that an `Access` applies, as a type.

use crate::algorithm::{Held, Operation, Term};

/// An operation and its [`Term`]. Code is generic over this trait, so that the fast path compiles
/// without the branches that a plain check never takes.
pub(crate) trait AccessOperation: Copy {
    fn operation(self) -> Operation;

    #[inline(always)]
    fn term(self) -> Option<Term> {
        None
    }
}

/// A check of this cost, on a quota that needs no [`Term`].
#[derive(Clone, Copy)]
pub(crate) struct CheckOf(pub u64);

impl AccessOperation for CheckOf {
    #[inline(always)]
    fn operation(self) -> Operation {
        Operation::Check(self.0)
    }
}

/// A settlement, on a quota that needs no [`Term`].
#[derive(Clone, Copy)]
pub(crate) struct SettleOf {
    pub held: Held,
    pub cost: u64,
}

impl AccessOperation for SettleOf {
    #[inline(always)]
    fn operation(self) -> Operation {
        Operation::Settle { held: self.held, cost: self.cost }
    }
}

impl AccessOperation for (CheckOf, Term) {
    #[inline(always)]
    fn operation(self) -> Operation {
        self.0.operation()
    }

    #[inline(always)]
    fn term(self) -> Option<Term> {
        Some(self.1)
    }
}

impl AccessOperation for (Operation, Term) {
    #[inline(always)]
    fn operation(self) -> Operation {
        self.0
    }

    #[inline(always)]
    fn term(self) -> Option<Term> {
        Some(self.1)
    }
}
