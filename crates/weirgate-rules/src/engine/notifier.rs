//! Raises an event when a client crosses a threshold, and delivers it as a Standard Webhook.
//!
//! Events wait in the store. So the fleet raises each once, and any instance may deliver it, also after a
//! restart.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::StreamExt;
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use parking_lot::Mutex;
use ring::hmac;
use serde_json::json;
use tokio::task::JoinSet;
use weirgate::store::{Delivery, Outbox, StoreError, Watched};
use weirgate::{Key, Registry};

use super::decision_json::{amount, id};
use super::live::Live;
use crate::config::Notify;
use crate::rules::rate_text;
use crate::web::client;

/// The most events that wait. A crossing past that is raised by a later request.
const MAX_WAITING: usize = 10_000;
const MAX_CONCURRENT: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
/// If an instance stops during an attempt, another takes over after this time.
const LEASE: Duration = Duration::from_secs(15);
const MAX_BACKOFF: Duration = Duration::from_mins(5);
/// An event is tried for this long after its quota's window.
const GRACE: Duration = Duration::from_hours(72);
/// A key is looked at in this many rounds, since other instances' use reaches the store a moment later.
const ROUNDS: u8 = 4;
const SCAN_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Notifier(pub Arc<Figures>);

#[derive(Default)]
pub struct Figures {
    /// The events in the store that have not been delivered.
    pub waiting: AtomicUsize,
    pub delivered: AtomicU64,
    pub failed: AtomicU64,
    /// The crossings that were not raised, since too many events were waiting.
    pub dropped: AtomicU64,
    /// Why the last attempt failed.
    pub error: Mutex<Option<String>>,
}

/// What goes on from one round to the next.
#[derive(Default)]
pub(super) struct Watch {
    keys: HashMap<(String, Key), (Watched, u8)>,
    attempts: JoinSet<()>,
    scanned: Option<Instant>,
}

impl Notifier {
    pub(super) async fn round(&self, watch: &mut Watch, live: &Live, registry: &Registry) {
        let Some(notify) = &live.settings.notify else { return };
        let has_raised = self.raise(watch, live, registry).await;
        let has_ended = std::iter::from_fn(|| watch.attempts.try_join_next()).count() > 0;
        if !has_raised && !has_ended && watch.scanned.is_some_and(|it| it.elapsed() < SCAN_EVERY) {
            return;
        }
        watch.scanned = Some(Instant::now());
        let mut waiting = registry.outbox().waiting();
        self.0.waiting.store(waiting.len(), Relaxed);
        waiting.retain(|delivery| delivery.is_due);
        if waiting.is_empty() || !watch.attempts.is_empty() {
            return;
        }
        // A body starts with its time, so this is the order in which they were raised.
        waiting.sort_by(|one, other| one.body.cmp(&other.body));
        let (figures, outbox, notify) = (self.0.clone(), registry.outbox(), notify.clone());
        watch.attempts.spawn(async move {
            let attempt = async |delivery| _ = figures.attempt(&delivery, &outbox, &notify).await;
            futures_util::stream::iter(waiting).for_each_concurrent(MAX_CONCURRENT, attempt).await;
        });
    }

    /// Returns whether any event was raised.
    pub(super) async fn raise(&self, watch: &mut Watch, live: &Live, registry: &Registry) -> bool {
        let Some(notify) = &live.settings.notify else { return false };
        if registry.health().is_err() {
            return false;
        }
        let newer = registry.usage().take_watched().into_iter();
        watch.keys.extend(newer.map(|it| ((it.limiter.clone(), it.key), (it, ROUNDS))));
        let before = self.0.waiting.load(Relaxed);
        let look = async |(watched, rounds): &mut (Watched, u8)| {
            *rounds -= u8::from(self.raise_for(watched, notify, live, registry).await.is_ok());
        };
        let looks = Vec::from_iter(watch.keys.values_mut().map(look));
        futures_util::stream::iter(looks).buffer_unordered(MAX_CONCURRENT).count().await;
        watch.keys.retain(|_, (_, rounds)| *rounds > 0);
        self.0.waiting.load(Relaxed) > before
    }

    async fn raise_for(
        &self,
        watched: &Watched,
        notify: &Notify,
        live: &Live,
        registry: &Registry,
    ) -> Result<(), StoreError> {
        let Some(rule) = live.rules.named(&watched.limiter) else { return Ok(()) };
        for crossing in rule.limiter.crossings(watched, &notify.percents).await? {
            if self.0.waiting.load(Relaxed) >= MAX_WAITING {
                if self.0.dropped.fetch_add(1, Relaxed) == 0 {
                    tracing::error!(
                        "{MAX_WAITING} events are waiting for the webhook's receiver, so no more are raised"
                    );
                }
                continue;
            }
            let data = json!({
                "rule": watched.limiter,
                "client": watched.label.as_deref().map_or_else(|| rule.limit.show(&watched.key), str::to_owned),
                "id": id(&watched.key),
                "quota": rate_text(crossing.quota),
                "threshold": format!("{}%", crossing.percent),
                "used": amount(crossing.quota, crossing.used),
                "limit": amount(crossing.quota, crossing.quota.limit()),
            });
            let body = format!(
                r#"{{"type":"quota.threshold","timestamp":"{:.6}","data":{data}}}"#,
                Timestamp::now()
            );
            if registry
                .outbox()
                .add(&crossing.id, &body, crossing.window_left.map(|it| it + GRACE))
                .await?
            {
                self.0.waiting.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }
}

impl Figures {
    async fn attempt(
        &self,
        delivery: &Delivery,
        outbox: &Outbox,
        notify: &Notify,
    ) -> Result<(), StoreError> {
        if !outbox.claim(delivery, LEASE).await? {
            return Ok(());
        }
        let sent = tokio::time::timeout(TIMEOUT, send(delivery, notify)).await;
        let error = sent.unwrap_or_else(|_| Err(format!("no response within {TIMEOUT:?}"))).err();
        if error.is_some() { &self.failed } else { &self.delivered }.fetch_add(1, Relaxed);
        match (std::mem::replace(&mut *self.error.lock(), error.clone()), &error) {
            (None, Some(cause)) => {
                tracing::warn!(cause, "a webhook has failed, and will be sent again");
            }
            (Some(_), None) => tracing::info!("webhooks are delivered again"),
            _ => {}
        }
        let backoff = Duration::from_secs(1 << delivery.attempts.min(16)).min(MAX_BACKOFF);
        let retry_in = error.map(|_| backoff);
        // Until the store knows of the delivery, the event would be sent again.
        let mut finished = outbox.finish(delivery, retry_in).await;
        while finished.is_err() && retry_in.is_none() {
            tokio::time::sleep(SCAN_EVERY).await;
            finished = outbox.finish(delivery, None).await;
        }
        finished
    }
}

/// Each attempt is signed anew, since receivers refuse an old timestamp. A redirect is a failure: only the URL
/// in the rules file is trusted with the events.
async fn send(delivery: &Delivery, notify: &Notify) -> Result<(), String> {
    let (id, now) = (format!("msg_{}", delivery.id()), Timestamp::now().as_second());
    let signature = hmac::sign(&notify.key, format!("{id}.{now}.{}", delivery.body).as_bytes());
    let request = Request::post(&notify.url)
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", now)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
    let sent = client::send(request, Bytes::from(delivery.body.clone()), Some(&notify.tls)).await;
    match sent.map_err(|error| error.root_cause().to_string())?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("the receiver responds with {status}")),
    }
}
