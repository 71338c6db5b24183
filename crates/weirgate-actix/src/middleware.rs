use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::ResponseHead;
use actix_web::{HttpRequest, HttpResponse, Responder, ResponseError};
use weirgate::http::{Clients, Gate, Headers, Incoming, Rejection, Settlement};
use weirgate::{Charge, Key, Limiter};

use crate::{Request, message};

type Settle = Arc<dyn Fn(&ResponseHead) -> Settlement + Send + Sync>;
type Respond = Arc<dyn Fn(Rejection, &HttpRequest) -> HttpResponse + Send + Sync>;

/// Rate limits the requests to an application, scope or resource. Clones share one count.
///
/// A refused request never reaches its handler, and gets 429 with `Retry-After`. The handler of an
/// admitted request can take the [`Decision`](weirgate::Decision) as an argument, or an
/// `Option<Decision>` where requests are skipped. A [`Rejection`] or a
/// [`Refusal`](weirgate::Refusal) is an error of actix-web, so a handler can check a limiter
/// itself:
///
/// ```
/// use actix_web::web;
/// use weirgate::{Decision, Limiter};
///
/// async fn export(decision: Decision, exports: web::Data<Limiter>) -> actix_web::Result<String> {
///     exports.check("acme").await.or_reject()?;
///     Ok(format!("started; {} requests left", decision.remaining()))
/// }
/// # let _ = web::post().to(export);
/// ```
///
/// A handler can also take the request's [`Permit`](weirgate::Permit), to record the true cost of a stream.
/// Under a concurrency limit such as `4 at once`, the middleware holds the slot until the response's body
/// ends, however it ends. Work that goes on after that takes the permit along.
///
/// The upload of a refused request is read and dropped, for up to 64 MiB, 30 s, or 5 s of silence, so that
/// the client gets to read the refusal.
#[derive(Clone)]
#[must_use]
pub struct RateLimit {
    pub(crate) gate: Gate<Request>,
    pub(crate) settle: Option<Settle>,
    pub(crate) respond: Respond,
}

impl RateLimit {
    /// Charges each request one unit, by the client's address.
    pub fn new(limiter: Limiter) -> Self {
        Self {
            gate: Gate::new(limiter),
            settle: None,
            respond: Arc::new(|why, _| why.error_response()),
        }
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
    ///
    /// If the first five requests all have `None`, it logs a warning, since the auth middleware may come too late.
    pub fn key<K: Into<Key>>(
        self,
        key: impl Fn(&Incoming<'_, Request>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self { gate: self.gate.key(key), ..self }
    }

    /// Gives each client a count of its own for each route, such as `/users/{id}`.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    /// let app = actix_web::App::new().wrap(weirgate_actix::RateLimit::new(limiter).per_route());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// The key is then the pair `(client, "/users/{id}")`, also for a ban or an override. Requests that
    /// match no route have `(client, "")`. The route is the first whose pattern fits the path, whatever
    /// its guards. So register `/search` before `/{id}`, also if their methods differ.
    pub fn per_route(self) -> Self {
        Self { gate: self.gate.per_route(), ..self }
    }

    /// Lets the requests for which `skip` is true pass uncounted. Each call adds a condition.
    pub fn skip(
        self,
        skip: impl Fn(&Incoming<'_, Request>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { gate: self.gate.skip(skip), ..self }
    }

    /// Shapes the middleware's own [`Charge`]: its cost, its plan or its key. Each call adds a step.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
    /// let limit = weirgate_actix::RateLimit::new(limiter)
    ///     .charge(|request, charge| Ok(charge.cost(if request.method() == "GET" { 1 } else { 5 })));
    /// ```
    pub fn charge(
        self,
        shape: impl Fn(&Incoming<'_, Request>, Charge<'static>) -> Result<Charge<'static>, Rejection>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { gate: self.gate.charge(shape), ..self }
    }

    /// Also charges `limiter`. A request passes only if every limiter has room, and a refusal charges none.
    /// `shape` gets a charge of one unit to the client's key.
    ///
    /// ```
    /// use weirgate::{Limiter, Quota};
    ///
    /// let users = Limiter::new("users", Quota::per_minute(100));
    /// let site = Limiter::new("site", Quota::per_minute(50_000));
    /// let limit = weirgate_actix::RateLimit::new(users).and(site, |_, charge| Ok(charge.key(())));
    /// ```
    pub fn and(
        self,
        limiter: Limiter,
        shape: impl Fn(&Incoming<'_, Request>, Charge<'static>) -> Result<Charge<'static>, Rejection>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { gate: self.gate.and(limiter, shape), ..self }
    }

    /// Shapes the middleware's own [`Charge`] asynchronously, as with a customer's key, plan or
    /// cost from a database. Take what you need from the request first, and move it into the
    /// future.
    ///
    /// ```
    /// # use weirgate::Quota;
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    /// # async fn find_plan(_: Option<actix_web::http::header::HeaderValue>) -> Option<Quota> { None }
    /// let limit = weirgate_actix::RateLimit::new(limiter).key_header("X-API-Key").look_up(|request, charge| {
    ///     let api_key = request.headers().get("X-API-Key").cloned();
    ///     async move { Ok(charge.plan(find_plan(api_key).await)) }
    /// });
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// It comes after the steps of [`charge`](Self::charge), and each call adds a step. It runs
    /// for refused requests too, so cache what it reads, or put a limiter by address in front.
    pub fn look_up<F>(
        self,
        look_up: impl Fn(&Incoming<'_, Request>, Charge<'static>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Charge<'static>, Rejection>> + Send + 'static,
    {
        Self { gate: self.gate.look_up(look_up), ..self }
    }

    /// Corrects each charge once the response's head is known. If the service fails, or the client
    /// leaves first, the charge is kept. After `Keep`, the handler's permit can still record use.
    ///
    /// ```
    /// use weirgate::http::Settlement;
    /// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
    ///
    /// let only_failures_count = weirgate_actix::RateLimit::new(limiter).settle(|response| {
    ///     if response.status.is_success() { Settlement::Refund } else { Settlement::Keep }
    /// });
    /// ```
    pub fn settle(
        self,
        settle: impl Fn(&ResponseHead) -> Settlement + Send + Sync + 'static,
    ) -> Self {
        Self { settle: Some(Arc::new(settle)), ..self }
    }

    /// Delays a request that would pass within `max_delay`, instead of refusing it.
    /// [`Charge::delay`] has the rules. A limiter that is [joined](Self::and) afterwards refuses as
    /// usual.
    ///
    /// By default actix-web goes on with a request whose client has closed the connection, so that
    /// request is still charged. `HttpServer::h1_allow_half_closed(false)` changes that.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_second(5));
    /// let limit = weirgate_actix::RateLimit::new(limiter).max_delay(std::time::Duration::from_secs(5));
    /// ```
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { gate: self.gate.max_delay(max_delay), ..self }
    }

    /// Sets how the client's address is found: trusted proxies, their header, IPv6 grouping.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
    /// let behind_proxy = weirgate::http::Clients::new().trust("10.0.0.0/8".parse()?);
    /// let limit = weirgate_actix::RateLimit::new(limiter).clients(behind_proxy);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn clients(self, clients: Clients) -> Self {
        Self { gate: self.gate.clients(clients), ..self }
    }

    /// Sets which response headers tell clients how much they have left.
    pub fn headers(self, headers: Headers) -> Self {
        Self { gate: self.gate.headers(headers), ..self }
    }

    /// Gives rejections your own response, which is anything that a handler can return. Our headers are
    /// added to it.
    ///
    /// It gets the [rejection's status](Rejection::status), unless a quota refused and you chose a
    /// status other than 200.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    /// let limit = weirgate_actix::RateLimit::new(limiter)
    ///     .respond_with(|rejection| actix_web::web::Json([rejection.code()]));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn respond_with<R: Responder>(
        self,
        respond: impl Fn(Rejection) -> R + Send + Sync + 'static,
    ) -> Self {
        let respond: Respond = Arc::new(move |why, request| {
            let mut response = respond(why.clone()).respond_to(request).map_into_boxed_body();
            message::set_status(&mut response, &why);
            why.headers().set_on(response.headers_mut());
            response
        });
        Self { respond, ..self }
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimit").field(&self.gate).finish()
    }
}
