//! The worker threads. Each has its own runtime, so a request never changes threads, and nothing on
//! them may block.

use std::io;

use tokio::runtime::{Builder, Handle};

/// The worker threads. Each has its own runtime, so a request never moves between threads.
pub struct Workers(pub(super) Vec<Handle>);

impl Workers {
    pub fn start(count: usize) -> io::Result<Self> {
        let handles = (0..count).map(|_| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            let run = move || runtime.block_on(std::future::pending::<()>());
            std::thread::Builder::new().name("weirgate-worker".into()).spawn(run).map(|_| handle)
        });
        handles.collect::<io::Result<_>>().map(Self)
    }
}
