use crate::{Pending, background};

/// Waits for the checks, refunds and settlements that nobody else is waiting for, and then writes each
/// usage record and state file. Call it last, before the process ends.
///
/// The middleware settles without waiting for the store, and so does a
/// [`settle`](crate::Permit::settle) that is not awaited. If the process ends before a remote store
/// has those settlements, the reserved charges are kept.
///
/// ```
/// let tokens = weirgate::Limiter::new("tokens", "1000/1m".parse()?);
/// tokens.charge("alice").cost(800).acquire().wait()?.refund();
///
/// weirgate::flush().wait(); // or .await
/// assert_eq!(tokens.peek("alice").wait().remaining(), 1000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A flush covers every limiter of the process, and ends when no such work is left. Each piece of
/// work has its store's deadline, but new work prolongs the flush, so stop taking requests first.
pub fn flush() -> Pending<()> {
    Pending::later(async {
        background::finished().await;
        crate::store::usage::flush_all().await;
        #[cfg(feature = "state-file")]
        crate::store::memory::save_all().await;
    })
}
