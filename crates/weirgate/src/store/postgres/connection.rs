//! PostgreSQL as a [remote store](crate::store::remote). A task runs one transaction at a time, and each takes
//! the calls that have come during the last.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::config::Config;
use super::counters::{Decided, Transaction, Work};
use super::error::{self, DbError, ErrorKind};
use super::schema;
use super::session::Session;
use crate::store::remote::{
    Address, BoxError, Connected, Connection, Destination, ErrorInfo, Job, Outcome, Progress,
    Slots, Target, Task,
};

/// A transaction takes no more calls once it has this many counters. Each is a lock, and the server has room
/// for about 64 locks for each connection that it allows.
const FULL_TRANSACTION: usize = 128;
/// A login is several round trips that the driver does not report, so it may take this many timeouts.
const LOGIN_STEPS: u32 = 3;

type Call = Vec<Work>;

enum Event {
    /// The server has replied, and no call is decided by that.
    Heard,
    Reply(Reply),
    /// The connection has ended. The calls that have no reply yet are not applied.
    Closed(DbError),
}

pub(super) enum Reply {
    Committed(Vec<Decided>),
    Unapplied(DbError),
    /// The commit was sent, and nothing shows whether it holds.
    InDoubt(DbError),
}

pub(super) struct PostgresConnection {
    config: Arc<Config>,
    /// An empty call is a ping.
    calls: UnboundedSender<Call>,
    events: UnboundedReceiver<Event>,
    _task: Task,
    awaited: usize,
    closed: Option<DbError>,
}

impl Connection for PostgresConnection {
    const NAME: &str = "PostgreSQL";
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
        let round_trip = session.round_trip;
        let ((calls, inbox), (outbox, events)) = (unbounded_channel(), unbounded_channel());
        let _task = Task::spawn(async move {
            if let Err(error) = serve(&session, inbox, |event| _ = outbox.send(event)).await {
                _ = outbox.send(Event::Closed(error));
            }
        });
        let connection =
            Self { config: config.clone(), calls, events, _task, awaited: 0, closed: None };
        Ok(Connected { connection, round_trip, warning: None })
    }

    fn is_sharded(&self) -> bool {
        false
    }

    fn send(&mut self, jobs: &[Box<Job>]) {
        self.awaited += 1;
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
            Some(error) if self.awaited == 0 => return Poll::Ready(Err(error.into())),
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
        self.awaited -= usize::from(reply.is_some());
        Poll::Ready(Ok(reply))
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
                if matches!(error.kind, ErrorKind::Rejected | ErrorKind::Full) =>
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

/// Runs until the connection is of no more use.
async fn serve(
    session: &Session,
    mut inbox: UnboundedReceiver<Call>,
    report: impl Fn(Event),
) -> Result<(), DbError> {
    while let Some(first) = inbox.recv().await {
        let mut calls = vec![first];
        while !inbox.is_empty() && ids(&calls).collect::<HashSet<_>>().len() < FULL_TRANSACTION {
            calls.extend(inbox.try_recv());
        }
        calls.retain(|call| !call.is_empty());
        if calls.is_empty() {
            session.exchange("SELECT").await?;
            report(Event::Heard);
            continue;
        }
        match transact(session, &calls, &report).await {
            Ok(results) => {
                results.into_iter().for_each(|it| report(Event::Reply(Reply::Committed(it))));
            }
            Err((error, true)) => {
                calls.iter().for_each(|_| report(Event::Reply(Reply::InDoubt(error.clone()))));
                return Err(error);
            }
            // The connection is sound, and a new one would meet the same error.
            Err((error, false)) if matches!(error.kind, ErrorKind::Rejected | ErrorKind::Full) => {
                calls.iter().for_each(|_| report(Event::Reply(Reply::Unapplied(error.clone()))));
                session.exchange("ROLLBACK").await?;
            }
            Err((error, false)) => return Err(error),
        }
    }
    Ok(())
}

fn ids(calls: &[Call]) -> impl Iterator<Item = &str> {
    calls.iter().flatten().flat_map(Work::ids)
}

/// An error comes with whether the transaction may have been committed.
async fn transact(
    session: &Session,
    calls: &[Call],
    report: impl Fn(Event),
) -> Result<Vec<Vec<Decided>>, (DbError, bool)> {
    let mut transaction =
        Transaction::begin(session, ids(calls)).await.map_err(|error| (error, false))?;
    report(Event::Heard);
    let decide = |call: &Call| call.iter().map(|work| transaction.decide(work)).collect();
    let results = calls.iter().map(decide).collect();
    let is_sent = !session.is_closed();
    match session.exchange(&transaction.commit_sql()).await {
        Ok(_) => Ok(results),
        Err(error) => {
            let is_in_doubt = is_sent && error.kind == ErrorKind::Lost;
            Err((error, is_in_doubt))
        }
    }
}
