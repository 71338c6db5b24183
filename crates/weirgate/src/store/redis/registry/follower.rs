//! The thread that makes changes in Redis, and keeps this process's copy up to date.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval_at};

use super::call::{self, Reply};
use super::copy::Copy;
use super::loss::Marker;
use super::session::{REFUSED, Session};
use crate::store::redis::fault::{self, Fault, Kind};
use crate::store::redis::handshake::RETRY_EVERY;
use crate::store::redis::layout::Directory;
use crate::store::redis::setup::Setup;
use crate::store::redis::slots::slot_of;
use crate::store::registry::{Change, RegistryCache, Topic};
use crate::store::{Loss, StoreError};

const BEAT_EVERY: Duration = Duration::from_secs(2);
/// How often it asks whether Redis has lost data.
const WATCH_EVERY: Duration = Duration::from_secs(10);
/// While changes keep coming, they are read together, so often.
const READ_EVERY: Duration = Duration::from_millis(50);
/// A connection that is lost at the wrong moment looks like a refusal, so it takes so many.
const SURE_REFUSALS: u32 = 3;
/// After a refusal that only the operator can end.
const RETRY_RARELY: Duration = Duration::from_secs(30);
/// A ban that a full Redis has not taken cannot be lifted on another instance, so it lasts no longer.
const LOCAL_BAN_MICROS: u64 = 60_000_000;
/// So many writes share a round trip.
const MAX_AT_ONCE: usize = 64;
const FIX: &str = "bans and overrides need a server with publish and subscribe, and a user with the \
    rights &weirgate:* (with the default prefix) +subscribe +publish +hmget +hset +hdel +hlen +zadd \
    +zrem +zrangebyscore +zrevrange +pexpire +persist";

pub(super) type SharedStatus = Arc<Mutex<Status>>;
type Caller = oneshot::Sender<Result<bool, StoreError>>;

pub(super) struct Status {
    pub health: Result<(), StoreError>,
    pub loss: Option<Loss>,
}

pub(super) struct Request {
    pub ask: Ask,
    pub caller: Caller,
}

pub(super) enum Ask {
    Write(Change),
    /// Waits until the copy and Redis agree.
    Sync,
    DismissLoss,
}

pub(super) struct Follower {
    setup: Arc<Setup>,
    directory: Directory,
    cache: Arc<RegistryCache>,
    status: SharedStatus,
    inbox: mpsc::Receiver<Request>,
    copies: [Copy; 2],
    writes: Vec<(Change, Caller)>,
    syncs: Vec<Caller>,
    marker: Marker,
    must_watch: bool,
    must_dismiss: bool,
    /// Whether Redis has refused to take lost records back. They are tried again after the next watch.
    is_restoring_held: bool,
    /// How many tries in a row the server has refused, for lack of a right or a command.
    refusals: u32,
    /// When to drop the bans that hold only in this process, if there may be any.
    local_bans_end: Option<u64>,
}

impl Follower {
    pub fn new(
        setup: Arc<Setup>,
        directory: Directory,
        cache: Arc<RegistryCache>,
        status: SharedStatus,
        inbox: mpsc::Receiver<Request>,
    ) -> Self {
        let copies = Topic::ALL.map(Copy::new);
        Self {
            setup,
            directory,
            cache,
            status,
            inbox,
            copies,
            writes: Vec::new(),
            syncs: Vec::new(),
            marker: Marker::default(),
            must_watch: true,
            must_dismiss: false,
            is_restoring_held: false,
            refusals: 0,
            local_bans_end: None,
        }
    }

    /// Until the last handle is gone.
    pub async fn run(mut self) {
        loop {
            // Those who ask during a try get the next one, since the cause may be gone by then.
            let queued = self.inbox.len();
            let Err(fault) = self.follow().await else { return };
            self.directory.find_servers.notify_one();
            self.cache.sweep();
            let pause = self.fail(&fault.to_string(), queued);
            // A request is reason enough to try again.
            match tokio::time::timeout(pause, self.inbox.recv()).await {
                Ok(Some(request)) => self.accept(request),
                Ok(None) => return,
                Err(_) => {}
            }
        }
    }

    /// Tells those accepted and the first `queued` others, and returns the pause before the next try.
    fn fail(&mut self, cause: &str, queued: usize) -> Duration {
        let url = &self.setup.connector.url;
        // Where even checks cannot log in or connect, the store itself says so.
        let is_refused = fault::is_missing_right(cause)
            || (cause.starts_with(REFUSED)
                && !cause.contains("NOAUTH")
                && !cause.contains("LOADING"));
        let cause = url.redact(cause);
        self.refusals = if is_refused { self.refusals.saturating_add(1) } else { 0 };
        if self.refusals == SURE_REFUSALS {
            tracing::warn!(
                store = %url,
                cause,
                fix = FIX,
                "overrides cannot be used, and a ban holds only in its own instance"
            );
        }
        let error = StoreError::failed(if is_refused { format!("{cause}; {FIX}") } else { cause });
        self.status.lock().health = Err(error.clone());
        self.must_dismiss = false;
        let requests = std::iter::from_fn(|| self.inbox.try_recv().ok());
        let queued = requests.take(queued).map(|request| request.caller);
        let writers = self.writes.drain(..).map(|(_, caller)| caller);
        for caller in writers.chain(self.syncs.drain(..)).chain(queued) {
            _ = caller.send(Err(error.clone()));
        }
        if self.refusals >= SURE_REFUSALS { RETRY_RARELY } else { RETRY_EVERY }
    }

    async fn follow(&mut self) -> Result<(), Fault> {
        let setup = self.setup.clone();
        let slot = slot_of(call::TAG.as_bytes());
        let mut session = Session::open(&setup, self.directory.owner(slot).await?).await?;
        for copy in &mut self.copies {
            copy.adopt_local_records(self.marker.seen(), &self.cache);
            copy.read_all_anew();
        }
        self.marker.has_reconnected = true;
        self.must_watch = true;
        let mut watched = Instant::now();
        let mut beats = interval_at((Instant::now() + BEAT_EVERY).into(), BEAT_EVERY);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_read = Instant::now();
        loop {
            let has_callers = !self.writes.is_empty() || !self.syncs.is_empty();
            let due = if has_callers { Instant::now() } else { next_read };
            tokio::select! {
                biased;
                hash = session.next_change() => {
                    let hash = hash?;
                    self.must_watch |= hash == call::key(&setup, "marker");
                    for copy in &mut self.copies {
                        copy.is_behind |= hash == call::hash(&setup, copy.topic);
                    }
                }
                request = self.inbox.recv(), if self.writes.len() < MAX_AT_ONCE => match request {
                    Some(request) => self.accept(request),
                    None => return Ok(()),
                },
                _ = beats.tick() => {
                    session.beat()?;
                    self.sweep();
                    if watched.elapsed() >= WATCH_EVERY {
                        (watched, self.must_watch, self.is_restoring_held) = (Instant::now(), true, false);
                    }
                    if self.directory.owner(slot).await? != session.address {
                        return Err("its server has changed".into());
                    }
                }
                () = until(due), if self.has_work() || has_callers => {
                    self.exchange(&mut session).await?;
                    next_read = Instant::now() + if self.has_work() { Duration::ZERO } else { READ_EVERY };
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
            |copy: &Copy| copy.is_behind || !(copy.lost.is_empty() || self.is_restoring_held);
        self.must_watch || self.copies.iter().any(is_due)
    }

    fn accept(&mut self, Request { ask, caller }: Request) {
        if let Ask::Write(change) = ask {
            return self.writes.push((change, caller));
        }
        self.copies.iter_mut().for_each(|copy| copy.is_behind = true);
        self.must_watch = true;
        self.must_dismiss |= matches!(ask, Ask::DismissLoss);
        self.is_restoring_held = false;
        self.syncs.push(caller);
    }

    /// Takes one step of each kind of work that is due.
    async fn exchange(&mut self, session: &mut Session<'_>) -> Result<(), Fault> {
        self.write_and_read(session).await?;
        if !self.is_restoring_held {
            self.restore(session).await?;
        }
        if std::mem::take(&mut self.must_watch) {
            let command = self.marker.command(&self.setup, std::mem::take(&mut self.must_dismiss));
            let epochs = self.marker.take_reply(session.ask(command).await?, &self.setup)?;
            for (copy, epoch) in self.copies.iter_mut().zip(epochs) {
                copy.check_epoch(&epoch);
            }
        }
        *self.status.lock() = Status { health: Ok(()), loss: self.loss() };
        if std::mem::take(&mut self.refusals) >= SURE_REFUSALS {
            tracing::info!(store = %self.setup.connector.url, "bans and overrides can now be used");
        }
        if !self.has_work() {
            self.syncs.drain(..).for_each(|caller| _ = caller.send(Ok(true)));
        }
        Ok(())
    }

    /// Sends the writes, and reads a page of each copy that is behind.
    async fn write_and_read(&mut self, session: &mut Session<'_>) -> Result<(), Fault> {
        let Self { setup, cache, copies, .. } = self;
        let writes = self.writes.iter().map(|(change, _)| call::write(setup, change, cache));
        let behind = copies.iter().filter(|copy| copy.is_behind);
        let reads = behind.map(|copy| call::read(setup, copy.topic, copy.version));
        let replies = session.ask_all(&Vec::from_iter(writes.chain(reads))).await?;
        let mut replies = replies.into_iter().map(Reply::of);

        let mut write_fault = None;
        let mut epochs = Vec::new();
        for ((change, caller), reply) in self.writes.drain(..).zip(&mut replies) {
            let result = match reply {
                Ok(reply) => {
                    let topic = call::topic_of(&change) as usize;
                    copies[topic].take_rows(&reply, cache, setup);
                    let outcome = reply.outcome(&change);
                    epochs.push((topic, reply.epoch));
                    outcome
                }
                Err(fault) => {
                    let cause = setup.connector.url.redact(fault.to_string());
                    match Kind::of(&cause) {
                        Kind::Full => Err(StoreError::full(cause)),
                        _ => Err(StoreError::failed(write_fault.insert(cause))),
                    }
                }
            };
            if result.is_err() && matches!(change, Change::Offend(_)) {
                self.local_bans_end.get_or_insert(cache.clock.micros() + LOCAL_BAN_MICROS);
            }
            _ = caller.send(result);
        }
        for (copy, page) in copies.iter_mut().filter(|copy| copy.is_behind).zip(replies) {
            copy.take_page(&page?, cache, setup);
        }
        for (topic, epoch) in epochs {
            copies[topic].check_epoch(&epoch);
        }
        write_fault.map_or(Ok(()), |cause| Err(cause.into()))
    }

    /// Writes back a page of what Redis has lost of each copy.
    async fn restore(&mut self, session: &mut Session<'_>) -> Result<(), Fault> {
        for copy in self.copies.iter_mut().filter(|copy| !copy.lost.is_empty()) {
            let epoch = copy.epoch.as_deref().unwrap_or_default();
            let lost = Vec::from_iter(copy.next_restorations(&self.cache));
            let new = lost.iter().filter(|one| one.is_new()).count() as u64;
            let command = call::restore(&self.setup, copy.topic, epoch, lost);
            match Reply::of(session.ask(command).await?) {
                Ok(reply) => {
                    let restored = reply.number.saturating_sub(new);
                    self.marker.restored[copy.topic as usize] += restored;
                    self.must_watch |= restored > 0;
                    copy.take_restored(reply);
                }
                Err(fault) if Kind::of(&fault.to_string()) == Kind::Full => {
                    self.is_restoring_held = true;
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// A full server may have neither the records nor the report.
    fn loss(&self) -> Option<Loss> {
        let unrestored = self.copies.iter().map(|copy| copy.lost.len() as u64).sum();
        if unrestored == 0 || !self.is_restoring_held {
            return self.marker.loss;
        }
        let time = SystemTime::now();
        let unreported = Loss { time, restored_overrides: 0, restored_bans: 0, unrestored };
        Some(Loss { unrestored, ..self.marker.loss.unwrap_or(unreported) })
    }
}

/// A timer would round a time that has come up to the next millisecond.
async fn until(time: Instant) {
    if time > Instant::now() {
        tokio::time::sleep_until(time.into()).await;
    }
}
