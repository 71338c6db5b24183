//! The time that deadlines count.

use std::time::{Duration, Instant};

const MILLISECOND: Duration = Duration::from_millis(1);

/// It stands still while this process does, as when it is paused, swapped out or starved of
/// processor time. Such a wait is neither Redis's fault nor overload.
///
/// It must be read at each [`tick`](Self::tick) while a check waits. A longer gap is taken for a pause.
pub(super) struct Stopwatch {
    pub tick: Duration,
    last_read: Instant,
    elapsed: Duration,
}

/// A moment, by the clock and by the stopwatch.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub real: Instant,
    pub running: Duration,
}

impl Stopwatch {
    pub fn new(timeout: Duration) -> Self {
        let tick = (timeout / 10).clamp(MILLISECOND, 100 * MILLISECOND);
        Self { tick, last_read: Instant::now(), elapsed: Duration::ZERO }
    }

    pub fn read(&mut self, now: Instant) -> Now {
        let gap = now.saturating_duration_since(self.last_read);
        let was_paused = gap > 2 * self.tick + 5 * MILLISECOND;
        // Not nothing, so that a process that is always late still reaches its deadlines.
        self.elapsed += if was_paused { self.tick / 2 } else { gap };
        self.last_read = now;
        Now { real: now, running: self.elapsed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_leaves_out_a_pause() {
        let mut stopwatch = Stopwatch::new(200 * MILLISECOND);
        let start = stopwatch.last_read;
        let read = [20, 45, 1045, 1065]
            .map(|at| stopwatch.read(start + at * MILLISECOND).running.as_millis());
        assert_eq!(read, [20, 45, 55, 75]);
    }
}
