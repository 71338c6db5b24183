use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, request, response};
use tower_layer::Layer;

use super::{DiscardLayer, RateLimit};
use crate::http::{Clients, Gate, Headers, Incoming, Rejection, Settlement};
use crate::{Charge, Key, Limiter, Pending};

type Request<'a> = Incoming<'a, request::Parts>;
type Settle = Arc<dyn Fn(&response::Parts) -> Settlement + Send + Sync>;
type Respond = Arc<dyn Fn(Rejection) -> Pending<Response<Bytes>> + Send + Sync>;

/// Rate limits the requests to a service.
///
/// ```no_run
/// use axum::{Router, routing::get};
/// use std::net::SocketAddr;
/// use weirgate::{Limiter, RateLimitLayer};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limiter = Limiter::new("api", "5/10s".parse()?);
/// let app = Router::new().route("/", get(|| async { "hello" })).layer(RateLimitLayer::new(limiter));
///
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
/// axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
/// # Ok(()) }
/// ```
///
/// A refused request never reaches the service. It gets 429 with `Retry-After`, or, if it is a
/// gRPC call, `RESOURCE_EXHAUSTED` with a retry pushback. An admitted one has the
/// [`Decision`](crate::Decision) in its extensions, and an axum handler can take that as an argument.
///
/// Under a quota such as `4 at once`, a request holds its [`Place`](crate::Place) until the response's
/// body ends, however it ends. The place is in the extensions too, for a handler that upgrades.
///
/// The peer's address comes from axum's `ConnectInfo<SocketAddr>` (feature `axum`), from tonic
/// (feature `tonic`), or from a [`SocketAddr`](std::net::SocketAddr) in the request's extensions.
/// If the key needs it and there is none, the answer is 500 and the log says what to do.
#[derive(Clone)]
#[must_use]
pub struct RateLimitLayer(pub(super) Arc<Config>);

#[derive(Clone)]
pub(super) struct Config {
    pub gate: Gate<request::Parts>,
    pub settle: Option<Settle>,
    pub respond: Option<Respond>,
}

impl RateLimitLayer {
    /// Charges each request one unit, by the client's address.
    pub fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Config { gate: Gate::new(limiter), settle: None, respond: None }))
    }

    /// Counts by the value of a header. A request without it is counted by address, and one with
    /// two different values gets 400.
    ///
    /// Anyone can invent a value, so put authentication in front, or limit addresses too.
    pub fn key_header(self, name: &str) -> Self {
        self.gate(|gate| gate.key_header(name))
    }

    /// Counts by what `key` returns, or by address for `None`.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    /// #[derive(Clone)]
    /// struct UserId(u64); // put there by an auth layer
    ///
    /// let layer = weirgate::RateLimitLayer::new(limiter)
    ///     .key(|request| request.extensions.get::<UserId>().map(|user| user.0));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// If the first five requests all have `None`, it logs a warning, since the auth layer may come too late.
    pub fn key<K: Into<Key>>(
        self,
        key: impl Fn(&Request<'_>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.gate(|gate| gate.key(key))
    }

    /// Gives each client a count of its own for each route, such as `/users/{id}`.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    ///
    /// let app: Router = Router::new()
    ///     .route("/users/{id}", get("a user"))
    ///     .route("/search", get("results"))
    ///     .layer(weirgate::RateLimitLayer::new(limiter).per_route());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// The key is then the pair `(client, "/users/{id}")`, also for a ban or an override. Requests that
    /// match no route have `(client, "")`. The method is no part of it. All that is behind a
    /// `nest_service` is one route.
    #[cfg(feature = "axum")]
    pub fn per_route(self) -> Self {
        self.gate(Gate::per_route)
    }

    /// Lets the requests for which `skip` is true pass uncounted. Each call adds a condition.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    /// let layer = weirgate::RateLimitLayer::new(limiter)
    ///     .skip(|request| request.is_preflight() || request.uri.path() == "/healthz");
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn skip(self, skip: impl Fn(&Request<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.gate(|gate| gate.skip(skip))
    }

    /// Shapes each request's [`Charge`]: its cost, its plan, or further limits that apply all or
    /// nothing. Each call adds a step.
    ///
    /// ```
    /// use weirgate::{Limiter, RateLimitLayer};
    ///
    /// let users = Limiter::new("users", "100/1m".parse()?);
    /// let tenants = Limiter::new("tenants", "1000/1m".parse()?);
    ///
    /// let layer = RateLimitLayer::new(users).key_header("X-User").charge(move |request, user| {
    ///     let cost = if request.method == "GET" { 1 } else { 5 };
    ///     Ok(user.and(tenants.charge(request.header_key("X-Tenant")?)).cost(cost))
    /// });
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn charge(
        self,
        shape: impl Fn(&Request<'_>, Charge) -> Result<Charge, Rejection> + Send + Sync + 'static,
    ) -> Self {
        self.gate(|gate| gate.charge(shape))
    }

    /// Shapes each request's [`Charge`] with what has to be waited for, such as a customer's
    /// [key](Charge::key), [plan](Charge::plan) or [cost](Charge::cost) from a database. Take what you need
    /// from the request first, and move it into the future.
    ///
    /// ```
    /// use weirgate::{Limiter, Quota, RateLimitLayer, http::Rejection};
    ///
    /// struct Account { id: u64, plan: Quota }
    /// async fn find_account(token: Option<http::HeaderValue>) -> std::io::Result<Option<Account>> {
    ///     // ...
    /// #   Ok(None)
    /// }
    ///
    /// let limiter = Limiter::new("api", Quota::per_minute(10));
    /// let layer = RateLimitLayer::new(limiter).look_up(|request, charge| {
    ///     let token = request.headers.get("authorization").cloned();
    ///     async move {
    ///         match find_account(token).await {
    ///             Ok(Some(account)) => Ok(charge.key(account.id).plan(account.plan)),
    ///             Ok(None) => Ok(charge), // by address, under the limiter's own quota
    ///             Err(_) => Err(Rejection::unavailable("accounts cannot be read now")),
    ///         }
    ///     }
    /// });
    /// ```
    ///
    /// It comes after the steps of [`charge`](Self::charge), and a second call replaces the first. It runs
    /// for refused requests too, so cache what it reads, or put a limiter by address in front.
    pub fn look_up<F>(
        self,
        look_up: impl Fn(&Request<'_>, Charge) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Charge, Rejection>> + Send + 'static,
    {
        self.gate(|gate| gate.look_up(look_up))
    }

    /// Corrects each charge once the response's head is known. If the service fails, or the client
    /// leaves first, the charge stands. The response's fields show the charge as it was reserved.
    ///
    /// ```
    /// use weirgate::http::Settlement;
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    ///
    /// let only_failures_count = weirgate::RateLimitLayer::new(limiter).settle(|response| {
    ///     if response.status.is_success() { Settlement::Refund } else { Settlement::Keep }
    /// });
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn settle(
        self,
        settle: impl Fn(&response::Parts) -> Settlement + Send + Sync + 'static,
    ) -> Self {
        let mut layer = self.gate(Gate::reserve);
        Arc::make_mut(&mut layer.0).settle = Some(Arc::new(settle));
        layer
    }

    /// Leaves each charge open, and puts its [`Bill`](crate::http::Bill) in the request's extensions.
    /// The handler settles that when it knows the true cost, as at the end of a stream.
    ///
    /// ```
    /// use axum::{Router, body::Body, routing::post};
    /// use futures_util::{StreamExt, stream};
    /// use weirgate::{Limiter, RateLimitLayer, http::Bill};
    ///
    /// async fn complete(bill: Bill) -> Body {
    ///     let words = stream::iter(["one ", "token ", "each"]);
    ///     let end = stream::once(async move {
    ///         _ = bill.settle(3).await;
    ///         "\n"
    ///     });
    ///     Body::from_stream(words.chain(end).map(Ok::<_, std::io::Error>))
    /// }
    ///
    /// let tokens = Limiter::new("tokens", "10000/1m".parse()?);
    /// let layer = RateLimitLayer::new(tokens).charge(|_, charge| Ok(charge.cost(500))).settle_later();
    /// let app: Router = Router::new().route("/complete", post(complete)).layer(layer);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// With [`settle`](Self::settle) as well, a bill stays open only if that says `Keep`.
    pub fn settle_later(self) -> Self {
        self.gate(Gate::settle_later)
    }

    /// Lets a request that would pass within `max_delay` wait for its turn, in place of a refusal.
    /// [`Charge::delay`] has the rules.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let limiter = weirgate::Limiter::new("crawlers", "5/1s".parse()?);
    /// let layer = weirgate::RateLimitLayer::new(limiter).max_delay(Duration::from_secs(5));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn max_delay(self, max_delay: Duration) -> Self {
        self.gate(|gate| gate.max_delay(max_delay))
    }

    /// Sets how the client's address is found: trusted proxies, their header, IPv6 grouping.
    pub fn clients(self, clients: Clients) -> Self {
        self.gate(|gate| gate.clients(clients))
    }

    /// Sets which response fields tell clients where they stand.
    pub fn headers(self, headers: Headers) -> Self {
        self.gate(|gate| gate.headers(headers))
    }

    /// Answers rejections with your own response. Our fields are added to it.
    ///
    /// It gets the [rejection's status](Rejection::status), unless a quota refused and you chose a
    /// status other than the default 200. gRPC calls keep their own answer.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    /// let layer = weirgate::RateLimitLayer::new(limiter)
    ///     .respond(|rejection| http::Response::new(format!("{rejection}, slow down")));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn respond<B: Into<Bytes>>(
        mut self,
        respond: impl Fn(&Rejection) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        let respond =
            move |why: Rejection| Pending::ready(why.complete(respond(&why).map(B::into)));
        Arc::make_mut(&mut self.0).respond = Some(Arc::new(respond));
        self
    }

    /// The same as [`respond`](Self::respond), with anything that an axum handler can return.
    ///
    /// ```
    /// use axum::Json;
    /// # let limiter = weirgate::Limiter::new("api", "5/10s".parse()?);
    ///
    /// let layer = weirgate::RateLimitLayer::new(limiter)
    ///     .respond_with(|rejection| Json(serde_json::json!({"error": rejection.code()})));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    #[cfg(feature = "axum")]
    pub fn respond_with<R: axum::response::IntoResponse>(
        mut self,
        respond: impl Fn(Rejection) -> R + Send + Sync + 'static,
    ) -> Self {
        let respond =
            move |why: Rejection| super::axum::collect(why.with_body(respond(why.clone())));
        Arc::make_mut(&mut self.0).respond = Some(Arc::new(respond));
        self
    }

    /// Reads and drops the body of a refused request before it answers. Call it last.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("uploads", "5/1h".parse()?);
    /// let layer = weirgate::RateLimitLayer::new(limiter).key_header("X-API-Key").discard_uploads();
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    ///
    /// Without this, the refusal of a request with a body says `Connection: close` and leaves at
    /// once. hyper then closes the connection on the upload. A client that reads only after it has
    /// sent everything, such as Python's `http.client`, gets a broken pipe in place of the refusal.
    ///
    /// It gives up after 64 MiB, 30 s, or 5 s of silence. It does not ask for a body that waits for
    /// `100 Continue`, and leaves gRPC calls alone.
    pub fn discard_uploads(self) -> DiscardLayer {
        DiscardLayer(self)
    }

    fn gate(self, edit: impl FnOnce(Gate<request::Parts>) -> Gate<request::Parts>) -> Self {
        let config = Arc::unwrap_or_clone(self.0);
        Self(Arc::new(Config { gate: edit(config.gate), ..config }))
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, layer: self.clone() }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimitLayer").field(&self.0.gate).finish()
    }
}
