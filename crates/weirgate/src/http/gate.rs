use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::terms::{Admission, Ending, Terms};
use super::warn_once::WarnOnce;
use super::{Clients, Head, Headers, Incoming, Pass, Rejection};
use crate::pending::BoxFuture;
use crate::{Charge, Key, Limiter, Pending};

/// With `None` the address counts.
type KeyOf<R> = Arc<dyn Fn(&Incoming<'_, R>) -> Result<Option<Key>, Rejection> + Send + Sync>;
type Skip<R> = Arc<dyn Fn(&Incoming<'_, R>) -> bool + Send + Sync>;
type Shape<R> = Arc<dyn Fn(&Incoming<'_, R>, Charge) -> Result<Charge, Rejection> + Send + Sync>;
type LookUp<R> =
    Arc<dyn Fn(&Incoming<'_, R>, Charge) -> BoxFuture<Result<Charge, Rejection>> + Send + Sync>;

/// The part of rate limiting middleware that is the same in every framework. `R` is the
/// framework's request.
///
/// The methods that set it up are explained on `RateLimitLayer`, which is built on it.
#[must_use]
pub struct Gate<R> {
    limiter: Limiter,
    key: Option<KeyOf<R>>,
    skips: Vec<Skip<R>>,
    shapes: Vec<Shape<R>>,
    look_up: Option<LookUp<R>>,
    per_route: Option<Arc<WarnOnce>>,
    clients: Clients,
    terms: Terms,
}

impl<R: Head + 'static> Gate<R> {
    /// Charges each request one unit, by the client's address.
    pub fn new(limiter: Limiter) -> Self {
        Self {
            limiter,
            key: None,
            skips: Vec::new(),
            shapes: Vec::new(),
            look_up: None,
            per_route: None,
            clients: Clients::default(),
            terms: Terms::default(),
        }
    }

    /// Counts by the value of a header.
    pub fn key_header(self, name: &str) -> Self {
        let name = name.to_ascii_lowercase();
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
            if warn_once.has_given_up(found.is_some()) {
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
        shape: impl Fn(&Incoming<'_, R>, Charge) -> Result<Charge, Rejection> + Send + Sync + 'static,
    ) -> Self {
        self.shapes.push(Arc::new(shape));
        self
    }

    /// Shapes each request's charge with what has to be waited for. It is the last step.
    pub fn look_up<F>(
        self,
        look_up: impl Fn(&Incoming<'_, R>, Charge) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Charge, Rejection>> + Send + 'static,
    {
        let look_up: LookUp<R> =
            Arc::new(move |request, charge| Box::pin(look_up(request, charge)));
        Self { look_up: Some(look_up), ..self }
    }

    /// Gives each client a count for each [route](Head::matched_route).
    pub fn per_route(self) -> Self {
        Self { per_route: Some(Arc::new(WarnOnce::new())), ..self }
    }

    /// Sets how the client's address is found.
    pub fn clients(self, clients: Clients) -> Self {
        Self { clients, ..self }
    }

    /// Sets which response fields are sent.
    pub fn headers(mut self, headers: Headers) -> Self {
        self.terms.headers = headers;
        self
    }

    /// Puts a receipt in each [`Pass`].
    pub fn reserve(mut self) -> Self {
        self.terms.ending = self.terms.ending.max(Ending::Receipt);
        self
    }

    /// Puts a [`Bill`](super::Bill) in each [`Pass`].
    pub fn settle_later(mut self) -> Self {
        self.terms.ending = Ending::Bill;
        self
    }

    /// [Delays](Charge::delay) requests in place of refusing them.
    pub fn max_delay(mut self, max_delay: Duration) -> Self {
        self.terms.max_delay = Some(max_delay);
        self
    }

    /// Judges a request. `peer` is the other end of the socket, if the server tells it.
    pub fn admit(&self, request: &R, peer: Option<IpAddr>) -> Pending<Result<Pass, Rejection>> {
        let request = Incoming::new(request, peer, &self.clients);
        if self.skips.iter().any(|skip| skip(&request)) {
            return Pending::ready(Ok(Pass::default()));
        }
        self.ask(&request).unwrap_or_else(|rejection| Pending::ready(Err(rejection)))
    }

    fn ask(&self, request: &Incoming<'_, R>) -> Result<Pending<Admission>, Rejection> {
        let terms = self.terms;
        let key = self.key_of(request)?;
        let route = self.route_of(request);
        if self.shapes.is_empty() && self.look_up.is_none() && terms.is_plain() {
            let key = route.map_or(key, |route| key.join(route));
            return Ok(self.limiter.hold(key).map(move |held| terms.holding(held)));
        }
        let charge = self.limiter.charge(key);
        let charge = self.shapes.iter().try_fold(charge, |charge, shape| shape(request, charge))?;
        let Some(look_up) = &self.look_up else { return Ok(terms.make(on_route(charge, route))) };
        let looking = look_up(request, charge);
        Ok(Pending::later(async move {
            let charge = looking.await?;
            if charge.first_key() == nobody() {
                return Err(Rejection::no_peer());
            }
            terms.make(on_route(charge, route)).await
        }))
    }

    #[inline]
    fn key_of(&self, request: &Incoming<'_, R>) -> Result<Key, Rejection> {
        match self.key.as_ref().map_or(Ok(None), |key| key(request))? {
            Some(key) => Ok(key),
            None if self.look_up.is_some() && !request.has_peer() => Ok(nobody()),
            None => request.address_key(),
        }
    }

    #[inline]
    fn route_of(&self, request: &Incoming<'_, R>) -> Option<Key> {
        let warn_once = self.per_route.as_ref()?;
        let route = request.route();
        if warn_once.has_given_up(!route.is_empty()) {
            tracing::warn!(
                limiter = self.limiter.name(),
                "no request has matched a route so far, so each client has one count for all paths; \
                 with axum, add the layer with `Router::layer`, and not around the router"
            );
        }
        Some(Key::from(&*route))
    }
}

/// It stands in for an unknown address until the look-up has given a key.
fn nobody() -> Key {
    Key::from_digest([0; 16])
}

fn on_route(charge: Charge, route: Option<Key>) -> Charge {
    let Some(route) = route else { return charge };
    let client = charge.first_key();
    charge.key((client, route))
}

impl<R> Clone for Gate<R> {
    fn clone(&self) -> Self {
        Self {
            limiter: self.limiter.clone(),
            key: self.key.clone(),
            skips: self.skips.clone(),
            shapes: self.shapes.clone(),
            look_up: self.look_up.clone(),
            per_route: self.per_route.clone(),
            clients: self.clients.clone(),
            terms: self.terms,
        }
    }
}

impl<R> fmt::Debug for Gate<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("limiter", &self.limiter).finish_non_exhaustive()
    }
}
