//! The PROXY protocol, by which a load balancer names the client at the start of a connection.

use std::net::IpAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// So many bytes tell a header from a request.
pub(super) const SIGNATURE_LEN: usize = 6;

/// What a listener makes of a peer's header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProxyProtocol {
    /// The listener never takes one.
    Never,
    Off,
    Untrusted,
    /// It is never guessed at, or a client could send its own through a proxy that sends none.
    Required,
}

pub enum Preamble {
    /// `None` is the proxy itself, as in a health check.
    Header(Option<IpAddr>),
    NoHeader,
}

pub(super) fn starts_header(bytes: &[u8; SIGNATURE_LEN]) -> bool {
    matches!(bytes, b"PROXY " | b"\r\n\r\n\0\r")
}

/// Takes the header, and not a byte more. `None` if the connection ends first.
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
    /// Why a connection of `peer` that starts with a header is refused, and the fix.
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
