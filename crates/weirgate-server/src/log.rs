//! The log. A thread of its own writes it, so a standard error that nobody reads stalls nothing.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use weirgate_rules::config::LogFormat;
use weirgate_rules::text::count;

const MAX_QUEUED: usize = 1024;
/// How long the last lines may hold up the end of the process.
const MAX_FLUSH: Duration = Duration::from_secs(1);

pub(super) struct Log {
    queue: SyncSender<Vec<u8>>,
    unwritten: Gauge,
    /// Lines that found the queue full, or that standard error did not take.
    pub dropped: Counter,
}

impl Log {
    pub fn start(format: LogFormat) -> io::Result<Arc<Self>> {
        let (queue, lines) = sync_channel(MAX_QUEUED);
        let log =
            Arc::new(Self { queue, unwritten: Gauge::default(), dropped: Counter::default() });
        let writer = log.clone();
        std::thread::Builder::new().name("weirgate-log".into()).spawn(move || writer.run(lines))?;

        let builder = tracing_subscriber::fmt()
            .with_writer(log.clone())
            .with_target(false)
            .log_internal_errors(false);
        match format {
            LogFormat::Text => builder.init(),
            LogFormat::Json => builder.json().flatten_event(true).init(),
        }
        // The usual hook writes to standard error from the thread that panics.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        Ok(log)
    }

    pub fn finish(&self) {
        await_last_lines(|| self.unwritten.get() > 0);
    }

    fn run(&self, lines: Receiver<Vec<u8>>) {
        let mut reported = 0;
        for line in lines {
            let dropped = self.dropped.get();
            if io::stderr().write_all(&line).is_err() {
                self.dropped.inc();
            } else if dropped > reported && self.unwritten.get() == 1 {
                let lost = count(dropped - reported, "line");
                tracing::warn!("dropped {lost} of this log, which standard error did not take");
                reported = dropped;
            }
            self.unwritten.dec();
        }
    }
}

pub(super) fn await_last_lines(has_unwritten: impl Fn() -> bool) {
    let began = Instant::now();
    while has_unwritten() && began.elapsed() < MAX_FLUSH {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Each write is one whole line.
impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.unwritten.inc();
        if self.queue.try_send(line.to_vec()).is_err() {
            self.unwritten.dec();
            self.dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
