//! Sees at once that a limit is far too high, by how much longer than usual the light clients' requests take.
//!
//! A flood changes the mix of pages, but light clients ask for what they always did. So the time that they lose
//! is the wait in the upstream. That, times the throughput, is its backlog.

use super::in_flight::Flight;
use super::usual::Usual;
use crate::decay::seconds;

const SAMPLES: usize = 15;
/// An estimate above this part of the knee is left to the search.
const FAR_BELOW: f64 = 0.7;
/// One cut leaves at least this part of the concurrency.
const DEEPEST: f64 = 0.4;

#[derive(Debug, Default)]
pub struct Excess {
    /// Only requests that started after this count.
    since: u64,
    /// The time of the first sample, and the responses to all clients since.
    responses: Option<(u64, u32)>,
    latencies: Vec<f64>,
    concurrency: f64,
    /// Until the last cut has shown its effect.
    before_cut: Option<Before>,
    /// A cut has not helped, so the upstream is slower for another reason.
    is_misled: bool,
}

#[derive(Clone, Copy, Debug)]
struct Before {
    knee: f64,
    latency: f64,
    concurrency: f64,
}

impl Excess {
    /// `is_sample` says that the client is light, and that no old backlog was in its way.
    pub fn finish(&mut self, flight: Flight, latency: f64, is_sample: bool, now: u64) {
        if let Some((_, count)) = &mut self.responses {
            *count += 1;
        }
        if is_sample && flight.started > self.since && !self.is_misled {
            self.responses.get_or_insert((now, 0));
            self.latencies.push(latency);
            self.concurrency += flight.concurrency as f64;
        }
    }

    /// A better knee than `knee`, if there is one. `is_in_force` says that the limit is holding back a flood.
    pub fn correct(
        &mut self,
        knee: f64,
        is_in_force: bool,
        usual: &Usual,
        now: u64,
    ) -> Option<f64> {
        let (first, responses) = self.responses?;
        let count = self.latencies.len();
        // Four in five must be late, so that a few slow pages prove nothing.
        let quick = *self.latencies.select_nth_unstable_by(count / 5, f64::total_cmp).1;
        if count < SAMPLES || seconds(now - first) < quick / 2.0 {
            return None;
        }
        let concurrency = std::mem::take(&mut self.concurrency) / count as f64;
        (self.responses, self.latencies) = (None, Vec::new());
        let before_cut = self.before_cut.take();
        let usual = usual.median().filter(|_| is_in_force)?;
        let was_in_vain = |before: &Before| {
            concurrency < 0.85 * before.concurrency
                && quick > (0.9 * before.latency).max(2.0 * usual)
        };
        if let Some(before) = before_cut.filter(was_in_vain) {
            self.is_misled = true;
            return Some(before.knee);
        }
        let throughput = f64::from(responses) / seconds(now - first);
        // In a backlog all requests lose the same time. On shared processors they slow by the same factor.
        let estimate =
            (concurrency - throughput * (quick - usual)).max(concurrency * usual / quick);
        let estimate = estimate.max(DEEPEST * concurrency.min(knee));
        (estimate < FAR_BELOW * knee && knee >= 2.0).then(|| {
            (self.since, self.before_cut) =
                (now, Some(Before { knee, latency: quick, concurrency }));
            estimate * 1.1
        })
    }
}
