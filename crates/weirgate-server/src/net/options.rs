//! The options of every socket.

use std::io;

use tokio::net::TcpStream;

pub fn set_options(stream: &TcpStream) -> io::Result<()> {
    // Left alone, the system takes megabytes that it cannot send yet. That costs memory, and a slow
    // reader looks stalled until much of it has gone. Sandboxes may not have the option.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(128 << 10);
    stream.set_nodelay(true)
}
