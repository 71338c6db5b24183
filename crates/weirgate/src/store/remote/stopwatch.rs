//! The clock on which timeouts run.

use std::time::Duration;

use tokio::time::Instant;

const MILLISECOND: Duration = Duration::from_millis(1);

/// A clock that stops while this process is paused, swapped out or starved of CPU. Such a wait is
/// neither the server's failure nor overload.
///
/// Read it at each [`tick`](Self::tick) while a check waits. A longer gap counts as a pause.
pub(super) struct Stopwatch {
    pub tick: Duration,
    last_read: Instant,
    elapsed: Duration,
}

/// A moment, by the system's clock and by the stopwatch.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub real: Instant,
    pub running: Duration,
}

/// The current time, on any thread. A caller's runtime may have a paused clock, which only this
/// crate's simulation shares with the store.
pub(super) fn now() -> Instant {
    if cfg!(test) { Instant::now() } else { std::time::Instant::now().into() }
}

impl Stopwatch {
    pub fn new(timeout: Duration) -> Self {
        let tick = (timeout / 10).clamp(MILLISECOND, 100 * MILLISECOND);
        Self { tick, last_read: now(), elapsed: Duration::ZERO }
    }

    pub fn read(&mut self, now: Instant) -> Now {
        let gap = now.saturating_duration_since(self.last_read);
        let was_paused = gap > 2 * self.tick + 5 * MILLISECOND;
        // A pause still counts a little, so that a process that is always late reaches its
        // timeouts.
        self.elapsed += if was_paused { self.tick / 2 } else { gap };
        self.last_read = now;
        Now { real: now, running: self.elapsed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stopwatch_leaves_out_a_pause() {
        let mut stopwatch = Stopwatch::new(200 * MILLISECOND);
        let start = stopwatch.last_read;
        let read = [20, 45, 1045, 1065]
            .map(|at| stopwatch.read(start + at * MILLISECOND).running.as_millis());
        assert_eq!(read, [20, 45, 55, 75]);
    }
}
