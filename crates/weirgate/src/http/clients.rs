use std::net::IpAddr;
use std::sync::{Arc, Once};

use super::forwarded::{self, Syntax};
use super::head::{Head, is_header_name};
use super::network::{Network, Networks};
use crate::Key;
use crate::key::DEFAULT_IPV6_PREFIX;

/// The headers in which proxies commonly name the client.
const USUAL_HEADERS: [&str; 4] = ["x-forwarded-for", "forwarded", "x-real-ip", "cf-connecting-ip"];

/// How a client's address is found, and turned into a key.
///
/// By default the client is the socket's peer. Forwarding headers count only when the peer is a
/// trusted proxy, since any client can send them.
///
/// ```
/// use weirgate::http::Clients;
///
/// let clients = Clients::new().trust("10.0.0.0/8".parse()?);
/// let request = http::Request::get("/").header("X-Forwarded-For", "203.0.113.7").body(())?;
/// let (head, ()) = request.into_parts();
///
/// assert_eq!(clients.address("10.0.0.1".parse()?, &head).to_string(), "203.0.113.7");
/// assert_eq!(clients.address("192.0.2.9".parse()?, &head).to_string(), "192.0.2.9");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Clients {
    trusted: Networks,
    header: String,
    syntax: Syntax,
    ipv6_prefix: u8,
    warned: Arc<Warned>,
}

/// Each sign of a wrong set-up is logged once.
#[derive(Debug)]
struct Warned {
    untrusted: Once,
    unreadable: Once,
    other_header: Once,
}

impl Clients {
    /// Trusts no proxy.
    pub fn new() -> Self {
        let warned =
            Warned { untrusted: Once::new(), unreadable: Once::new(), other_header: Once::new() };
        Self {
            trusted: Networks::default(),
            header: "x-forwarded-for".into(),
            syntax: Syntax::List,
            ipv6_prefix: DEFAULT_IPV6_PREFIX,
            warned: Arc::new(warned),
        }
    }

    /// Believes the forwarding header of peers in `proxies`. Call it once for each range.
    pub fn trust(mut self, proxies: Network) -> Self {
        self.trusted.insert(proxies);
        self
    }

    /// Names the one header that the trusted proxies write: `X-Forwarded-For` (the default),
    /// `Forwarded`, or one that holds a single address, such as `CF-Connecting-IP` or
    /// `CloudFront-Viewer-Address`.
    ///
    /// ```
    /// let clients = weirgate::http::Clients::new().trust("10.0.0.0/8".parse()?).header("X-Real-IP");
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn header(self, name: &str) -> Self {
        if !is_header_name(name) {
            tracing::error!("{name:?} is not a header's name, so all clients count as their proxy");
        }
        let header = name.to_ascii_lowercase();
        Self { syntax: Syntax::of(&header), header, ..self }
    }

    /// Counts IPv6 clients together if their first `bits` are equal. The default is 56, which is
    /// what one subscriber commonly gets.
    ///
    /// ```
    /// let clients = weirgate::http::Clients::new().ipv6_prefix(64);
    ///
    /// assert_eq!(clients.key("2001:db8::1".parse()?), clients.key("2001:db8::2".parse()?));
    /// assert_ne!(clients.key("2001:db8::1".parse()?), clients.key("2001:db8:0:1::1".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_prefix: bits, ..self }
    }

    /// Whether `address` is a trusted proxy.
    pub fn is_trusted(&self, address: IpAddr) -> bool {
        self.trusted.contains(address)
    }

    /// The client behind `peer`: reading the forwarding header from the right, the first address
    /// that is not a trusted proxy. At an entry that cannot be read, the last good address is used,
    /// and a warning is logged.
    pub fn address(&self, peer: IpAddr, request: &impl Head) -> IpAddr {
        let mut client = peer.to_canonical();
        if !self.is_trusted(client) {
            self.warn_if_forwarded(client, request);
            return client;
        }
        let mut lines = request.header_lines(&self.header).rev().peekable();
        if lines.peek().is_none() {
            self.warn_if_in_other_header(client, request);
        }
        for hop in lines.flat_map(|line| forwarded::hops(line, self.syntax)) {
            let Some(hop) = hop else {
                self.warn_of_unreadable(client);
                break;
            };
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
        let warned = &self.warned.untrusted;
        if !warned.is_completed() && request.header_lines(&self.header).next().is_some() {
            warned.call_once(|| {
                tracing::warn!(
                    "ignoring {} from {peer}, which is not a trusted proxy; if it is yours, trust \
                     it with --trusted-proxy {peer}, trusted_proxies or Clients::trust (said only once)",
                    self.header
                );
            });
        }
    }

    /// The value stays out of the log, since a header that is named by mistake may hold a secret.
    fn warn_of_unreadable(&self, proxy: IpAddr) {
        self.warned.unreadable.call_once(|| {
            tracing::warn!(
                "cannot read an address in the {} header from {proxy}, so such clients all count \
                 as that proxy; see what it writes there (said only once)",
                self.header
            );
        });
    }

    fn warn_if_in_other_header(&self, proxy: IpAddr, request: &impl Head) {
        let warned = &self.warned.other_header;
        let is_sent = |name: &&str| request.header_lines(name).next().is_some();
        if !warned.is_completed()
            && let Some(other) = USUAL_HEADERS.into_iter().find(is_sent)
        {
            warned.call_once(|| {
                tracing::warn!(
                    "the trusted proxy {proxy} sent {other} but no {}, so such clients all count \
                     as that proxy; name the header that it writes with --client-ip-header, \
                     client_ip_header or Clients::header (said only once)",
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
