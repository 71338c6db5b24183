use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Bill, Clients, Head, Headers, Incoming, Pass, Rejection};
use crate::{Charge, Key, Limiter, Pending};

type KeyOf<R> = Arc<dyn Fn(&Incoming<'_, R>) -> Result<Key, Rejection> + Send + Sync>;
type Skip<R> = Arc<dyn Fn(&Incoming<'_, R>) -> bool + Send + Sync>;
type Shape<R> = Arc<dyn Fn(&Incoming<'_, R>, Charge) -> Result<Charge, Rejection> + Send + Sync>;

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
    clients: Clients,
    headers: Headers,
    reserves: bool,
    bills: bool,
    max_delay: Option<Duration>,
}

impl<R: Head + 'static> Gate<R> {
    /// Charges each request one unit, by the client's address.
    pub fn new(limiter: Limiter) -> Self {
        Self {
            limiter,
            key: None,
            skips: Vec::new(),
            shapes: Vec::new(),
            clients: Clients::default(),
            headers: Headers::default(),
            reserves: false,
            bills: false,
            max_delay: None,
        }
    }

    /// Counts by the value of a header.
    pub fn key_header(self, name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        Self { key: Some(Arc::new(move |request| request.header_key(&name))), ..self }
    }

    /// Counts by what `key` returns, or by address for `None`.
    pub fn key<K: Into<Key>>(
        self,
        key: impl Fn(&Incoming<'_, R>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let key: KeyOf<R> = Arc::new(move |request| {
            key(request).map_or_else(|| request.address_key(), |key| Ok(key.into()))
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

    /// Sets how the client's address is found.
    pub fn clients(self, clients: Clients) -> Self {
        Self { clients, ..self }
    }

    /// Sets which response fields are sent.
    pub fn headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// Puts a receipt in each [`Pass`].
    pub fn reserve(self) -> Self {
        Self { reserves: true, ..self }
    }

    /// Puts a [`Bill`] in each [`Pass`].
    pub fn settle_later(self) -> Self {
        Self { reserves: true, bills: true, ..self }
    }

    /// [Delays](Charge::delay) requests in place of refusing them.
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay: Some(max_delay), ..self }
    }

    /// Judges a request. `peer` is the other end of the socket, if the server tells it.
    pub fn admit(&self, request: &R, peer: Option<IpAddr>) -> Pending<Result<Pass, Rejection>> {
        let request = Incoming::new(request, peer, &self.clients);
        if self.skips.iter().any(|skip| skip(&request)) {
            return Pending::ready(Ok(Pass::default()));
        }
        self.ask(&request).unwrap_or_else(|rejection| Pending::ready(Err(rejection)))
    }

    fn ask(
        &self,
        request: &Incoming<'_, R>,
    ) -> Result<Pending<Result<Pass, Rejection>>, Rejection> {
        let headers = self.headers;
        let key = self.key.as_ref().map_or_else(|| request.address_key(), |key| key(request))?;
        if self.shapes.is_empty() && !self.reserves && self.max_delay.is_none() {
            return Ok(self
                .limiter
                .hold(key)
                .map(move |(decision, place)| Pass::holding(decision, place, headers)));
        }
        let charge = self.limiter.charge(key);
        let charge = self.shapes.iter().try_fold(charge, |charge, shape| shape(request, charge))?;
        let charge = match self.max_delay {
            Some(max_delay) => charge.delay(max_delay),
            None => charge,
        };
        Ok(if self.bills {
            charge.reserve().map(move |(decision, receipt)| {
                let mut pass = Pass::new(decision, Some(receipt), headers)?;
                pass.bill = pass.receipt.take().map(Bill::from);
                Ok(pass)
            })
        } else if self.reserves {
            charge
                .reserve()
                .map(move |(decision, receipt)| Pass::new(decision, Some(receipt), headers))
        } else {
            charge.hold().map(move |(decision, place)| Pass::holding(decision, place, headers))
        })
    }
}

impl<R> Clone for Gate<R> {
    fn clone(&self) -> Self {
        Self {
            limiter: self.limiter.clone(),
            key: self.key.clone(),
            skips: self.skips.clone(),
            shapes: self.shapes.clone(),
            clients: self.clients.clone(),
            ..*self
        }
    }
}

impl<R> fmt::Debug for Gate<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("limiter", &self.limiter).finish_non_exhaustive()
    }
}
