//! The second step of a request: correcting its charges by the response.

use std::sync::Arc;

use http::{Response, StatusCode};
use parking_lot::Mutex;
use weirgate::Permit;
use weirgate::http::Settlement;

use super::cost_readers::{Charged, CostReaders};
use super::evaluate::Evaluation;
use super::usage_event::hide_unasked_usage;
use crate::cost::Source;
use crate::rules::{Endpoint, Match};
use crate::text::printable;
use crate::web::body::{Body, ResponseGuard};

/// What the application is asked for, so that the costs can be read from its response.
#[derive(Clone, Copy, Default)]
pub struct UpstreamOptions {
    /// A body that is not compressed.
    pub plain_body: bool,
    pub trailers: bool,
    /// The usage in a model's stream, for which the client has not asked.
    pub usage: bool,
}

/// Where the response to an admitted request comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Responder {
    /// The application, or we ourselves for an application that has failed.
    Application,
    /// We ourselves, since the application has had the request for as long as it may.
    Timeout,
    /// We ourselves, since the client has broken off its request or cannot be served.
    ClientError,
}

impl Evaluation<'_> {
    #[inline]
    pub fn upstream_options(&self) -> UpstreamOptions {
        let mut options = UpstreamOptions::default();
        for Match { rule, model, .. } in self.matches.metered() {
            options.plain_body |= rule.limit.cost_source.as_ref().is_some_and(Source::parses_body);
            options.trailers |= matches!(rule.limit.cost_source, Some(Source::Header(_)));
            options.usage |= model.as_ref().is_some_and(|call| call.must_ask_for_usage);
        }
        options
    }

    /// The match that is billed, or else the first, and what it will have charged when the request has ended.
    pub fn follow_charge(&mut self) -> Option<(String, Arc<Mutex<Charged>>)> {
        let rank =
            |it: &&Match<'_>| (!it.rule.limit.records_usage, it.rule.limit.cost_source.is_none());
        let found = self.matches.0.iter().min_by_key(rank)?;
        let model =
            found.model.as_ref().and_then(|call| Some(printable(call.model.as_ref()?.as_bytes())));
        let charged =
            Charged { rule: found.rule.clone(), cost: found.cost(), price: found.price(), model };
        Some((found.client(), self.charged.insert(Arc::new(charged.into())).clone()))
    }

    /// Settles `permit` by the response, and adds the rate limit headers to it.
    ///
    /// Rules that do not count the status are refunded, and a ban that it earns begins before the client
    /// has the response. Costs that the body shows are settled when it ends, and the slots are freed then.
    #[inline]
    pub async fn settle(
        &self,
        permit: &Permit,
        response: &mut Response<Body>,
        responder: Responder,
    ) {
        let status = response.status();
        permit.record_status(status.as_u16());
        // A client that breaks off its request must not earn a refund by that.
        if self.matches.need_settlement() && responder != Responder::ClientError {
            self.follow_costs(permit, response, responder);
            if let Some(charged) = &self.charged {
                let mut charged = charged.lock();
                let refunded =
                    Some(charged.rule.clone()).filter(|it| !it.limit.counts(status.as_u16()));
                refunded.inspect(|rule| charged.settle(rule, Settlement::Refund));
            }
            _ = self.matches.settle_by_status(permit, status.as_u16()).await;
            if let Some(reset) = self.matches.reset_by_status(status.as_u16()) {
                _ = reset.await;
            }
        }
        let headers = self.live.settings.headers.for_decision(permit.decision());
        if headers.belong_on(status.as_u16()) {
            headers.add_to(response.headers_mut());
        }
        if permit.holds_slot() {
            ResponseGuard::new(permit.clone()).until_end_of(response);
        }
    }

    fn follow_costs(&self, permit: &Permit, response: &mut Response<Body>, responder: Responder) {
        if self.matches.metered().next().is_none() {
            return;
        }
        let status = response.status();
        // A model that is too slow has still worked.
        let has_no_tokens = status.as_u16() >= 300 && responder != Responder::Timeout;
        let mut readers =
            CostReaders::new(permit.clone(), response.headers(), self.engine, self.charged.clone());
        for found in self.matches.metered().filter(|found| found.rule.limit.counts(status.as_u16()))
        {
            let settlement = match &found.rule.limit.cost_source {
                Some(Source::Llm) if has_no_tokens || found.endpoint() == Endpoint::Stored => {
                    Settlement::Refund
                }
                Some(source) if status != StatusCode::SWITCHING_PROTOCOLS => {
                    readers.add(found, source, response.headers());
                    continue;
                }
                // What passes through a tunnel is not read.
                _ => Settlement::Keep,
            };
            self.charged.iter().for_each(|charged| charged.lock().settle(found.rule, settlement));
            permit.settle_each(|name| (name == found.rule.limiter.name()).then_some(settlement));
        }
        readers.follow(response.body_mut());
        hide_unasked_usage(response);
    }
}
