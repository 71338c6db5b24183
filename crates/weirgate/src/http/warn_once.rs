//! Noticing a set-up in which something is never found.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const MAX_MISSES: u8 = 5;

/// How many more misses it takes, or 0 once it has nothing left to say.
#[derive(Debug)]
pub(super) struct WarnOnce(AtomicU8);

impl WarnOnce {
    pub fn new() -> Self {
        Self(AtomicU8::new(MAX_MISSES))
    }

    /// Notes how a search went. It is true once, if the first few have all found nothing.
    #[inline]
    pub fn should_warn(&self, is_found: bool) -> bool {
        let next = |left: u8| left.checked_sub(1).map(|left| if is_found { 0 } else { left });
        self.0.fetch_update(Relaxed, Relaxed, next) == Ok(1) && !is_found
    }
}
