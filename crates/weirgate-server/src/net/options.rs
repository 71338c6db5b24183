//! The TCP options of client and upstream sockets.

use std::io;

use tokio::net::TcpStream;

pub fn set_options(stream: &TcpStream) -> io::Result<()> {
    // By default the kernel buffers megabytes of unsent data. That costs memory, and makes a slow
    // reader look stalled. Errors are ignored, since sandboxes may lack the option.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(128 << 10);
    stream.set_nodelay(true)
}
