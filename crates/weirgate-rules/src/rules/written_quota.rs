//! A quota as it was written. If the text names no algorithm, the rule's applies.

use std::str::FromStr;

use weirgate::{Algorithm, Quota};

#[derive(Clone, Copy)]
pub struct WrittenQuota {
    pub quota: Quota,
    pub names_algorithm: bool,
    pub has_burst: bool,
}

impl WrittenQuota {
    pub fn or_by(self, algorithm: Algorithm) -> Quota {
        if self.names_algorithm { self.quota } else { self.quota.with_algorithm(algorithm) }
    }
}

impl FromStr for WrittenQuota {
    type Err = weirgate::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let quota: Quota = text.parse()?;
        let text = text.to_ascii_lowercase();
        Ok(Self {
            quota,
            names_algorithm: !is_plain(&quota) || text.contains("window"),
            has_burst: text.contains("burst"),
        })
    }
}

/// Whether the quota's text needs no algorithm's name, which is so for a sliding window.
pub fn is_plain(quota: &Quota) -> bool {
    !quota.is_rate() || quota.algorithm() == Some(Algorithm::SlidingWindow)
}

/// Applies a rule's algorithm to a quota whose text is gone, such as a stored override's. A plain quota is
/// taken to have named none.
pub fn with_default(quota: Quota, algorithm: Algorithm) -> Quota {
    if is_plain(&quota) { quota.with_algorithm(algorithm) } else { quota }
}

/// The shortest text that gives `quota` in a rule of this `algorithm`.
pub fn shortest_text(quota: &Quota, algorithm: Algorithm) -> String {
    let is_implied = !quota.is_rate() || quota.algorithm() == Some(algorithm);
    if is_implied && quota.burst() == quota.limit() {
        rate_text(*quota)
    } else {
        format!("{quota:#}")
    }
}

/// The limit and the period alone, such as `100/1m`, whatever the algorithm is.
pub fn rate_text(quota: Quota) -> String {
    quota.with_algorithm(Algorithm::SlidingWindow).to_string()
}
