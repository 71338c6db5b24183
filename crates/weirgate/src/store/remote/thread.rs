//! A thread for a store's I/O.

use tokio::task::JoinHandle;

use crate::Error;

/// Runs `work` on a new thread with a runtime of its own, so that the store's callers need none.
pub(crate) fn spawn_thread(
    name: &str,
    work: impl AsyncFnOnce() + Send + 'static,
) -> Result<(), Error> {
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name(name.into()).spawn(move || {
            runtime.block_on(work());
            runtime.shutdown_background();
        })
    };
    start()
        .map(drop)
        .map_err(|error| Error::new(format!("cannot start the thread {name}: {error}")))
}

/// A task on such a thread. Dropping this cancels it.
pub(crate) struct Task(pub JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
