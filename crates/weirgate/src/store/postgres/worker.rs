//! The task that runs a connection's checks: one transaction at a time, with the calls that have come during
//! the last.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::counters::{Decided, Transaction, Work};
use super::error::DbError;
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
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                let Some(call) = self.inbox.recv().await else { return };
                waiting.push_back(call);
            }
            if let Err(error) = self.transact(&mut waiting).await {
                return self.report(Event::Closed(error));
            }
        }
    }

    /// Takes calls from the front for as long as `fits` says so.
    fn take(
        &mut self,
        waiting: &mut VecDeque<Call>,
        mut fits: impl FnMut(&Call) -> bool,
    ) -> Vec<Call> {
        waiting.extend(std::iter::from_fn(|| self.inbox.try_recv().ok()));
        let count = waiting.iter().take_while(|call| fits(call)).count();
        waiting.drain(..count).filter(|call| !call.is_empty()).collect()
    }

    /// After an error, the connection is of no more use.
    async fn transact(&mut self, waiting: &mut VecDeque<Call>) -> Result<(), DbError> {
        let mut transaction = Transaction::default();
        let mut calls = self.take(waiting, |call| {
            let has_room = transaction.len() < FULL_TRANSACTION;
            call.iter().filter(|_| has_room).for_each(|work| transaction.add(work));
            has_room
        });
        if calls.is_empty() {
            return self.session.exchange("SELECT").await.map(|_| self.report(Event::Heard));
        }
        let begun = transaction.begin(&self.session).await;
        // The checks of a hot key that have come during the wait for its lock need not wait again.
        calls.extend(self.take(waiting, |call| call.iter().all(|work| transaction.covers(work))));
        self.released.fetch_add(calls.len(), Relaxed);
        let now = match begun {
            Ok(now) => self.session.config.time(now),
            Err(error) => return self.reject(&calls, error).await,
        };
        self.report(Event::Heard);
        let decide = |call: &Call| call.iter().map(|work| transaction.decide(work, now)).collect();
        let results = Vec::from_iter(calls.iter().map(decide));
        let is_sent = !self.session.is_closed();
        match self.session.exchange(&transaction.commit_sql(&self.session.config, now)).await {
            Ok(_) => {
                results.into_iter().for_each(|it| self.report(Event::Reply(Reply::Committed(it))));
                Ok(())
            }
            Err(error) if is_sent && error.leaves_doubt() => {
                calls.iter().for_each(|_| self.report(Event::Reply(Reply::InDoubt(error.clone()))));
                Err(error)
            }
            Err(error) => self.reject(&calls, error).await,
        }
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
