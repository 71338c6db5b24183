//! An open connection, and the forms that a transaction takes on it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::try_join3;
use parking_lot::Mutex;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage, SimpleQueryRow};

use super::config::Config;
use super::error::DbError;
use crate::store::remote::Task;

pub(super) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// Dropping it closes the connection, which rolls back an open transaction.
pub(super) struct Session {
    pub config: Arc<Config>,
    /// The fastest exchange so far. A pooler's first reply can take far longer than the rest.
    round_trip: Mutex<Option<Duration>>,
    client: Client,
    task: Task,
    /// Why the connection has ended. The driver tells its callers only that it has.
    end: Arc<OnceLock<DbError>>,
}

impl Session {
    pub async fn log_in(config: &Arc<Config>) -> Result<Self, DbError> {
        let mut driver = config.url.driver.clone();
        // A host that is silent must leave time to try the next one.
        driver.connect_timeout(config.long_timeout() / 2);
        let limit = config.long_timeout() * config.url.addresses.len() as u32;
        let (client, connection) = within(limit, driver.connect(config.tls.clone())).await?;
        let end = Arc::new(OnceLock::new());
        let ended = end.clone();
        let task = Task::spawn(async move {
            if let Err(error) = connection.await {
                _ = ended.set(error.into());
            }
        });
        Ok(Self { config: config.clone(), round_trip: None.into(), client, task, end })
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip.lock().unwrap_or_default()
    }

    /// Says goodbye to the server.
    pub async fn close(self) {
        let Self { client, mut task, config, .. } = self;
        drop(client);
        _ = tokio::time::timeout(config.timeout, &mut task.0).await;
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// The SQL that starts a transaction, for a client that waits `timeout` for each reply.
    ///
    /// The server ends a transaction that this process leaves open, as when it is paused, before others
    /// give up on the locks. It also ends a statement that this process has given up on.
    pub fn begin_sql(&self, timeout: Duration) -> String {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {}; SET LOCAL lock_timeout = 0; \
             SET LOCAL idle_in_transaction_session_timeout = {};",
            (2 * timeout).as_millis(),
            (timeout / 2).max(self.round_trip() * 3 / 2).as_millis() + 1,
        )
    }

    /// Runs statements that have no parameters, in one round trip and without a timeout.
    pub async fn exchange(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, DbError> {
        let start = Instant::now();
        let messages = self.client.simple_query(sql).await.map_err(|error| self.explain(error))?;
        let (time, mut fastest) = (start.elapsed(), self.round_trip.lock());
        *fastest = Some(fastest.unwrap_or(time).min(time));
        let row =
            |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    /// Like [`exchange`](Self::exchange), with a timeout.
    pub async fn run(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, DbError> {
        within(self.config.long_timeout(), self.exchange(sql)).await
    }

    /// Starts a transaction, and waits until no other holds the lock of this name.
    pub async fn begin(&self, lock: &str) -> Result<(), DbError> {
        let begin = self.begin_sql(self.config.long_timeout());
        let lock = self.config.lock(lock.as_bytes());
        self.run(&format!("{begin} SELECT pg_advisory_xact_lock('{lock}')")).await.map(drop)
    }

    pub async fn commit(&self) -> Result<(), DbError> {
        self.run("COMMIT").await.map(drop)
    }

    /// Runs one statement, in the open transaction if there is one.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, DbError> {
        let sql = self.config.in_schema(sql);
        let rows = async {
            self.client.query_typed(&sql, parameters).await.map_err(|error| self.explain(error))
        };
        within(self.config.long_timeout(), rows).await
    }

    /// Runs one statement as a transaction of its own, in one round trip. It must read, or delete rows that
    /// are of no use, since its commit does not wait for the disk.
    pub async fn query_alone(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, DbError> {
        let begin =
            self.begin_sql(self.config.long_timeout()) + "SET LOCAL synchronous_commit = off";
        Ok(try_join3(self.run(&begin), self.query(sql, parameters), self.commit()).await?.1)
    }

    fn explain(&self, error: tokio_postgres::Error) -> DbError {
        self.end.get().filter(|_| error.is_closed()).cloned().unwrap_or_else(|| error.into())
    }
}

async fn within<T, E: Into<DbError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, DbError> {
    tokio::time::timeout(limit, work)
        .await
        .map_err(|_| DbError::timeout(limit))?
        .map_err(Into::into)
}
