//! The access log's file. A thread of its own writes it, so a slow disk or pipe stalls nothing.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;
use weirgate_rules::config::LogTarget;

use super::log::await_last_lines;
use super::log_throttle::LogThrottle;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// After a write, lines gather for this long.
const PAUSE: Duration = Duration::from_millis(5);

pub struct AccessLog {
    target: LogTarget,
    queue: Mutex<Queue>,
    has_work: Condvar,
    /// Lines that found the queue full, or that could not be written.
    dropped: Counter,
    log: LogThrottle,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    should_reopen: bool,
    is_writing: bool,
}

impl AccessLog {
    pub fn start(target: LogTarget, dropped: Counter) -> Result<Arc<Self>> {
        let output = open(&target)?;
        let log = LogThrottle::once_a_minute();
        let this = Arc::new(Self {
            target,
            queue: Mutex::default(),
            has_work: Condvar::new(),
            dropped,
            log,
        });
        let writer = this.clone();
        std::thread::Builder::new()
            .name("weirgate-access".into())
            .spawn(move || writer.run(output))?;
        Ok(this)
    }

    /// `line` has its line end.
    pub fn write(&self, line: &[u8]) {
        let mut queue = self.queue.lock();
        if queue.lines.len() + line.len() <= MAX_QUEUED_BYTES {
            queue.lines.extend_from_slice(line);
            drop(queue);
            self.has_work.notify_one();
        } else {
            drop(queue);
            self.count_dropped(1, "it is written too slowly");
        }
    }

    /// For when the file has been renamed.
    pub fn reopen(&self) {
        self.queue.lock().should_reopen = true;
        self.has_work.notify_one();
    }

    pub fn finish(&self) {
        await_last_lines(|| {
            let queue = self.queue.lock();
            queue.is_writing || !queue.lines.is_empty()
        });
    }

    fn run(&self, mut output: Output) {
        let mut lines = Vec::new();
        loop {
            let mut queue = self.queue.lock();
            queue.is_writing = false;
            self.has_work
                .wait_while(&mut queue, |queue| queue.lines.is_empty() && !queue.should_reopen);
            queue.is_writing = true;
            std::mem::swap(&mut queue.lines, &mut lines);
            let should_reopen = std::mem::take(&mut queue.should_reopen);
            drop(queue);

            if should_reopen {
                match open(&self.target) {
                    Ok(new) => output = new,
                    Err(error) => tracing::error!("the old file stays open: {error:#}"),
                }
            }
            if let Err(error) = output.write_lines(&lines) {
                self.count_dropped(memchr::memchr_iter(b'\n', &lines).count(), error);
            }
            lines.clear();
            std::thread::sleep(PAUSE);
        }
    }

    fn count_dropped(&self, lines: usize, cause: impl ToString) {
        self.dropped.inc_by(lines as u64);
        if self.log.admit().is_some() {
            tracing::warn!(cause = cause.to_string(), "the access log is dropping lines");
        }
    }
}

struct Output {
    writer: Box<dyn Write + Send>,
    /// Whether a write that failed may have left half a line.
    is_torn: bool,
}

impl Output {
    fn write_lines(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.is_torn {
            self.writer.write_all(b"\n")?;
        }
        let result = self.writer.write_all(lines);
        self.is_torn = result.is_err();
        result
    }
}

fn open(target: &LogTarget) -> Result<Output> {
    let writer: Box<dyn Write + Send> = match target {
        LogTarget::StandardOutput => Box::new(io::stdout()),
        LogTarget::File(path) => {
            let mut options = File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o640);
            let file = options.create(true).append(true).open(path);
            Box::new(
                file.with_context(|| format!("cannot open the access log {}", path.display()))?,
            )
        }
    };
    Ok(Output { writer, is_torn: false })
}
