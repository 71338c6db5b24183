//! The process's log, which goes to standard error.

use std::io::{self, Write};
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use weirgate_rules::config::LogFormat;
use weirgate_rules::text::count;

use super::log_writer::{LogWriter, Sink};

pub(super) struct Log {
    writer: Arc<LogWriter>,
    /// Counts the lines that standard error did not take.
    pub dropped: Counter,
}

impl Log {
    /// Installs the global `tracing` subscriber and the panic hook.
    pub fn start(format: LogFormat) -> io::Result<Self> {
        let dropped = Counter::default();
        let sink = StderrSink { stderr: io::stderr(), dropped: dropped.clone(), reported: 0 };
        let writer = LogWriter::start(sink, dropped.clone())?;

        let builder = tracing_subscriber::fmt()
            .with_writer(writer.clone())
            .with_target(false)
            .log_internal_errors(false);
        match format {
            LogFormat::Text => builder.init(),
            LogFormat::Json => builder.json().flatten_event(true).init(),
        }
        // The default hook writes to standard error directly, and so could block a worker.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        Ok(Self { writer, dropped })
    }

    pub fn finish(&self) {
        self.writer.finish();
    }
}

struct StderrSink {
    stderr: io::Stderr,
    dropped: Counter,
    /// How many of the dropped lines a warning has covered.
    reported: u64,
}

impl Sink for StderrSink {
    const THREAD_NAME: &str = "weirgate-log";
    const QUEUE_BYTES: usize = 128 << 10;

    fn output(&mut self) -> &mut dyn Write {
        &mut self.stderr
    }

    /// An earlier warning about dropped lines would itself be dropped.
    fn on_caught_up(&mut self) {
        let dropped = self.dropped.get();
        if dropped > self.reported {
            let lost = count(dropped - self.reported, "line");
            tracing::warn!("dropped {lost} of this log, which standard error did not take");
            self.reported = dropped;
        }
    }
}
