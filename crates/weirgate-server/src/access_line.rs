//! One request's line in the access log. It is written when it is dropped.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::USER_AGENT;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use weirgate_rules::engine::Charged;
use weirgate_rules::web::body::{Body, BodyError, ResponseGuard};

use super::access_log::AccessLog;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// What nginx logs for a client that has left before its response.
pub const CLIENT_LEFT: u16 = 499;

const MAX_ID: usize = 128;
const MAX_PATH: usize = 8 << 10;
const MAX_OTHER: usize = 512;

/// What the logs say of a request. A query may hold a secret, so it is left out.
#[derive(Serialize)]
pub struct Summary {
    pub method: String,
    pub host: Option<String>,
    pub path: String,
    pub request_id: Option<String>,
}

impl Summary {
    pub fn new(method: &[u8], host: Option<&[u8]>, path: &[u8], head: &Parts) -> Self {
        let is_id =
            |id: &&[u8]| (1..=MAX_ID).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic);
        let id = head.headers.get(REQUEST_ID).map(HeaderValue::as_bytes).filter(is_id);
        // The part before an `@` may be a password.
        let host = host.and_then(|host| host.rsplit(|&byte| byte == b'@').next());
        Self {
            method: text(method, MAX_OTHER),
            host: host.map(|host| text(host, MAX_OTHER)),
            path: text(path, MAX_PATH),
            request_id: id.map(|id| text(id, MAX_ID)),
        }
    }
}

fn text(bytes: &[u8], max_len: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(max_len)]).into_owned()
}

#[derive(Serialize)]
pub struct AccessLine {
    time: String,
    client: IpAddr,
    #[serde(flatten)]
    pub request: Summary,
    status: u16,
    /// The size of the response's body.
    bytes: u64,
    /// Whether the upstream ended that body early.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    duration_ms: f64,
    outcome: Outcome,
    rule: Option<String>,
    /// The key that `rule` counted, or else the one that is billed, as the log shows keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shadow_rules: Vec<String>,
    /// The rules that have admitted the request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<String>,
    #[serde(flatten, serialize_with = "serialize_charge")]
    charged: Option<Arc<Mutex<Charged>>>,
    user_agent: Option<String>,
    #[serde(skip)]
    began: Instant,
    #[serde(skip)]
    log: Arc<AccessLog>,
}

/// What the rules did to a request. If several outcomes apply, the log shows the one that is last here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Allowed,
    ShadowDelayed,
    ShadowRefused,
    Delayed,
    /// The request was malformed or ambiguous, so the rules could not be applied.
    Invalid,
    Unavailable,
    Shed,
    Refused,
    Banned,
    Denied,
}

impl AccessLine {
    /// A request without an id gets one.
    pub fn new(mut request: Summary, client: IpAddr, head: &Parts, log: Arc<AccessLog>) -> Self {
        request.request_id.get_or_insert_with(|| format!("{:032x}", fastrand::u128(..)));
        Self {
            time: format!("{:.6}", Timestamp::now()),
            client,
            request,
            status: CLIENT_LEFT,
            bytes: 0,
            truncated: false,
            duration_ms: 0.0,
            outcome: Outcome::Allowed,
            rule: None,
            key: None,
            delay_ms: None,
            shadow_rules: Vec::new(),
            rules: Vec::new(),
            charged: None,
            user_agent: head.headers.get(USER_AGENT).map(|agent| text(agent.as_bytes(), MAX_OTHER)),
            began: Instant::now(),
            log,
        }
    }

    pub fn id(&self) -> Option<HeaderValue> {
        self.request.request_id.as_deref()?.try_into().ok()
    }

    pub fn note(&mut self, outcome: Outcome, rule: Option<&str>, key: Option<String>) {
        if outcome == Outcome::ShadowRefused {
            self.shadow_rules.extend(rule.map(str::to_owned));
        }
        if outcome > self.outcome {
            self.outcome = outcome;
            self.rule = rule.map(str::to_owned);
            self.key = key;
        }
    }

    pub fn note_admission(
        &mut self,
        rules: Vec<String>,
        charge: Option<(String, Arc<Mutex<Charged>>)>,
    ) {
        self.rules = rules;
        (self.key, self.charged) = charge.unzip();
    }

    pub fn note_delay(&mut self, time: Duration) {
        self.delay_ms = Some(millis(time));
    }

    /// Attaches the line to the response, so that it is written when the body or the tunnel ends.
    pub fn follow(mut self: Box<Self>, status: u16, response: &mut Response<Body>) {
        self.status = status;
        if let Some(id) = self.id() {
            response.headers_mut().entry(REQUEST_ID).or_insert(id);
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let slot: Option<ResponseGuard> = response.extensions_mut().remove();
            ResponseGuard::new((slot, self)).until_end_of(response);
            return;
        }
        match response.body_mut() {
            Body::Whole(_) if self.request.method == "HEAD" => {}
            Body::Whole(bytes) => self.bytes = bytes.len() as u64,
            body if body.is_end_stream() => {}
            body => {
                let inner = std::mem::replace(body, Body::Whole(Bytes::new()));
                *body = Body::Other(Logged { body: inner, line: self }.boxed_unsync());
            }
        }
    }
}

impl Drop for AccessLine {
    fn drop(&mut self) {
        self.duration_ms = millis(self.began.elapsed());
        let mut line = Vec::with_capacity(512);
        if serde_json::to_writer(&mut line, self).is_ok() {
            line.push(b'\n');
            self.log.write(&line);
        }
    }
}

fn serialize_charge<S: Serializer>(
    charged: &Option<Arc<Mutex<Charged>>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_map(None)?;
    if let Some(charged) = charged {
        let Charged { cost, price, model, .. } = &*charged.lock();
        fields.serialize_entry("cost", cost)?;
        price.iter().try_for_each(|price| fields.serialize_entry("dollars", &price.decimal()))?;
        model.iter().try_for_each(|model| fields.serialize_entry("model", model))?;
    }
    fields.end()
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

struct Logged {
    body: Body,
    line: Box<AccessLine>,
}

impl hyper::body::Body for Logged {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &frame {
            Some(Ok(frame)) => self.line.bytes += frame.data_ref().map_or(0, Bytes::len) as u64,
            Some(Err(_)) => self.line.truncated = true,
            None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
