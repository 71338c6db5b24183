use std::net::IpAddr;
use std::sync::{Arc, Once};

use super::{Head, Network, forwarded};
use crate::Key;
use crate::key::DEFAULT_IPV6_PREFIX;

/// How a client's address is found, and turned into a key.
///
/// By default the client is the socket's peer. Forwarding headers count only when the peer is a
/// trusted proxy, since any client can send them.
///
/// ```
/// use weirgate::http::Clients;
///
/// let clients = Clients::new().trust("10.0.0.0/8".parse()?).header("CF-Connecting-IP");
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Clients {
    trusted: Vec<Network>,
    header: String,
    ipv6_prefix: u8,
    warned: Arc<Once>,
}

impl Clients {
    /// Trusts no proxy.
    pub fn new() -> Self {
        Self {
            trusted: Vec::new(),
            header: "x-forwarded-for".into(),
            ipv6_prefix: DEFAULT_IPV6_PREFIX,
            warned: Arc::new(Once::new()),
        }
    }

    /// Believes the forwarding header of peers in `proxies`. Call it once for each range.
    pub fn trust(mut self, proxies: Network) -> Self {
        self.trusted.push(proxies);
        self
    }

    /// Names the one header that the trusted proxies write: `X-Forwarded-For` (the default),
    /// `Forwarded`, or one that holds a single address, such as `CF-Connecting-IP`.
    pub fn header(self, name: &str) -> Self {
        Self { header: name.to_ascii_lowercase(), ..self }
    }

    /// Counts IPv6 clients together if their first `bits` are equal. The default is 56, which is
    /// what one subscriber commonly gets.
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_prefix: bits, ..self }
    }

    /// Whether `address` is a trusted proxy.
    pub fn is_trusted(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|network| network.contains(address))
    }

    /// The client behind `peer`: reading from the right, the first address that is not a trusted
    /// proxy. At an entry that cannot be read, the last good address stands.
    pub fn address(&self, peer: IpAddr, request: &impl Head) -> IpAddr {
        let mut client = peer.to_canonical();
        if !self.is_trusted(client) {
            self.warn_if_forwarded(client, request);
            return client;
        }
        let lines = request.header_lines(&self.header).rev();
        for hop in lines.flat_map(|line| forwarded::hops(line, self.header == "forwarded")) {
            let Some(hop) = hop else { break };
            client = hop.to_canonical();
            if !self.is_trusted(client) {
                break;
            }
        }
        client
    }

    /// The key under which a client at `address` is counted.
    pub fn key(&self, address: IpAddr) -> Key {
        Key::from_address(address, self.ipv6_prefix)
    }

    fn warn_if_forwarded(&self, peer: IpAddr, request: &impl Head) {
        if !self.warned.is_completed() && request.header_lines(&self.header).next().is_some() {
            self.warned.call_once(|| {
                tracing::warn!(
                    "ignoring {} from {peer}, which is not a trusted proxy; if it is yours, trust \
                     it with --trusted-proxy {peer} or Clients::trust (said only once)",
                    self.header
                );
            });
        }
    }
}

impl Default for Clients {
    fn default() -> Self {
        Self::new()
    }
}
