//! What an access is to do.

use crate::algorithm::{Operation, Term};

/// An operation and its term. What is known from the type is left out of the code.
pub(crate) trait Task: Copy {
    fn operation(self) -> Operation;

    #[inline(always)]
    fn term(self) -> Option<Term> {
        None
    }
}

/// A check of this cost, on a quota that needs no term.
#[derive(Clone, Copy)]
pub(crate) struct CheckOf(pub u64);

impl Task for CheckOf {
    #[inline(always)]
    fn operation(self) -> Operation {
        Operation::Check(self.0)
    }
}

impl Task for (CheckOf, Term) {
    #[inline(always)]
    fn operation(self) -> Operation {
        self.0.operation()
    }

    #[inline(always)]
    fn term(self) -> Option<Term> {
        Some(self.1)
    }
}

impl Task for (Operation, Term) {
    #[inline(always)]
    fn operation(self) -> Operation {
        self.0
    }

    #[inline(always)]
    fn term(self) -> Option<Term> {
        Some(self.1)
    }
}
