use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::Deref;

use super::head::{Head, is_header_name};
use super::{Clients, Rejection};
use crate::Key;

/// The request that a layer's closures see. It dereferences to the framework's own type.
///
/// ```
/// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
/// let layer = weirgate::RateLimitLayer::new(limiter)
///     .skip(|request| request.is_preflight() || request.uri.path() == "/healthz")
///     .charge(|request, charge| Ok(charge.key((request.header_key("X-Tenant")?, request.address_key()?))));
/// ```
#[derive(Debug)]
pub struct Incoming<'a, R> {
    request: &'a R,
    peer: Option<IpAddr>,
    clients: &'a Clients,
}

impl<'a, R: Head> Incoming<'a, R> {
    /// `peer` is the socket's remote address, if the server provides it.
    ///
    /// ```
    /// use weirgate::http::{Clients, Incoming};
    ///
    /// let (head, ()) = http::Request::get("/").header("X-Tenant", "acme").body(())?.into_parts();
    /// let clients = Clients::new();
    /// let request = Incoming::new(&head, None, &clients);
    ///
    /// assert_eq!(request.header_key("X-Tenant")?, "acme".into());
    /// assert_eq!(request.address().unwrap_err().code(), "peer_unknown");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new(request: &'a R, peer: Option<IpAddr>, clients: &'a Clients) -> Self {
        Self { request, peer, clients }
    }

    /// The client's address, behind any trusted proxies.
    ///
    /// # Errors
    ///
    /// 500, if the server does not provide the peer's address.
    pub fn address(&self) -> Result<IpAddr, Rejection> {
        Ok(self.clients.address(self.peer.ok_or_else(Rejection::no_peer)?, self.request))
    }

    pub(super) fn has_peer(&self) -> bool {
        self.peer.is_some()
    }

    /// The key of the client's address.
    ///
    /// # Errors
    ///
    /// As for [`address`](Self::address).
    pub fn address_key(&self) -> Result<Key, Rejection> {
        Ok(self.clients.key(self.address()?))
    }

    /// The value of a header, or `None` if it is missing or empty.
    ///
    /// # Errors
    ///
    /// 400, if the header came more than once with different values, since the application might
    /// read a value that was not counted. 500, if `name` is not a valid header name, such as
    /// `"X-API-Key:"`.
    pub fn header(&self, name: &str) -> Result<Option<&'a [u8]>, Rejection> {
        match self.header_of_valid_name(name)? {
            None if !is_header_name(name) => Err(Rejection::bad_header_name(name)),
            value => Ok(value),
        }
    }

    /// Like [`header`](Self::header), for a name that has been checked.
    #[doc(hidden)]
    pub fn header_of_valid_name(&self, name: &str) -> Result<Option<&'a [u8]>, Rejection> {
        let mut values = self.request.header_lines(name).map(<[u8]>::trim_ascii);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Rejection::bad_request(format!(
                "the {name} header has more than one value"
            )));
        }
        Ok(first.filter(|value| !value.is_empty()))
    }

    /// The key of a header's value, or of the client's address if it is missing or empty.
    ///
    /// # Errors
    ///
    /// As for [`header`](Self::header) and [`address`](Self::address).
    pub fn header_key(&self, name: &str) -> Result<Key, Rejection> {
        self.header(name)?.map_or_else(|| self.address_key(), |value| Ok(value.into()))
    }

    /// The pattern of the route that the request has matched, such as `/users/{id}`, or else an
    /// empty string.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", "100/1m".parse()?);
    /// let layer = weirgate::RateLimitLayer::new(limiter).charge(|request, charge| {
    ///     Ok(charge.cost(if request.route() == "/reports/{id}" { 10 } else { 1 }))
    /// });
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn route(&self) -> Cow<'a, str> {
        self.request.matched_route().unwrap_or_default()
    }

    /// Whether this is a browser's CORS preflight.
    pub fn is_preflight(&self) -> bool {
        let has = |name| self.request.header_lines(name).next().is_some();
        self.request.method_name() == "OPTIONS"
            && has("origin")
            && has("access-control-request-method")
    }
}

impl<R> Deref for Incoming<'_, R> {
    type Target = R;

    fn deref(&self) -> &R {
        self.request
    }
}
