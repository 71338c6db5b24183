//! Redis as a [remote store](crate::store::remote): each call runs the Lua script once.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use redis::Value;
use tokio::time::Instant;

use super::command::{self, Encoding, Folds};
use super::config::Config;
use super::error::{self, ErrorKind, IS_CLUSTER};
use super::reply::{self, ScriptReply, UNEXPECTED_REPLY};
use super::resp::RespStream;
use super::{discovery, handshake};
use crate::store::remote::{
    Address, BoxError, Connected, Connection, Destination, ErrorInfo, Job, Outcome, Progress, Slots,
};

/// After a call across slots is rejected, calls declare their keys for this long.
const DECLARE_KEYS_FOR: Duration = Duration::from_secs(1);

pub(super) struct RedisConnection {
    config: Arc<Config>,
    address: Address,
    stream: RespStream,
    /// The requests that await a reply, oldest first.
    requests: VecDeque<Request>,
    has_struct: bool,
    ping_command: &'static str,
    declares_keys_until: Option<Instant>,
}

enum Request {
    Ping,
    Asking,
    Call(Folds),
}

impl Connection for RedisConnection {
    const NAME: &str = "Redis";

    const EAGER_PIPELINES: usize = 2;
    type Config = Config;
    type Reply = (Value, Folds);

    async fn connect(
        config: &Arc<Config>,
        address: &Address,
        slots: &Slots,
        progress: Progress<'_>,
    ) -> Result<Connected<Self>, BoxError> {
        let handshake::Handshake { stream, round_trip, has_struct, warning } =
            handshake::connect(config, address, slots, progress).await?;
        let connection = Self {
            config: config.clone(),
            address: address.clone(),
            stream,
            requests: VecDeque::new(),
            has_struct,
            // Providers that charge by the command do not count `PING`.
            ping_command: "PING",
            declares_keys_until: None,
        };
        Ok(Connected { connection, round_trip, warning })
    }

    fn is_sharded(&self) -> bool {
        let config = &self.config;
        let mixes_slots =
            config.is_cluster() && config.across_slots && self.declares_keys_until.is_none();
        config.is_sharded() && !mixes_slots
    }

    fn send(&mut self, jobs: &[Box<Job>]) {
        if jobs[0].retry.is_detour {
            self.stream.queue(&redis::cmd("ASKING"));
            self.requests.push_back(Request::Asking);
        }
        let encoding = Encoding {
            time: self.config.injected_time(),
            has_struct: self.has_struct,
            with_script: jobs.iter().any(|job| job.retry.with_script),
            hides_keys: is_across_slots(jobs),
        };
        let (command, folds) = command::encode(jobs, encoding);
        self.stream.queue(&command);
        self.requests.push_back(Request::Call(folds));
    }

    fn ping(&mut self) {
        self.stream.queue(&redis::cmd(self.ping_command));
        self.requests.push_back(Request::Ping);
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_flush(cx)
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Self::Reply>, BoxError>> {
        // Here, since `is_sharded` may run on a thread whose runtime has another clock.
        self.declares_keys_until.take_if(|until| *until <= Instant::now());
        let reply = ready!(self.stream.poll_reply(cx))?;
        Poll::Ready(match (self.requests.pop_front(), reply) {
            (Some(Request::Call(folds)), reply) => Ok(Some((reply, folds))),
            // Any user who may run the script may run `TIME`, so the server's ACL log stays quiet.
            (Some(Request::Ping), Value::ServerError(error)) if error.code() == "NOPERM" => {
                self.ping_command = "TIME";
                Ok(None)
            }
            (Some(Request::Ping | Request::Asking), _) => Ok(None),
            (None, _) => Err("the server sent a reply without a request".into()),
        })
    }

    fn decode(&mut self, (reply, folds): Self::Reply, jobs: &mut [Box<Job>]) -> Outcome {
        let deny_cache = self.config.deny_cache.as_deref();
        let outcome = match ScriptReply::of(&reply) {
            ScriptReply::Decided(numbers) => {
                reply::decode(numbers, &folds, jobs, deny_cache).map(|()| Outcome::Applied)
            }
            ScriptReply::Admitted(value) => reply::numbers_of(&jobs[0], value)
                .and_then(|numbers| reply::decode(&numbers, &folds, jobs, deny_cache))
                .map(|()| Outcome::Applied),
            ScriptReply::WriteFailed(cause, numbers)
                if ErrorKind::of(&cause) == ErrorKind::Full =>
            {
                reply::decode(numbers, &folds, jobs, None).map(|()| Outcome::Full(cause))
            }
            // Earlier writes of the call may have succeeded, so it must not be sent again.
            ScriptReply::WriteFailed(cause, _) => Some(failed(cause)),
            ScriptReply::Rejected(cause) => Some(self.rejected(cause, jobs)),
        };
        outcome.unwrap_or_else(|| failed(UNEXPECTED_REPLY.into()))
    }

    fn describe(config: &Config, cause: &str) -> ErrorInfo {
        ErrorInfo {
            message: config.connector.url.redact(cause),
            fix: error::likely_fix(cause),
            is_full: ErrorKind::of(cause) == ErrorKind::Full,
            is_misconfiguration: error::is_misconfiguration(cause),
        }
    }
}

impl RedisConnection {
    /// Interprets an error reply, and prepares the jobs if they are to be sent again.
    fn rejected(&mut self, cause: String, jobs: &mut [Box<Job>]) -> Outcome {
        let kind = ErrorKind::of(&cause);
        if kind == ErrorKind::CrossSlot {
            self.config.found_hidden_shards();
        }
        let to = match kind {
            ErrorKind::NoScript => Destination::SameServer,
            _ if is_across_slots(jobs) && error::is_rejection(&cause) => {
                tracing::debug!(
                    error = cause,
                    "a call across slots was rejected, so its keys are declared"
                );
                self.declares_keys_until = Some(Instant::now() + DECLARE_KEYS_FOR);
                Destination::SameServer
            }
            ErrorKind::Moved | ErrorKind::Ask if !self.config.is_cluster() => {
                return failed(IS_CLUSTER.into());
            }
            ErrorKind::Moved | ErrorKind::Ask => {
                match discovery::redirection(&cause, &self.address) {
                    Some(address) if kind == ErrorKind::Moved => Destination::NewOwner(address),
                    Some(address) => Destination::Detour(address),
                    None => return failed(cause),
                }
            }
            ErrorKind::TryAgain | ErrorKind::CrossSlot if jobs.len() > 1 => Destination::Owner,
            ErrorKind::TryAgain | ErrorKind::CrossSlot => return Outcome::Scattered,
            ErrorKind::Demoted | ErrorKind::Full | ErrorKind::Other => return failed(cause),
        };
        for retry in jobs.iter_mut().map(|job| &mut job.retry) {
            retry.with_script = kind == ErrorKind::NoScript;
            retry.is_detour = kind == ErrorKind::Ask || (retry.with_script && retry.is_detour);
            retry.alone |=
                matches!(kind, ErrorKind::Ask | ErrorKind::TryAgain | ErrorKind::CrossSlot);
        }
        Outcome::Resend { cause, to }
    }
}

fn is_across_slots(jobs: &[Box<Job>]) -> bool {
    jobs.iter().any(|job| job.slot != jobs[0].slot)
}

fn failed(cause: String) -> Outcome {
    let is_unapplied = error::precedes_writes(&cause);
    Outcome::Failed { is_demoted: ErrorKind::of(&cause) == ErrorKind::Demoted, is_unapplied, cause }
}
