//! Hands the library's log to `logging`.
//!
//! A store's thread must never wait for the GIL, so its lines go to a queue. A thread that starts with the
//! first line takes them from there.

use std::io;
use std::sync::{Mutex, Once};
use std::thread::Thread;

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use weirgate::fork::PerProcess;

use crate::sync::lock;

/// Further lines are dropped until these have been logged.
const MAX_QUEUED: usize = 1000;

#[derive(Default)]
struct Queue {
    lines: Mutex<Vec<(Level, String)>>,
    /// Held while lines are logged. It is true once Python has begun to exit.
    is_closed: Mutex<bool>,
}

fn queue() -> &'static Queue {
    static QUEUE: PerProcess<Queue> = PerProcess::new();
    QUEUE.get_or_init(Queue::default)
}

/// The command has a log of its own, so importing the package does not do this.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let format =
            tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
        let ours = Targets::new().with_target("weirgate", Level::INFO);
        _ = tracing_subscriber::registry().with(format.with_writer(Lines)).with(ours).try_init();
    });
}

/// Logs the lines that wait. Python must not exit while another thread does that, so `close` ends it.
#[pyfunction]
pub fn emit_logs(py: Python<'_>, close: bool) -> PyResult<()> {
    let Ok(mut is_closed) = queue().is_closed.lock_py_attached(py) else { return Ok(()) };
    let lines = std::mem::take(&mut *lock(&queue().lines));
    if *is_closed {
        return Ok(());
    }
    *is_closed = close;
    for (level, line) in lines {
        let method = match level {
            Level::ERROR => "error",
            Level::WARN => "warning",
            _ => "info",
        };
        let logger = py.import("logging")?.call_method1("getLogger", ("weirgate",))?;
        logger.call_method1(method, ("%s", line))?;
    }
    Ok(())
}

struct Lines;

/// The formatter writes each line in one piece.
struct Line(Level);

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line(Level::INFO)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        Line(*event.level())
    }
}

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        static EMITTER: PerProcess<Option<Thread>> = PerProcess::new();
        let mut lines = lock(&queue().lines);
        if lines.len() < MAX_QUEUED {
            lines.push((self.0, String::from_utf8_lossy(bytes).trim().into()));
        }
        drop(lines);
        EMITTER.get_or_init(start_emitter).iter().for_each(Thread::unpark);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start_emitter() -> Option<Thread> {
    let emit = || {
        while !*lock(&queue().is_closed) {
            Python::try_attach(|py| {
                emit_logs(py, false).map_err(|error| error.write_unraisable(py, None))
            });
            std::thread::park();
        }
    };
    Some(std::thread::Builder::new().name("weirgate-log".into()).spawn(emit).ok()?.thread().clone())
}
