//! Lines up the counters and the usage record of all a limiter's keys: after a change of zone, an import, or an
//! upgrade from a release that had no record.

use std::collections::HashMap;

use futures_util::future::try_join_all;

use super::handle::Limiter;
use super::recorder::Recorder;
use crate::quota::DAY;
use crate::store::usage::{Amounts, Line, OTHERS_DIGEST, Posting, Source, Sum};
use crate::store::{Day, StoreError, Usage};
use crate::{Key, Pending, Quota};

/// The most operations that wait for the store at a time.
const MAX_CONCURRENT: usize = 256;

impl Limiter {
    /// Brings the counters and the usage record into line. Call it before the first check, if the limiter's
    /// calendar quotas may differ from those of an earlier run, or usage has been imported.
    ///
    /// A new counter, as after a change of zone, gets the recorded use that falls in its window. And if the
    /// limiter has never recorded, what its counters have goes into the record, as units with no requests.
    /// Otherwise it does nothing.
    pub fn reconcile_usage(&self) -> Pending<Result<(), StoreError>> {
        let this = self.clone();
        Pending::started(async move { this.reconcile(None, false).await })
    }

    /// `cost` is that of each request, if it is fixed. `is_alone` says that no other limiter in the store has a
    /// calendar quota that ends with this one's.
    #[doc(hidden)]
    pub async fn reconcile(&self, cost: Option<u64>, is_alone: bool) -> Result<(), StoreError> {
        let Some(recorder) = &self.0.settings.recorder else { return Ok(()) };
        let registry = self.registry();
        registry.sync().await?;
        let tracked = format!(
            "{};",
            Vec::from_iter(recorder.tracked.iter().map(Quota::counter_text)).join(";")
        );
        match registry.filled_counters(self.name()) {
            Some(filled) if filled == tracked => return Ok(()),
            Some(filled) => {
                let is_new = |it: &Quota| !filled.split(';').any(|old| old == it.counter_text());
                self.fill_all(recorder, is_new, filled.is_empty()).await?;
            }
            None => {
                let opening = self.opening(recorder, cost, is_alone).await?;
                // Of several processes, only the one that writes the first note posts it.
                if registry.set_filled_counters(self.name(), &tracked).await? {
                    return recorder.record.post(opening).await;
                }
            }
        }
        registry.set_filled_counters(self.name(), &tracked).await.map(drop)
    }

    /// Whether [`reconcile`](Self::reconcile) has yet to run, for the first time or after an import.
    #[doc(hidden)]
    pub fn must_reconcile(&self) -> bool {
        self.0.settings.recorder.is_some()
            && self.registry().filled_counters(self.name()).is_none_or(|it| it.is_empty())
    }

    /// Fills the counters that `former` did not keep, with all that it has recorded until now.
    #[doc(hidden)]
    pub async fn take_over_from(&self, former: &Self) -> Result<(), StoreError> {
        let (Some(recorder), Some(old)) = (&self.0.settings.recorder, &former.0.settings.recorder)
        else {
            return Ok(());
        };
        let is_new = |quota: &Quota| !old.tracked.iter().any(|it| it.shares_counter(quota));
        if recorder.tracked.iter().any(is_new) {
            recorder.record.await_others().await;
        }
        self.fill_all(recorder, is_new, false).await
    }

    /// Fills every client's counters of the tracked quotas that are new, or else all its billable ones.
    async fn fill_all(
        &self,
        recorder: &Recorder,
        is_new: impl Fn(&Quota) -> bool,
        fills_all: bool,
    ) -> Result<(), StoreError> {
        let new = Vec::from_iter(recorder.tracked.iter().copied().filter(is_new));
        let longest = new.iter().map(|quota| quota.period / DAY + 3).max();
        let Some(days) = fills_all.then_some(Day::MAX.0.into()).or(longest) else { return Ok(()) };
        let days = recorder
            .record
            .days(self.name(), recorder.today().plus(-(days as i32))..=Day::MAX)
            .await?;
        for bucket in (0..=u8::MAX).filter(|_| !days.is_empty()) {
            let mut clients: HashMap<Key, Vec<Usage>> = HashMap::new();
            for usage in recorder.record.read_bucket(self.name(), &days, bucket).await? {
                clients.entry(Key::from_digest(usage.id)).or_default().push(usage);
            }
            clients.remove(&Key::from_digest(OTHERS_DIGEST.to_be_bytes()));
            let raise = async |key: &Key, usage: &[Usage]| {
                let day = self.registry().extras(self.name(), key).billing_day;
                let own = new.iter().map(|it| day.map_or(*it, |day| it.with_billing_day(day)));
                let quotas = if fills_all { self.billable_of(*key) } else { own.collect() };
                self.raise(recorder, *key, &quotas, usage).await
            };
            for some in Vec::from_iter(&clients).chunks(MAX_CONCURRENT) {
                try_join_all(Vec::from_iter(some.iter().map(|(key, usage)| raise(key, usage))))
                    .await?;
            }
        }
        Ok(())
    }

    /// What the calendar's counters have, and the record lacks.
    async fn opening(
        &self,
        recorder: &Recorder,
        cost: Option<u64>,
        is_alone: bool,
    ) -> Result<Vec<Posting>, StoreError> {
        let mut counted = self.counted(recorder, is_alone).await?;
        // Requests may have been recorded already, if the store was failing at the start.
        if !counted.is_empty()
            && !recorder.record.days(self.name(), Day::MIN..=Day::MAX).await?.is_empty()
        {
            recorder.record.await_others().await;
            for Counted { key, quota, units, .. } in &mut counted {
                let days = recorder.first_day(quota)..=Day::MAX;
                let usage = recorder.record.read_key(self.name(), *key, days).await?;
                *units = units.saturating_sub(recorder.use_of(quota, &usage));
            }
        }
        let posting = |Counted { key, units, source, .. }| {
            let requests = cost.and_then(|cost| units.checked_div(cost)).unwrap_or(0);
            let sum =
                Sum { source, ..Sum::new(Amounts { requests, units, money: 0 }, false, None) };
            let (limiter, digest) = (self.name().into(), u128::from_be_bytes(key.digest()));
            let line = Line { label: None, sums: [sum].into() };
            Posting { limiter, day: recorder.today(), digest, is_named: true, line }
        };
        Ok(counted.into_iter().filter(|it| it.units > 0).map(posting).collect())
    }

    /// Each key's fullest calendar counter.
    async fn counted(
        &self,
        recorder: &Recorder,
        is_alone: bool,
    ) -> Result<Vec<Counted>, StoreError> {
        let counts = |quota: &Quota| quota.is_calendar() && !quota.is_money();
        let mut longest = Vec::from_iter(recorder.tracked.iter().copied().filter(counts));
        let period = longest.iter().map(|quota| quota.period).max();
        longest.retain(|quota| Some(quota.period) == period);
        let mut keys: HashMap<Key, Source> = HashMap::new();
        for quota in &longest {
            let (found, is_sure) =
                self.registry().counted(&self.0.settings.quotas.named(*quota)).await?;
            let is_ours = is_sure || (is_alone && longest.len() == 1);
            let source = if is_ours { Source::OPENING } else { Source::UNCONFIRMED };
            keys.extend(found.into_iter().map(|key| (key, source)));
        }
        let read = async |&(key, source): &(Key, Source)| {
            let mut all = Vec::new();
            for quota in self.billable_of(key).into_iter().filter(counts) {
                all.push(Counted { key, quota, units: self.used(key, quota).await?, source });
            }
            Ok::<_, StoreError>(all.into_iter().max_by_key(|it| it.units).filter(|it| it.units > 0))
        };
        let mut counted = Vec::new();
        for some in Vec::from_iter(keys).chunks(MAX_CONCURRENT) {
            counted.extend(
                try_join_all(Vec::from_iter(some.iter().map(read))).await?.into_iter().flatten(),
            );
        }
        Ok(counted)
    }
}

struct Counted {
    key: Key,
    quota: Quota,
    units: u64,
    source: Source,
}
