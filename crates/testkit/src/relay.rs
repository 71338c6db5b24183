use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Passes connections on to a port, and makes the network as bad as a test needs.
pub struct Relay {
    pub port: u16,
    cut: Arc<AtomicBool>,
    stopped: Arc<AtomicBool>,
}

impl Relay {
    /// Each reply arrives `delay` late.
    pub fn to(target: u16, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let relay = Self { port, cut: Arc::default(), stopped: Arc::default() };
        let cut = relay.cut.clone();
        let stopped = relay.stopped.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !stopped.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                pass_on(&client, &server, Duration::ZERO, Arc::default());
                pass_on(&server, &client, delay, cut.clone());
            }
        });
        relay
    }

    /// Closes the connection in place of passing on the next reply.
    pub fn lose_next_reply(&self) {
        self.cut.store(true, SeqCst);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn pass_on(from: &TcpStream, to: &TcpStream, delay: Duration, cut: Arc<AtomicBool>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && !cut.swap(false, SeqCst)
            && sender.send((Instant::now() + delay, buffer[..len].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        _ = receiver.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        _ = to.shutdown(Shutdown::Both);
    });
}
