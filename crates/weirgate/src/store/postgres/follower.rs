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
use super::records::{self, Page};
use super::schema;
use super::session::Session;
use crate::store::StoreError;
use crate::store::registry::{Change, Edit, PAGE, Replica, Row};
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
    replica: Replica,
    /// `None` if the next read must start from the beginning.
    epoch: Option<i64>,
    next_sweep: Instant,
    /// How many rounds in a row have failed.
    failures: u32,
}

impl Follower {
    pub fn new(config: Arc<Config>, feed: Feed) -> Self {
        Self {
            config,
            replica: Replica::new(feed.cache.clone()),
            feed,
            writes: VecDeque::new(),
            waiting: Vec::new(),
            epoch: None,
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
            self.replica.restart();
        }
        Ok(self.apply(records::read(session, self.replica.version, is_in_transaction).await?))
    }

    async fn write(&mut self, session: &Session) -> Result<(), DbError> {
        session.begin("records").await?;
        // An instance that is far behind must not hold the lock while it catches up.
        if self.read(session, true).await? {
            let edits = self.plan();
            if !edits.is_empty() {
                records::write(session, &edits, self.replica.now).await?;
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
        edits.extend(self.replica.local_edits(&taken));
        edits
            .iter_mut()
            .flat_map(|edit| &mut edit.new)
            .for_each(|(_, span)| *span = span.since(now));
        edits
    }

    fn apply(&mut self, page: Page) -> bool {
        let may_have_missed = self.replica.may_have_missed(page.now);
        if self.epoch.is_some_and(|epoch| epoch != page.epoch || may_have_missed) {
            self.epoch = None;
            return false;
        }
        self.epoch = Some(page.epoch);
        // Lifting a ban resets its counters. A cached refusal from before would earn a new ban.
        if page.rows.iter().any(Row::lifts_ban) {
            self.config.deny_cache.iter().for_each(|cache| cache.invalidate_all());
        }
        // An injected clock is the database's too, and may have jumped since the read.
        let clock = &self.config.clock;
        let ahead = if clock.is_manual() { 0 } else { clock.unix_micros().wrapping_sub(page.now) };
        self.replica.apply(page.rows, page.now, ahead.cast_signed())
    }

    /// Returns whether that was all.
    async fn sweep(&self, session: &Session) -> Result<bool, DbError> {
        self.feed.cache.sweep();
        let records = records::sweep(session, &self.replica).await?;
        Ok(counters::sweep(session, self.replica.now).await?.max(records) < SWEEP_ROWS)
    }
}
