//! The thread that sweeps a store in the background.

use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::Mutex;

pub(super) struct Cleanup {
    interval: Option<Duration>,
    started: Once,
    /// Nothing is sent: the thread ends when this is dropped.
    running: Mutex<Option<Sender<()>>>,
}

impl Cleanup {
    pub fn new(interval: Option<Duration>) -> Self {
        Self { interval, started: Once::new(), running: Mutex::new(None) }
    }

    /// Starts the thread on the first call, so that an unused store needs no thread.
    pub fn start<F: Fn() + Send + 'static>(&self, sweeper: impl FnOnce() -> F) {
        let Some(interval) = self.interval else { return };
        self.started.call_once(|| {
            let sweep = sweeper();
            let (running, stopped) = mpsc::channel();
            let thread =
                std::thread::Builder::new().name("weirgate-sweep".into()).spawn(move || {
                    while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                        sweep();
                    }
                });
            match thread {
                Ok(_) => *self.running.lock() = Some(running),
                Err(error) => tracing::warn!(%error, "cannot start the cleanup thread; expired keys are removed only when the store is full"),
            }
        });
    }

    pub fn stop(&self) {
        self.started.call_once(|| ());
        *self.running.lock() = None;
    }
}
