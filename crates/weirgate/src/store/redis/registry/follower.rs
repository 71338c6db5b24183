//! The thread that makes changes in Redis, and keeps this process's copy up to date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval_at};

use super::call::{self, Reply};
use super::copy::Copy;
use super::session::{REFUSED, Session};
use crate::store::StoreError;
use crate::store::redis::fault::{self, Fault, Kind};
use crate::store::redis::handshake::RETRY_EVERY;
use crate::store::redis::layout::Directory;
use crate::store::redis::setup::Setup;
use crate::store::redis::slots::slot_of;
use crate::store::registry::{Books, Change, LOCAL, Topic};

const BEAT_EVERY: Duration = Duration::from_secs(2);
/// While changes keep coming, they are read together, so often.
const READ_EVERY: Duration = Duration::from_millis(50);
/// A connection that is lost at the wrong moment looks like a refusal, so it takes so many.
const SURE_REFUSALS: u32 = 3;
/// After a refusal that only the operator can end.
const RETRY_RARELY: Duration = Duration::from_secs(30);
/// A ban that a full Redis has not taken cannot be lifted on another instance, so it lasts no longer.
const LOCAL_BAN_MICROS: u64 = 60_000_000;
/// So many writes share a round trip.
const MOST_AT_ONCE: usize = 64;
const FIX: &str = "bans and overrides need a server with publish and subscribe, and a user with the \
    rights &weirgate:* (with the default prefix) +subscribe +publish +hmget +hset +hdel +hlen +zadd \
    +zrem +zrangebyscore +zrevrange +pexpire +persist";

pub(super) type Health = Arc<Mutex<Result<(), StoreError>>>;
type Caller = oneshot::Sender<Result<bool, StoreError>>;

/// Without a change, it waits until the copy is up to date.
pub(super) struct Request {
    pub change: Option<Change>,
    pub caller: Caller,
}

pub(super) struct Follower {
    setup: Arc<Setup>,
    directory: Directory,
    books: Arc<Books>,
    health: Health,
    inbox: mpsc::Receiver<Request>,
    copies: [Copy; 2],
    writes: Vec<(Change, Caller)>,
    syncs: Vec<Caller>,
    /// How many tries in a row the server has refused, for lack of a right or a command.
    refusals: u32,
    /// When to drop the bans that hold only in this process, if there may be any.
    local_bans_end: Option<u64>,
}

impl Follower {
    pub fn new(
        setup: Arc<Setup>,
        directory: Directory,
        books: Arc<Books>,
        health: Health,
        inbox: mpsc::Receiver<Request>,
    ) -> Self {
        let copies = Topic::ALL.map(Copy::new);
        Self {
            setup,
            directory,
            books,
            health,
            inbox,
            copies,
            writes: Vec::new(),
            syncs: Vec::new(),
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
            self.books.sweep();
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
        *self.health.lock() = Err(error.clone());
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
        self.copies.iter_mut().for_each(Copy::read_all_anew);
        let mut beats = interval_at((Instant::now() + BEAT_EVERY).into(), BEAT_EVERY);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_read = Instant::now();
        loop {
            let is_behind = self.copies.iter().any(|copy| copy.is_behind);
            let has_callers = !self.writes.is_empty() || !self.syncs.is_empty();
            let due = if has_callers { Instant::now() } else { next_read };
            tokio::select! {
                biased;
                hash = session.next_change() => {
                    let hash = hash?;
                    for copy in &mut self.copies {
                        copy.is_behind |= hash == call::hash(&setup, copy.topic);
                    }
                }
                request = self.inbox.recv(), if self.writes.len() < MOST_AT_ONCE => match request {
                    Some(request) => self.accept(request),
                    None => return Ok(()),
                },
                _ = beats.tick() => {
                    session.beat()?;
                    self.sweep();
                    if self.directory.owner(slot).await? != session.address {
                        return Err("its server has changed".into());
                    }
                }
                () = until(due), if is_behind || has_callers => {
                    self.exchange(&mut session).await?;
                    let has_more = self.copies.iter().any(|copy| copy.is_behind);
                    next_read = Instant::now() + if has_more { Duration::ZERO } else { READ_EVERY };
                }
            }
        }
    }

    fn sweep(&mut self) {
        self.books.sweep();
        if self.local_bans_end.take_if(|end| *end <= self.books.clock.micros()).is_some() {
            self.books.bans.retain_readings(|reading| reading != LOCAL);
        }
    }

    fn accept(&mut self, Request { change, caller }: Request) {
        match change {
            Some(change) => self.writes.push((change, caller)),
            None => {
                self.copies.iter_mut().for_each(|copy| copy.is_behind = true);
                self.syncs.push(caller);
            }
        }
    }

    /// Sends the writes, and reads a page of each copy that is behind.
    async fn exchange(&mut self, session: &mut Session<'_>) -> Result<(), Fault> {
        let Self { setup, books, copies, .. } = self;
        let writes = self.writes.iter().map(|(change, _)| call::write(setup, change));
        let behind = copies.iter().filter(|copy| copy.is_behind);
        let reads = behind.map(|copy| call::read(setup, copy.topic, copy.version, &copy.epoch));
        let replies = session.ask_all(&Vec::from_iter(writes.chain(reads))).await?;
        let mut replies = replies.into_iter().map(Reply::of);

        let mut write_fault = None;
        for ((change, caller), reply) in self.writes.drain(..).zip(&mut replies) {
            let result = match reply {
                Ok(reply) => {
                    copies[call::topic_of(&change) as usize].take_rows(&reply, books, setup);
                    reply.outcome(&change)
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
                self.local_bans_end.get_or_insert(books.clock.micros() + LOCAL_BAN_MICROS);
            }
            _ = caller.send(result);
        }
        for (copy, page) in copies.iter_mut().filter(|copy| copy.is_behind).zip(replies) {
            copy.take_page(&page?, books, setup);
        }
        if let Some(cause) = write_fault {
            return Err(cause.into());
        }
        *self.health.lock() = Ok(());
        if std::mem::take(&mut self.refusals) >= SURE_REFUSALS {
            tracing::info!(store = %setup.connector.url, "bans and overrides can now be used");
        }
        if !copies.iter().any(|copy| copy.is_behind) {
            self.syncs.drain(..).for_each(|caller| _ = caller.send(Ok(true)));
        }
        Ok(())
    }
}

/// A timer would round a time that has come up to the next millisecond.
async fn until(time: Instant) {
    if time > Instant::now() {
        tokio::time::sleep_until(time.into()).await;
    }
}
