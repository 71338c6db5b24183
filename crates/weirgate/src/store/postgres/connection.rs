//! PostgreSQL as a [remote store](crate::store::remote). The calls go to a [`Worker`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::config::Config;
use super::counters::{Decided, Work};
use super::error::{self, DbError};
use super::schema;
use super::session::Session;
use super::worker::{Call, Event, Reply, Worker};
use crate::store::remote::{
    Address, BoxError, Connected, Connection, Destination, ErrorInfo, Job, Outcome, Progress,
    Slots, Target, Task,
};

/// A login is several round trips that the driver does not report, so it may take this many timeouts.
const LOGIN_STEPS: u32 = 3;
/// Each takes a new connection, which the check waits for.
const MAX_RESENDS: u8 = 2;

pub(super) struct PostgresConnection {
    config: Arc<Config>,
    calls: UnboundedSender<Call>,
    events: UnboundedReceiver<Event>,
    _worker: Task,
    /// How many calls have been sent to the worker, how many of them have left it, and how many have had their
    /// replies.
    sent: usize,
    released: Arc<AtomicUsize>,
    replied: usize,
    closed: Option<DbError>,
}

impl Connection for PostgresConnection {
    const NAME: &str = "PostgreSQL";
    /// The worker does the grouping, at the last moment.
    const EAGER_PIPELINES: usize = usize::MAX;
    type Config = Config;
    type Reply = Reply;

    async fn connect(
        config: &Arc<Config>,
        _: &Address,
        _: &Slots,
        progress: Progress<'_>,
    ) -> Result<Connected<Self>, BoxError> {
        let log_in = async {
            let mut log_in = std::pin::pin!(Session::log_in(config));
            for _ in 1..LOGIN_STEPS {
                match tokio::time::timeout(config.timeout * 3 / 4, &mut log_in).await {
                    Ok(result) => return result,
                    Err(_) => progress(),
                }
            }
            log_in.await
        };
        let session = schema::connect(config, "counters", log_in, progress).await?;
        let round_trip = session.round_trip();
        let ((calls, inbox), (outbox, events)) = (unbounded_channel(), unbounded_channel());
        let released = Arc::<AtomicUsize>::default();
        let _worker =
            Task::spawn(Worker { session, inbox, outbox, released: released.clone() }.run());
        let config = config.clone();
        let connection =
            Self { config, calls, events, _worker, sent: 0, released, replied: 0, closed: None };
        Ok(Connected { connection, round_trip, warning: None })
    }

    fn is_sharded(&self) -> bool {
        false
    }

    fn send(&mut self, jobs: &[Box<Job>]) {
        self.sent += 1;
        _ = self.calls.send(jobs.iter().map(|job| Work::new(&job.targets)).collect());
    }

    fn ping(&mut self) {
        _ = self.calls.send(Call::new());
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Reply>, BoxError>> {
        let reply = match self.closed.clone() {
            Some(error) if self.replied == self.sent => return Poll::Ready(Err(error.into())),
            Some(error) => Some(Reply::Unapplied(error)),
            None => {
                match ready!(self.events.poll_recv(cx)).ok_or("the connection's task has ended")? {
                    Event::Heard => None,
                    Event::Reply(reply) => Some(reply),
                    Event::Closed(error) => {
                        self.closed = Some(error);
                        None
                    }
                }
            }
        };
        self.replied += usize::from(reply.is_some());
        Poll::Ready(Ok(reply))
    }

    fn calls_in_doubt(&self) -> usize {
        self.released.load(Relaxed).saturating_sub(self.replied)
    }

    fn decode(&mut self, reply: Reply, jobs: &mut [Box<Job>]) -> Outcome {
        let failed = |error: DbError, is_unapplied| Outcome::Failed {
            cause: error.to_string(),
            is_unapplied,
            is_demoted: false,
        };
        match reply {
            Reply::Committed(results) => {
                jobs.iter_mut().zip(results).for_each(|(job, decided)| self.complete(job, decided));
                Outcome::Applied
            }
            Reply::Unapplied(error)
                if error.spares_connection()
                    || jobs.iter().any(|job| job.retry.count >= MAX_RESENDS) =>
            {
                failed(error, true)
            }
            // A new connection either works, or fails the jobs with a better cause.
            Reply::Unapplied(error) => {
                Outcome::Resend { cause: error.to_string(), to: Destination::SameServer }
            }
            Reply::InDoubt(error) => failed(error, false),
        }
    }

    fn describe(_: &Config, cause: &str) -> ErrorInfo {
        ErrorInfo {
            message: cause.into(),
            fix: None,
            is_full: error::shows_full(cause),
            is_misconfiguration: false,
        }
    }
}

impl PostgresConnection {
    fn complete(&self, job: &mut Job, Decided { states, snapshots }: Decided) {
        if let Some(deny_cache) = &self.config.deny_cache {
            let refused =
                states.refused_groups(job.targets.iter().map(|target| target.entry.group));
            for (Target { entry, stamp, .. }, snapshot) in job.targets.iter().zip(snapshots) {
                stamp.inspect(|stamp| {
                    deny_cache.record(entry, *stamp, snapshot, refused.contains(entry.group));
                });
            }
        }
        job.states = states;
    }
}
