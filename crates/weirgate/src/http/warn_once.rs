//! Detects a lookup that never finds anything, which is a sign of a wrong set-up.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const MAX_MISSES: u8 = 5;

/// The misses left until the warning. It is 0 after the warning, or after any hit.
#[derive(Debug)]
pub(super) struct WarnOnce(AtomicU8);

impl WarnOnce {
    pub fn new() -> Self {
        Self(AtomicU8::new(MAX_MISSES))
    }

    /// Records a hit or a miss. Returns true once, if the first `MAX_MISSES` lookups have all
    /// missed.
    #[inline]
    pub fn should_warn(&self, is_found: bool) -> bool {
        let next = |left: u8| left.checked_sub(1).map(|left| if is_found { 0 } else { left });
        self.0.fetch_update(Relaxed, Relaxed, next) == Ok(1) && !is_found
    }
}
