//! The usage record in PostgreSQL: a row of the table `usage` for each sum of a line.
//!
//! It has a thread and a connection of its own, so that a report holds up no check and no ban.

mod rows;
mod write;

use std::sync::{Arc, OnceLock, Weak};

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::types::Type;

use super::config::{Config, THREAD_NAME, stored_name};
use super::error::DbError;
use super::session::Session;
use super::{counters, schema};
use crate::store::StoreError;
use crate::store::registry::Backend;
use crate::store::remote::{SharedBook, spawn_thread};
use crate::store::usage::{Batch, Book, Clients, Day, Lines};
use crate::{Key, Pending};

/// Work on the connection, which says whether that is still of use.
type Request = Box<dyn for<'a> FnOnce(Result<&'a Session, DbError>) -> BoxFuture<'a, bool> + Send>;

pub(super) struct PostgresBook {
    config: Arc<Config>,
    registry: Weak<dyn Backend>,
    /// The thread starts on first use, and ends when this is dropped.
    requests: OnceLock<mpsc::UnboundedSender<Request>>,
}

impl PostgresBook {
    pub fn new(config: Arc<Config>, registry: Weak<dyn Backend>) -> Self {
        Self { config, registry, requests: OnceLock::new() }
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl for<'a> FnOnce(&'a Session) -> BoxFuture<'a, Result<T, DbError>> + Send + 'static,
    ) -> Pending<Result<T, StoreError>> {
        let requests = self.requests.get_or_init(|| {
            let ((requests, inbox), config) = (mpsc::unbounded_channel(), self.config.clone());
            // If the thread cannot start, the channel closes, and each request fails.
            _ = spawn_thread(THREAD_NAME, async move || serve(config, inbox).await);
            requests
        });
        let (caller, reply) = oneshot::channel();
        _ = requests.send(Box::new(|session| {
            Box::pin(async move {
                let result = async { work(session?).await }.await;
                let is_sound = result.is_ok();
                _ = caller.send(result);
                is_sound
            })
        }));
        Pending::later(async move {
            Ok(reply.await.map_err(|_| StoreError::failed("its thread has ended"))??)
        })
    }
}

async fn serve(config: Arc<Config>, mut inbox: mpsc::UnboundedReceiver<Request>) {
    let mut open = None;
    while let Some(request) = inbox.recv().await {
        let session = schema::reuse_or_connect(&config, open.take(), "usage").await;
        if request(session.as_ref().map_err(DbError::clone)).await {
            open = session.ok();
        }
    }
}

impl Book for PostgresBook {
    fn write(&self, batch: Arc<Batch>) -> Pending<Result<(), StoreError>> {
        self.run(|session| Box::pin(async move { write::write(session, &batch).await }))
    }

    fn limiters(&self) -> Pending<Result<Vec<String>, StoreError>> {
        self.run(|session| {
            Box::pin(async move {
                let rows = session
                    .query_alone("SELECT DISTINCT rule FROM weirgate.usage_days", &[])
                    .await?;
                rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
            })
        })
    }

    fn days(&self, limiter: &str) -> Pending<Result<Vec<Day>, StoreError>> {
        let sql = "SELECT day - date 'epoch' FROM weirgate.usage_days WHERE rule = $1 ORDER BY day";
        let limiter = stored_name(limiter).into_owned();
        self.run(move |session| {
            Box::pin(async move {
                let rows = session.query_alone(sql, &[(&limiter, Type::TEXT)]).await?;
                rows.iter().map(|row| rows::day(row, 0)).collect()
            })
        })
    }

    fn read(
        &self,
        limiter: &str,
        days: &[Day],
        clients: Clients,
    ) -> Pending<Result<Lines, StoreError>> {
        let (limiter, days) = (stored_name(limiter).into_owned(), days.to_vec());
        self.run(move |session| {
            Box::pin(async move { rows::read(session, &limiter, &days, clients).await })
        })
    }

    fn sync(&self) -> Pending<Result<(), StoreError>> {
        self.registry.upgrade().map_or(Pending::ready(Ok(())), |registry| registry.sync())
    }

    fn is_shared(&self) -> bool {
        true
    }
}

impl SharedBook for PostgresBook {
    fn counted(self: Arc<Self>, limiter: &str) -> Pending<Result<Vec<Key>, StoreError>> {
        let limiter = limiter.to_owned();
        self.run(|session| {
            Box::pin(async move { counters::calendar_keys(session, &limiter).await })
        })
    }
}
