/// One client's statistics under one rule.
#[derive(Clone, Copy, Default)]
pub struct ClientStats {
    pub requests: u64,
    pub refused: u64,
    /// In seconds since 1970.
    pub first_refused: u64,
    pub has_had_tier: bool,
}
