//! One worker's idle connections to the upstream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weirgate::Clock;

/// An expired connection is never used, and is closed within this time.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// A connection that can be kept idle between requests.
pub trait Poolable: Send + 'static {
    fn is_usable(&mut self) -> bool;
}

pub struct Pool<C> {
    /// Connections with their expiry times, oldest first.
    idle: Mutex<VecDeque<(C, Duration)>>,
    max_idle: usize,
    idle_timeout: Duration,
    clock: Clock,
}

impl<C: Poolable> Pool<C> {
    pub fn start(max_idle: usize, idle_timeout: Duration) -> Arc<Self> {
        let clock = Clock::default();
        let pool = Arc::new(Self { idle: Mutex::default(), max_idle, idle_timeout, clock });
        let swept = pool.clone();
        // Unconstrained, since tokio's cooperative budget would make closed sockets look pending.
        tokio::spawn(tokio::task::unconstrained(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                swept.sweep();
            }
        }));
        pool
    }

    /// Takes the most recently used connection that is still open.
    pub fn take(&self) -> Option<C> {
        let now = self.clock.now();
        let mut idle = self.idle.lock();
        loop {
            let (mut connection, expiry) = idle.pop_back()?;
            if expiry > now && connection.is_usable() {
                return Some(connection);
            }
        }
    }

    pub fn put_back(&self, connection: C) {
        let expiry = self.clock.now() + self.idle_timeout;
        let mut idle = self.idle.lock();
        idle.push_back((connection, expiry));
        if idle.len() > self.max_idle {
            idle.pop_front();
        }
    }

    fn sweep(&self) {
        let now = self.clock.now();
        self.idle.lock().retain_mut(|(connection, expiry)| *expiry > now && connection.is_usable());
    }
}
