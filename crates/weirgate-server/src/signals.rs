//! Unix signals. Other systems have only Ctrl-C.

use std::io;
use std::sync::Arc;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;

pub struct Signals {
    #[cfg(unix)]
    stops: [Signal; 2],
}

#[cfg(unix)]
impl Signals {
    pub fn listen() -> io::Result<Self> {
        // With a handler installed, a write beyond the file size limit fails instead of killing the
        // process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self { stops: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?] })
    }

    pub async fn stop(&mut self) {
        let [interrupt, terminate] = &mut self.stops;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// Returns a `Notify` that fires on each SIGHUP.
    pub fn hangups(&self) -> io::Result<Arc<Notify>> {
        let mut hangup = signal(SignalKind::hangup())?;
        let notify = Arc::new(Notify::new());
        let sender = notify.clone();
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                sender.notify_one();
            }
        });
        Ok(notify)
    }

    /// Calls `reopen` on each SIGUSR1 and SIGHUP.
    pub fn on_rotation(&self, reopen: impl Fn() + Send + 'static) -> io::Result<()> {
        let mut user = signal(SignalKind::user_defined1())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Some(()) = user.recv() => reopen(),
                    Some(()) = hangup.recv() => reopen(),
                    else => return,
                }
            }
        });
        Ok(())
    }
}

#[cfg(not(unix))]
impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {})
    }

    pub async fn stop(&mut self) {
        _ = tokio::signal::ctrl_c().await;
    }

    pub fn hangups(&self) -> io::Result<Arc<Notify>> {
        Ok(Arc::default())
    }

    pub fn on_rotation(&self, _: impl Fn()) -> io::Result<()> {
        Ok(())
    }
}
