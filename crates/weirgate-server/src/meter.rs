//! Following a response to its end, and settling the costs that it shows.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use hyper::body::{Body as _, Frame};
use weirgate::Receipt;
use weirgate_rules::cost::{Cost, Ending, Reader, Source};
use weirgate_rules::rules::{Endpoint, LimitingRule};

use super::body::{Body, Watcher};
use super::metrics::Metrics;

const EVENT_STREAM: &[u8] = b"text/event-stream";

/// One rule's charge, which is open until the response has ended.
pub struct Tab {
    pub rule: Arc<LimitingRule>,
    /// The least that it costs if the response does not tell.
    pub if_unread: u64,
    pub endpoint: Endpoint,
    pub receipt: Receipt,
}

/// It settles when it is dropped.
struct Meter {
    tabs: Vec<(Tab, Reader)>,
    ending: Ending,
    is_event_stream: bool,
    metrics: Arc<Metrics>,
}

/// A response with no body from the upstream is settled at once.
pub fn attach(
    tabs: Vec<Tab>,
    response: &mut Response<Body>,
    has_timed_out: bool,
    metrics: &Arc<Metrics>,
) {
    let status = response.status();
    // A model that is too slow has still worked.
    let has_no_tokens = status.as_u16() >= 300 && !has_timed_out;
    let content_type = response.headers().get(CONTENT_TYPE);
    let start = content_type.and_then(|it| it.as_bytes().get(..EVENT_STREAM.len()));
    let is_event_stream = start.is_some_and(|it| it.eq_ignore_ascii_case(EVENT_STREAM));
    let mut meter =
        Meter { tabs: Vec::new(), ending: Ending::Cut, is_event_stream, metrics: metrics.clone() };
    for tab in tabs {
        match &tab.rule.limit.cost_source {
            _ if !tab.rule.limit.counts(status.as_u16()) => drop(tab.receipt.refund()),
            Some(Source::Llm) if has_no_tokens || tab.endpoint == Endpoint::Stored => {
                drop(tab.receipt.refund());
            }
            Some(source) if status != StatusCode::SWITCHING_PROTOCOLS => {
                let reader = Reader::new(source, response.headers());
                meter.tabs.push((tab, reader));
            }
            // What passes through a tunnel is not read.
            _ => drop(tab.receipt.keep()),
        }
    }
    if let Body::Streamed { incoming, watcher, .. } = response.body_mut()
        && !incoming.is_end_stream()
    {
        *watcher = Some(Box::new(meter));
    }
}

impl Watcher for Meter {
    fn see(&mut self, frame: &Frame<Bytes>) {
        for (_, reader) in &mut self.tabs {
            frame.data_ref().inspect(|chunk| reader.read_data(chunk));
            frame.trailers_ref().inspect(|trailers| reader.read_fields(trailers));
        }
    }

    fn see_end(&mut self) {
        self.ending = Ending::Whole;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        for (Tab { rule, if_unread, endpoint, receipt }, reader) in self.tabs.drain(..) {
            if let Some((usage, model)) = reader.usage() {
                tracing::debug!(rule = rule.limiter.name(), model, ?usage, "a model has responded");
            }
            let cost = match reader.cost(self.ending) {
                Cost::Exact(cost) => cost,
                Cost::AtLeast(events) if endpoint == Endpoint::Unknown && self.is_event_stream => {
                    events.max(rule.limit.cost)
                }
                Cost::AtLeast(_) if !endpoint.runs_model() => 0,
                Cost::AtLeast(cost) => {
                    self.metrics.cost_unread(&rule, self.ending);
                    cost.max(if_unread)
                }
            };
            drop(receipt.settle(cost));
        }
    }
}
