use std::time::Duration;

/// About the year 2200. Later times, plus the longest wait, would not be exact in Lua's doubles.
pub(super) const MAX_TIME: u64 = 7_300_000_000_000_000;

/// A duration in whole microseconds, the unit that the algorithms use.
pub(crate) fn micros(time: Duration) -> u64 {
    time.as_micros().min(MAX_TIME.into()) as u64
}
