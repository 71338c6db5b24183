//! A connection on which the script is tried, with counters that no client has.

use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use crate::algorithm::Operation;
use crate::store::redis::address::Address;
use crate::store::redis::call::Call;
use crate::store::redis::connector::within;
use crate::store::redis::fault::Fault;
use crate::store::redis::job::Job;
use crate::store::redis::reply::{self, NOT_OURS, Outcome};
use crate::store::redis::setup::Setup;
use crate::store::redis::slots::{self, Slots};
use crate::store::redis::wire::Wire;
use crate::store::redis::{command, probe};

pub(super) struct Trial<'a> {
    pub setup: &'a Setup,
    /// Of our own counters.
    pub tag: String,
    wire: Wire,
    has_struct: bool,
}

/// Whether a call's first job was admitted, or the server's error.
pub(super) type Admitted = Result<bool, String>;

impl<'a> Trial<'a> {
    /// `slots` are some that the server has.
    pub async fn open(setup: &'a Setup, address: &Address, slots: &Slots) -> Result<Self, Fault> {
        let wire = setup.connector.open(address, &setup.connector.url.login, &|| ()).await?;
        let mut trial = Self { setup, tag: slots::unused_tag(slots), wire, has_struct: false };
        let job = trial.job(Operation::Peek(1));
        trial.has_struct =
            within(trial.patience(), probe::has_struct(&mut trial.wire, &job)).await?;
        Ok(trial)
    }

    pub fn job(&self, operation: Operation) -> Box<Job> {
        probe::job(self.setup, &self.tag, &[probe::NAME], operation)
    }

    /// Long enough to say how far a server is that misses the deadline.
    fn patience(&self) -> Duration {
        self.setup.connector.patience().max(Duration::from_secs(3))
    }

    pub async fn ask_all(&mut self, commands: &[Cmd]) -> Result<Vec<Value>, Fault> {
        within(self.patience(), self.wire.ask_all(commands)).await
    }

    pub async fn ask(&mut self, command: Cmd) -> Result<Value, Fault> {
        Ok(self.ask_all(&[command]).await?.remove(0))
    }

    /// Sends the calls at once, each with the script's text.
    pub async fn run_all(
        &mut self,
        calls: impl IntoIterator<Item = Call>,
    ) -> Result<Vec<Admitted>, Fault> {
        let mut calls = Vec::from_iter(calls);
        calls.iter_mut().for_each(|call| call.jobs[0].retries.send_script = true);
        self.send(calls).await
    }

    /// An error reply is an error here too.
    pub async fn run(&mut self, call: Call) -> Result<bool, Fault> {
        Ok(self.run_all([call]).await?.remove(0)?)
    }

    /// Sends a job as a check is sent, by the script's digest. Also returns how long that took.
    pub async fn time(&mut self, job: Box<Job>) -> Result<(bool, Duration), Fault> {
        let start = Instant::now();
        let is_admitted = self.send(vec![Call::of([job])]).await?.remove(0)?;
        Ok((is_admitted, start.elapsed()))
    }

    async fn send(&mut self, mut calls: Vec<Call>) -> Result<Vec<Admitted>, Fault> {
        let write = |call| command::write(call, None, self.has_struct);
        let commands: Vec<Cmd> = calls.iter_mut().map(write).collect();
        let replies = self.ask_all(&commands).await?;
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
    read.and(first).ok_or_else(|| NOT_OURS.into())
}
