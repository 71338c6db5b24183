//! A connection that runs the script on throwaway counters.

use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use crate::algorithm::Operation;
use crate::store::redis::command::{self, Encoding, Folds};
use crate::store::redis::config::Config;
use crate::store::redis::connector::with_timeout;
use crate::store::redis::probe;
use crate::store::redis::reply::{self, ScriptReply, UNEXPECTED_REPLY};
use crate::store::redis::resp::RespStream;
use crate::store::redis::slots;
use crate::store::remote::{Address, BoxError, Job, Slots};

pub(super) struct TestConnection<'a> {
    pub config: &'a Config,
    /// The hash tag of the throwaway counters.
    pub tag: String,
    stream: RespStream,
    has_struct: bool,
}

/// The jobs that share one run of the script.
pub(super) type Call = Vec<Box<Job>>;

/// Whether a call's first job was admitted, or the server's error.
pub(super) type Admitted = Result<bool, String>;

impl<'a> TestConnection<'a> {
    /// Connects to the server that owns `slots`.
    pub async fn open(
        config: &'a Config,
        address: &Address,
        slots: &Slots,
    ) -> Result<Self, BoxError> {
        let stream = config.connector.open(address, &config.connector.url.login, &|| ()).await?;
        let mut connection =
            Self { config, tag: slots::unused_tag(slots), stream, has_struct: false };
        let job = connection.job(Operation::Peek(1));
        connection.has_struct = with_timeout(
            connection.step_timeout(),
            probe::has_struct(&mut connection.stream, &job),
        )
        .await?;
        Ok(connection)
    }

    pub fn job(&self, operation: Operation) -> Box<Job> {
        probe::job(self.config, &self.tag, &[probe::NAME], operation)
    }

    /// Long enough to measure the round trip of a server that misses the store's timeout.
    fn step_timeout(&self) -> Duration {
        self.config.connector.step_timeout().max(Duration::from_secs(3))
    }

    pub async fn request_all(&mut self, commands: &[Cmd]) -> Result<Vec<Value>, BoxError> {
        with_timeout(self.step_timeout(), self.stream.request_all(commands)).await
    }

    pub async fn request(&mut self, command: Cmd) -> Result<Value, BoxError> {
        Ok(self.request_all(&[command]).await?.remove(0))
    }

    /// Sends the calls together, each with the script's text.
    pub async fn run_all(
        &mut self,
        calls: impl IntoIterator<Item = Call>,
    ) -> Result<Vec<Admitted>, BoxError> {
        let encoding = Encoding { with_script: true, ..Encoding::default() };
        self.send(calls.into_iter().collect(), encoding).await
    }

    /// Returns whether the operation was admitted. An error reply becomes an error.
    pub async fn run(&mut self, operation: Operation) -> Result<bool, BoxError> {
        Ok(self.run_all([vec![self.job(operation)]]).await?.remove(0)?)
    }

    /// Sends a peek that does not declare its key.
    pub async fn run_across_slots(&mut self) -> Result<Admitted, BoxError> {
        let encoding = Encoding { with_script: true, hides_keys: true, ..Encoding::default() };
        Ok(self.send(vec![vec![self.job(Operation::Peek(1))]], encoding).await?.remove(0))
    }

    /// Sends the operation as a check is sent, by the script's digest, and measures the round trip.
    pub async fn time(&mut self, operation: Operation) -> Result<(bool, Duration), BoxError> {
        let calls = vec![vec![self.job(operation)]];
        let start = Instant::now();
        let is_admitted = self.send(calls, Encoding::default()).await?.remove(0)?;
        Ok((is_admitted, start.elapsed()))
    }

    async fn send(
        &mut self,
        calls: Vec<Call>,
        encoding: Encoding,
    ) -> Result<Vec<Admitted>, BoxError> {
        let encoding = Encoding { has_struct: self.has_struct, ..encoding };
        let (commands, folds): (Vec<Cmd>, Vec<Folds>) =
            calls.iter().map(|call| command::encode(call, encoding)).unzip();
        let replies = self.request_all(&commands).await?;
        let replies = calls.into_iter().zip(&folds).zip(&replies);
        Ok(replies.map(|((call, folds), reply)| decode(call, folds, reply)).collect())
    }
}

fn decode(mut call: Call, folds: &Folds, reply: &Value) -> Admitted {
    let numbers = match ScriptReply::of(reply) {
        ScriptReply::Admitted(_) => return Ok(true),
        ScriptReply::Decided(numbers) => numbers,
        ScriptReply::WriteFailed(error, _) | ScriptReply::Rejected(error) => return Err(error),
    };
    reply::decode(numbers, folds, &mut call, None).ok_or(UNEXPECTED_REPLY)?;
    Ok(!call[0].states.is_refusal())
}
