//! Any first bytes on a connection are a header of the PROXY protocol or none, and no byte after one is lost.

#![no_main]

use std::net::TcpListener;
use std::sync::LazyLock;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use weirgate_server::proxy_protocol::{self, Preamble};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_io().build().unwrap());
static LISTENER: LazyLock<TcpListener> =
    LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// Also returns what is left for HTTP.
async fn open(bytes: &[u8]) -> (Option<Preamble>, Vec<u8>) {
    let mut client = TcpStream::connect(LISTENER.local_addr().unwrap()).await.unwrap();
    let (server, _) = LISTENER.accept().unwrap();
    server.set_nonblocking(true).unwrap();
    let mut server = TcpStream::from_std(server).unwrap();
    // Or closed connections would use up the ports.
    server.set_zero_linger().unwrap();
    client.write_all(bytes).await.unwrap();
    client.shutdown().await.unwrap();
    let preamble = proxy_protocol::read(&mut server).await;
    let mut rest = Vec::new();
    server.read_to_end(&mut rest).await.unwrap();
    (preamble, rest)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    RUNTIME.block_on(async {
    for start in [b"PROXY ", &b"PROXY TCP6 "[..], SIGNATURE] {
        let (preamble, rest) = open(&[start, bytes].concat()).await;
        assert!(!matches!(preamble, Some(Preamble::Header(_))) || bytes.ends_with(&rest));
    }
    let (preamble, rest) = open(&[b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n", bytes].concat()).await;
    assert!(
        matches!(preamble, Some(Preamble::Header(Some(client))) if client.to_string() == "192.0.2.1")
    );
    assert_eq!(rest, bytes);
})
});
