//! What a remote store has to implement.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::address::Address;
use super::job::Job;
use super::layout::Slots;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Called after each step of a handshake. That restarts the timeout of the jobs that wait.
pub(crate) type Progress<'a> = &'a (dyn Fn() + Sync);

/// An open connection to one server, which replies to requests in their order.
///
/// No method may block, and none may retry a request. `is_sharded`, `send` and `poll_flush` can run on
/// a caller's thread, outside any runtime.
pub(crate) trait Connection: Sized + Send + 'static {
    /// The kind of server, for the log.
    const NAME: &str;

    /// This many pipelines go to a nearby server at once, however small. Later jobs wait, and then share a
    /// call.
    const EAGER_PIPELINES: usize;
    /// What all connections of one store share, such as the login.
    type Config: Send + Sync;

    /// The reply to a call, before it is decoded.
    type Reply;

    /// Makes one attempt to connect to the server that owns `slots`. Each step needs a timeout.
    fn connect(
        config: &Arc<Self::Config>,
        address: &Address,
        slots: &Slots,
        progress: Progress<'_>,
    ) -> impl Future<Output = Result<Connected<Self>, BoxError>> + Send;

    /// Whether all counters of a call must belong to one key.
    fn is_sharded(&self) -> bool;

    /// Buffers one call, which applies the jobs in their order, each one atomically.
    fn send(&mut self, jobs: &[Box<Job>]);

    /// Buffers a request that only tests the connection.
    fn ping(&mut self);

    /// Writes the buffered requests.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// The next reply, or `None` for a reply that belongs to no call, such as a ping's. An error
    /// closes the connection.
    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Self::Reply>, BoxError>>;

    /// How many of the calls that await a reply, from the oldest on, may be applied even if the connection is
    /// dropped now.
    fn calls_in_doubt(&self) -> usize {
        usize::MAX
    }

    /// Sets the [`states`](Job::states) of the call's jobs, and records their counters in the
    /// [deny cache](super::DenyCache::record).
    fn decode(&mut self, reply: Self::Reply, jobs: &mut [Box<Job>]) -> Outcome;

    /// Classifies an error from the server or the network.
    fn describe(config: &Self::Config, cause: &str) -> ErrorInfo;
}

pub(crate) struct Connected<C> {
    pub connection: C,
    pub round_trip: Duration,
    /// An error that will fail some calls, although the connection is usable.
    pub warning: Option<String>,
}

/// What a server did with a call.
pub(crate) enum Outcome {
    /// Every job has its states.
    Applied,
    /// Every job has its states, but the server had no room to write them.
    Full(String),
    /// The server applied nothing, and the jobs may be sent again. If in doubt, use `Failed`.
    Resend { cause: String, to: Destination },
    /// The server applied nothing, since the one job's counters are on several servers.
    Scattered,
    /// The jobs fail, and are never sent again.
    Failed {
        cause: String,
        /// Whether the server is known to have applied nothing.
        is_unapplied: bool,
        /// Whether the server has become a replica, so that its name may now lead to another.
        is_demoted: bool,
    },
}

/// Where to resend the jobs of a call.
pub(crate) enum Destination {
    SameServer,
    /// The server that the layout names.
    Owner,
    /// This server, which takes the slot's later jobs too.
    NewOwner(Address),
    /// This server, for these jobs only.
    Detour(Address),
}

/// An error, as the operator should see it.
pub(crate) struct ErrorInfo {
    /// The cause, without passwords.
    pub message: String,
    pub fix: Option<&'static str>,
    pub is_full: bool,
    /// Whether the error will last until the operator changes something.
    pub is_misconfiguration: bool,
}
