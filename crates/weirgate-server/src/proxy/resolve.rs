//! Resolves the upstream's host name.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

type SharedLookup = SetOnce<Result<Vec<SocketAddr>, String>>;
type LookupFn = Arc<dyn Fn() -> io::Result<Vec<SocketAddr>> + Send + Sync>;

/// A DNS lookup blocks a thread, takes a descriptor and cannot be cancelled, so concurrent callers
/// share one lookup.
pub enum Resolver {
    Address(SocketAddr),
    Name { look_up: LookupFn, latest: Mutex<Option<Arc<SharedLookup>>> },
}

impl Resolver {
    pub fn new(host: &str, port: u16) -> Self {
        if let Ok(address) = host.parse() {
            return Self::Address(SocketAddr::new(address, port));
        }
        let name = (host.to_owned(), port);
        Self::with(Arc::new(move || Ok(name.to_socket_addrs()?.collect())))
    }

    fn with(look_up: LookupFn) -> Self {
        Self::Name { look_up, latest: Mutex::default() }
    }

    pub async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let lookup = match self {
            Self::Address(address) => return Ok(vec![*address]),
            Self::Name { look_up, latest } => {
                let mut latest = latest.lock();
                latest.take_if(|lookup| lookup.initialized());
                latest.get_or_insert_with(|| start(look_up.clone())).clone()
            }
        };
        lookup.wait().await.clone().map_err(io::Error::other)
    }
}

fn start(look_up: LookupFn) -> Arc<SharedLookup> {
    let lookup = Arc::new(SharedLookup::new());
    let result = lookup.clone();
    tokio::task::spawn_blocking(move || {
        _ = result.set(look_up().map_err(|error| error.to_string()));
    });
    lookup
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_slow_lookup_is_shared_and_does_not_block() {
        let (sender, receiver) = mpsc::channel();
        let receiver = Mutex::new(receiver);
        let resolver = Resolver::with(Arc::new(move || Ok(vec![receiver.lock().recv().unwrap()])));
        let [first, second] = [1, 2].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));

        let mut waiting: Vec<_> = (0..1000).map(|_| Box::pin(resolver.addresses())).collect();
        assert!(waiting.iter_mut().all(|lookup| lookup.now_or_never().is_none()));
        sender.send(first).unwrap();
        sender.send(second).unwrap();
        for lookup in waiting {
            assert_eq!(lookup.await.unwrap(), [first]);
        }
        assert_eq!(resolver.addresses().await.unwrap(), [second], "a response is not kept");
    }
}
