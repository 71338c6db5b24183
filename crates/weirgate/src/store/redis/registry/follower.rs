//! The thread that writes changes to Redis, and keeps this process's cache up to date.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval_at};

use super::call::{self, Reply};
use super::loss::Marker;
use super::session::{SUBSCRIBE_FAILED, Session};
use super::topic_sync::TopicSync;
use crate::store::redis::config::Config;
use crate::store::redis::discovery::Directory;
use crate::store::redis::error::{self, ErrorKind};
use crate::store::redis::slots::slot_of;
use crate::store::registry::{Change, RecordKind, RegistryCache};
use crate::store::remote::{
    Action, BoxError, Caller, Feed, RECONNECT_INTERVAL, Request, SharedStatus, Status,
};
use crate::store::{Loss, StoreError};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// How often to check whether Redis has lost data.
const LOSS_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between two reads, so that a stream of changes is read in batches.
const READ_INTERVAL: Duration = Duration::from_millis(50);
/// A connection lost at the wrong moment looks like a denial, so only this many in a row count.
const CONFIRMED_DENIALS: u32 = 3;
/// The time between attempts after a denial, which only the operator can fix.
const DENIED_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// How long a ban lasts that a full Redis has rejected. It is short, since no other instance can
/// lift it.
const LOCAL_BAN_MICROS: u64 = 60_000_000;
/// The most writes that share a round trip.
const MAX_PIPELINED_WRITES: usize = 64;
const FIX: &str = "bans and overrides need a server with publish and subscribe, and a user with the \
    rights &weirgate:* (with the default prefix) +subscribe +publish +hmget +hset +hdel +hlen +zadd \
    +zrem +zrangebyscore +zrevrange +pexpire +persist";

pub(super) struct Follower {
    config: Arc<Config>,
    directory: Directory,
    cache: Arc<RegistryCache>,
    status: SharedStatus,
    inbox: mpsc::Receiver<Request>,
    topics: [TopicSync; RecordKind::ALL.len()],
    writes: Vec<(Change, Caller)>,
    sync_waiters: Vec<Caller>,
    marker: Marker,
    must_check_loss: bool,
    must_dismiss: bool,
    /// Whether Redis was too full to take lost records back. The next loss check tries again.
    is_restore_paused: bool,
    /// How many attempts in a row the server has denied, for lack of a permission or a command.
    denials: u32,
    /// When to drop the bans that hold only in this process, if there may be any.
    local_bans_end: Option<u64>,
}

impl Follower {
    pub fn new(
        config: Arc<Config>,
        directory: Directory,
        Feed { cache, status, inbox }: Feed,
    ) -> Self {
        let topics = RecordKind::ALL.map(TopicSync::new);
        Self {
            config,
            directory,
            cache,
            status,
            inbox,
            topics,
            writes: Vec::new(),
            sync_waiters: Vec::new(),
            marker: Marker::default(),
            must_check_loss: true,
            must_dismiss: false,
            is_restore_paused: false,
            denials: 0,
            local_bans_end: None,
        }
    }

    /// Runs until the last handle is dropped.
    pub async fn run(mut self) {
        loop {
            // A request that arrives during a failing attempt waits for the next one, which may
            // succeed.
            let queued = self.inbox.len();
            let Err(error) = self.follow().await else { return };
            self.directory.refresh_layout.notify_one();
            self.cache.sweep();
            let pause = self.fail(&error.to_string(), queued);
            // A request ends the pause early.
            match tokio::time::timeout(pause, self.inbox.recv()).await {
                Ok(Some(request)) => self.accept(request),
                Ok(None) => return,
                Err(_) => {}
            }
        }
    }

    /// Fails the accepted requests and the first `queued` others. Returns the pause before the next
    /// attempt.
    fn fail(&mut self, cause: &str, queued: usize) -> Duration {
        let url = &self.config.connector.url;
        // The store itself logs errors of logging in and connecting.
        let is_denied = error::is_missing_permission(cause)
            || (cause.starts_with(SUBSCRIBE_FAILED)
                && !cause.contains("NOAUTH")
                && !cause.contains("LOADING"));
        let cause = url.redact(cause);
        self.denials = if is_denied { self.denials.saturating_add(1) } else { 0 };
        if self.denials == CONFIRMED_DENIALS {
            tracing::warn!(
                store = %url,
                cause,
                fix = FIX,
                "overrides cannot be used, and a ban holds only in its own instance"
            );
        }
        let error = StoreError::failed(if is_denied { format!("{cause}; {FIX}") } else { cause });
        self.status.lock().health = Err(error.clone());
        self.must_dismiss = false;
        let requests = std::iter::from_fn(|| self.inbox.try_recv().ok());
        let queued = requests.take(queued).map(|request| request.caller);
        let writers = self.writes.drain(..).map(|(_, caller)| caller);
        for caller in writers.chain(self.sync_waiters.drain(..)).chain(queued) {
            _ = caller.send(Err(error.clone()));
        }
        if self.denials >= CONFIRMED_DENIALS { DENIED_RETRY_INTERVAL } else { RECONNECT_INTERVAL }
    }

    async fn follow(&mut self) -> Result<(), BoxError> {
        let config = self.config.clone();
        let slot = slot_of(call::TAG.as_bytes());
        let mut session = Session::open(&config, self.directory.owner(slot).await?).await?;
        for sync in &mut self.topics {
            sync.adopt_local_records(self.marker.seen(), &self.cache);
            sync.start_full_read();
        }
        self.marker.has_reconnected = true;
        self.must_check_loss = true;
        let mut loss_checked = Instant::now();
        let mut heartbeats =
            interval_at((Instant::now() + HEARTBEAT_INTERVAL).into(), HEARTBEAT_INTERVAL);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_read = Instant::now();
        loop {
            let has_callers = !self.writes.is_empty() || !self.sync_waiters.is_empty();
            let due = if has_callers { Instant::now() } else { next_read };
            tokio::select! {
                biased;
                hash = session.next_change() => {
                    let hash = hash?;
                    self.must_check_loss |= hash == call::key(&config, "marker");
                    for sync in &mut self.topics {
                        sync.is_behind |= hash == call::hash(&config, sync.topic);
                    }
                }
                request = self.inbox.recv(), if self.writes.len() < MAX_PIPELINED_WRITES => match request {
                    Some(request) => self.accept(request),
                    None => return Ok(()),
                },
                _ = heartbeats.tick() => {
                    session.heartbeat()?;
                    self.sweep();
                    if loss_checked.elapsed() >= LOSS_CHECK_INTERVAL {
                        (loss_checked, self.must_check_loss, self.is_restore_paused) = (Instant::now(), true, false);
                    }
                    if self.directory.owner(slot).await? != session.address {
                        return Err("its server has changed".into());
                    }
                }
                () = until(due), if self.has_work() || has_callers => {
                    self.exchange(&mut session).await?;
                    next_read = Instant::now() + if self.has_work() { Duration::ZERO } else { READ_INTERVAL };
                }
            }
        }
    }

    fn sweep(&mut self) {
        self.cache.sweep();
        if self.local_bans_end.take_if(|end| *end <= self.cache.clock.micros()).is_some() {
            self.cache.bans.drop_local_bans();
        }
    }

    fn has_work(&self) -> bool {
        let is_due =
            |sync: &TopicSync| sync.is_behind || !(sync.lost.is_empty() || self.is_restore_paused);
        self.must_check_loss || self.topics.iter().any(is_due)
    }

    fn accept(&mut self, Request { action, caller }: Request) {
        if let Action::Write(change) = action {
            return self.writes.push((change, caller));
        }
        self.topics.iter_mut().for_each(|sync| sync.is_behind = true);
        self.must_check_loss = true;
        self.must_dismiss |= matches!(action, Action::DismissLoss);
        self.is_restore_paused = false;
        self.sync_waiters.push(caller);
    }

    /// Takes one step of each kind of work that is due.
    async fn exchange(&mut self, session: &mut Session<'_>) -> Result<(), BoxError> {
        self.write_and_read(session).await?;
        if !self.is_restore_paused {
            self.restore(session).await?;
        }
        if std::mem::take(&mut self.must_check_loss) {
            let command = self.marker.command(&self.config, std::mem::take(&mut self.must_dismiss));
            let epochs = self.marker.apply_reply(session.request(command).await?, &self.config)?;
            for (sync, epoch) in self.topics.iter_mut().zip(epochs) {
                sync.check_epoch(&epoch);
            }
        }
        *self.status.lock() = Status { health: Ok(()), loss: self.loss() };
        if std::mem::take(&mut self.denials) >= CONFIRMED_DENIALS {
            tracing::info!(store = %self.config.connector.url, "bans and overrides can now be used");
        }
        if !self.has_work() {
            self.sync_waiters.drain(..).for_each(|caller| _ = caller.send(Ok(true)));
        }
        Ok(())
    }

    /// Sends the writes, and reads a page of each topic that is behind.
    async fn write_and_read(&mut self, session: &mut Session<'_>) -> Result<(), BoxError> {
        let Self { config, cache, topics, .. } = self;
        let writes = self.writes.iter().map(|(change, _)| call::write(config, change, cache));
        let behind = topics.iter().filter(|sync| sync.is_behind);
        let reads = behind.map(|sync| call::read(config, sync.topic, sync.version));
        let replies = session.request_all(&Vec::from_iter(writes.chain(reads))).await?;
        let mut replies = replies.into_iter().map(Reply::of);

        let mut write_error = None;
        let mut epochs = Vec::new();
        for ((change, caller), reply) in self.writes.drain(..).zip(&mut replies) {
            let result = match reply {
                Ok(reply) => {
                    let topic = call::topic_of(&change) as usize;
                    topics[topic].apply_rows(&reply, cache, config);
                    let outcome = reply.outcome(&change);
                    epochs.push((topic, reply.epoch));
                    outcome
                }
                Err(error) => {
                    let cause = config.connector.url.redact(error.to_string());
                    match ErrorKind::of(&cause) {
                        ErrorKind::Full => Err(StoreError::full(cause)),
                        _ => Err(StoreError::failed(write_error.insert(cause))),
                    }
                }
            };
            if result.is_err() && matches!(change, Change::RecordOffence(_)) {
                self.local_bans_end.get_or_insert(cache.clock.micros() + LOCAL_BAN_MICROS);
            }
            _ = caller.send(result);
        }
        for (sync, page) in topics.iter_mut().filter(|sync| sync.is_behind).zip(replies) {
            sync.apply_page(&page?, cache, config);
        }
        for (topic, epoch) in epochs {
            topics[topic].check_epoch(&epoch);
        }
        write_error.map_or(Ok(()), |cause| Err(cause.into()))
    }

    /// Writes back a page of each topic's lost records.
    async fn restore(&mut self, session: &mut Session<'_>) -> Result<(), BoxError> {
        for sync in self.topics.iter_mut().filter(|sync| !sync.lost.is_empty()) {
            let epoch = sync.epoch.as_deref().unwrap_or_default();
            let lost = Vec::from_iter(sync.next_restorations(&self.cache));
            let new = lost.iter().filter(|one| one.is_new()).count() as u64;
            let command = call::restore(&self.config, sync.topic, epoch, lost);
            match Reply::of(session.request(command).await?) {
                Ok(reply) => {
                    let restored = reply.number.saturating_sub(new);
                    if let Some(count) = self.marker.restored.get_mut(sync.topic as usize) {
                        *count += restored;
                    }
                    self.must_check_loss |= restored > 0;
                    sync.apply_restored(reply);
                }
                Err(error) if ErrorKind::of(&error.to_string()) == ErrorKind::Full => {
                    self.is_restore_paused = true;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The loss to report. A full server may have stored neither the records nor its own report.
    fn loss(&self) -> Option<Loss> {
        let unrestored = self.topics.iter().map(|sync| sync.lost.len() as u64).sum();
        if unrestored == 0 || !self.is_restore_paused {
            return self.marker.loss;
        }
        let time = SystemTime::now();
        let unreported = Loss { time, restored_overrides: 0, restored_bans: 0, unrestored };
        Some(Loss { unrestored, ..self.marker.loss.unwrap_or(unreported) })
    }
}

/// Unlike `sleep_until`, this does not round a past time up to the next millisecond.
async fn until(time: Instant) {
    if time > Instant::now() {
        tokio::time::sleep_until(time.into()).await;
    }
}
