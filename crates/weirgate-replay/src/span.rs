//! How much time the logs cover.

use std::fmt;
use std::time::Duration;

use weirgate::Quota;
use weirgate_rules::text::duration;

#[derive(Clone, Copy)]
pub struct Span {
    pub seconds: u64,
}

impl Span {
    /// Whether clients had the time to use up the quota. A day's log is a little shorter than a day.
    pub fn can_judge(self, quota: &Quota) -> bool {
        quota.period().is_some_and(|period| 10 * self.seconds >= 9 * period.as_secs())
    }
}

/// Rounded, as in `17h`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit =
            [86_400, 3600, 60].into_iter().find(|unit| self.seconds >= 3 * unit).unwrap_or(1);
        f.write_str(&duration(Duration::from_secs((self.seconds + unit / 2) / unit * unit)))
    }
}
