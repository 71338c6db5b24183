//! What an admitted request holds.

use std::sync::Arc;

use http::{Response, StatusCode};
use prometheus_client::metrics::gauge::Gauge;
use smallvec::SmallVec;
use weirgate::Place;
use weirgate::http::{Headers, Pass, Rejection};

use super::body::{Body, Hold};
use super::metrics::Metrics;
use crate::rules::{Charged, LimitingRule, Matches, settle_by_status};

/// It owns all that it needs, so it can outlive its handler and the rules that admitted it.
#[derive(Default)]
pub struct Admission {
    pass: Pass,
    /// The rules whose charge the response's status can undo.
    undecided: SmallVec<[Arc<LimitingRule>; 1]>,
    place: Option<Hold>,
}

/// A place, which is counted in the gauge while it is held.
struct InFlight(#[expect(dead_code, reason = "it is only dropped")] Place, Gauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.1.dec();
    }
}

impl Admission {
    /// Charges all the rules, or none.
    pub async fn ask(
        matches: &Matches<'_>,
        headers: Headers,
        metrics: &Metrics,
    ) -> Result<Self, Rejection> {
        let Some(pending) = matches.charge() else { return Ok(Self::default()) };
        let mut pass = match pending.await {
            (decision, Charged::ForGood(place)) => Pass::holding(decision, place, headers),
            (decision, Charged::Reserved(receipt)) => Pass::new(decision, Some(receipt), headers),
        }?;
        let place = pass.place.is_held().then(|| {
            metrics.in_flight.inc();
            Hold::new(InFlight(std::mem::take(&mut pass.place), metrics.in_flight.clone()))
        });
        Ok(Self { pass, undecided: matches.counting_by_status().cloned().collect(), place })
    }

    /// Refunds the rules that do not count `status`. A ban that it earns begins before the client has
    /// the answer.
    pub async fn settle(&mut self, status: StatusCode) {
        if let Some(receipt) = self.pass.receipt.take() {
            _ = settle_by_status(receipt, self.undecided.iter(), status.as_u16()).await;
        }
    }

    /// Adds the fields, and leaves the place with the response's body or tunnel.
    pub fn hand_over(self, response: &mut Response<Body>) {
        if self.pass.fields.belong_on(response.status().as_u16()) {
            self.pass.fields.add_to(response.headers_mut());
        }
        if let Some(place) = self.place {
            place.until_end_of(response);
        }
    }
}
