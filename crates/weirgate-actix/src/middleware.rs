use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::dev::ResponseHead;
use weirgate::http::{Clients, Gate, Headers, Incoming, Rejection, Settlement};
use weirgate::{Charge, Key, Limiter};

use crate::{Request, message};

type Settle = Arc<dyn Fn(&ResponseHead) -> Settlement + Send + Sync>;

/// Rate limits the requests to an application, scope or resource. Clones share one count.
///
/// A refused request never reaches its handler, and gets 429 with `Retry-After`. An admitted one
/// has the [`Decision`](weirgate::Decision) in its extensions, for `web::ReqData<Decision>`.
///
/// Under a quota such as `4 at once`, a request holds its [`Place`](weirgate::Place) until the response's
/// body ends, however it ends. Work that goes on after that can take it along from `web::ReqData<Place>`.
#[derive(Clone)]
#[must_use]
pub struct RateLimit {
    pub(crate) gate: Gate<Request>,
    pub(crate) settle: Option<Settle>,
    pub(crate) respond: Arc<dyn Fn(&Rejection) -> HttpResponse + Send + Sync>,
}

impl RateLimit {
    /// Charges each request one unit, by the client's address.
    pub fn new(limiter: Limiter) -> Self {
        Self { gate: Gate::new(limiter), settle: None, respond: Arc::new(message::problem) }
    }

    /// Counts by the value of a header. A request without it is counted by address, and one with
    /// two different values gets 400.
    pub fn key_header(self, name: &str) -> Self {
        Self { gate: self.gate.key_header(name), ..self }
    }

    /// Counts by what `key` returns, or by address for `None`.
    ///
    /// ```
    /// use actix_web::HttpMessage;
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    ///
    /// struct UserId(u64); // put there by auth middleware
    ///
    /// let limit = weirgate_actix::RateLimit::new(limiter)
    ///     .key(|request| request.extensions().get::<UserId>().map(|user| user.0));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn key<K: Into<Key>>(
        self,
        key: impl Fn(&Incoming<'_, Request>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self { gate: self.gate.key(key), ..self }
    }

    /// Lets the requests for which `skip` is true pass uncounted. Each call adds a condition.
    pub fn skip(
        self,
        skip: impl Fn(&Incoming<'_, Request>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { gate: self.gate.skip(skip), ..self }
    }

    /// Shapes each request's [`Charge`]: its cost, its plan, or further limits that apply all or
    /// nothing. Each call adds a step.
    pub fn charge(
        self,
        shape: impl Fn(&Incoming<'_, Request>, Charge) -> Result<Charge, Rejection>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { gate: self.gate.charge(shape), ..self }
    }

    /// Corrects each charge once the response's head is known. If the service fails, or the client
    /// leaves first, the charge stands.
    pub fn settle(
        self,
        settle: impl Fn(&ResponseHead) -> Settlement + Send + Sync + 'static,
    ) -> Self {
        Self { gate: self.gate.reserve(), settle: Some(Arc::new(settle)), ..self }
    }

    /// Leaves each charge open, for the handler to settle when it knows the true cost, as at the end
    /// of a stream. It gets the [`Bill`](weirgate::http::Bill) as `web::ReqData<Bill>`.
    ///
    /// With [`settle`](Self::settle) as well, a bill stays open only if that says `Keep`.
    pub fn settle_later(self) -> Self {
        Self { gate: self.gate.settle_later(), ..self }
    }

    /// Lets a request that would pass within `max_delay` wait for its turn, in place of a refusal.
    /// [`Charge::delay`] has the rules.
    ///
    /// By default actix-web goes on with a request whose client has closed the connection, so that is
    /// still charged. `HttpServer::h1_allow_half_closed(false)` changes that.
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { gate: self.gate.max_delay(max_delay), ..self }
    }

    /// Sets how the client's address is found: trusted proxies, their header, IPv6 grouping.
    pub fn clients(self, clients: Clients) -> Self {
        Self { gate: self.gate.clients(clients), ..self }
    }

    /// Sets which response fields tell clients where they stand.
    pub fn headers(self, headers: Headers) -> Self {
        Self { gate: self.gate.headers(headers), ..self }
    }

    /// Answers rejections with your own response. Our fields are added to it.
    ///
    /// It gets the [rejection's status](Rejection::status), unless a quota refused and you chose a
    /// status other than 200.
    pub fn respond(
        self,
        respond: impl Fn(&Rejection) -> HttpResponse + Send + Sync + 'static,
    ) -> Self {
        Self { respond: Arc::new(respond), ..self }
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimit").field(&self.gate).finish()
    }
}
