//! The access log's destination: a file, or standard output.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::metrics::counter::Counter;
use weirgate_rules::config::LogTarget;
use weirgate_rules::log_throttle::LogThrottle;

use super::log_writer::{LogWriter, Sink};

pub struct AccessLog {
    writer: Arc<LogWriter>,
    warnings: Arc<LogThrottle>,
}

impl AccessLog {
    pub fn start(target: LogTarget, dropped: Counter) -> Result<Arc<Self>> {
        let warnings = Arc::new(LogThrottle::once_a_minute());
        let sink = AccessSink { output: open(&target)?, target, warnings: warnings.clone() };
        Ok(Arc::new(Self { writer: LogWriter::start(sink, dropped)?, warnings }))
    }

    /// Queues `line`, which ends with a newline.
    pub fn write(&self, line: &[u8]) {
        if !self.writer.push(line) {
            warn_of_dropped_lines(&self.warnings, "its queue is full");
        }
    }

    /// Opens the file again, after log rotation has renamed it.
    pub fn reopen(&self) {
        self.writer.reopen();
    }

    pub fn finish(&self) {
        self.writer.finish();
    }
}

struct AccessSink {
    target: LogTarget,
    output: Box<dyn Write + Send>,
    warnings: Arc<LogThrottle>,
}

impl Sink for AccessSink {
    const THREAD_NAME: &str = "weirgate-access";
    const QUEUE_BYTES: usize = 4 << 20;
    const BATCH_INTERVAL: Duration = Duration::from_millis(5);

    fn output(&mut self) -> &mut dyn Write {
        &mut self.output
    }

    fn reopen(&mut self) {
        match open(&self.target) {
            Ok(output) => self.output = output,
            Err(error) => tracing::error!("the old file stays open: {error:#}"),
        }
    }

    fn on_error(&mut self, error: io::Error) {
        warn_of_dropped_lines(&self.warnings, error);
    }
}

fn warn_of_dropped_lines(warnings: &LogThrottle, cause: impl ToString) {
    if warnings.admit().is_some() {
        tracing::warn!(cause = cause.to_string(), "the access log is dropping lines");
    }
}

fn open(target: &LogTarget) -> Result<Box<dyn Write + Send>> {
    let LogTarget::File(path) = target else { return Ok(Box::new(io::stdout())) };
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o640);
    let file = options.create(true).append(true).open(path);
    Ok(Box::new(file.with_context(|| format!("cannot open the access log {}", path.display()))?))
}
