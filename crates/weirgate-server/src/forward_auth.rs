//! Forward auth: reads the client's request from the headers that a proxy sends.

use http::request::Parts;
use weirgate::http::{Incoming, Rejection};
use weirgate_rules::config::ForwardAuthHeaders;
use weirgate_rules::engine::{Live, RequestLine};
use weirgate_rules::log_throttle::LogThrottle;
use weirgate_rules::rules::Target;

use super::net::Peer;

const X_FORWARDED_URI: &str = "X-Forwarded-Uri";
const X_ORIGINAL_URL: &str = "X-Original-URL";

pub struct ForwardAuth {
    missing_log: LogThrottle,
    /// Separate, so that strangers cannot crowd out the warning about a trusted proxy.
    untrusted_log: LogThrottle,
}

type Headers<'a> = Incoming<'a, Parts>;

impl ForwardAuth {
    pub fn new() -> Self {
        Self {
            missing_log: LogThrottle::once_a_minute(),
            untrusted_log: LogThrottle::once_a_minute(),
        }
    }

    /// Replaces `line`, which is the proxy's own, with the client's.
    pub fn read<'a>(
        &self,
        line: &mut RequestLine<'a>,
        head: &'a Parts,
        peer: &Peer,
        live: &'a Live,
    ) -> Result<(), Rejection> {
        let clients = &live.settings.clients;
        let headers = Headers::new(head, None, clients);
        let required = |name| match headers.header_of_valid_name(name)? {
            // The rules would see the proxy's own request, and limit nothing.
            None if live.rules.reads_request_line => Err(self.missing(name, peer)),
            value => Ok(value),
        };
        match live.settings.forward_auth_headers {
            ForwardAuthHeaders::None => Ok(()),
            _ if !clients.is_trusted(peer.address) => self.forbid_url_headers(head, peer),
            ForwardAuthHeaders::XForwarded => {
                required(X_FORWARDED_URI)?;
                read_x_forwarded(line, &headers)
            }
            ForwardAuthHeaders::XOriginal => {
                let Some(url) = required(X_ORIGINAL_URL)? else { return Ok(()) };
                line.method = required("X-Original-Method")?.unwrap_or(line.method);
                read_url(line, url)
            }
        }
    }

    fn missing(&self, header: &str, peer: &Peer) -> Rejection {
        let message = format!(
            "the trusted proxy {} sent no {header}, which the rules need; make it send that, or \
             say where it describes the request, with --forward-auth-headers x-forwarded, \
             x-original or none",
            peer.address
        );
        reject(message, &self.missing_log)
    }

    /// An untrusted peer that describes a request is most likely a proxy that should be trusted.
    fn forbid_url_headers(&self, head: &Parts, peer: &Peer) -> Result<(), Rejection> {
        let is_sent = |header: &&str| {
            head.headers.keys().any(|name| name.as_str().eq_ignore_ascii_case(header))
        };
        let Some(header) = [X_FORWARDED_URI, X_ORIGINAL_URL].into_iter().find(is_sent) else {
            return Ok(());
        };
        let message = format!(
            "{header} came from {0}, which is not a trusted proxy; if it is yours, start weirgate \
             with --trusted-proxy {0}",
            peer.address
        );
        Err(reject(message, &self.untrusted_log))
    }
}

/// Also logs `message`, since a proxy may not show the response's body.
fn reject(message: String, log: &LogThrottle) -> Rejection {
    if let Some(unlogged) = log.admit() {
        tracing::warn!(unlogged, "{message}; such requests get 400");
    }
    Rejection::bad_request(message)
}

fn read_x_forwarded<'a>(
    line: &mut RequestLine<'a>,
    headers: &Headers<'a>,
) -> Result<(), Rejection> {
    line.method = headers.header_of_valid_name("x-forwarded-method")?.unwrap_or(line.method);
    line.host = headers.header_of_valid_name("x-forwarded-host")?.or(line.host);
    if let Some(target) = headers.header_of_valid_name(X_FORWARDED_URI)? {
        line.target = Target::parse(target);
    }
    Ok(())
}

/// The proxy joins the client's `Host` and target. So the target starts at the first slash, even
/// after a `?` or `#` that the client has put in the host.
fn read_url<'a>(line: &mut RequestLine<'a>, url: &'a [u8]) -> Result<(), Rejection> {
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
