//! Responds with 503 to connections beyond the listener's limit.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use weirgate_rules::web::problem::Problem;

use super::discard::DiscardLimits;

/// How long the 503 waits for the request. Go's HTTP client treats a response that precedes its
/// request as an error, and a proxy lets a request pass when forward auth fails.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// The connections that are being rejected, oldest first.
pub(super) struct Overflow {
    response: Arc<[u8]>,
    /// Dropping a sender makes its task respond and close immediately.
    tasks: VecDeque<(JoinHandle<Option<()>>, oneshot::Sender<()>)>,
    capacity: usize,
    discard_limits: DiscardLimits,
}

impl Overflow {
    pub fn new(capacity: usize, discard_limits: DiscardLimits) -> Self {
        let problem = Problem::overloaded("too_many_connections", "too many connections are open");
        Self {
            response: problem.closing_message().into(),
            tasks: VecDeque::new(),
            capacity,
            discard_limits,
        }
    }

    /// Starts to reject `stream`. At capacity, first makes the oldest connection respond and close.
    pub async fn add(&mut self, stream: std::net::TcpStream) {
        self.tasks.retain(|(task, _)| !task.is_finished());
        if self.tasks.len() >= self.capacity
            && let Some((oldest, cancel)) = self.tasks.pop_front()
        {
            drop(cancel);
            _ = oldest.await;
        }
        let (cancel, cancelled) = oneshot::channel();
        let task =
            tokio::spawn(respond(stream, self.response.clone(), self.discard_limits, cancelled));
        self.tasks.push_back((task, cancel));
    }
}

async fn respond(
    stream: std::net::TcpStream,
    response: Arc<[u8]>,
    discard_limits: DiscardLimits,
    mut cancelled: oneshot::Receiver<()>,
) -> Option<()> {
    let stream = TcpStream::from_std(stream).ok()?;
    tokio::select! {
        _ = stream.readable() => {}
        () = sleep(REQUEST_TIMEOUT) => {}
        _ = &mut cancelled => {}
    }
    // The response fits into a new socket's send buffer, so there is no need to await readiness.
    let mut stream = stream.into_std().ok()?;
    stream.write_all(&response).ok()?;
    if !cancelled.is_terminated() {
        tokio::select! {
            () = discard_limits.linger(TcpStream::from_std(stream).ok()?) => {}
            _ = cancelled => {}
        }
    }
    Some(())
}
