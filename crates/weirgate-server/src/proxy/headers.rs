//! The headers that a proxy removes and adds.

use http::header::{
    ACCEPT_ENCODING, CONNECTION, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE, VIA,
};
use http::request::Parts;
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, Version};
use smallvec::SmallVec;
use weirgate_rules::config::Upstream;
use weirgate_rules::engine::{Live, UpstreamOptions};
use weirgate_rules::rules::host;
use weirgate_rules::web::problem::Problem;
use weirgate_rules::web::tokens::{has_token, header_has_token, tokens};

use crate::net::Peer;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The `X-Forwarded-*` and `Via` headers for a request. They stay out of the request's `HeaderMap`,
/// where each would cost a hash.
#[derive(Default)]
pub struct ForwardingHeaders<'a> {
    host: Option<HeaderValue>,
    protocol: Option<&'a HeaderValue>,
    client: Option<&'a HeaderValue>,
    via: Option<&'a HeaderValue>,
}

impl ForwardingHeaders<'_> {
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(&HeaderName, &HeaderValue)) {
        static NAMES: [HeaderName; 4] = [FORWARDED_HOST, FORWARDED_PROTO, FORWARDED_FOR, VIA];
        let values = [self.host.as_ref(), self.protocol, self.client, self.via];
        for (name, value) in NAMES.iter().zip(values) {
            value.inspect(|value| visit(name, value));
        }
    }

    /// Keeps a trusted proxy's own values, and appends that proxy to `X-Forwarded-For`.
    fn merge_with_trusted(&mut self, headers: &mut HeaderMap) {
        self.host.take_if(|_| headers.contains_key(FORWARDED_HOST));
        self.protocol.take_if(|_| headers.contains_key(FORWARDED_PROTO));
        if let Some(client) = self.client.take_if(|_| headers.contains_key(FORWARDED_FOR)) {
            headers.append(FORWARDED_FOR, client.clone());
            join_lines(headers, FORWARDED_FOR, b", ");
        }
    }
}

pub fn prepare_request<'a>(
    head: &mut Parts,
    peer: &'a Peer,
    live: &Live,
    upstream: &Upstream,
    options: UpstreamOptions,
) -> ForwardingHeaders<'a> {
    static HTTP: HeaderValue = HeaderValue::from_static("http");
    static VIA_10: HeaderValue = HeaderValue::from_static("1.0 weirgate");
    static VIA_11: HeaderValue = HeaderValue::from_static("1.1 weirgate");
    static VIA_2: HeaderValue = HeaderValue::from_static("2 weirgate");

    let headers = &mut head.headers;
    let mut takes_trailers = options.trailers;
    if has_hop_by_hop(headers) {
        takes_trailers |= header_has_token(headers, &TE, "trailers");
        // A client must not use `Connection` to strip forwarding headers, or headers that rules
        // read.
        drop_hop_by_hop(headers, |name| {
            name == "host"
                || is_forwarding(name)
                || is_trusted_only(name, live)
                || live.rules.headers_read.contains(name)
                || (name == "content-type" && live.rules.read_bodies())
        });
    }
    if options.plain_body {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
    let via = match std::mem::replace(&mut head.version, Version::HTTP_11) {
        Version::HTTP_10 => &VIA_10,
        Version::HTTP_11 => &VIA_11,
        _ => {
            join_lines(headers, COOKIE, b"; ");
            &VIA_2
        }
    };
    let host = match &upstream.host_header {
        Some(ours) => headers.insert(HOST, ours.clone()),
        None => host(headers).cloned(),
    };
    if host.is_none() && upstream.host_header.is_none() {
        headers.extend(HeaderValue::try_from(upstream.authority.as_str()).map(|host| (HOST, host)));
    }

    let mut forwarding =
        ForwardingHeaders { host, protocol: Some(&HTTP), client: Some(&peer.text), via: Some(via) };
    if live.settings.clients.is_trusted(peer.address) {
        forwarding.merge_with_trusted(headers);
    } else {
        drop_where(headers, |name| is_forwarding(name) || is_trusted_only(name, live));
    }
    forwarding
}

/// Converts a request after [`prepare_request`]: the `Host` header becomes the URI's authority.
pub fn turn_into_http2(head: &mut Parts) -> Result<(), Problem> {
    let host = head.headers.remove(HOST);
    let uri = Uri::builder()
        .scheme(Scheme::HTTP)
        .authority(host.as_ref().map_or(&[][..], HeaderValue::as_bytes))
        .path_and_query(head.uri.path_and_query().map_or("/", PathAndQuery::as_str));
    head.uri = uri.build().map_err(|_| Problem::bad_request("the Host is not a valid one"))?;
    head.version = Version::HTTP_2;
    for name in [CONNECTION, EXPECT] {
        head.headers.remove(name);
    }
    Ok(())
}

pub fn prepare_response(status: StatusCode, headers: &mut HeaderMap) {
    if status != StatusCode::SWITCHING_PROTOCOLS && !has_hop_by_hop(headers) {
        return;
    }
    // A 426 must name the protocols that the upstream wants.
    let offers = (status == StatusCode::UPGRADE_REQUIRED)
        .then(|| headers.get_all(UPGRADE).iter().cloned().collect::<Vec<_>>());
    drop_hop_by_hop(headers, |_| false);
    if status == StatusCode::SWITCHING_PROTOCOLS {
        mark_websocket(headers);
    }
    for offer in offers.into_iter().flatten() {
        headers.append(UPGRADE, offer);
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
}

/// Whether there is a transfer coding besides one `chunked`. hyper decodes only that, so removing
/// `Transfer-Encoding` would hide any other coding from the upstream.
pub fn has_other_coding(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter().flat_map(tokens);
    codings.next().is_some_and(|first| !first.eq_ignore_ascii_case(b"chunked"))
        || codings.next().is_some()
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authorization"
            | "proxy-authenticate"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

fn has_hop_by_hop(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| is_hop_by_hop(name.as_str()))
}

fn drop_hop_by_hop(headers: &mut HeaderMap, must_stay: impl Fn(&str) -> bool) {
    let lines: SmallVec<[HeaderValue; 1]> = headers.get_all(CONNECTION).iter().cloned().collect();
    drop_where(headers, |name| {
        let is_listed = || lines.iter().any(|line| has_token(line, name));
        is_hop_by_hop(name) || (is_listed() && !must_stay(name))
    });
}

/// WebSocket is the only upgrade allowed, since a protocol such as `h2c` would bypass the rules.
pub fn asks_for_websocket(head: &Parts) -> bool {
    head.version == Version::HTTP_11
        && head.headers.keys().any(|name| *name == UPGRADE)
        && header_has_token(&head.headers, &UPGRADE, "websocket")
        && header_has_token(&head.headers, &CONNECTION, "upgrade")
}

pub fn mark_websocket(headers: &mut HeaderMap) {
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
}

/// Whether applications read the client's address or the original request from this header.
fn is_forwarding(name: &str) -> bool {
    const OTHERS: [&str; 7] = [
        "forwarded",
        "x-real-ip",
        "x-client-ip",
        "true-client-ip",
        "cf-connecting-ip",
        "x-original-url",
        "x-rewrite-url",
    ];
    name.get(..12).is_some_and(|start| same_name(start, "x-forwarded-"))
        || OTHERS.iter().any(|other| same_name(name, other))
}

/// Whether Weirgate accepts this header only from a trusted proxy.
fn is_trusted_only(name: &str, live: &Live) -> bool {
    same_name(name, live.settings.client_ip_header.as_str())
        || live.rules.tier_headers.iter().any(|tier| same_name(name, tier))
}

/// CGI and WSGI servers read `_` as `-`.
fn same_name(a: &str, b: &str) -> bool {
    let dashed = |byte| if byte == b'_' { b'-' } else { byte };
    a.len() == b.len() && a.bytes().map(dashed).eq(b.bytes().map(dashed))
}

fn drop_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let mut names = SmallVec::<[HeaderName; 4]>::new();
    for name in headers.keys() {
        if unwanted(name.as_str()) {
            names.push(name.clone());
        }
    }
    for name in &names {
        headers.remove(name);
    }
}

fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    let lines: Vec<&[u8]> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
    if let (2.., Ok(joined)) = (lines.len(), HeaderValue::try_from(lines.join(separator))) {
        headers.insert(name, joined);
    }
}
