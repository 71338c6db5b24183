//! What an admitted request holds.

use std::sync::Arc;

use http::{Response, StatusCode};
use smallvec::SmallVec;
use weirgate::http::{Headers, Pass, Rejection};

use super::body::Body;
use crate::rules::{LimitingRule, Matches, refund_uncounted};

/// It owns all that it needs, so it can outlive its handler and the rules that admitted it.
#[derive(Default)]
pub struct Admission {
    pass: Pass,
    /// The rules whose charge the response's status can undo.
    undecided: SmallVec<[Arc<LimitingRule>; 1]>,
}

// This compiles only while an admission could ride a streamed `Body`.
const _: fn(Admission) -> Box<dyn Send + Sync> = |admission| Box::new(admission);

impl Admission {
    /// Charges all the rules, or none.
    pub async fn ask(matches: &Matches<'_>, headers: Headers) -> Result<Self, Rejection> {
        let Some(pending) = matches.charge() else { return Ok(Self::default()) };
        let (decision, receipt) = pending.await;
        let pass = Pass::new(decision, receipt, headers)?;
        Ok(Self { pass, undecided: matches.counting_by_status().cloned().collect() })
    }

    /// Refunds the rules that do not count `status`.
    pub fn settle(&mut self, status: StatusCode) {
        if let Some(receipt) = self.pass.receipt.take() {
            refund_uncounted(receipt, self.undecided.iter(), status.as_u16());
        }
    }

    pub fn add_fields(&self, response: &mut Response<Body>) {
        if self.pass.fields.belong_on(response.status().as_u16()) {
            self.pass.fields.add_to(response.headers_mut());
        }
    }
}
