use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{request, response};
use tower_layer::Layer;

use super::config::Config;
use super::service::RateLimit;
use crate::http::{Clients, Gate, Headers, Incoming, Rejection, Settlement};
use crate::{Charge, Key, Limiter};

type Request<'a> = Incoming<'a, request::Parts>;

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
/// gRPC call, `RESOURCE_EXHAUSTED` with a retry pushback. Its upload is first read and dropped, for up to
/// 64 MiB, 30 s, or 5 s of silence, so that the client gets to read the refusal.
///
/// An admitted request has its [`Decision`](crate::Decision) and its [`Permit`](crate::Permit) in its
/// extensions, and an axum handler can take either as an argument. With the permit, the handler records
/// the true cost:
///
/// ```
/// use axum::{Router, body::Body, routing::post};
/// use futures_util::{StreamExt, stream};
/// use weirgate::{Limiter, Permit, RateLimitLayer};
///
/// async fn complete(permit: Permit) -> Body {
///     let words = stream::iter(["one ", "token ", "each"]).inspect(move |_| permit.add_used(1));
///     Body::from_stream(words.map(Ok::<_, std::io::Error>))
/// }
///
/// let tokens = Limiter::new("tokens", "10000/1m".parse()?);
/// let layer = RateLimitLayer::new(tokens).charge(|_, charge| Ok(charge.cost(500)));
/// let app: Router = Router::new().route("/complete", post(complete)).layer(layer);
/// # Ok::<(), weirgate::Error>(())
/// ```
///
/// Under a concurrency limit such as `4 at once`, the layer holds the request's slot until the response's
/// body ends, however it ends. A handler that upgrades the connection takes the permit along.
///
/// The peer's address comes from axum's `ConnectInfo<SocketAddr>` (feature `axum`), from tonic
/// (feature `tonic`), or from a [`SocketAddr`](std::net::SocketAddr) in the request's extensions.
/// If the key needs it and there is none, the response is 500 and the log says what to do.
#[derive(Clone)]
#[must_use]
pub struct RateLimitLayer(Arc<Config>);

impl RateLimitLayer {
    /// Charges each request one unit, by the client's address.
    pub fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Config { gate: Gate::new(limiter), settle: None, respond: None }))
    }

    /// Counts by the value of a header. A request without it is counted by address, and one with
    /// two different values gets 400.
    ///
    /// Anyone can invent a value, so put authentication in front, or limit addresses too. If `name`
    /// cannot be a header's, every request gets 500, and the log says why.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
    /// let layer = weirgate::RateLimitLayer::new(limiter).key_header("X-API-Key");
    /// ```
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

    /// Shapes the layer's own [`Charge`]: its cost, its plan or its key. Each call adds a step.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
    /// let layer = weirgate::RateLimitLayer::new(limiter)
    ///     .charge(|request, charge| Ok(charge.cost(if request.method == "GET" { 1 } else { 5 })));
    /// ```
    ///
    /// The closure cannot join another charge, since later steps set the key of the layer's own. Use
    /// [`and`](Self::and) for that.
    ///
    /// ```compile_fail,E0308
    /// # use weirgate::{Limiter, Quota, RateLimitLayer};
    /// # let [users, site] = ["users", "site"].map(|name| Limiter::new(name, Quota::per_minute(2)));
    /// RateLimitLayer::new(users).per_route().charge(move |_, user| Ok(site.charge("all").and(user)));
    /// ```
    pub fn charge(
        self,
        shape: impl Fn(&Request<'_>, Charge<'static>) -> Result<Charge<'static>, Rejection>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.gate(|gate| gate.charge(shape))
    }

    /// Also charges `limiter`. A request passes only if every limiter has room, and a refusal charges none.
    ///
    /// `shape` gets a charge of one unit to the client's key, which is the one that the layer's own charge
    /// has after any [`look_up`](Self::look_up), without the route.
    ///
    /// ```
    /// use weirgate::{Limiter, RateLimitLayer};
    ///
    /// let users = Limiter::new("users", "100/1m".parse()?);
    /// let tenants = Limiter::new("tenants", "1000/1m".parse()?);
    /// let site = Limiter::new("site", "50000/1m".parse()?);
    ///
    /// let layer = RateLimitLayer::new(users)
    ///     .key_header("X-User")
    ///     .and(tenants, |request, charge| Ok(charge.key(request.header_key("X-Tenant")?)))
    ///     .and(site, |_, charge| Ok(charge.key(())));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn and(
        self,
        limiter: Limiter,
        shape: impl Fn(&Request<'_>, Charge<'static>) -> Result<Charge<'static>, Rejection>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.gate(|gate| gate.and(limiter, shape))
    }

    /// Shapes the layer's own [`Charge`] asynchronously, as with a customer's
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
    ///             Err(error) => Err(Rejection::unavailable(error)), // logged, and the client gets 503
    ///         }
    ///     }
    /// });
    /// ```
    ///
    /// It comes after the steps of [`charge`](Self::charge), and each call adds a step. It runs
    /// for refused requests too, so cache what it reads, or put a limiter by address in front.
    pub fn look_up<F>(
        self,
        look_up: impl Fn(&Request<'_>, Charge<'static>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Charge<'static>, Rejection>> + Send + 'static,
    {
        self.gate(|gate| gate.look_up(look_up))
    }

    /// Corrects each charge once the response's head is known. If the service fails, or the client
    /// leaves first, the charge is kept. The response's headers show the charge as it was reserved.
    /// After `Keep`, the handler's permit can still record use.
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
        mut self,
        settle: impl Fn(&response::Parts) -> Settlement + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).settle = Some(Arc::new(settle));
        self
    }

    /// Delays a request that would pass within `max_delay`, instead of refusing it.
    /// [`Charge::delay`] has the rules. A limiter that is [joined](Self::and) afterwards refuses as usual.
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
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
    /// let behind_proxy = weirgate::http::Clients::new().trust("10.0.0.0/8".parse()?);
    /// let layer = weirgate::RateLimitLayer::new(limiter).clients(behind_proxy);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn clients(self, clients: Clients) -> Self {
        self.gate(|gate| gate.clients(clients))
    }

    /// Sets which response headers tell clients how much they have left.
    pub fn headers(self, headers: Headers) -> Self {
        self.gate(|gate| gate.headers(headers))
    }

    /// Gives rejections your own response, which is anything that an axum handler can return. Our headers
    /// are added to it.
    ///
    /// It gets the [rejection's status](Rejection::status), unless a quota refused and you chose a
    /// status other than the default 200. gRPC calls keep their own response. Without the feature `axum`,
    /// `respond` returns an `http::Response<String>`.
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

    /// Gives rejections your own response. Our headers are added to it.
    ///
    /// It gets the [rejection's status](Rejection::status), unless a quota refused and you chose a
    /// status other than the default 200. gRPC calls keep their own response.
    #[cfg(not(feature = "axum"))]
    pub fn respond_with(
        mut self,
        respond: impl Fn(Rejection) -> http::Response<String> + Send + Sync + 'static,
    ) -> Self {
        let respond = move |why: Rejection| {
            crate::Pending::ready(why.complete(respond(why.clone()).map(Into::into)))
        };
        Arc::make_mut(&mut self.0).respond = Some(Arc::new(respond));
        self
    }

    fn gate(self, edit: impl FnOnce(Gate<request::Parts>) -> Gate<request::Parts>) -> Self {
        let config = Arc::unwrap_or_clone(self.0);
        Self(Arc::new(Config { gate: edit(config.gate), ..config }))
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, config: self.0.clone() }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimitLayer").field(&self.0.gate).finish()
    }
}
