//! Async work in a command that is not a server.

use anyhow::Result;

/// Runs `work` without waiting for a DNS look-up that hangs.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(result)
}
