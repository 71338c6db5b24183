//! The result of reading a response's cost.

/// The cost that a response has reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    Exact(u64),
    /// The response reported no final cost, or was interrupted first.
    AtLeast(u64),
}

/// How a response's body ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The client left, or the upstream failed.
    Interrupted,
}
