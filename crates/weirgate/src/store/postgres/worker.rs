//! The task that runs a connection's checks: one transaction at a time, with the calls that have come during
//! the last.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::counters::{Decided, Transaction, Work};
use super::error::{DbError, ErrorKind};
use super::session::Session;

/// A transaction takes no more calls once it has this many counters. Each is a lock, and the server has room
/// for about 64 locks for each connection that it allows.
const FULL_TRANSACTION: usize = 128;

/// An empty call is a ping.
pub(super) type Call = Vec<Work>;

pub(super) enum Event {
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

pub(super) struct Worker {
    pub session: Session,
    pub inbox: UnboundedReceiver<Call>,
    pub outbox: UnboundedSender<Event>,
    /// How many calls have been rejected, or have had their commit sent.
    pub released: Arc<AtomicUsize>,
}

impl Worker {
    pub async fn run(mut self) {
        while let Some(calls) = self.next_calls().await {
            if let Err(error) = self.serve(&calls).await {
                return self.report(Event::Closed(error));
            }
        }
    }

    async fn next_calls(&mut self) -> Option<Vec<Call>> {
        let mut calls = vec![self.inbox.recv().await?];
        while !self.inbox.is_empty() && ids(&calls).collect::<HashSet<_>>().len() < FULL_TRANSACTION
        {
            calls.extend(self.inbox.try_recv());
        }
        calls.retain(|call| !call.is_empty());
        Some(calls)
    }

    /// After an error, the connection is of no more use.
    async fn serve(&self, calls: &[Call]) -> Result<(), DbError> {
        if calls.is_empty() {
            return self.session.exchange("SELECT").await.map(|_| self.report(Event::Heard));
        }
        let begun = Transaction::begin(&self.session, ids(calls)).await;
        self.released.fetch_add(calls.len(), Relaxed);
        let mut transaction = match begun {
            Ok(transaction) => transaction,
            Err(error) => return self.reject(calls, error).await,
        };
        self.report(Event::Heard);
        let decide = |call: &Call| call.iter().map(|work| transaction.decide(work)).collect();
        let results = Vec::from_iter(calls.iter().map(decide));
        let is_sent = !self.session.is_closed();
        match self.session.exchange(&transaction.commit_sql()).await {
            Ok(_) => {
                results.into_iter().for_each(|it| self.report(Event::Reply(Reply::Committed(it))));
            }
            Err(error) if is_sent && error.kind == ErrorKind::Lost => {
                calls.iter().for_each(|_| self.report(Event::Reply(Reply::InDoubt(error.clone()))));
                return Err(error);
            }
            Err(error) => self.reject(calls, error).await?,
        }
        Ok(())
    }

    async fn reject(&self, calls: &[Call], error: DbError) -> Result<(), DbError> {
        if !error.spares_connection() {
            return Err(error);
        }
        calls.iter().for_each(|_| self.report(Event::Reply(Reply::Unapplied(error.clone()))));
        self.session.exchange("ROLLBACK").await.map(drop)
    }

    fn report(&self, event: Event) {
        _ = self.outbox.send(event);
    }
}

fn ids(calls: &[Call]) -> impl Iterator<Item = &str> {
    calls.iter().flatten().flat_map(Work::ids)
}
