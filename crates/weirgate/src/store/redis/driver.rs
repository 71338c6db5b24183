//! The store's own thread, and the ways in which a job reaches it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::config::Config;
use super::dispatcher::Dispatcher;
use super::handshake::Event;
use super::health::Failures;
use super::inbox::Inbox;
use super::job::Job;
use super::layout::{self, Directory};
use super::stopwatch::Stopwatch;
use crate::Error;

/// How often an idle thread looks whether a heartbeat or a reminder is due.
const IDLE_TICK: Duration = Duration::from_millis(500);

enum Message {
    Job(Box<Job>),
    Layout(layout::Report),
    Event(Event),
    /// A caller has left something to write or to time.
    Wake,
    /// The last handle is gone.
    Stop,
}

/// A handle to the thread, which ends when this is dropped and all jobs are done.
pub(super) struct Driver {
    /// Weak, so that the jobs fail if the thread does.
    core: Weak<Mutex<Core>>,
    inbox: Arc<Inbox<Message>>,
    pub directory: Directory,
}

struct Core {
    dispatcher: Dispatcher,
    stopwatch: Stopwatch,
    next_tick: Instant,
    /// Whether a job has come since the last tick. If so, another is likely to.
    is_in_use: bool,
    is_stopping: bool,
}

impl Driver {
    pub fn start(config: Arc<Config>, failures: Failures) -> Result<Self, Error> {
        let inbox = Arc::new(Inbox::new());
        let refresh_layout = Arc::new(Notify::new());
        let (latest, layout) = watch::channel(None);
        let directory = Directory { layout, refresh_layout: refresh_layout.clone() };
        let watcher = {
            let inbox = inbox.clone();
            let report = move |report: layout::Report| {
                report.publish(&latest);
                inbox.add_urgent(Message::Layout(report));
            };
            layout::watch(config.clone(), refresh_layout.clone(), report)
        };
        let events = {
            let inbox = inbox.clone();
            Arc::new(move |event| inbox.add_urgent(Message::Event(event)))
        };
        let mut stopwatch = Stopwatch::new(config.connector.timeout);
        let now = stopwatch.read(Instant::now());
        let core = Arc::new(Mutex::new(Core {
            dispatcher: Dispatcher::new(config, events, failures, refresh_layout, now),
            stopwatch,
            next_tick: now.real,
            is_in_use: false,
            is_stopping: false,
        }));
        let driver = Self { core: Arc::downgrade(&core), inbox: inbox.clone(), directory };

        on_own_thread(async move || {
            tokio::spawn(watcher);
            run(core, Reader(inbox)).await;
        })?;
        Ok(driver)
    }

    pub fn send(&self, job: Box<Job>) {
        self.inbox.add(Message::Job(job));
    }

    /// Writes the job from the caller's thread, since waking another takes as long as a near Redis
    /// does. No other job may be on its way, or this one could overtake it.
    pub fn send_lone(&self, job: Box<Job>) {
        let Some(core) = self.core.upgrade() else { return };
        let Some(mut core) = core.try_lock() else { return self.send(job) };
        let now = core.read_time();
        core.is_in_use = true;
        let is_ticking = core.next_tick <= now + core.stopwatch.tick;
        let sent = core.dispatcher.send_at_once(job, &mut Context::from_waker(Waker::noop()));
        drop(core);
        match sent {
            Ok(true) if is_ticking => {}
            Ok(_) => self.inbox.add_urgent(Message::Wake),
            Err(job) => self.send(job),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.inbox.add_urgent(Message::Stop);
    }
}

/// With a runtime of its own, so that the caller needs none.
pub(super) fn on_own_thread(work: impl AsyncFnOnce() + Send + 'static) -> Result<(), Error> {
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("weirgate-redis".into()).spawn(move || {
            runtime.block_on(work());
            runtime.shutdown_background();
        })
    };
    match start() {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::new(format!("cannot start the Redis store's thread: {error}"))),
    }
}

/// It closes the inbox however the thread ends, so that no job waits there for good.
struct Reader(Arc<Inbox<Message>>);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.close();
    }
}

async fn run(core: Arc<Mutex<Core>>, inbox: Reader) {
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let mut messages = Vec::new();
    let turns = poll_fn(|cx| {
        let mut core = core.lock();
        core.read_time();
        inbox.0.take(&mut messages);
        messages.drain(..).for_each(|message| core.handle(message));
        // Redis is not to blame if it was this thread that was kept waiting, so replies come first.
        core.dispatcher.read(cx);
        let next_tick = core.tick().into();
        core.dispatcher.write(cx);
        if timer.deadline() != next_tick {
            timer.as_mut().reset(next_tick);
        }
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        inbox.0.wait_for(core.dispatcher.jobs_wanted(), cx.waker());
        let is_done = core.is_stopping && core.dispatcher.is_idle();
        if is_done { Poll::Ready(()) } else { Poll::Pending }
    });
    // Each turn is bounded, and one that the runtime cut short would look like a silent server.
    tokio::task::coop::unconstrained(turns).await;
}

impl Core {
    fn read_time(&mut self) -> Instant {
        self.dispatcher.now = self.stopwatch.read(Instant::now());
        self.dispatcher.now.real
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Job(job) => {
                self.is_in_use = true;
                self.dispatcher.route(job);
            }
            Message::Layout(report) => self.dispatcher.hear_of_layout(report),
            Message::Event(event) => self.dispatcher.handle(event),
            Message::Wake => {}
            Message::Stop => self.is_stopping = true,
        }
    }

    /// Ticks if that is due, and returns when to do so next.
    fn tick(&mut self) -> Instant {
        let now = self.dispatcher.now.real;
        let is_due = now >= self.next_tick;
        if is_due {
            self.dispatcher.tick();
            self.next_tick = now + IDLE_TICK;
        }
        if self.is_in_use || self.dispatcher.is_timed() {
            self.next_tick = self.next_tick.min(now + self.stopwatch.tick);
        }
        self.is_in_use &= !is_due;
        self.next_tick
    }
}
