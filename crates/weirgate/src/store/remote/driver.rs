//! The store's I/O loop, and the two ways in which a job reaches a connection.
//!
//! Waking a thread takes about as long as a call to a near server, so a lone caller writes to the
//! socket itself. Under load, jobs gather in the inbox.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::Connection;
use super::context::{Settings, StoreContext};
use super::dispatcher::Dispatcher;
use super::inbox::Inbox;
use super::job::Job;
use super::layout::{Discovery, LayoutEvent};
use super::reconnect::Event;
use super::stopwatch::{self, Stopwatch};

/// How often an idle loop checks whether a ping or a log reminder is due.
const IDLE_TICK: Duration = Duration::from_millis(500);

enum Message<C> {
    Job(Box<Job>),
    Layout(LayoutEvent),
    Connect(Event<C>),
    /// A caller has left bytes to write, or a timeout to watch.
    Wake,
    /// The driver has been dropped.
    Stop,
}

/// A handle to the I/O loop, which ends when this is dropped and all jobs are done.
pub(super) struct Driver<C: Connection> {
    pub context: Arc<StoreContext<C>>,
    /// Weak, so that the jobs are dropped, and their callers told, if the loop ends.
    core: Weak<Mutex<Core<C>>>,
    inbox: Arc<Inbox<Message<C>>>,
}

struct Core<C: Connection> {
    dispatcher: Dispatcher<C>,
    stopwatch: Stopwatch,
    next_tick: Instant,
    /// Whether a job has come since the last tick. If so, another is likely to.
    is_in_use: bool,
    is_stopping: bool,
}

impl<C: Connection> Driver<C> {
    /// Also returns the I/O loop.
    pub fn new(
        config: Arc<C::Config>,
        settings: Settings,
    ) -> (Self, impl Future<Output = ()> + Send + use<C>) {
        let inbox = Arc::new(Inbox::new());
        let events = {
            let inbox = inbox.clone();
            Arc::new(move |event| inbox.add_urgent(Message::Connect(event)))
        };
        let mut stopwatch = Stopwatch::new(settings.timeout);
        let now = stopwatch.read(stopwatch::now());
        let context = Arc::new(StoreContext {
            config,
            settings,
            failures: Arc::default(),
            events,
            refresh_layout: Arc::default(),
        });
        let core = Arc::new(Mutex::new(Core {
            dispatcher: Dispatcher::new(context.clone(), now),
            stopwatch,
            next_tick: now.real,
            is_in_use: false,
            is_stopping: false,
        }));
        let driver = Self { context, core: Arc::downgrade(&core), inbox: inbox.clone() };
        (driver, run(core, Receiver(inbox)))
    }

    pub fn discovery(&self) -> Discovery {
        let inbox = self.inbox.clone();
        let report = Box::new(move |event| inbox.add_urgent(Message::Layout(event)));
        Discovery { report, refresh: self.context.refresh_layout.clone() }
    }

    pub fn send(&self, job: Box<Job>) {
        self.inbox.add(Message::Job(job));
    }

    /// Writes the job from the caller's thread, since waking another thread takes as long as a nearby
    /// server does. No other job may be pending, or this one could overtake it.
    pub fn send_inline(&self, job: Box<Job>) {
        let Some(core) = self.core.upgrade() else { return };
        let Some(mut core) = core.try_lock() else { return self.send(job) };
        let now = core.read_time();
        core.is_in_use = true;
        let is_ticking = core.next_tick <= now + core.stopwatch.tick;
        let is_written = core.dispatcher.send_inline(job, &mut Context::from_waker(Waker::noop()));
        drop(core);
        match is_written {
            Ok(true) if is_ticking => {}
            Ok(_) => self.inbox.add_urgent(Message::Wake),
            Err(job) => self.send(job),
        }
    }
}

impl<C: Connection> Drop for Driver<C> {
    fn drop(&mut self) {
        self.inbox.add_urgent(Message::Stop);
    }
}

/// Closes the inbox however the loop ends, so that no job waits there forever.
struct Receiver<C>(Arc<Inbox<Message<C>>>);

impl<C> Drop for Receiver<C> {
    fn drop(&mut self) {
        self.0.close();
    }
}

async fn run<C: Connection>(core: Arc<Mutex<Core<C>>>, inbox: Receiver<C>) {
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let mut messages = Vec::new();
    let steps = poll_fn(|cx| {
        let mut core = core.lock();
        core.read_time();
        inbox.0.take(&mut messages);
        messages.drain(..).for_each(|message| core.handle(message));
        // Read before the tick: a reply that waited for this thread is not the server's timeout.
        core.dispatcher.read(cx);
        let next_tick = core.tick();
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
    // Each step is bounded, and a read that tokio's budget cut short would look like a silent server.
    tokio::task::coop::unconstrained(steps).await;
}

impl<C: Connection> Core<C> {
    fn read_time(&mut self) -> Instant {
        self.dispatcher.now = self.stopwatch.read(stopwatch::now());
        self.dispatcher.now.real
    }

    fn handle(&mut self, message: Message<C>) {
        match message {
            Message::Job(job) => {
                self.is_in_use = true;
                self.dispatcher.route(job);
            }
            Message::Layout(event) => self.dispatcher.handle_layout_event(event),
            Message::Connect(event) => self.dispatcher.handle_connect_event(event),
            Message::Wake => {}
            Message::Stop => self.is_stopping = true,
        }
    }

    /// Ticks if that is due, and returns the time of the next tick.
    fn tick(&mut self) -> Instant {
        let now = self.dispatcher.now.real;
        let is_due = now >= self.next_tick;
        if is_due {
            self.dispatcher.tick();
            self.next_tick = now + IDLE_TICK;
        }
        if self.is_in_use || self.dispatcher.has_running_timeout() {
            self.next_tick = self.next_tick.min(now + self.stopwatch.tick);
        }
        self.is_in_use &= !is_due;
        self.next_tick
    }
}
