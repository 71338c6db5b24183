//! Following a response to its end, and settling the costs that it shows.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body::{Body as _, Frame};
use parking_lot::Mutex;
use weirgate::http::Settlement;
use weirgate::{Dollars, Permit};

use super::instance::Engine;
use super::monitor::Monitor;
use crate::cost::{Cost, Ending, Price, Reader, Source};
use crate::log_throttle::LogThrottle;
use crate::rules::{Endpoint, LimitingRule, Match};
use crate::web::body::{Body, BodyObserver};

const EVENT_STREAM: &[u8] = b"text/event-stream";

/// Reads each rule's cost from a response, and settles the permit when it is dropped.
pub(super) struct CostReaders {
    permit: Permit,
    rules: Vec<RuleCost>,
    ending: Ending,
    is_event_stream: bool,
    monitor: Arc<dyn Monitor>,
    log: Arc<LogThrottle>,
    charged: Option<Arc<Mutex<Charged>>>,
}

/// What one rule has charged a request, for the access log.
pub struct Charged {
    pub rule: Arc<LimitingRule>,
    pub cost: u64,
    pub price: Option<Dollars>,
    pub model: Option<String>,
}

impl Charged {
    pub(super) fn settle(&mut self, rule: &LimitingRule, settlement: Settlement) {
        match settlement {
            _ if rule.at != self.rule.at => {}
            Settlement::Refund => {
                (self.cost, self.price) = (0, self.price.map(|_| Dollars::default()));
            }
            Settlement::Cost(cost) => self.cost = cost,
            Settlement::Priced(cost, price) => {
                (self.cost, self.price) = (cost.unwrap_or(self.cost), Some(price));
            }
            _ => {}
        }
    }
}

struct RuleCost {
    rule: Arc<LimitingRule>,
    reader: Reader,
    /// The least that the request costs if the response does not tell.
    if_unread: u64,
    endpoint: Endpoint,
    /// The price of a model's tokens, and how many the prompt is estimated at.
    price: Option<(Arc<Price>, u64)>,
}

impl CostReaders {
    pub fn new(
        permit: Permit,
        headers: &HeaderMap,
        engine: &Engine,
        charged: Option<Arc<Mutex<Charged>>>,
    ) -> Self {
        let start =
            headers.get(CONTENT_TYPE).and_then(|it| it.as_bytes().get(..EVENT_STREAM.len()));
        Self {
            permit,
            rules: Vec::new(),
            ending: Ending::Interrupted,
            is_event_stream: start.is_some_and(|it| it.eq_ignore_ascii_case(EVENT_STREAM)),
            monitor: engine.monitor.clone(),
            log: engine.cost_log.clone(),
            charged,
        }
    }

    pub fn add(&mut self, found: &Match<'_>, source: &Source, headers: &HeaderMap) {
        let (reader, if_unread) = match found.rule.limit.price.and(found.price()) {
            Some(reserved) => (Reader::of_dollars(source, headers), reserved.nanos()),
            None => (Reader::new(source, headers), found.cost_if_unread()),
        };
        self.rules.push(RuleCost {
            rule: found.rule.clone(),
            reader,
            if_unread,
            price: found.model.as_ref().and_then(|call| Some((call.price.clone()?, call.prompt()))),
            endpoint: found.endpoint(),
        });
    }

    /// A response with no body from the application is settled at once.
    pub fn follow(self, body: &mut Body) {
        if let Body::Streamed { incoming, observer, .. } = body
            && !incoming.is_end_stream()
        {
            *observer = Some(Box::new(self));
        }
    }

    fn settlement(&self, each: &RuleCost) -> Settlement {
        let cost = self.cost(each);
        match &each.price {
            Some((price, prompt)) => {
                let reported = each.reader.usage().map(|(usage, _)| usage).unwrap_or_default();
                Settlement::Priced(
                    Some(cost),
                    price.of(reported.filled(cost, *prompt), each.reader.service_tier()),
                )
            }
            None if each.rule.limit.price.is_some() => {
                Settlement::Priced(None, Dollars::from_nanos(cost))
            }
            None => Settlement::Cost(cost),
        }
    }

    fn cost(&self, RuleCost { rule, reader, if_unread, endpoint, .. }: &RuleCost) -> u64 {
        let name = rule.limiter.name();
        if let Some((usage, model)) = reader.usage() {
            tracing::debug!(rule = name, model, ?usage, "a model has responded");
        }
        match reader.cost(self.ending) {
            Cost::Exact(cost) => cost,
            Cost::AtLeast(events) if *endpoint == Endpoint::Unknown && self.is_event_stream => {
                events.max(rule.limit.cost)
            }
            Cost::AtLeast(_) if !endpoint.runs_model() => 0,
            Cost::AtLeast(cost) => {
                self.monitor.cost_unread(name);
                // If no response ever shows the cost, the rule has a mistake.
                if let (Ending::Whole, Some(source)) = (self.ending, &rule.limit.cost_source)
                    && let Some(unlogged) = self.log.admit()
                {
                    tracing::warn!(rule = name, from = %source, unlogged, "a response did not show its cost, so an estimate stands");
                }
                cost.max(*if_unread)
            }
        }
    }
}

impl BodyObserver for CostReaders {
    fn on_frame(&mut self, frame: &Frame<Bytes>) {
        for RuleCost { reader, .. } in &mut self.rules {
            frame.data_ref().inspect(|chunk| reader.read_data(chunk));
            frame.trailers_ref().inspect(|trailers| reader.read_headers(trailers));
        }
    }

    fn on_end(&mut self) {
        self.ending = Ending::Whole;
    }
}

impl Drop for CostReaders {
    fn drop(&mut self) {
        for each in &self.rules {
            let settlement = self.settlement(each);
            self.charged.iter().for_each(|charged| charged.lock().settle(&each.rule, settlement));
            self.permit
                .settle_each(|name| (name == each.rule.limiter.name()).then_some(settlement));
        }
    }
}
