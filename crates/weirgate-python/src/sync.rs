//! State that Python's threads share, and that a forked process does not inherit.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::prelude::*;
use weirgate::fork::PerProcess;

/// Nothing here is left half changed by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What each process builds for itself. Building must not need the GIL.
pub struct Lazy<T>(PerProcess<(OnceLock<T>, Mutex<()>)>);

impl<T> Lazy<T> {
    pub const fn new() -> Self {
        Self(PerProcess::new())
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.get_or_init(Default::default).0.get()
    }

    #[inline]
    pub fn get_or_build(&self, build: impl FnOnce() -> PyResult<T>) -> PyResult<&T> {
        let (value, building) = self.0.get_or_init(Default::default);
        if let Some(value) = value.get() {
            return Ok(value);
        }
        let _building = lock(building);
        match value.get() {
            Some(value) => Ok(value),
            None => build().map(|built| value.get_or_init(|| built)),
        }
    }

    pub fn inherited(&self) -> Option<&T> {
        self.0.inherited()?.0.get()
    }
}

/// Work in progress. In a forked process it is gone, so that the child ends nothing of its parent's.
pub struct Owned<T>(PerProcess<Mutex<Option<T>>>);

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        let owned = PerProcess::new();
        owned.get_or_init(|| Mutex::new(Some(value)));
        Self(owned)
    }

    /// Whoever has this must not wait for the GIL.
    pub fn lock(&self) -> MutexGuard<'_, Option<T>> {
        lock(self.0.get_or_init(Mutex::default))
    }
}
