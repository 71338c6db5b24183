//! Finding the request that somebody else's proxy asks about.

use http::HeaderValue;
use http::header::HOST;
use http::request::Parts;
use weirgate::http::{Incoming, Rejection};
use weirgate_rules::config::ForwardAuthHeaders;
use weirgate_rules::rules::Target;

use super::gateway::Live;
use super::log_throttle::LogThrottle;
use super::net::Peer;

/// What the rules take from a request's first line and its `Host`.
pub struct Line<'a> {
    pub method: &'a [u8],
    pub host: Option<&'a [u8]>,
    pub target: Target<'a>,
}

impl<'a> Line<'a> {
    #[inline]
    pub fn of(head: &'a Parts) -> Self {
        Self {
            method: head.method.as_str().as_bytes(),
            host: head.headers.get(HOST).map(HeaderValue::as_bytes),
            target: Target::of(&head.uri),
        }
    }
}

pub struct ForwardAuth {
    log: LogThrottle,
}

type Fields<'a> = Incoming<'a, Parts>;

impl ForwardAuth {
    pub fn new() -> Self {
        Self { log: LogThrottle::once_a_minute() }
    }

    /// Replaces `line`, which is the proxy's own, with the client's.
    pub fn read<'a>(
        &self,
        line: &mut Line<'a>,
        head: &'a Parts,
        peer: &Peer,
        live: &'a Live,
    ) -> Result<(), Rejection> {
        let clients = &live.settings.clients;
        let fields = Fields::new(head, None, clients);
        let is_trusted = clients.is_trusted(peer.address);
        // A shortcut: every header that is read below starts so.
        if !is_trusted && !head.headers.keys().any(|name| name.as_str().starts_with("x-")) {
            return Ok(());
        }
        let required = |name| {
            let value = fields.header(name)?;
            match (value, is_trusted) {
                (Some(_), false) => Err(untrusted(name, peer)),
                (None, true) => Err(self.missing(name, peer)),
                _ => Ok(value),
            }
        };
        match live.settings.forward_auth_headers {
            Some(ForwardAuthHeaders::XForwarded) => {
                if required("X-Forwarded-Uri")?.is_some() {
                    read_x_forwarded(line, &fields)?;
                }
            }
            Some(ForwardAuthHeaders::XOriginal) => {
                if let Some(url) = required("X-Original-URL")? {
                    line.method = required("X-Original-Method")?.unwrap_or(line.method);
                    read_url(line, url)?;
                }
            }
            Some(ForwardAuthHeaders::None) => {}
            None => {
                if fields.header("x-forwarded-uri")?.is_none() {
                    self.warn_if_undescribed(head, peer, is_trusted, live);
                } else if !is_trusted {
                    return Err(untrusted("X-Forwarded-Uri", peer));
                }
                if is_trusted {
                    read_x_forwarded(line, &fields)?;
                }
            }
        }
        Ok(())
    }

    fn missing(&self, header: &str, peer: &Peer) -> Rejection {
        let message = format!(
            "the trusted proxy {} sent no {header}, which forward_auth_headers says to read",
            peer.address
        );
        if let Some(unlogged) = self.log.admit() {
            tracing::warn!(unlogged, "{message}; such requests get 400");
        }
        Rejection::bad_request(message)
    }

    /// Rules on paths and methods would see only the proxy's own request, and limit nothing.
    fn warn_if_undescribed(&self, head: &Parts, peer: &Peer, is_trusted: bool, live: &Live) {
        let has_original = head.headers.contains_key("x-original-url");
        let is_suspect = has_original || (is_trusted && live.rules.reads_request_line);
        if !is_suspect || self.log.admit().is_none() {
            return;
        }
        let peer = peer.address;
        if has_original {
            tracing::warn!(
                "ignoring X-Original-URL and X-Original-Method from {peer}, so rules on paths, \
                 methods and hosts do not see the client's request; if that proxy is yours, set \
                 --forward-auth-headers x-original, and trust it with --trusted-proxy"
            );
        } else {
            tracing::warn!(
                "the trusted proxy {peer} sent no X-Forwarded-Uri, so rules see the path of its own \
                 request; make it send that, or set --forward-auth-headers none if that path is \
                 the client's"
            );
        }
    }
}

fn untrusted(header: &str, peer: &Peer) -> Rejection {
    Rejection::bad_request(format!(
        "{header} came from {0}, which is not a trusted proxy; if it is yours, start weirgate with \
         --trusted-proxy {0}",
        peer.address
    ))
}

fn read_x_forwarded<'a>(line: &mut Line<'a>, fields: &Fields<'a>) -> Result<(), Rejection> {
    line.method = fields.header("x-forwarded-method")?.unwrap_or(line.method);
    line.host = fields.header("x-forwarded-host")?.or(line.host);
    if let Some(target) = fields.header("x-forwarded-uri")? {
        line.target = Target::parse(target);
    }
    Ok(())
}

/// The proxy joins the client's `Host` and target. So the target starts at the first slash, even
/// after a `?` or `#` that the client has put in the host.
fn read_url<'a>(line: &mut Line<'a>, url: &'a [u8]) -> Result<(), Rejection> {
    let scheme_end = memchr::memmem::find(url, b"://").filter(|&at| !url[..at].contains(&b'/'));
    let Some(scheme_end) = scheme_end else {
        return Err(Rejection::bad_request("X-Original-URL must be a whole URL"));
    };
    let rest = &url[scheme_end + 3..];
    let (host, target) = rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len()));
    line.host = Some(host);
    line.target = Target::parse(target);
    Ok(())
}
