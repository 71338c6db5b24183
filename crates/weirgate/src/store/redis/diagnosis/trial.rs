//! A connection on which the script is tried, with counters that no client has.

use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use crate::algorithm::Operation;
use crate::store::redis::address::Address;
use crate::store::redis::call::Call;
use crate::store::redis::config::Config;
use crate::store::redis::connector::with_timeout;
use crate::store::redis::error::BoxError;
use crate::store::redis::job::Job;
use crate::store::redis::reply::{self, Outcome, UNEXPECTED_REPLY};
use crate::store::redis::resp::RespStream;
use crate::store::redis::slots::{self, Slots};
use crate::store::redis::{command, probe};

pub(super) struct Trial<'a> {
    pub config: &'a Config,
    /// Of our own counters.
    pub tag: String,
    stream: RespStream,
    has_struct: bool,
}

/// Whether a call's first job was admitted, or the server's error.
pub(super) type Admitted = Result<bool, String>;

impl<'a> Trial<'a> {
    /// `slots` are some that the server has.
    pub async fn open(
        config: &'a Config,
        address: &Address,
        slots: &Slots,
    ) -> Result<Self, BoxError> {
        let stream = config.connector.open(address, &config.connector.url.login, &|| ()).await?;
        let mut trial = Self { config, tag: slots::unused_tag(slots), stream, has_struct: false };
        let job = trial.job(Operation::Peek(1));
        trial.has_struct =
            with_timeout(trial.step_timeout(), probe::has_struct(&mut trial.stream, &job)).await?;
        Ok(trial)
    }

    pub fn job(&self, operation: Operation) -> Box<Job> {
        probe::job(self.config, &self.tag, &[probe::NAME], operation)
    }

    /// Long enough to say how far a server is that misses the deadline.
    fn step_timeout(&self) -> Duration {
        self.config.connector.step_timeout().max(Duration::from_secs(3))
    }

    pub async fn request_all(&mut self, commands: &[Cmd]) -> Result<Vec<Value>, BoxError> {
        with_timeout(self.step_timeout(), self.stream.request_all(commands)).await
    }

    pub async fn request(&mut self, command: Cmd) -> Result<Value, BoxError> {
        Ok(self.request_all(&[command]).await?.remove(0))
    }

    /// Sends the calls at once, each with the script's text.
    pub async fn run_all(
        &mut self,
        calls: impl IntoIterator<Item = Call>,
    ) -> Result<Vec<Admitted>, BoxError> {
        let mut calls = Vec::from_iter(calls);
        calls.iter_mut().for_each(|call| call.jobs[0].retries.send_script = true);
        self.send(calls).await
    }

    /// An error reply is an error here too.
    pub async fn run(&mut self, call: Call) -> Result<bool, BoxError> {
        Ok(self.run_all([call]).await?.remove(0)?)
    }

    /// Sends a job as a check is sent, by the script's digest. Also returns how long that took.
    pub async fn time(&mut self, job: Box<Job>) -> Result<(bool, Duration), BoxError> {
        let start = Instant::now();
        let is_admitted = self.send(vec![Call::of([job])]).await?.remove(0)?;
        Ok((is_admitted, start.elapsed()))
    }

    async fn send(&mut self, mut calls: Vec<Call>) -> Result<Vec<Admitted>, BoxError> {
        let write = |call| command::write(call, None, self.has_struct);
        let commands: Vec<Cmd> = calls.iter_mut().map(write).collect();
        let replies = self.request_all(&commands).await?;
        Ok(calls.iter_mut().zip(&replies).map(|(call, reply)| read(call, reply)).collect())
    }
}

fn read(call: &mut Call, reply: &Value) -> Admitted {
    let numbers = match Outcome::of(reply) {
        Outcome::Admitted(_) => return Ok(true),
        Outcome::Decided(numbers) => numbers,
        Outcome::Unrecorded(error, _) | Outcome::Rejected(error) => return Err(error),
    };
    let mut first = None;
    let read = reply::read(call, numbers, None, |_, result| {
        first.get_or_insert(!result.states.is_refusal());
    });
    read.and(first).ok_or_else(|| UNEXPECTED_REPLY.into())
}
