//! The operations on a counter.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// Charges this cost, if every check and peek in the batch has room.
    Check(u64),
    /// Asks whether there is room for this cost.
    Peek(u64),
    /// A peek that only completes the status of a request that another counter has refused.
    Explain(u64),
    /// Changes an earlier charge to `cost`, even past the limit.
    Settle {
        held: Held,
        cost: u64,
    },
    /// Refunds this many of the units in use, whichever request was charged them.
    Credit(u64),
    /// Charges what a fixed window lacks of this use. A second one changes nothing.
    Raise(u64),
    Reset,
    /// Restarts the lease of a concurrency slot. If the lease has expired, the slot is lost, unless
    /// `revives` is set.
    Renew {
        revives: bool,
    },
}

impl Operation {
    /// Charges `cost`, even past the limit.
    pub fn spend(cost: u64) -> Self {
        Self::Settle { held: Held { cost: 0, mark: Mark::default() }, cost }
    }

    /// The cost that a check or a peek needs room for. `None` for other operations.
    #[inline(always)]
    pub fn asked(self) -> Option<u64> {
        match self {
            Self::Check(cost) | Self::Peek(cost) | Self::Explain(cost) => Some(cost),
            _ => None,
        }
    }

    /// Whether this is a check or a peek, which is pointless after its deadline. The other
    /// operations correct a counter, and are still worth applying late.
    #[inline(always)]
    pub fn is_question(self) -> bool {
        self.asked().is_some()
    }

    /// The most units that the operation adds to a counter. A refund is negative.
    pub fn units(self) -> i64 {
        let signed = |units: u64| units.min(i64::MAX as u64).cast_signed();
        match self {
            Self::Check(cost) | Self::Raise(cost) => signed(cost),
            Self::Settle { held, cost } => signed(cost) - signed(held.cost),
            Self::Credit(units) => -signed(units),
            Self::Peek(_) | Self::Explain(_) | Self::Reset | Self::Renew { .. } => 0,
        }
    }

    #[cfg(any(feature = "remote", feature = "state-file"))]
    #[inline(always)]
    pub fn is_check(self) -> bool {
        matches!(self, Self::Check(_))
    }

    /// The operation as `store` must apply it: a store never refunds what another store was
    /// charged.
    #[inline(always)]
    pub fn in_store(self, store: StoreId) -> Self {
        match self {
            Self::Settle { held, cost } if held.mark.store != store => {
                Self::Settle { held, cost: cost.max(held.cost) }
            }
            _ => self,
        }
    }
}

/// An earlier charge, which can still be settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub cost: u64,
    pub mark: Mark,
}

/// Where in a counter a charge was recorded, so that a refund can find it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    /// A window's end, the end of a log's entry, or the time of a charge on a bucket.
    pub time: u64,
    pub generation: u16,
    pub store: StoreId,
}

/// Identifies a memory store, also across processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StoreId(pub u32);

impl StoreId {
    /// The id of every store other than a memory store. Such a store may outlive the process.
    pub const SHARED: Self = Self(0);
}
