//! What rate limiting middleware does with a request, whatever the framework.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::warn_once::WarnOnce;
use super::{Clients, Head, Headers, Incoming, Rejection, ResponseHeaders, Settlement};
use crate::pending::BoxFuture;
use crate::{Charge, Key, Limiter, Pending, Permit, Refusal};

type Shaped = Result<Charge<'static>, Rejection>;
/// The permit is `None` for a request that is skipped.
type Admitted = Result<Option<Permit>, Rejection>;

/// Finds a request's key. With `None`, the key is the client's address.
type KeyOf<R> = Arc<dyn Fn(&Incoming<'_, R>) -> Result<Option<Key>, Rejection> + Send + Sync>;
type Skip<R> = Arc<dyn Fn(&Incoming<'_, R>) -> bool + Send + Sync>;
type Shape<R> = Arc<dyn Fn(&Incoming<'_, R>, Charge<'static>) -> Shaped + Send + Sync>;
type LookUp<R> = Arc<dyn Fn(&Incoming<'_, R>, Charge<'static>) -> BoxFuture<Shaped> + Send + Sync>;

/// The part of rate limiting middleware that is the same in every framework. `R` is the
/// framework's request.
///
/// ```
/// use weirgate::http::{Gate, Head};
/// use weirgate::{Limiter, Quota};
///
/// struct Request { api_key: &'static str }
///
/// impl Head for Request {
///     fn method_name(&self) -> &str { "GET" }
///
///     fn header_lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
///         name.eq_ignore_ascii_case("x-api-key").then_some(self.api_key.as_bytes()).into_iter()
///     }
/// }
///
/// # pollster::block_on(async {
/// let gate = Gate::new(Limiter::new("api", Quota::per_minute(1))).key_header("X-API-Key");
/// let request = Request { api_key: "alice" };
///
/// assert!(gate.acquire(&request, None).await.is_ok());
/// assert_eq!(gate.acquire(&request, None).await.unwrap_err().status(), 429);
/// # });
/// ```
///
/// `RateLimitLayer` is built on a gate, and has examples of the builder methods.
#[must_use]
pub struct Gate<R> {
    limiter: Limiter,
    key: Option<KeyOf<R>>,
    skips: Vec<Skip<R>>,
    shapes: Vec<Shape<R>>,
    look_ups: Vec<LookUp<R>>,
    max_delay: Duration,
    /// The other limiters, each with the closure that shapes its charge, and its maximum delay.
    joined: Vec<(Limiter, Shape<R>, Duration)>,
    per_route: Option<Arc<WarnOnce>>,
    clients: Clients,
    headers: Headers,
}

impl<R: Head + 'static> Gate<R> {
    /// Charges each request one unit, by the client's address.
    pub fn new(limiter: Limiter) -> Self {
        Self {
            limiter,
            key: None,
            skips: Vec::new(),
            shapes: Vec::new(),
            look_ups: Vec::new(),
            max_delay: Duration::ZERO,
            joined: Vec::new(),
            per_route: None,
            clients: Clients::default(),
            headers: Headers::default(),
        }
    }

    /// Counts by the value of a header.
    pub fn key_header(self, name: &str) -> Self {
        let name = name.to_owned();
        let key: KeyOf<R> = Arc::new(move |request| Ok(request.header(&name)?.map(Key::from)));
        Self { key: Some(key), ..self }
    }

    /// Counts by what `key` returns, or by address for `None`.
    pub fn key<K: Into<Key>>(
        self,
        key: impl Fn(&Incoming<'_, R>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let warn_once = WarnOnce::new();
        let name = self.limiter.name().to_owned();
        let key: KeyOf<R> = Arc::new(move |request| {
            let found = key(request);
            if warn_once.should_warn(found.is_some()) {
                tracing::warn!(
                    limiter = name,
                    "the key closure has found no key so far, so requests count by address; if it \
                     reads what an auth layer adds, check the order of layers: auth must come first, \
                     which is above this one in a `ServiceBuilder`, and below it with `layer` or `wrap`"
                );
            }
            Ok(found.map(Into::into))
        });
        Self { key: Some(key), ..self }
    }

    /// Lets the requests for which `skip` is true pass uncounted.
    pub fn skip(mut self, skip: impl Fn(&Incoming<'_, R>) -> bool + Send + Sync + 'static) -> Self {
        self.skips.push(Arc::new(skip));
        self
    }

    /// Shapes each request's charge.
    pub fn charge(
        mut self,
        shape: impl Fn(&Incoming<'_, R>, Charge<'static>) -> Result<Charge<'static>, Rejection>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.shapes.push(Arc::new(shape));
        self
    }

    /// Shapes each request's charge asynchronously, after the steps of [`charge`](Self::charge).
    pub fn look_up<F>(
        mut self,
        look_up: impl Fn(&Incoming<'_, R>, Charge<'static>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Charge<'static>, Rejection>> + Send + 'static,
    {
        self.look_ups.push(Arc::new(move |request, charge| Box::pin(look_up(request, charge))));
        self
    }

    /// Also charges `limiter`, all or nothing. `shape` gets a charge of one unit to the client's key.
    pub fn and(
        mut self,
        limiter: Limiter,
        shape: impl Fn(&Incoming<'_, R>, Charge<'static>) -> Result<Charge<'static>, Rejection>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.joined.push((limiter, Arc::new(shape), Duration::ZERO));
        self
    }

    /// Gives each client a count for each [route](Head::matched_route).
    pub fn per_route(self) -> Self {
        Self { per_route: Some(Arc::new(WarnOnce::new())), ..self }
    }

    /// Sets how the client's address is found.
    pub fn clients(self, clients: Clients) -> Self {
        Self { clients, ..self }
    }

    /// Sets which rate limit headers are sent.
    pub fn headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// Lets the limiters that are joined so far [delay](Charge::delay) requests in place of refusing them.
    pub fn max_delay(mut self, max_delay: Duration) -> Self {
        self.joined.iter_mut().for_each(|(.., delay)| *delay = max_delay);
        Self { max_delay, ..self }
    }

    /// Admits or rejects a request. `peer` is the socket's remote address, if the server provides
    /// it.
    ///
    /// There is no permit for a request that is skipped. Keep one that [holds a slot](Permit::holds_slot)
    /// until the response's body ends.
    ///
    /// # Errors
    ///
    /// The response to send in place of the handler's.
    pub async fn acquire(
        &self,
        request: &R,
        peer: Option<IpAddr>,
    ) -> Result<Option<Permit>, Rejection> {
        if let Some(admitted) = self.start(request, peer) {
            return admitted.await;
        }
        self.look_up_and_acquire(request, peer).await
    }

    /// The rest of `acquire`, where `start` has returned `None`.
    pub(crate) async fn look_up_and_acquire(&self, request: &R, peer: Option<IpAddr>) -> Admitted {
        let request = Incoming::new(request, peer, &self.clients);
        let mut charge = self.shaped(&request)?;
        for look_up in &self.look_ups {
            charge = look_up(&request, charge).await?;
        }
        if charge.current_key() == placeholder_key() {
            return Err(Rejection::no_peer());
        }
        self.join(&request, charge)?.await
    }

    /// Like [`acquire`](Self::acquire), with a result that borrows nothing. It is `None`, and nothing has
    /// been charged, if a look-up has to come first.
    #[inline]
    pub(crate) fn start(&self, request: &R, peer: Option<IpAddr>) -> Option<Pending<Admitted>> {
        let request = Incoming::new(request, peer, &self.clients);
        if self.skips.iter().any(|skip| skip(&request)) {
            return Some(Pending::ready(Ok(None)));
        }
        if !self.look_ups.is_empty() {
            return None;
        }
        let is_plain = self.shapes.is_empty()
            && self.joined.is_empty()
            && self.per_route.is_none()
            && self.max_delay.is_zero();
        let started = if is_plain {
            self.key_of(&request).map(|key| self.admit(self.limiter.acquire(key)))
        } else {
            self.shaped(&request).and_then(|charge| self.join(&request, charge))
        };
        Some(started.unwrap_or_else(|rejection| Pending::ready(Err(rejection))))
    }

    /// The headers to put on the response to a request that has this permit.
    pub fn response_headers(&self, permit: &Permit) -> ResponseHeaders {
        self.headers.for_decision(permit.decision())
    }

    #[inline]
    fn shaped(&self, request: &Incoming<'_, R>) -> Shaped {
        let charge = self.limiter.charge(self.key_of(request)?).into_owned();
        self.shapes.iter().try_fold(charge, |charge, shape| shape(request, charge))
    }

    #[inline]
    fn join(
        &self,
        request: &Incoming<'_, R>,
        own: Charge<'static>,
    ) -> Result<Pending<Admitted>, Rejection> {
        let client = own.current_key();
        let own = match self.route_of(request) {
            Some(route) => own.key((client, route)),
            None => own,
        };
        let own = own.delay(self.max_delay);
        if self.joined.is_empty() {
            return Ok(self.admit(own.acquire()));
        }
        let mut charges: SmallVec<[_; 4]> = smallvec![own];
        for (limiter, shape, max_delay) in &self.joined {
            charges.push(shape(request, limiter.charge(client).into_owned())?.delay(*max_delay));
        }
        Ok(self.admit(Charge::all(charges).expect("the list has `own`").acquire()))
    }

    #[inline(always)]
    fn admit(&self, acquired: Pending<Result<Permit, Refusal>>) -> Pending<Admitted> {
        let headers = self.headers;
        acquired.map(move |acquired| match acquired {
            Ok(permit) => Ok(Some(permit)),
            Err(refusal) => Err(Rejection::refusal(refusal.decision(), headers)),
        })
    }

    #[inline]
    fn key_of(&self, request: &Incoming<'_, R>) -> Result<Key, Rejection> {
        match self.key.as_ref().map_or(Ok(None), |key| key(request))? {
            Some(key) => Ok(key),
            None if !self.look_ups.is_empty() && !request.has_peer() => Ok(placeholder_key()),
            None => request.address_key(),
        }
    }

    #[inline]
    fn route_of(&self, request: &Incoming<'_, R>) -> Option<Key> {
        let warn_once = self.per_route.as_ref()?;
        let route = request.route();
        if warn_once.should_warn(!route.is_empty()) {
            tracing::warn!(
                limiter = self.limiter.name(),
                "no request has matched a route so far, so each client has one count for all paths; \
                 with axum, add the layer with `Router::layer`, and not around the router"
            );
        }
        Some(Key::from(&*route))
    }
}

/// Replaces an unknown address until the look-up has given a key.
fn placeholder_key() -> Key {
    Key::from_digest([0; 16])
}

impl Settlement {
    /// Settles `permit` without waiting for the store, as middleware does by the response's head.
    /// [`Keep`](Self::Keep) leaves it open, so that the handler can still record use.
    pub fn apply(self, permit: &Permit) {
        match self {
            Self::Keep => {}
            _ => _ = permit.close(self),
        }
    }
}

impl<R> Clone for Gate<R> {
    fn clone(&self) -> Self {
        Self {
            limiter: self.limiter.clone(),
            key: self.key.clone(),
            skips: self.skips.clone(),
            shapes: self.shapes.clone(),
            look_ups: self.look_ups.clone(),
            max_delay: self.max_delay,
            joined: self.joined.clone(),
            per_route: self.per_route.clone(),
            clients: self.clients.clone(),
            headers: self.headers,
        }
    }
}

impl<R> fmt::Debug for Gate<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("limiter", &self.limiter).finish_non_exhaustive()
    }
}
