//! The steps around a `fork`, for a language whose servers fork their workers. Register the three functions
//! with `pthread_atfork`, and keep each limiter, store and permit in a [`PerProcess`].

use crate::per_process;
pub use crate::per_process::PerProcess;

/// Closes each shared file, which must not be open across a fork. The parent opens it again.
pub fn prepare() {
    crate::store::file::suspend();
}

/// Lets the parent go on.
pub fn in_parent() {
    crate::store::file::resume();
}

/// Leaves the parent's threads, timers and pending writes to the parent.
pub fn in_child() {
    per_process::start_afresh();
}
