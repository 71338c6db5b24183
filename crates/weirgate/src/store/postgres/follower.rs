//! The thread that writes the registry's changes, reads those of other instances, and deletes expired rows.
//!
//! It polls, since `LISTEN` does not work through a pooler. A change is planned on the cache, under the lock
//! that every writer takes, and after the cache has caught up.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::config::Config;
use super::counters::{self, SWEEP_ROWS};
use super::error::DbError;
use super::records::{self, GRACE, Page, Row};
use super::schema;
use super::session::Session;
use crate::clock;
use crate::store::StoreError;
use crate::store::registry::{
    self, Change, Edit, LOCAL, MAX_EARNED_BANS, NEVER, Origin, PAGE, Record, RecordKind, Slot, Span,
};
use crate::store::remote::{Action, Caller, Feed, Request};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The store itself logs a short outage. This thread can also fail alone, as at a limit on connections.
const FAILURES_TO_LOG: u32 = 8;
/// The most requests that are taken from the inbox at once.
const MAX_REQUESTS: usize = 256;

pub(super) struct Follower {
    config: Arc<Config>,
    feed: Feed,
    writes: VecDeque<(Change, Caller)>,
    /// These callers get their results once the cache has caught up.
    waiting: Vec<(Caller, Result<bool, StoreError>)>,
    /// The cache has all changes up to this version.
    version: u64,
    /// `None` if the next read must start from the beginning.
    epoch: Option<i64>,
    /// The database's time at the last read.
    now: u64,
    /// How many reads from the beginning have been started.
    scan: u32,
    is_scanning: bool,
    next_sweep: Instant,
    /// How many rounds in a row have failed.
    failures: u32,
}

impl Follower {
    pub fn new(config: Arc<Config>, feed: Feed) -> Self {
        Self {
            config,
            feed,
            writes: VecDeque::new(),
            waiting: Vec::new(),
            version: 0,
            epoch: None,
            now: 0,
            scan: 0,
            is_scanning: false,
            next_sweep: Instant::now() + SWEEP_INTERVAL,
            failures: 0,
        }
    }

    /// Runs until the last registry is dropped.
    pub async fn run(mut self) {
        let mut open = None;
        loop {
            let round = async {
                let session =
                    schema::reuse_or_connect(&self.config, open.take(), "records").await?;
                self.round(&session).await.map(|has_more| (session, has_more))
            };
            let mut pause = POLL_INTERVAL;
            match round.await {
                Ok((session, has_more)) => {
                    if std::mem::take(&mut self.failures) >= FAILURES_TO_LOG {
                        tracing::info!(store = %self.config.url, "bans, overrides and accounts are up to date again");
                    }
                    open = Some(session);
                    pause *= u32::from(!has_more);
                }
                Err(error) => self.fail(error.into()),
            }
            let mut requests = Vec::new();
            if self.writes.len() < MAX_REQUESTS
                && let Ok(0) = tokio::time::timeout(
                    pause,
                    self.feed.inbox.recv_many(&mut requests, MAX_REQUESTS),
                )
                .await
            {
                return;
            }
            requests.into_iter().for_each(|request| self.accept(request));
        }
    }

    fn accept(&mut self, Request { action, caller }: Request) {
        match action {
            Action::Write(change) => self.writes.push_back((change, caller)),
            Action::Sync | Action::DismissLoss => self.waiting.push((caller, Ok(true))),
        }
    }

    fn fail(&mut self, error: StoreError) {
        self.feed.cache.sweep();
        (self.epoch, self.failures) = (None, self.failures.saturating_add(1));
        if self.failures == FAILURES_TO_LOG {
            tracing::warn!(store = %self.config.url, cause = %error, "changes to bans, overrides and accounts do not reach this instance");
        }
        self.feed.status.lock().health = Err(error.clone());
        let writers = self.writes.drain(..).map(|(_, caller)| caller);
        for caller in writers.chain(self.waiting.drain(..).map(|(caller, _)| caller)) {
            _ = caller.send(Err(error.clone()));
        }
    }

    /// Does the work that is due, and returns whether there is more.
    async fn round(&mut self, session: &Session) -> Result<bool, DbError> {
        if self.epoch.is_some() && self.has_writes() {
            self.write(session).await?;
        }
        while !self.read(session, false).await? {}
        self.feed.status.lock().health = Ok(());
        self.waiting.drain(..).for_each(|(caller, result)| _ = caller.send(result));
        if Instant::now() >= self.next_sweep && self.sweep(session).await? {
            self.next_sweep = Instant::now() + SWEEP_INTERVAL;
        }
        Ok(self.has_writes() || Instant::now() >= self.next_sweep)
    }

    /// Pauses, and bans that were earned during an outage, are in the cache before they are stored.
    fn has_writes(&self) -> bool {
        !self.writes.is_empty() || self.feed.cache.bans.has_local()
    }

    /// Reads a page, and returns whether the cache has caught up.
    async fn read(&mut self, session: &Session, is_in_transaction: bool) -> Result<bool, DbError> {
        if self.epoch.is_none() {
            (self.version, self.scan, self.is_scanning) = (0, self.scan.wrapping_add(1), true);
        }
        Ok(self.apply(records::read(session, self.version, is_in_transaction).await?))
    }

    async fn write(&mut self, session: &Session) -> Result<(), DbError> {
        session.begin("records").await?;
        // An instance that is far behind must not hold the lock while it catches up.
        if self.read(session, true).await? {
            let edits = self.plan();
            if !edits.is_empty() {
                records::write(session, &edits, self.now).await?;
            }
        }
        session.commit().await
    }

    /// The edits of the waiting changes, with times that count from now. A change to a record that is edited
    /// already stays for the next transaction.
    fn plan(&mut self) -> Vec<Edit> {
        let (cache, mut edits) = (&self.feed.cache, Vec::new());
        let (now, mut taken) = (cache.clock.unix_micros(), HashSet::new());
        for (change, caller) in std::mem::take(&mut self.writes) {
            let subjects = change.subjects();
            if edits.len() >= PAGE || subjects.iter().any(|subject| taken.contains(*subject)) {
                taken.extend(subjects.into_iter().cloned());
                self.writes.push_back((change, caller));
                continue;
            }
            let result = cache.plan(&change, now).map(|(changed, planned)| {
                // Of two edits to one record, the later holds.
                edits.extend(
                    planned.into_iter().rev().filter(|edit| taken.insert(edit.subject.clone())),
                );
                changed
            });
            self.waiting.push((caller, result));
        }
        if cache.bans.has_local() {
            let local = cache.bans.subjects(|origin, _| origin == LOCAL);
            let slots =
                local.iter().filter(|it| !taken.contains(*it)).filter_map(|it| cache.bans.get(it));
            edits.extend(
                slots.take(PAGE).map(|slot| Edit::put(RecordKind::Bans, slot.record, slot.span)),
            );
        }
        edits
            .iter_mut()
            .flat_map(|edit| &mut edit.new)
            .for_each(|(_, span)| *span = span.since(now));
        edits
    }

    fn apply(&mut self, page: Page) -> bool {
        let may_have_missed = page.now > self.now + clock::micros(GRACE) / 2;
        if self.epoch.is_some_and(|epoch| epoch != page.epoch || may_have_missed) {
            self.epoch = None;
            return false;
        }
        (self.epoch, self.now) = (Some(page.epoch), page.now);
        let is_last = page.rows.len() < PAGE;
        page.rows.into_iter().for_each(|row| self.apply_row(row));
        if is_last && std::mem::take(&mut self.is_scanning) {
            for records in RecordKind::ALL.map(|topic| self.feed.cache.of(topic)) {
                let gone =
                    records.subjects(|origin, _| origin != LOCAL && origin.scan != self.scan);
                gone.iter().for_each(|subject| _ = records.remove(subject));
            }
        }
        is_last
    }

    fn apply_row(&mut self, Row { version, name, value }: Row) {
        self.version = version;
        let Some((topic, subject)) = name else { return };
        let (records, now) = (self.feed.cache.of(topic), self.feed.cache.clock.unix_micros());
        // An injected clock is the database's too, and may have jumped since the read.
        let ahead = if self.config.clock.is_manual() {
            0
        } else {
            now.wrapping_sub(self.now).cast_signed()
        };
        let local =
            |time: u64| if time == NEVER { NEVER } else { time.saturating_add_signed(ahead) };
        let stored = value.as_ref().and_then(|value| Record::from_value(subject.clone(), value));
        let stored = stored.map(|(record, span)| {
            (record, Span { ends: local(span.ends), forgotten: local(span.forgotten) })
        });

        // A read from the beginning also finds rows from before the outage in which a local ban was earned.
        let ends = stored.as_ref().map_or(0, |(_, span)| span.ends);
        if self.is_scanning
            && records
                .get(&subject)
                .is_some_and(|slot| slot.origin == LOCAL && slot.span.ends > ends)
        {
            return;
        }
        if let Some((record, span)) = stored {
            if topic == RecordKind::Bans && records.len() > MAX_EARNED_BANS {
                records.forget_ended_near(subject.digest, now);
            }
            return records.put(Slot {
                record: record.into(),
                span,
                origin: Origin { version, scan: self.scan },
            });
        }
        records.remove(&subject);
        match (value, &self.config.deny_cache) {
            (Some(_), _) => registry::warn_of_unreadable(topic),
            // Lifting a ban resets its counters. A cached refusal from before would earn a new ban.
            (None, Some(deny_cache)) if topic == RecordKind::Bans => deny_cache.invalidate_all(),
            (None, _) => {}
        }
    }

    /// Returns whether that was all.
    async fn sweep(&self, session: &Session) -> Result<bool, DbError> {
        self.feed.cache.sweep();
        let has_many_bans = self.feed.cache.bans.len() > MAX_EARNED_BANS / 10 * 9;
        let records = records::sweep(session, self.now, has_many_bans).await?;
        Ok(counters::sweep(session, self.now).await?.max(records) < SWEEP_ROWS)
    }
}
