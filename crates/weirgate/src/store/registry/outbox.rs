//! Events that wait to be delivered. They are records, so every process sees them and they outlive a restart.
//!
//! A waiting event's note has when it is due, how often it has been tried, and its body. A delivered event
//! leaves an empty note, so that it is not raised again.

use std::time::Duration;

use super::record::{Content, NEVER};
use super::{Change, Record, RecordKind, Registry, Slot, Span, Subject, Swap};
use crate::store::StoreError;
use crate::{Key, clock};

/// A store's events, from [`Registry::outbox`].
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Outbox(Registry);

/// An event that has not been delivered yet.
#[doc(hidden)]
pub struct Delivery {
    slot: Slot,
    pub attempts: u32,
    pub body: String,
    pub is_due: bool,
}

impl Delivery {
    fn of(slot: Slot, now: u64) -> Option<Self> {
        let Content::Note(text) = &slot.record.content else { return None };
        let [due, attempts, body] = Vec::from_iter(text.splitn(3, ' ')).try_into().ok()?;
        let (is_due, attempts) = (due.parse::<u64>().ok()? <= now, attempts.parse().ok()?);
        Some(Self { body: body.into(), attempts, is_due, slot })
    }

    /// The same in every attempt, and in every process.
    pub fn id(&self) -> String {
        format!("{:032x}", self.slot.record.subject.digest)
    }
}

impl std::fmt::Debug for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Delivery({})", self.id())
    }
}

impl Registry {
    #[doc(hidden)]
    pub fn outbox(&self) -> Outbox {
        Outbox(self.clone())
    }
}

impl Outbox {
    /// Whether the event has been raised.
    pub fn has(&self, id: &Key) -> bool {
        self.0.cache.get(RecordKind::Events, &Subject::new("", id)).is_some()
    }

    /// Raises an event, unless that has been done. It is remembered for `ttl`, or else for ever.
    pub async fn add(
        &self,
        id: &Key,
        body: &str,
        ttl: Option<Duration>,
    ) -> Result<bool, StoreError> {
        let ends = ttl.map_or(NEVER, clock::micros);
        let record = note(Subject::new("", id), &format!("0 0 {body}"));
        self.swap(Swap::put(None, record, Span { ends, forgotten: ends })).await
    }

    pub fn waiting(&self) -> Vec<Delivery> {
        let now = self.0.cache.clock.unix_micros();
        let slots = self.0.cache.events.matching(is_waiting).into_iter();
        slots
            .filter(|slot| slot.span.ends > now)
            .filter_map(|slot| Delivery::of(slot, now))
            .collect()
    }

    /// Counts an attempt, and keeps others from making one for `lease`. The result is true for one process,
    /// which then makes it.
    pub async fn claim(&self, delivery: &Delivery, lease: Duration) -> Result<bool, StoreError> {
        self.swap(self.rewrite(&delivery.slot, &self.next_attempt(delivery, lease))).await
    }

    /// Ends an attempt. The event is tried again after `retry_in`, or else it has been delivered.
    pub async fn finish(
        &self,
        delivery: &Delivery,
        retry_in: Option<Duration>,
    ) -> Result<(), StoreError> {
        let text = retry_in.map(|wait| self.next_attempt(delivery, wait)).unwrap_or_default();
        let plan = || {
            let stored = self.0.cache.get(RecordKind::Events, &delivery.slot.record.subject);
            let waiting = stored.filter(|slot| is_waiting(&slot.record.content));
            Ok((waiting.iter().map(|slot| self.rewrite(slot, &text)).collect(), ()))
        };
        self.0.update(RecordKind::Events, plan).await
    }

    fn next_attempt(&self, delivery: &Delivery, wait: Duration) -> String {
        let due = self.0.cache.clock.unix_micros() + clock::micros(wait);
        format!("{due} {} {}", delivery.attempts.saturating_add(1), delivery.body)
    }

    fn rewrite(&self, slot: &Slot, text: &str) -> Swap {
        let span = slot.span.since(self.0.cache.clock.unix_micros());
        Swap::put(Some(slot), note(slot.record.subject.clone(), text), span)
    }

    async fn swap(&self, swap: Swap) -> Result<bool, StoreError> {
        self.0.backend.write(Change::Swap(RecordKind::Events, vec![swap])).await
    }
}

fn is_waiting(content: &Content) -> bool {
    matches!(content, Content::Note(text) if !text.is_empty())
}

fn note(subject: Subject, text: &str) -> Record {
    Record::of_subject(subject, "", Content::Note(text.into()))
}
