//! The PROXY protocol, by which a load balancer names the client at the start of a connection.

use std::net::IpAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// This many bytes are enough to tell a PROXY header from an HTTP request.
pub(super) const SIGNATURE_LEN: usize = 6;

/// Whether a listener expects a PROXY header from a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProxyProtocol {
    /// The listener does not support the protocol.
    Never,
    Off,
    Untrusted,
    /// The header is never optional, or a client could send its own through a proxy that sends
    /// none.
    Required,
}

pub enum Preamble {
    /// The client's address, or `None` for the proxy's own connection, such as a health check.
    Header(Option<IpAddr>),
    NoHeader,
}

pub(super) fn starts_header(bytes: &[u8; SIGNATURE_LEN]) -> bool {
    matches!(bytes, b"PROXY " | b"\r\n\r\n\0\r")
}

/// Reads the header and nothing beyond it. Returns `None` if the connection ends first.
pub async fn read(stream: &mut TcpStream) -> Option<Preamble> {
    let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
    let mut bytes = Vec::new();
    loop {
        let taken = bytes.len();
        bytes.resize(taken + 256, 0);
        let seen = stream.peek(&mut bytes[taken..]).await.ok().filter(|&seen| seen > 0)?;
        bytes.truncate(taken + seen);
        let (client, end) = match ProxyHeader::parse(&bytes, config) {
            Ok((header, end)) => (Some(header.proxied_address().map(|it| it.source.ip())), end),
            Err(Error::BufferTooShort) => (None, bytes.len()),
            Err(_) => return Some(Preamble::NoHeader),
        };
        stream.read_exact(bytes.get_mut(taken..end)?).await.ok()?;
        if let Some(client) = client {
            return Some(Preamble::Header(client));
        }
    }
}

impl ProxyProtocol {
    /// Explains why the header from `peer` is refused, and how to fix the set-up.
    pub(super) fn unexpected_header_message(self, peer: IpAddr) -> String {
        let fix = match self {
            Self::Never => "this listener does not take one".into(),
            Self::Off => format!(
                "if that is your load balancer, start weirgate with --proxy-protocol --trusted-proxy {peer}"
            ),
            Self::Untrusted => format!("if that is your load balancer, add --trusted-proxy {peer}"),
            Self::Required => "its load balancer has sent one already".into(),
        };
        format!("{peer} sent a header of the PROXY protocol; {fix}")
    }
}

pub(super) fn missing_header_message(peer: IpAddr) -> String {
    format!(
        "the trusted proxy {peer} sent no valid header of the PROXY protocol; make it send one, or \
         start weirgate without --proxy-protocol"
    )
}
