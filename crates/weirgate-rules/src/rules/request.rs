//! A request as the rules see it, whether it came over a socket or from a log.

use std::borrow::Cow;
use std::net::IpAddr;

use weirgate::Key;
use weirgate::http::{Clients, Head, Incoming, Rejection};

use super::attributes::Attributes;
use super::path::Target;
use crate::content::{self, Field};
use crate::jwt::Claims;

#[derive(Clone, Copy)]
pub struct Client {
    pub key: Key,
    /// `None` if a replayed log has only a host name.
    pub address: Option<IpAddr>,
    /// Whether the request came through a trusted proxy.
    pub via_proxy: bool,
}

impl Client {
    pub fn behind(peer: IpAddr, head: &impl Head, clients: &Clients) -> Self {
        Self {
            via_proxy: clients.is_trusted(peer),
            ..Self::at(clients.address(peer, head), clients)
        }
    }

    pub fn at(address: IpAddr, clients: &Clients) -> Self {
        Self { key: clients.key(address), address: Some(address), via_proxy: false }
    }
}

pub struct Request<'a, H> {
    pub head: &'a H,
    pub clients: &'a Clients,
    pub client: Client,
    /// Empty where a log has no readable request line.
    pub method: &'a [u8],
    pub target: &'a Target<'a>,
    pub host: Option<&'a [u8]>,
    pub attributes: &'a Attributes,
}

impl<'a, H: Head> Request<'a, H> {
    pub fn header(&self, name: &str) -> Result<Option<&'a [u8]>, Rejection> {
        Incoming::new(self.head, None, self.clients).header_of_valid_name(name)
    }

    pub fn bearer(&self) -> Result<Option<&'a [u8]>, Rejection> {
        Ok(self.header("authorization")?.and_then(bearer_token))
    }

    /// Rejects a request with two tokens, since the application might trust the other one.
    pub fn claims(&self) -> Result<Option<&'a Claims>, Rejection> {
        self.bearer().map(|_| self.attributes.claims())
    }

    /// The field's values in the body and in the query, or why they are ambiguous.
    pub fn field(
        &self,
        field: &Field,
    ) -> Result<impl Iterator<Item = Cow<'a, [u8]>>, &'static str> {
        let in_body = self.attributes.content().and_then(|content| content.get(field));
        let in_query = content::in_query(self.target.query, field).unwrap_or_default();
        if let Some(ambiguity) = in_body.and_then(|found| found.ambiguity).or(in_query.ambiguity) {
            return Err(ambiguity);
        }
        let in_body = in_body.into_iter().flat_map(|found| &found.values).map(Cow::from);
        Ok(in_body.chain(in_query.values.into_iter().map(Cow::from)))
    }

    /// The cookie's values, unquoted and decoded as applications do, so that a respelled value is not a new
    /// client.
    pub fn cookies(&self, name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let pairs =
            self.head.header_lines("cookie").flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.filter_map(move |pair| {
            let value = pair
                .trim_ascii()
                .strip_prefix(name.as_bytes())?
                .trim_ascii()
                .strip_prefix(b"=")?
                .trim_ascii();
            let unquoted = value.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\""));
            Some(percent_encoding::percent_decode(unquoted.unwrap_or(value)).into())
        })
    }

    pub fn parameters(&self, name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let pairs =
            form_urlencoded::parse(self.target.query).filter(move |(found, _)| found == name);
        pairs.map(|(_, value)| value.into_owned().into_bytes().into())
    }

    /// The host without its port, or the final dot of a fully qualified name.
    pub fn host_name(&self) -> Option<&'a [u8]> {
        let host = self.host?;
        let after_brackets = host
            .iter()
            .position(|&byte| byte == b']')
            .filter(|_| host.starts_with(b"["))
            .unwrap_or(0);
        let port = (after_brackets..host.len()).find(|&at| host[at] == b':');
        let name = &host[..port.unwrap_or(host.len())];
        Some(name.strip_suffix(b".").unwrap_or(name))
    }
}

/// The token in an `Authorization` header. A DPoP token (RFC 9449) identifies its client as a bearer token
/// does.
pub fn bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    let after = |expected: &[u8]| {
        let (scheme, token) = authorization.split_at_checked(expected.len())?;
        (scheme.eq_ignore_ascii_case(expected) && token.first()?.is_ascii_whitespace())
            .then(|| token.trim_ascii())
    };
    after(b"bearer").or_else(|| after(b"dpop"))
}
