//! Looking up the upstream's name.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

type Answer = SetOnce<Result<Vec<SocketAddr>, String>>;
type LookUp = Arc<dyn Fn() -> io::Result<Vec<SocketAddr>> + Send + Sync>;

/// A look-up blocks a thread and takes a descriptor, and nothing can cancel it. So all who need the
/// name while one is under way share it.
pub enum Resolver {
    Address(SocketAddr),
    Name { look_up: LookUp, latest: Mutex<Option<Arc<Answer>>> },
}

impl Resolver {
    pub fn new(host: &str, port: u16) -> Self {
        if let Ok(address) = host.parse() {
            return Self::Address(SocketAddr::new(address, port));
        }
        let name = (host.to_owned(), port);
        Self::with(Arc::new(move || Ok(name.to_socket_addrs()?.collect())))
    }

    fn with(look_up: LookUp) -> Self {
        Self::Name { look_up, latest: Mutex::default() }
    }

    pub async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let answer = match self {
            Self::Address(address) => return Ok(vec![*address]),
            Self::Name { look_up, latest } => {
                let mut latest = latest.lock();
                latest.take_if(|answer| answer.initialized());
                latest.get_or_insert_with(|| start(look_up.clone())).clone()
            }
        };
        answer.wait().await.clone().map_err(io::Error::other)
    }
}

fn start(look_up: LookUp) -> Arc<Answer> {
    let answer = Arc::new(Answer::new());
    let slot = answer.clone();
    tokio::task::spawn_blocking(move || _ = slot.set(look_up().map_err(|error| error.to_string())));
    answer
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_look_up_that_hangs_is_shared_and_blocks_nobody() {
        let (answers, asked) = mpsc::channel();
        let asked = Mutex::new(asked);
        let resolver = Resolver::with(Arc::new(move || Ok(vec![asked.lock().recv().unwrap()])));
        let [first, second] = [1, 2].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));

        let mut waiting: Vec<_> = (0..1000).map(|_| Box::pin(resolver.addresses())).collect();
        assert!(waiting.iter_mut().all(|lookup| lookup.now_or_never().is_none()));
        answers.send(first).unwrap();
        answers.send(second).unwrap();
        for lookup in waiting {
            assert_eq!(lookup.await.unwrap(), [first]);
        }
        assert_eq!(resolver.addresses().await.unwrap(), [second], "an answer is not kept");
    }
}
