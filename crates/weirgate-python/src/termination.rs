//! Writes pending usage when the process is told to end.
//!
//! A pool of `multiprocessing` ends its workers with SIGTERM, and uvicorn raises that signal again once it has shut
//! down. Neither runs Python's exit handlers.

use std::io::Read;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use weirgate::fork::PerProcess;

use crate::unix;

/// How long a slow store may keep the process from ending.
const MAX_FLUSH: Duration = Duration::from_secs(2);
/// A server that handles the signal finishes its requests, and may end right after any of them.
const SHUTDOWN: Duration = Duration::from_secs(60);
const FLUSH_INTERVAL: Duration = Duration::from_millis(5);

/// Only a process that records usage needs this.
pub fn flush_on_sigterm() {
    static WATCHING: PerProcess<()> = PerProcess::new();
    WATCHING.get_or_init(|| {
        let watching = unix::watch_sigterm(|mut signals| {
            let watch = move || {
                while signals.read_exact(&mut [0]).is_ok() {
                    shut_down();
                }
            };
            std::thread::Builder::new().name("weirgate-exit".into()).spawn(watch).map(drop)
        });
        if let Err(cause) = watching {
            tracing::warn!(%cause, "SIGTERM may end this process before its last usage is written");
        }
    });
}

fn shut_down() {
    let (flushed, first_flush) = mpsc::channel();
    let flush = move || {
        let began = Instant::now();
        while began.elapsed() < SHUTDOWN {
            weirgate::flush().wait();
            _ = flushed.send(());
            std::thread::sleep(FLUSH_INTERVAL);
        }
    };
    _ = std::thread::Builder::new().name("weirgate-exit".into()).spawn(flush);
    _ = first_flush.recv_timeout(MAX_FLUSH);
    unix::end_unless_handled();
}
