//! Charging a request, and what it holds once it is admitted.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::Response;
use prometheus_client::metrics::gauge::Gauge;
use weirgate::http::{Headers, Rejection};
use weirgate::{Decision, Place, QuotaStatus, Receipt};
use weirgate_rules::cost::Source;
use weirgate_rules::rules::{LimitingRule, Matches, settle_by_status};

use super::access_line::Outcome;
use super::body::{Body, Hold, Problem};
use super::inquiry::Inquiry;
use super::meter::{self, Tab};
use super::metrics::Metrics;
use super::net::Upload;
use super::proxy::{UPSTREAM_TIMEOUT, UpstreamOptions, hide_unasked_usage};

/// It owns all that it needs, so it can outlive its handler and the rules that admitted it.
#[derive(Default)]
pub struct Admission {
    /// `None` if no rule applies.
    decision: Option<Decision>,
    place: Option<Hold>,
    /// Boxed, since few requests have one, and all would carry its size.
    open: Option<Box<OpenCharge>>,
}

/// One that the response can correct.
struct OpenCharge {
    receipt: Receipt,
    /// The rules whose charge the response's status can undo.
    undecided: Vec<Arc<LimitingRule>>,
    /// The charges whose cost is from the response.
    tabs: Vec<Tab>,
    must_ask_for_usage: bool,
    /// Whether the upstream has had the request for as long as it may, and has not responded.
    has_timed_out: bool,
}

/// A place, which is counted in the gauge while it is held.
struct InFlight(#[expect(dead_code, reason = "it is only dropped")] Place, Gauge);

impl InFlight {
    fn hold(place: Place, metrics: &Metrics) -> Option<Hold> {
        place.is_held().then(|| {
            metrics.in_flight.inc();
            Hold::new(Self(place, metrics.in_flight.clone()))
        })
    }
}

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
        let Some(charge) = matches.joined() else { return Ok(Self::default()) };
        if matches.need_receipt() {
            return Self::reserved(charge.reserve().await, matches, headers, metrics);
        }
        let (decision, place) = charge.hold().await;
        if !decision.is_allowed() {
            return Err(Rejection::refusal(&decision, headers));
        }
        Ok(Self { decision: Some(decision), place: InFlight::hold(place, metrics), open: None })
    }

    /// The same, where a rule may have `max_delay`.
    pub async fn wait(
        matches: &Matches<'_>,
        inquiry: &Inquiry<'_, '_>,
        upload: &mut Upload,
    ) -> Result<Self, Rejection> {
        let Inquiry { gateway, live, peer, .. } = inquiry;
        if !matches.may_wait() {
            return Self::ask(matches, live.settings.headers, &gateway.metrics).await;
        }
        let Some(charge) = matches.joined_with_delays() else { return Ok(Self::default()) };
        let began = OnceLock::new();
        let give_up = pin!(async {
            let Ok(mut share) = gateway.budgets.waiting.take(inquiry.client(), 1) else { return };
            gateway.metrics.delayed.inc();
            _ = began.set(Instant::now());
            tokio::select! {
                () = peer.left() => {}
                () = share.lost() => {}
                () = upload.lost_its_room() => {}
            }
        });
        let (decision, receipt) = charge.reserve_unless(give_up).await;
        if let Some(began) = began.get() {
            note_delay(began.elapsed(), &decision, matches, inquiry);
        }
        Self::reserved((decision, receipt), matches, live.settings.headers, &gateway.metrics)
    }

    fn reserved(
        (decision, mut receipt): (Decision, Receipt),
        matches: &Matches<'_>,
        headers: Headers,
        metrics: &Metrics,
    ) -> Result<Self, Rejection> {
        if !decision.is_allowed() {
            return Err(Rejection::refusal(&decision, headers));
        }
        let place = InFlight::hold(receipt.take_place(), metrics);
        let tabs = matches.metered().map(|found| Tab {
            rule: found.rule.clone(),
            if_unread: found.cost_if_unread(),
            endpoint: found.endpoint(),
            receipt: receipt.split_off(|name| name == found.rule.limiter.name()),
        });
        let tabs = tabs.collect();
        let undecided = matches.counting_by_status().cloned().collect();
        let must_ask_for_usage =
            matches.0.iter().flat_map(|found| &found.model).any(|call| call.must_ask_for_usage);
        let open =
            OpenCharge { receipt, undecided, tabs, must_ask_for_usage, has_timed_out: false };
        Ok(Self { decision: Some(decision), place, open: Some(open.into()) })
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.decision.as_ref()
    }

    /// What the upstream is asked for, so that the costs can be read.
    pub fn options(&self) -> UpstreamOptions {
        let Some(open) = &self.open else { return UpstreamOptions::default() };
        let sources = || open.tabs.iter().filter_map(|tab| tab.rule.limit.cost_source.as_ref());
        UpstreamOptions {
            plain_body: sources().any(Source::parses_body),
            trailers: sources().any(|source| matches!(source, Source::Header(_))),
            usage: open.must_ask_for_usage,
        }
    }

    pub fn slot(&self) -> Option<Hold> {
        self.place.clone()
    }

    /// Takes in why the upstream gave no response.
    pub fn note_failure(&mut self, problem: &Problem) {
        match &mut self.open {
            // A client that breaks off its request must not earn a refund by that.
            open if problem.status.is_client_error() => *open = None,
            Some(open) => open.has_timed_out = problem.code == UPSTREAM_TIMEOUT,
            None => {}
        }
    }

    /// Refunds the rules that do not count the response's status, and has the rest follow its body. A
    /// ban that the status earns begins before the client has the answer.
    pub async fn settle(&mut self, response: &mut Response<Body>, metrics: &Arc<Metrics>) {
        let Some(open) = self.open.take() else { return };
        let status = response.status();
        if !open.tabs.is_empty() {
            meter::attach(open.tabs, response, open.has_timed_out, metrics);
            hide_unasked_usage(response);
        }
        _ = settle_by_status(open.receipt, open.undecided.iter(), status.as_u16()).await;
    }

    /// Adds the fields, and leaves the place with the response's body or tunnel.
    pub fn hand_over(&mut self, response: &mut Response<Body>, headers: Headers) {
        if let Some(decision) = &self.decision {
            let fields = headers.fields(decision);
            if fields.belong_on(response.status().as_u16()) {
                fields.add_to(response.headers_mut());
            }
        }
        if let Some(place) = self.place.take() {
            place.until_end_of(response);
        }
    }
}

/// Of the rules that can delay, the one that has done so has just been used up again.
fn note_delay(
    time: Duration,
    decision: &Decision,
    matches: &Matches<'_>,
    inquiry: &Inquiry<'_, '_>,
) {
    inquiry.gateway.metrics.delays.observe(time.as_secs_f64());
    inquiry.context.with_line(|line| line.note_delay(time));
    let all = matches.0.iter().zip(decision.charges());
    let delaying =
        all.filter(|(found, _)| found.rule.limit.max_delay.is_some() && !found.rule.limit.shadow);
    let fullest = delaying.min_by_key(|(found, quota_status)| {
        quota_status.map_or(u64::MAX, QuotaStatus::remaining) / found.cost().max(1)
    });
    if let Some((found, _)) = fullest {
        inquiry.note(Outcome::Delayed, found);
    }
}
