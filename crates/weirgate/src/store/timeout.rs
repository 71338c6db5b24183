//! The timeouts that a shared store accepts.

use std::time::Duration;

use crate::Error;

pub(crate) fn check_timeout(timeout: Duration) -> Result<Duration, Error> {
    let is_valid = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&timeout);
    is_valid
        .then_some(timeout)
        .ok_or_else(|| Error::new("the store's timeout must be from 1ms to 1h"))
}
