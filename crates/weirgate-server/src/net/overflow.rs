//! Telling a connection that there is no room for it.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::discard::Allowance;
use crate::body::Problem;

/// To a proxy written in Go, an answer that comes before its request is a failure, and a failure
/// of forward auth lets the request pass. So the answer waits this long for the request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// The connections that are being told, the oldest first.
pub(super) struct Overflow {
    response: Arc<[u8]>,
    /// Dropping a sender makes its task answer and close at once.
    tasks: VecDeque<(JoinHandle<Option<()>>, oneshot::Sender<()>)>,
    capacity: usize,
    allowance: Allowance,
}

impl Overflow {
    pub fn new(capacity: usize, allowance: Allowance) -> Self {
        let problem = Problem::crowded("too_many_connections", "too many connections are open");
        Self {
            response: problem.closing_message().into(),
            tasks: VecDeque::new(),
            capacity,
            allowance,
        }
    }

    /// Every connection gets its answer. When there are too many, the oldest has had its time.
    pub async fn add(&mut self, stream: std::net::TcpStream) {
        self.tasks.retain(|(task, _)| !task.is_finished());
        if self.tasks.len() >= self.capacity
            && let Some((oldest, cancel)) = self.tasks.pop_front()
        {
            drop(cancel);
            _ = oldest.await;
        }
        let (cancel, cancelled) = oneshot::channel();
        let task = tokio::spawn(respond(stream, self.response.clone(), self.allowance, cancelled));
        self.tasks.push_back((task, cancel));
    }
}

async fn respond(
    stream: std::net::TcpStream,
    response: Arc<[u8]>,
    allowance: Allowance,
    mut cancelled: oneshot::Receiver<()>,
) -> Option<()> {
    let stream = TcpStream::from_std(stream).ok()?;
    tokio::select! {
        _ = stream.readable() => {}
        () = sleep(REQUEST_TIMEOUT) => {}
        _ = &mut cancelled => {}
    }
    // A new socket has room for this much, so there is no need to wait until it is known to.
    let mut stream = stream.into_std().ok()?;
    stream.write_all(&response).ok()?;
    if !cancelled.is_terminated() {
        tokio::select! {
            () = allowance.linger(TcpStream::from_std(stream).ok()?) => {}
            _ = cancelled => {}
        }
    }
    Some(())
}
