//! State that a forked process must not inherit, since its threads and connections do not survive the fork.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between the first process and this one.
#[inline]
fn depth() -> usize {
    FORKS.load(Relaxed)
}

/// Call this in a new child, which has one thread.
pub(crate) fn start_afresh() {
    FORKS.fetch_add(1, Relaxed);
    // Siblings would otherwise give their concurrency slots the same ids.
    fastrand::seed(unique_id());
}

/// A random number, which differs also between the children of one process.
pub(crate) fn unique_id() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}

/// A value that each process makes for itself, on first use. An ancestor's value is never dropped, since a
/// thread that is gone may hold its locks.
#[derive(Debug)]
pub struct PerProcess<T> {
    value: OnceLock<T>,
    child: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    /// No process has a value yet.
    pub const fn new() -> Self {
        Self { value: OnceLock::new(), child: OnceLock::new() }
    }

    /// This process's value.
    #[inline]
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        let own = (0..depth()).fold(self, |parent, _| parent.child.get_or_init(Box::default));
        own.value.get_or_init(init)
    }

    /// The value of the nearest ancestor that has made one.
    pub fn inherited(&self) -> Option<&T> {
        let chain = std::iter::successors(Some(self), |it| it.child.get().map(|child| &**child));
        chain.take(depth()).filter_map(|it| it.value.get()).last()
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let mut next = Some(self);
        for at in 0.. {
            let Some(link) = next else { return };
            let value = link.value.take();
            if at != depth() {
                std::mem::forget(value);
            }
            next = link.child.get_mut().map(|child| &mut **child);
        }
    }
}
