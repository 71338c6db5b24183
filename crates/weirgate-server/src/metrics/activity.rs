//! Which clients stand out under one rule: by their requests, their refusals, or their use of a quota.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use ahash::AHashMap;
use parking_lot::Mutex;
use weirgate::{Event, Key, Outcome, QuotaStatus};
use weirgate_rules::per_worker::PerWorker;
use weirgate_rules::top::Top;

/// The whole minutes that count as recent, besides the one that runs.
pub const RECENT_MINUTES: usize = 5;
/// The most clients that a worker tracks in each of its lists.
const MAX_TRACKED: usize = 200;
/// The most that are kept of a minute that has ended.
const MAX_KEPT: usize = 50;

#[derive(Default)]
pub struct Activity {
    /// Only a worker and the admin listener take the worker's lock.
    workers: PerWorker<Mutex<Tracked>>,
    /// The newest first.
    minutes: Mutex<VecDeque<Vec<(Key, Requests)>>>,
}

#[derive(Clone, Copy, Default)]
pub struct Requests {
    pub allowed: u64,
    pub refused: u64,
}

struct Tracked {
    /// Since the start.
    refused: Top<Key>,
    /// The requests in this minute, and how many of them were refused.
    busiest: Top<Key, u64>,
    /// The keys that were near a quota, each with the time until that quota is whole again.
    near_quota: AHashMap<Key, Duration>,
}

impl Default for Tracked {
    fn default() -> Self {
        let (refused, busiest) = (Top::new(MAX_TRACKED), Top::new(MAX_TRACKED));
        Self { refused, busiest, near_quota: AHashMap::new() }
    }
}

/// Whether 80% or more of a quota over time has been used.
pub fn is_near(status: &QuotaStatus) -> bool {
    let (quota, size) = (status.quota(), size(status));
    status.used() >= size - size / 5 && size > 0 && !quota.is_concurrency() && !quota.is_unlimited()
}

/// The use at which a quota is used up, or at which a soft quota's overage begins.
pub fn size(status: &QuotaStatus) -> u64 {
    if status.quota().is_soft() { status.limit() } else { status.quota().burst() }
}

impl Requests {
    pub fn all(self) -> u64 {
        self.allowed + self.refused
    }

    fn add(&mut self, more: Self) {
        self.allowed += more.allowed;
        self.refused += more.refused;
    }
}

impl Activity {
    pub fn add(&self, event: &Event<'_>) {
        let (key, outcome) = (*event.key(), event.outcome());
        let mut tracked = self.workers.own().lock();
        if matches!(outcome, Outcome::Refused | Outcome::ShadowRefused) {
            tracked.refused.add(key);
        }
        let refusals = tracked.busiest.add(key);
        *refusals += u64::from(outcome == Outcome::Refused);
        // A flood of refusals says nothing new.
        if *refusals > 1 && outcome == Outcome::Refused {
            return;
        }
        let quotas = event.decision().quotas().iter();
        let near = quotas.filter(|status| is_near(status) && status.name() == event.name());
        if let Some(lasts) = near.map(QuotaStatus::reset_after).max() {
            tracked.note_near(key, lasts);
        }
    }

    /// The keys that have been refused the most, and how often.
    pub fn most_refused(&self) -> AHashMap<Key, u64> {
        let mut all = AHashMap::new();
        for tracked in self.workers.all() {
            for (&key, count) in tracked.lock().refused.counts() {
                *all.entry(key).or_default() += count;
            }
        }
        all
    }

    /// The keys with the most requests in the recent minutes, the busiest first.
    pub fn busiest(&self) -> Vec<(Key, Requests)> {
        let minutes = self.minutes.lock();
        let current = self.workers.all().flat_map(|tracked| standing_out(&tracked.lock().busiest));
        busiest_of(minutes.iter().flatten().copied().chain(current))
    }

    /// The keys that may still be near a quota, those of the longest quotas first.
    pub fn near_quota(&self) -> Vec<Key> {
        let mut all = Vec::new();
        self.workers.all().for_each(|tracked| all.extend(tracked.lock().near_quota.clone()));
        all.sort_unstable_by_key(|&(_, lasts)| Reverse(lasts));
        all.into_iter().map(|(key, _)| key).collect()
    }

    pub fn end_minute(&self) {
        let (mut minutes, mut ended) = (self.minutes.lock(), Vec::new());
        for tracked in self.workers.all() {
            let mut tracked = tracked.lock();
            ended.extend(standing_out(&tracked.busiest));
            tracked.busiest = Top::new(MAX_TRACKED);
            tracked.near_quota.retain(|_, lasts| {
                !std::mem::replace(lasts, lasts.saturating_sub(Duration::from_mins(1))).is_zero()
            });
        }
        minutes.push_front(busiest_of(ended.into_iter()));
        minutes.truncate(RECENT_MINUTES);
    }
}

impl Tracked {
    fn note_near(&mut self, key: Key, lasts: Duration) {
        if self.near_quota.len() >= MAX_TRACKED {
            let mut all = Vec::from_iter(self.near_quota.drain());
            all.select_nth_unstable_by_key(MAX_TRACKED / 2, |&(_, lasts)| Reverse(lasts));
            self.near_quota.extend(all.into_iter().take(MAX_TRACKED / 2));
        }
        self.near_quota.insert(key, lasts);
    }
}

/// Among a crowd of like clients, those that happen to be tracked are no busier than the rest.
fn standing_out(busiest: &Top<Key, u64>) -> Vec<(Key, Requests)> {
    let sure = busiest.entries().filter(|&(_, count, _)| count > busiest.error.min(2));
    let requests =
        |count: u64, refused: u64| Requests { allowed: count.saturating_sub(refused), refused };
    sure.map(|(&key, count, &refused)| (key, requests(count, refused))).collect()
}

fn busiest_of(counts: impl Iterator<Item = (Key, Requests)>) -> Vec<(Key, Requests)> {
    let mut sums = AHashMap::<Key, Requests>::new();
    counts.for_each(|(key, requests)| sums.entry(key).or_default().add(requests));
    let mut all = Vec::from_iter(sums);
    all.sort_unstable_by_key(|(_, requests)| Reverse(requests.all()));
    all.truncate(MAX_KEPT);
    all.shrink_to_fit();
    all
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use weirgate::Limiter;

    use super::*;

    fn watched(quotas: [&str; 2]) -> (Limiter, Arc<Activity>) {
        let (activity, [short, long]) =
            (Arc::<Activity>::default(), quotas.map(|it| it.parse().unwrap()));
        let observer = activity.clone();
        let limiter = Limiter::new("api", short).with_quota(long);
        (limiter.with_observer(move |event| observer.add(event)), activity)
    }

    #[test]
    fn a_heavy_client_stands_out_of_a_crowd_until_its_minutes_have_passed() {
        let (limiter, activity) = watched(["400/1h", "9000/30d"]);
        for n in 0..10_000 {
            _ = limiter.check(if n % 20 == 0 { 0 } else { n }).wait();
        }
        for _ in 0..=RECENT_MINUTES {
            let [(key, requests)] = activity.busiest()[..] else { panic!("not one client") };
            assert_eq!((key, requests.refused), (0.into(), 100));
            assert!((450..=500).contains(&requests.all()));
            activity.end_minute();
        }
        assert!(activity.busiest().is_empty());
    }

    #[test]
    fn clients_near_a_short_quota_do_not_push_out_one_near_a_long_quota() {
        let (limiter, activity) = watched(["5/1m", "50/30d"]);
        _ = limiter
            .charge(0)
            .plan(["50/30d".parse::<weirgate::Quota>().unwrap()])
            .cost(40)
            .check()
            .wait();
        (1..1000).for_each(|n| _ = limiter.charge(n).cost(4).check().wait());
        _ = limiter.charge(1000).cost(3).check().wait();
        let near = activity.near_quota();
        assert!(near[0] == 0.into() && near.len() <= MAX_TRACKED && !near.contains(&1000.into()));
        (0..3).for_each(|_| activity.end_minute());
        assert_eq!(activity.near_quota(), [0.into()]);
    }
}
