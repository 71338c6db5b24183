//! Holding a process's first checks back until it knows the stored bans and overrides.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Shared, select};

use super::backend::Backend;
use crate::Pending;
use crate::timer::Delay;

pub(super) struct FirstSync {
    timeout: Duration,
    is_over: AtomicBool,
    /// All waiting checks share one request and one deadline.
    request: OnceLock<Shared<Pending<()>>>,
}

impl FirstSync {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, is_over: false.into(), request: OnceLock::new() }
    }

    /// `None` once a sync has ended, failed or timed out.
    #[inline]
    pub fn pending(self: &Arc<Self>, backend: &dyn Backend) -> Option<Pending<()>> {
        if self.is_over.load(Relaxed) {
            return None;
        }
        let start = || Pending::later(select(backend.sync(), Delay::new(self.timeout)).map(drop));
        let request = self.request.get_or_init(|| start().shared()).clone();
        let this = self.clone();
        Some(Pending::later(request.map(move |()| this.end())))
    }

    pub fn end(&self) {
        self.is_over.store(true, Relaxed);
    }
}
