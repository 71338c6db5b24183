//! The file's own time, which goes on when the system's clock steps back.
//!
//! On the system's clock, a step back of an hour would keep a client out for that hour. So the file adds the
//! step to the clock, until the clock has caught up with the last time that the file has seen.

use rusqlite::Connection;

use super::config::Config;
use super::error::FileError;
use crate::quota::{DAY, SECOND};

/// Times are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Time {
    pub now: u64,
    /// How far `now` is ahead of the system's clock.
    pub skew: u64,
}

impl Time {
    /// Reads the time, in a transaction that has the write lock.
    pub fn read(connection: &Connection, config: &Config) -> Result<Self, FileError> {
        if config.clock.is_some() {
            return Ok(Self { now: config.wall_time(), skew: 0 });
        }
        let last =
            connection.prepare_cached("SELECT time, skew FROM store")?.query_row([], |row| {
                let [now, skew] = [row.get(0)?, row.get(1)?].map(i64::cast_unsigned);
                Ok(Self { now, skew })
            })?;
        let time = last.at(config.wall_time());
        // Saving each time would double the pages that a check writes.
        if time.skew != last.skew || time.now >= last.now + SECOND {
            let mut save = connection.prepare_cached("UPDATE store SET time = ?, skew = ?")?;
            save.execute([time.now, time.skew].map(u64::cast_signed))?;
        }
        Ok(time)
    }

    /// The time after this one, when the system's clock shows `wall`.
    fn at(self, wall: u64) -> Self {
        let now = match wall + self.skew {
            _ if wall >= self.now => wall,
            // So long a gap is more likely a clock that has been put nearly right. It must not end long quotas.
            skewed if skewed > self.now + DAY => self.now,
            skewed => skewed.max(self.now),
        };
        Self { now, skew: now - wall }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow<const N: usize>(walls: [u64; N]) -> [u64; N] {
        let mut time = Time { now: 0, skew: 0 };
        walls.map(|wall| {
            time = time.at(wall);
            time.now
        })
    }

    #[test]
    fn time_goes_on_at_its_pace_after_a_step_back() {
        assert_eq!(
            follow([5000, 1400, 1410, 1470, 1000, 1001]),
            [5000, 5000, 5010, 5070, 5070, 5071]
        );
    }

    #[test]
    fn a_clock_that_is_put_right_does_not_make_time_jump() {
        assert_eq!(follow([5000, 1, 31, 5040, 5041]), [5000, 5000, 5030, 5040, 5041]);
        let now = 20_000 * DAY;
        assert_eq!(follow([now, 1, now - 50, now - 49]), [now, now, now, now + 1]);
    }
}
