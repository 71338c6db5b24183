//! Finds the thresholds that a key has crossed, for whoever raises events.

use std::time::Duration;

use super::handle::Limiter;
use super::tally::NEARLY_ALL;
use crate::store::{Day, StoreError, Watched};
use crate::{Key, Quota};

/// A key has used some percentage of a quota.
#[doc(hidden)]
#[derive(Debug)]
pub struct Crossing {
    /// The same in every process, for as long as the quota's window lasts.
    pub id: Key,
    pub quota: Quota,
    pub percent: u32,
    pub used: u64,
    /// `None` for a total.
    pub window_left: Option<Duration>,
}

impl Limiter {
    /// The crossings for which the outbox has no event yet.
    #[doc(hidden)]
    pub async fn crossings(
        &self,
        watched: &Watched,
        percents: &[u32],
    ) -> Result<Vec<Crossing>, StoreError> {
        let Some(recorder) = &self.0.settings.recorder else { return Ok(Vec::new()) };
        let (key, outbox) = (watched.key, self.registry().outbox());
        let now = self.0.settings.store.clock().unix_micros();
        let mut crossings = Vec::new();
        for quota in self
            .under(key, watched.plan.iter().copied())
            .quotas()
            .into_iter()
            .filter(Quota::is_billable)
        {
            let window = quota.window_at(now);
            // A total has one window, so it is told of again after each credit.
            let start = window.as_ref().map_or(quota.limit, |window| window.start);
            let counter = quota.counter_text();
            let id =
                |percent| Key::from((self.name(), &key.digest()[..], &*counter, start, percent));
            let open = Vec::from_iter(percents.iter().copied().filter(|it| !outbox.has(&id(*it))));
            if open.is_empty() {
                continue;
            }
            let has_refused = watched.refused_by == Some(quota);
            let is_crossed = |used, percent| {
                quota.is_reached(used, percent)
                    || (has_refused && percent <= 100 && quota.is_reached(used, NEARLY_ALL))
            };
            let mut used = self.used(key, quota).await?;
            if watched.has_estimates && open.iter().any(|it| is_crossed(used, *it)) {
                let days = recorder.first_day(&quota)..=Day::MAX;
                let usage = recorder.record.read_key(self.name(), key, days).await?;
                used = used.min(recorder.use_of(&quota, &usage));
            }
            let window_left = window.map(|window| Duration::from_micros(window.end - now));
            let crossed = open.into_iter().filter(|it| is_crossed(used, *it));
            crossings.extend(crossed.map(|percent| Crossing {
                id: id(percent),
                quota,
                percent,
                used,
                window_left,
            }));
        }
        Ok(crossings)
    }
}
