use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tower_layer::Layer;

use super::config::Config;
use super::service::Pace;
use crate::{Charge, Key, Limiter};

/// Keeps an HTTP or gRPC client within somebody else's limit. Each request waits until there is
/// room.
///
/// ```no_run
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use tower::{Layer, ServiceExt};
/// use weirgate::{Limiter, PaceLayer, Quota};
///
/// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
/// let their_api = Limiter::new("their-api", Quota::per_second(10));
/// let client = PaceLayer::new(their_api).layer(Client::builder(TokioExecutor::new()).build_http());
///
/// let request = http::Request::get("http://localhost:3000/items").body(String::new())?;
/// let response = client.clone().oneshot(request).await?;
/// # Ok(()) }
/// ```
///
/// - A request that cannot [wait](Self::max_wait) is not sent. Its error is a
///   [`PaceError`](crate::pacing::PaceError), in a box as tower has it.
/// - A 429, a 503 or gRPC's `RESOURCE_EXHAUSTED` that names a wait [pauses](Limiter::pause) the key for
///   that wait, at most an hour. That holds back every task, and every process that shares the store.
///   The caller gets that response as it came; put a retry layer outside this one.
/// - While the store fails, the pace is kept locally, unless the limiter was given
///   [another policy](Limiter::on_store_failure).
/// - Under a quota such as `4 at once`, a call holds its slot until the response's body ends.
///
/// The wait is read from `retry-after-ms`, `grpc-retry-pushback-ms` or `Retry-After`, which may be a date.
#[derive(Clone)]
#[must_use]
pub struct PaceLayer(pub(super) Arc<Config>);

impl PaceLayer {
    /// Charges each request one unit, all under the key `()`.
    pub fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Config {
            limiter,
            key: Arc::new(|_| Key::from(())),
            shapes: Vec::new(),
            max_wait: Duration::from_mins(1),
            joined: Vec::new(),
        }))
    }

    /// Counts and pauses by what `key` returns.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("crawl", "1/1s".parse()?);
    /// let for_each_host = weirgate::PaceLayer::new(limiter)
    ///     .key(|request| request.uri.host().unwrap_or_default().to_owned());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn key<K: Into<Key>>(mut self, key: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).key = Arc::new(move |request| key(request).into());
        self
    }

    /// Shapes the layer's own [`Charge`]: its cost, its plan or its key. Each call adds a step.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("their-api", "900/1m".parse()?);
    /// let layer = weirgate::PaceLayer::new(limiter)
    ///     .charge(|request, charge| charge.cost(if request.method == "GET" { 1 } else { 5 }));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn charge(
        mut self,
        shape: impl Fn(&Parts, Charge<'static>) -> Charge<'static> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).shapes.push(Arc::new(shape));
        self
    }

    /// Also charges `limiter`, all or nothing. `shape` gets a charge of one unit to the layer's key. A 429
    /// pauses only the layer's own limiter, which holds every call with that key back.
    ///
    /// ```
    /// use weirgate::{Limiter, PaceLayer, Quota};
    ///
    /// let hosts = Limiter::new("hosts", Quota::per_second(1));
    /// let total = Limiter::new("total", Quota::per_second(50));
    ///
    /// let layer = PaceLayer::new(hosts)
    ///     .key(|request| request.uri.host().unwrap_or_default().to_owned())
    ///     .and(total, |_, charge| charge.key(()));
    /// ```
    ///
    /// The closure of [`charge`](Self::charge) cannot join another charge:
    ///
    /// ```compile_fail,E0308
    /// # use weirgate::{Limiter, PaceLayer, Quota};
    /// # let [own, hosts] = ["own", "hosts"].map(|name| Limiter::new(name, Quota::per_minute(2)));
    /// PaceLayer::new(own).charge(move |_, own| hosts.charge("h").and(own));
    /// ```
    pub fn and(
        mut self,
        limiter: Limiter,
        shape: impl Fn(&Parts, Charge<'static>) -> Charge<'static> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).joined.push((limiter, Arc::new(shape)));
        self
    }

    /// Sets how long a request may wait for room: a minute by default.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("their-api", "900/1m".parse()?);
    /// let patient = weirgate::PaceLayer::new(limiter).max_wait(std::time::Duration::MAX);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        Arc::make_mut(&mut self.0).max_wait = max_wait;
        self
    }
}

impl<S> Layer<S> for PaceLayer {
    type Service = Pace<S>;

    fn layer(&self, inner: S) -> Pace<S> {
        Pace { inner, config: self.0.clone() }
    }
}

impl fmt::Debug for PaceLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PaceLayer").field(&self.0.limiter).finish()
    }
}
