//! Writes log lines on a background thread, so that a slow disk or a full pipe blocks no request.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;

/// How long unwritten lines may delay the process's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A log's destination. Its methods run on the writer's thread.
pub trait Sink: Send + 'static {
    const THREAD_NAME: &str;
    /// Once the queue has this many bytes, further lines are dropped.
    const QUEUE_BYTES: usize;
    /// The pause after each write, during which lines gather into the next batch.
    const BATCH_INTERVAL: Duration = Duration::ZERO;

    fn output(&mut self) -> &mut dyn Write;

    fn reopen(&mut self) {}

    fn on_error(&mut self, _error: io::Error) {}

    /// Called when a write has succeeded and the queue is empty.
    fn on_caught_up(&mut self) {}
}

pub struct LogWriter {
    queue: Mutex<Queue>,
    queue_bytes: usize,
    has_work: Condvar,
    is_idle: Condvar,
    /// Counts the lines that found the queue full, or that could not be written.
    dropped: Counter,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    should_reopen: bool,
    is_writing: bool,
}

impl LogWriter {
    pub fn start<S: Sink>(sink: S, dropped: Counter) -> io::Result<Arc<Self>> {
        let writer = Arc::new(Self {
            queue: Mutex::default(),
            queue_bytes: S::QUEUE_BYTES,
            has_work: Condvar::new(),
            is_idle: Condvar::new(),
            dropped,
        });
        let shared = writer.clone();
        std::thread::Builder::new().name(S::THREAD_NAME.into()).spawn(move || shared.run(sink))?;
        Ok(writer)
    }

    /// Queues `line`, which ends with a newline. Returns `false` if the line was dropped.
    pub fn push(&self, line: &[u8]) -> bool {
        let mut queue = self.queue.lock();
        if queue.lines.len() >= self.queue_bytes {
            self.dropped.inc();
            return false;
        }
        queue.lines.extend_from_slice(line);
        drop(queue);
        self.has_work.notify_one();
        true
    }

    /// Has the sink reopened before the next write.
    pub fn reopen(&self) {
        self.queue.lock().should_reopen = true;
        self.has_work.notify_one();
    }

    /// Blocks until all queued lines are written, for at most [`FLUSH_TIMEOUT`].
    pub fn finish(&self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        self.is_idle.wait_while_for(&mut self.queue.lock(), is_busy, FLUSH_TIMEOUT);
    }

    fn run<S: Sink>(&self, mut sink: S) {
        let mut lines = Vec::new();
        // A failed write may leave half a line, which the next write must not continue.
        let mut is_torn = false;
        loop {
            if self.next_batch(&mut lines) {
                sink.reopen();
            }
            let line_end: &[u8] = if is_torn { b"\n" } else { b"" };
            let output = sink.output();
            let result = output.write_all(line_end).and_then(|()| output.write_all(&lines));
            is_torn = result.is_err();
            if let Err(error) = result {
                self.dropped.inc_by(memchr::memchr_iter(b'\n', &lines).count() as u64);
                sink.on_error(error);
            } else if self.queue.lock().lines.is_empty() {
                sink.on_caught_up();
            }
            self.queue.lock().is_writing = false;
            self.is_idle.notify_all();
            std::thread::sleep(S::BATCH_INTERVAL);
        }
    }

    /// Waits for work, and moves the queued lines into `lines`. Returns whether to reopen first.
    fn next_batch(&self, lines: &mut Vec<u8>) -> bool {
        lines.clear();
        let mut queue = self.queue.lock();
        self.has_work
            .wait_while(&mut queue, |queue| queue.lines.is_empty() && !queue.should_reopen);
        queue.is_writing = true;
        std::mem::swap(&mut queue.lines, lines);
        std::mem::take(&mut queue.should_reopen)
    }
}

/// For `tracing_subscriber`, which passes one whole line to each write.
impl Write for &LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
